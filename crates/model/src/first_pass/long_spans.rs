//! The calls, regions and samples that were under way while a process was suspended.
//!
//! That time is in the ledger's totals. Whether the whole job was suspended is known only once all
//! logs have been read, so each span that is long enough to hold a suspension is kept until then.

use rankscope_format::activity::{Activity, ThreadState};
use rankscope_format::definition::Thread;
use rankscope_format::event::{FrameId, NameId, SiteId, Tally};
use rankscope_format::functions::FunctionId;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, Observer, Region, StretchKey};
use rankscope_trace::{SHORTEST_SUSPENSION_NS, Suspensions};

/// They are listed in the order in which they ended.
pub struct LongSpan {
    pub start: LocalTime,
    pub end: LocalTime,
    pub thread: u32,
    pub kind: SpanKind,
}

pub enum SpanKind {
    Call {
        site: SiteId,
        function: FunctionId,
        is_outermost: bool,
    },
    /// A run of empty polls, and the time inside them.
    Polls {
        site: SiteId,
        function: FunctionId,
        inside: u64,
    },
    Region(NameId),
    StackSample(FrameId, ThreadState),
    Stretch(StretchKey),
}

#[derive(Default)]
pub struct LongSpans(Vec<LongSpan>);

impl LongSpans {
    pub fn during(mut self, suspensions: &Suspensions) -> Vec<LongSpan> {
        self.0.retain(|span| suspensions.within(span.start..span.end) > 0);
        self.0.shrink_to_fit();
        self.0
    }

    #[inline(always)]
    fn add(&mut self, start: LocalTime, end: LocalTime, thread: u32, kind: SpanKind) {
        if end.since(start) >= SHORTEST_SUSPENSION_NS {
            self.0.push(LongSpan { start, end, thread, kind });
        }
    }
}

impl Observer for LongSpans {
    fn wants_calls(&self) -> bool {
        false
    }

    #[inline(always)]
    fn call(&mut self, thread: &Thread, Call { enter, .. }: &Call, ending: CallEnd) {
        let (site, function, is_outermost) = (enter.site, enter.function, enter.depth == 0);
        let kind = SpanKind::Call { site, function, is_outermost };
        self.add(enter.time, ending.time(), thread.id, kind);
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let kind =
            SpanKind::Polls { site: tally.site, function: tally.function, inside: tally.time };
        self.add(tally.first, tally.last, thread.id, kind);
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        self.add(region.start, end, region.thread, SpanKind::Region(region.name));
    }

    fn activity(&mut self, thread: &Thread, time: LocalTime, activity: &Activity) {
        if let Activity::StackSample(sample) = activity {
            let kind = SpanKind::StackSample(sample.innermost, sample.state);
            self.add(sample.start, sample.start + sample.duration, sample.thread, kind);
        } else if let Activity::Stretch(stretch) = activity {
            let kind = SpanKind::Stretch(StretchKey::of(stretch));
            self.add(time - stretch.time.duration, time, thread.id, kind);
        }
    }
}
