//! Bytes from MPI's counts and datatypes.

use super::{CommCache, Mpi};
use crate::arguments::Arguments;
use crate::call::Call;
use crate::sizes::{self, Buffer, CommView};
use rankscope_format::definition::Context;
use rankscope_format::event::Enter;
use rankscope_format::functions::{MOST_LISTED_BLOCKS, Pattern, Role, Slot};
use rankscope_format::rank::CommRank;
use rankscope_format::time::Ticks;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The parameters that can describe one of a call's two buffers.
pub struct Side {
    buffer: Slot,
    count: Slot,
    counts: Slot,
    datatype: Slot,
    datatypes: Slot,
}

pub const SEND: &Side = &Side {
    buffer: Slot::SendBuffer,
    count: Slot::SendCount,
    counts: Slot::SendCounts,
    datatype: Slot::SendType,
    datatypes: Slot::SendTypes,
};

pub const RECV: &Side = &Side {
    buffer: Slot::RecvBuffer,
    count: Slot::RecvCount,
    counts: Slot::RecvCounts,
    datatype: Slot::RecvType,
    datatypes: Slot::RecvTypes,
};

/// The sizes of predefined datatypes, each in a word with its handle. Other types' handles are
/// reused, and we do not see them being freed.
#[derive(Default)]
pub struct Predefined([AtomicU64; 32]);

impl Predefined {
    #[inline(always)]
    fn place(&self, datatype: usize) -> &AtomicU64 {
        // Open MPI's lie 512 bytes apart, and the others' are numbered.
        &self.0[(datatype ^ datatype >> 9) % 32]
    }
}

impl Mpi {
    /// For a call with one count. The atomic operations have none, and move one element.
    #[inline(always)]
    pub(super) fn message_size(&self, arguments: Arguments, side: &Side) -> u64 {
        let partitions =
            arguments.int(Slot::Partitions).map_or(1, |partitions| partitions.max(0) as u64);
        let count = arguments.count(side.count).unwrap_or(1).saturating_mul(partitions);
        self.size_of(count, arguments.word(side.datatype).map_or(0, |word| self.abi.handle(word)))
    }

    #[inline(always)]
    fn size_of(&self, count: u64, datatype: usize) -> u64 {
        let known = self.predefined.place(datatype).load(Relaxed);
        let size = match count {
            0 => 0,
            _ if known >> 8 == datatype as u64 => known & 0xff,
            _ => self.ask_size(datatype),
        };
        count.saturating_mul(size)
    }

    #[inline(never)]
    fn ask_size(&self, datatype: usize) -> u64 {
        if !self.abi.is_datatype(datatype) {
            return 0;
        }
        // SAFETY: the program is about to use it, and MPI would object to it just the same then.
        let size = unsafe { self.queries.type_size(datatype) };
        if size <= 0xff && self.abi.is_predefined(datatype) {
            self.predefined.place(datatype).store((datatype as u64) << 8 | size, Relaxed);
        }
        size
    }

    /// A collective's, but for its path. `enter` has its sizes.
    #[inline(always)]
    pub fn context(
        &self,
        arguments: Arguments,
        enter: &Enter<Ticks>,
        comms: &CommCache,
    ) -> Context {
        use Pattern::{Gather, Scatter};
        let Role::Collective(pattern) = arguments.form.role else { return Context::default() };
        // The other side's type may be garbage, and so may that of a side without bytes.
        let is_root = comms.last_view().is_root(enter.peer);
        let uses_send_type = match pattern {
            Gather => !is_root,
            Scatter => is_root,
            _ => enter.received == 0,
        };
        let (side, bytes) =
            if uses_send_type { (SEND, enter.sent) } else { (RECV, enter.received) };
        let datatype = arguments.word(side.datatype).map(|word| self.abi.handle(word));
        let predefined = datatype.filter(|&it| {
            bytes != 0 && self.abi.is_predefined(it) && !self.abi.pairs.contains(&it)
        });
        Context {
            reduction: arguments.word(Slot::Reduction).map(|word| self.abi.reduction(word)),
            element_size: predefined.map_or(0, |it| self.size_of(1, it) as u32),
            ..Context::default()
        }
    }

