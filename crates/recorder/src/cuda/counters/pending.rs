//! What a context has in flight. CUPTI waits for all of it before it measures a kernel, and that
//! wait has no end if the work needs something that this thread has yet to do.

use rankscope_vendor::Result;
use rankscope_vendor::nvidia::counters::{Event, Stream, Streams};
use rustc_hash::FxHashMap;

/// With more marks than this, those of streams that have drained are dropped.
const MANY: usize = 256;

/// It must not be used after its context's end.
#[derive(Default)]
pub struct PendingWork {
    /// By the stream's id, and by whether the work communicates.
    marks: FxHashMap<(u64, bool), Mark>,
    /// While a stream is captured, waiting for the context is an error that ruins the capture.
    pub captures: usize,
}

/// Lies in a stream, behind the last work of its kind.
struct Mark {
    event: Event,
    /// A dispatch has waited for it in vain, so no other does.
    has_timed_out: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Work,
    Communication,
    Capture,
}

impl PendingWork {
    pub fn mark(&mut self, streams: &Streams, stream: Stream, communicates: bool) -> Result<()> {
        let key = (streams.id(stream)?, communicates);
        if !self.marks.contains_key(&key) {
            if self.marks.len() >= MANY {
                self.drop_finished(streams);
            }
            self.marks.insert(key, Mark { event: streams.event()?, has_timed_out: false });
        }
        // SAFETY: the context exists.
        unsafe { streams.record(&self.marks[&key].event, stream) }
    }

    /// The gravest, or None if the context is idle.
    pub fn obstacle(&mut self, streams: &Streams) -> Option<Obstacle> {
        if self.captures > 0 {
            return Some(Obstacle::Capture);
        }
        self.drop_finished(streams);
        let kind =
            |communicates| if communicates { Obstacle::Communication } else { Obstacle::Work };
        self.marks.keys().map(|&(_, communicates)| kind(communicates)).max()
    }

    pub fn has_timed_out(&self) -> bool {
        self.marks.values().any(|mark| mark.has_timed_out)
    }

    pub fn give_up_waiting(&mut self) {
        self.marks.values_mut().for_each(|mark| mark.has_timed_out = true);
    }

    fn drop_finished(&mut self, streams: &Streams) {
        // SAFETY: the context exists.
        unsafe {
            let finished = self.marks.extract_if(|_, mark| !streams.is_pending(&mark.event));
            finished.for_each(|(_, mark)| streams.destroy(mark.event));
        }
    }
}
