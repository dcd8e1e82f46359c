//! What the encoder and the decoder of a batch agree on.
//!
//! A call site nearly always does what it did last time, so an event is written as the fields in
//! which it differs from that. Times are noise and do not compress, so they go to a stream of
//! their own; LZ4 then finds the program's loops in what is left.
//!
//! An event begins with a varint: its kind in the low three bits, and above them a mask of the
//! changed fields. An entry has the site's number there, and its mask next.

use crate::event::{CommId, Enter, Exit, Outcome, SiteId, Status, Token};
use crate::functions::FunctionId;
use crate::rank::CommRank;
use crate::time::LocalTime;

pub const KIND_BITS: u32 = 3;
pub const KIND_MASK: u64 = (1 << KIND_BITS) - 1;
pub const ENTER: u64 = 0;
pub const EXIT: u64 = 1;
pub const STATUS: u64 = 2;
pub const ARGUMENTS: u64 = 3;
pub const TALLY: u64 = 4;
pub const DEFINITION: u64 = 5;
/// The events that follow are another lane's, or are earlier than the one before.
pub const SWITCH: u64 = 6;
pub const ACTIVITY: u64 = 7;

/// In an entry's mask, above its fields.
pub const ARGUMENTS_CHANGED: u64 = 1 << 6;

/// The fields that a mask names, of `N`.
#[inline(always)]
pub fn set_bits<const N: usize>(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let field = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (field < N).then_some(field)
    })
}

/// What a site did last time. Sites are numbered anew in each batch, so batches stand alone.
#[derive(Default)]
pub struct Prediction {
    pub site: SiteId,
    pub function: FunctionId,
    pub enter: [u64; 6],
    pub arguments: Vec<u64>,
    pub status: [u64; 5],
    pub exit: [u64; 3],
    /// How many of this call's requests have ended. They tend to end in the order given.
    pub ended: usize,
}

impl Prediction {
    #[inline(always)]
    pub fn expect_next_request(&mut self) {
        if let Some(&request) = self.arguments.get(self.ended) {
            self.status[0] = request;
        }
        self.ended += 1;
    }
}

impl Enter {
    #[inline(always)]
    pub(super) fn fields(&self) -> [u64; 6] {
        let (comm, depth) = (self.comm.0.into(), self.depth.into());
        [self.peer.0 as u64, self.tag as u64, self.sent, self.received, comm, depth]
    }

    #[inline(always)]
    pub(super) fn predicted(prediction: &Prediction, time: LocalTime) -> Self {
        let [peer, tag, sent, received, comm, depth] = prediction.enter;
        let (site, function, comm) = (prediction.site, prediction.function, CommId(comm as u32));
        let (peer, tag, depth) = (CommRank(peer as i32), tag as i32, depth as u8);
        Self { time, site, function, depth, comm, peer, tag, sent, received }
    }
}

impl Status {
    #[inline(always)]
    pub(super) fn fields(&self) -> [u64; 5] {
        [self.request.0, self.source.0 as u64, self.tag as u64, self.bytes, self.outcome as u64]
    }

    #[inline(always)]
    pub(super) fn predicted(prediction: &Prediction, time: LocalTime) -> Self {
        let [request, source, tag, bytes, outcome] = prediction.status;
        let (request, outcome) = (Token(request), Outcome::from_bits(outcome));
        Self { time, request, outcome, source: CommRank(source as i32), tag: tag as i32, bytes }
    }
}

impl Exit {
    #[inline(always)]
    pub(super) fn fields(&self) -> [u64; 3] {
        [self.made.0, self.result as u64, self.depth.into()]
    }

    #[inline(always)]
    pub(super) fn predicted(prediction: &Prediction, time: LocalTime) -> Self {
        let [made, result, depth] = prediction.exit;
        Self { time, depth: depth as u8, result: result as i32, made: Token(made) }
    }
}
