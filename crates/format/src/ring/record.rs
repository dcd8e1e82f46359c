//! Events as words in a lane.
//!
//! Every record begins with a header and a time:
//!
//! | Bits of the header | |
//! |---|---|
//! | 0-3 | kind |
//! | 4-7 | depth, or a status's outcome |
//! | 8-31 | length in words |
//! | 32-63 | communicator, result, a definition's length in bytes, or an activity's kind |

use crate::event::{CommId, Enter, Exit, Outcome, SiteId, Status, Token};
use crate::functions::FunctionId;
use crate::rank::CommRank;
use crate::time::{LocalTime, Ticks};

pub(super) const ENTER: u64 = 1;
pub(super) const ARGUMENTS: u64 = 2;
pub(super) const STATUS: u64 = 3;
pub(super) const EXIT: u64 = 4;
pub(super) const TALLY: u64 = 5;
pub(super) const DEFINITION: u64 = 6;
pub(super) const ACTIVITY: u64 = 7;

/// Where a record has its time, and an entry its site and function.
pub(super) const TIME: usize = 1;
pub(super) const PLACE: usize = 2;

pub(super) const PREFIX_WORDS: usize = 2;
pub const ENTER_WORDS: usize = 6;
pub const STATUS_WORDS: usize = 5;
pub const EXIT_WORDS: usize = 3;
/// At most.
pub const ACTIVITY_WORDS: usize = PREFIX_WORDS + crate::activity::MAX_WORDS;

pub fn definition_words(bytes: &[u8]) -> usize {
    PREFIX_WORDS + bytes.len().div_ceil(8)
}

#[inline(always)]
pub(super) const fn header(kind: u64, small: u8, words: usize, large: u32) -> u64 {
    kind | (small as u64 & 15) << 4 | (words as u64) << 8 | (large as u64) << 32
}

#[inline(always)]
pub(super) const fn activity_header(kind: u8, words: usize) -> u64 {
    header(ACTIVITY, 0, PREFIX_WORDS + words, kind as u32)
}

#[inline(always)]
pub(super) fn kind(header: u64) -> u64 {
    header & 15
}

#[inline(always)]
pub(super) fn depth(header: u64) -> u8 {
    header as u8 >> 4
}

#[inline(always)]
pub(super) fn length(header: u64) -> u64 {
    header >> 8 & 0xff_ffff
}

#[inline(always)]
pub(super) fn is(header: u64, kind: u64, words: usize) -> bool {
    header as u32 & !0xf0 == self::header(kind, 0, words, 0) as u32
}

#[inline(always)]
pub(super) fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline(always)]
pub(super) fn high(word: u64) -> u32 {
    (word >> 32) as u32
}

impl Enter<Ticks> {
    #[inline(always)]
    pub(super) fn to_words(self, arguments: usize) -> [u64; ENTER_WORDS] {
        [
            header(ENTER, self.depth, ENTER_WORDS + arguments, self.comm.0),
            self.time.0,
            pair(self.site.0, self.function.0),
            pair(self.peer.0 as u32, self.tag as u32),
            self.sent,
            self.received,
        ]
    }
}

impl Enter {
    #[inline(always)]
    pub(super) fn from_words(words: [u64; ENTER_WORDS], time: LocalTime) -> Self {
        let [header, _, place, envelope, sent, received] = words;
        Self {
            time,
            site: SiteId(place as u32),
            function: FunctionId(high(place)),
            depth: depth(header),
            comm: CommId(high(header)),
            peer: CommRank(envelope as i32),
            tag: high(envelope) as i32,
            sent,
            received,
        }
    }
}

impl Status<Ticks> {
    #[inline(always)]
    pub(super) fn to_words(self) -> [u64; STATUS_WORDS] {
        let header = header(STATUS, self.outcome as u8, STATUS_WORDS, 0);
        let envelope = pair(self.source.0 as u32, self.tag as u32);
        [header, self.time.0, self.request.0, envelope, self.bytes]
    }
}

impl Status {
    #[inline(always)]
    pub(super) fn from_words(words: [u64; STATUS_WORDS], time: LocalTime) -> Self {
        let [header, _, request, envelope, bytes] = words;
        let (source, tag) = (CommRank(envelope as i32), high(envelope) as i32);
        let outcome = Outcome::from_bits(header >> 4);
        Self { time, request: Token(request), outcome, source, tag, bytes }
    }
}

impl Exit<Ticks> {
    #[inline(always)]
    pub(super) fn to_words(self) -> [u64; EXIT_WORDS] {
        [header(EXIT, self.depth, EXIT_WORDS, self.result as u32), self.time.0, self.made.0]
    }
}

impl Exit {
    #[inline(always)]
    pub(super) fn from_words([header, _, made]: [u64; EXIT_WORDS], time: LocalTime) -> Self {
        Self { time, depth: depth(header), result: high(header) as i32, made: Token(made) }
    }
}

/// For the record at the start of `words`, which must hold all of it.
macro_rules! in_words {
    ($($record:ident)*) => {$(
        impl $record {
            #[inline(always)]
            pub(crate) fn in_words(words: &[u64], time: LocalTime) -> Self {
                Self::from_words(std::array::from_fn(|word| words[word]), time)
            }
        }
    )*};
}

in_words!(Enter Status Exit);