    /// See [`MOST_LISTED_BLOCKS`]. `call` has its sizes.
    pub(super) fn list_blocks(&self, arguments: Arguments, view: &CommView, call: &mut Call) {
        use Pattern::{AllGather, AllToAll, Gather, Scatter};
        let Role::Collective(pattern) = arguments.form.role else { return };
        let has_counts = arguments.has(Slot::SendCounts) || arguments.has(Slot::RecvCounts);
        if !has_counts || view.remote_size.is_some() || view.size > MOST_LISTED_BLOCKS {
            return;
        }
        let [send, recv] = [SEND, RECV].map(|side| MpiBuffer { mpi: self, arguments, side });
        let (is_root, own) = (view.is_root(call.enter.peer), call.enter.sent);
        let (sends, expects) = match pattern {
            Scatter if is_root => (Some(&send), None),
            Gather if is_root => (None, Some(&recv)),
            AllGather => (None, Some(&recv)),
            AllToAll => (Some(if send.is_in_place() { &recv } else { &send }), Some(&recv)),
            _ => return,
        };
        for (buffer, otherwise) in
            [(sends, if pattern == AllGather { own } else { 0 }), (expects, 0)]
        {
            let block = |index| buffer.map_or(otherwise, |it| it.block(index));
            call.arguments.extend((0..view.size).map(block));
        }
    }

    /// Bytes sent and received by anything but point-to-point calls.
    #[inline(always)]
    pub(super) fn sizes(
        &self,
        arguments: Arguments,
        view: &CommView,
        peer: CommRank,
    ) -> (u64, u64) {
        let size = |side| self.message_size(arguments, side);
        let operation = arguments.word(Slot::Reduction).map(|word| self.abi.handle(word));
        match arguments.form.role {
            Role::Collective(pattern) => {
                let [send, recv] =
                    [SEND, RECV].map(|side| MpiBuffer { mpi: self, arguments, side });
                sizes::of_collective(pattern, view, peer, &send, &recv)
            }
            Role::Put | Role::Get | Role::GetAccumulate if peer == CommRank::NONE => (0, 0),
            Role::GetAccumulate if operation != Some(self.abi.no_op) => (size(SEND), size(RECV)),
            Role::Get | Role::GetAccumulate | Role::Read => (0, size(RECV)),
            Role::Put | Role::Write => (size(SEND), 0),
            _ => (0, 0),
        }
    }
}

struct MpiBuffer<'a> {
    mpi: &'a Mpi,
    arguments: Arguments,
    side: &'a Side,
}

impl MpiBuffer<'_> {
    fn count(&self, index: u32) -> u64 {
        // SAFETY: the size rules ask only about significant blocks, and there is a count for each.
        let own = unsafe { self.arguments.count_in(self.side.counts, index as usize) };
        let common = self.arguments.count(self.side.count);
        own.or(common.filter(|_| !self.arguments.has(self.side.counts))).unwrap_or(0)
    }

    fn datatype(&self, index: u32) -> usize {
        let abi = &self.mpi.abi;
        match self.arguments.word(self.side.datatypes) {
            None => self.arguments.word(self.side.datatype).map_or(0, |word| abi.handle(word)),
            Some(0) => 0,
            // SAFETY: as in `count`.
            Some(array) => unsafe { abi.read_handle(array + index as usize * abi.handle_size()) },
        }
    }
}

impl Buffer for MpiBuffer<'_> {
    fn is_in_place(&self) -> bool {
        self.arguments.word(self.side.buffer) == Some(self.mpi.abi.in_place)
    }

    fn block(&self, index: u32) -> u64 {
        self.mpi.size_of(self.count(index), self.datatype(index))
    }

    fn blocks(&self, blocks: u32) -> u64 {
        if self.arguments.has(self.side.datatypes) {
            (0..blocks).map(|index| self.block(index)).fold(0, u64::saturating_add)
        } else if self.arguments.has(self.side.counts) {
            let count = (0..blocks).map(|index| self.count(index)).fold(0, u64::saturating_add);
            self.mpi.size_of(count, self.datatype(0))
        } else {
            self.mpi.size_of(self.count(0).saturating_mul(blocks.into()), self.datatype(0))
        }
    }
}
