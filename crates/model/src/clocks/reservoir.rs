//! A bounded sample of exchanges, on which their ends agree without comparing notes.
//!
//! Each exchange draws a lot from its key, which is the same at every end. The lot is weighted by
//! how slowly such exchanges come, which is about the same. So the sample is spread evenly over
//! time and over partners, and a flood of messages does not crowd out the rest of the run.

/// Those at the very end tie down the last stretch, in which nothing else would show a change.
const LAST_KEPT: usize = 4;
/// The last exchanges of more streams than this would outnumber the sample.
const MOST_STREAMS_WITH_LAST: usize = 64;
/// What a stream's first exchange is taken to have followed.
const FIRST_PAUSE: i64 = 100_000_000;

/// One end of an exchange, in the rank's own or its GPU's time.
#[derive(Clone, Copy, Default)]
pub struct End {
    /// The caller's name for the stream.
    pub stream: u32,
    pub number: u64,
    pub entered: u64,
    pub left: u64,
    /// Those that hear it cannot leave before this end has entered.
    pub contributes: bool,
    pub depends: bool,
}

/// Exchanges that all of their ends number alike.
#[derive(Default)]
struct Stream {
    salt: u64,
    latest: Option<u64>,
    /// The time between exchanges, smoothed so that those just after a pause share in its weight.
    pace: f32,
    last: [End; LAST_KEPT],
}

pub struct Reservoir {
    streams: Vec<Stream>,
    kept: Vec<(f32, End)>,
    room: usize,
    /// Lots from here up have no chance.
    threshold: f32,
}

impl Reservoir {
    pub fn new(room: usize) -> Self {
        Self { streams: Vec::new(), kept: Vec::new(), room, threshold: f32::MAX }
    }

    pub fn add_stream(&mut self, salt: u64) {
        self.streams.push(Stream { salt, ..Stream::default() });
    }

    #[inline(always)]
    pub fn offer(&mut self, end: End) {
        let stream = &mut self.streams[end.stream as usize];
        let pause = match stream.latest.replace(end.left) {
            Some(latest) => (end.left.wrapping_sub(latest) as i64).max(1),
            None => FIRST_PAUSE,
        };
        stream.pace = stream.pace * 0.875 + pause as f32;
        stream.last[end.number as usize % LAST_KEPT] = end;
        let lot = (mix(stream.salt, end.number) >> 32) as u32 as f32;
        if lot < self.threshold * stream.pace {
            self.kept.push((lot / stream.pace, end));
            if self.kept.len() >= 2 * self.room {
                self.thin();
            }
        }
    }

    #[cold]
    fn thin(&mut self) {
        if self.kept.len() > self.room {
            self.threshold =
                self.kept.select_nth_unstable_by(self.room, |a, b| a.0.total_cmp(&b.0)).1.0;
            self.kept.truncate(self.room);
        }
    }

    /// An end may come twice.
    pub fn into_ends(mut self) -> impl Iterator<Item = End> {
        self.thin();
        self.streams.truncate(MOST_STREAMS_WITH_LAST);
        let last = self.streams.into_iter().flat_map(|stream| stream.last);
        let kept = self.kept.into_iter().map(|(_, end)| end);
        kept.chain(last).filter(|end| end.contributes || end.depends)
    }
}

/// SplitMix64, at a place in the sequence that `seed` begins.
#[inline(always)]
pub fn mix(seed: u64, place: u64) -> u64 {
    let x = seed.wrapping_add(place.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}
