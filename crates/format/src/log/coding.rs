//! What the encoder and the decoder of a batch agree on.
//!
//! A call site nearly always does what it did last time, so an event is written as the fields in
//! which it differs from that. There are three streams. *Times* are noise, and are not compressed.
//! *Shapes* say which events came and which fields changed, and LZ4 finds the program's loops in them.
//! *Values* say by how much, and are kept apart since sizes that wander would break up those loops.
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
/// A whole opening. It borrows a kind that has no detail of its own.
pub const LOOP: u64 = 1 << KIND_BITS | ARGUMENTS;

/// In an entry's mask, above its fields.
pub const ARGUMENTS_CHANGED: u64 = 1 << 6;
/// In the mask of an exit or a status: the field whose change is among the shapes. Handles come
/// round as the program's loops do.
pub const REQUEST_CHANGED: u64 = 1;
/// In the mask of an exit or a status, above its fields: it has the time of the event before it.
pub const EXIT_AT_ONCE: u64 = 1 << 3;
pub const STATUS_AT_ONCE: u64 = 1 << 5;
/// A call's statuses are each expected to be as the one in that place was, up to this many.
pub const STATUS_PLACES: usize = 64;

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
    statuses: Vec<[u64; 5]>,
    pub exit: [u64; 3],
    /// How many of this call's requests have ended. They tend to end in the order given.
    pub ended: usize,
}

impl Prediction {
    pub fn new(site: SiteId, function: FunctionId) -> Self {
        Self { site, function, ..Self::default() }
    }

    /// `places` is a power of two.
    #[inline(always)]
    pub fn next_status(&mut self, places: usize) -> &mut [u64; 5] {
        let place = self.ended & (places - 1);
        if place >= self.statuses.len() {
            self.add_status_place(place);
        }
        let status = &mut self.statuses[place];
        if let Some(&request) = self.arguments.get(self.ended) {
            status[0] = request;
        }
        self.ended += 1;
        status
    }

    #[cold]
    fn add_status_place(&mut self, place: usize) {
        self.statuses.resize(place + 1, self.statuses.last().copied().unwrap_or_default());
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
    pub(super) fn from_fields(fields: [u64; 5], time: LocalTime) -> Self {
        let [request, source, tag, bytes, outcome] = fields;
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
