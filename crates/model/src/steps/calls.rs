//! The calls and operations that can show a loop, and what the first reading keeps of them.

use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, Enter, SiteId};
use rankscope_format::functions::{Completes, Function, FunctionId, Mode, Role};
use rankscope_format::rank::CommRank;
use rankscope_format::table::{Key, Table};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, Observer, Operation};
use serde::{Deserialize, Serialize};

/// Beyond this many kinds, further calls are known by their site alone.
const MOST_KINDS: usize = 4096;
/// The times of this many calls are kept of each kind, and of all kinds together.
const KEPT_OF_A_KIND: usize = 8192;
const KEPT_IN_ALL: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    pub site: SiteId,
    pub function: FunctionId,
    /// It is an operation on a GPU, and not the call that enqueued that.
    pub is_operation: bool,
}

/// What tells the calls of one site apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arguments {
    pub comm: CommId,
    pub peer: CommRank,
    /// 0 for the hosts' messages, whose sizes often follow the data.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallKind {
    pub source: Source,
    /// None stands for any.
    pub arguments: Option<Arguments>,
}

#[derive(Clone, Copy)]
pub struct Occurrence {
    /// When the program asked for it. These times give the program's order, also where the host
    /// runs ahead of its GPU.
    pub issued: LocalTime,
    pub ended: LocalTime,
}

pub trait CallSink {
    fn add(&mut self, kind: CallKind, occurrence: Occurrence);
}

/// Shows its sink the same calls in every reading of a log.
pub struct CallObserver<S>(pub S);

#[derive(Clone)]
pub struct Occurrences {
    pub count: u64,
    /// The first of them, without a gap.
    pub kept: Vec<Occurrence>,
    pub first: LocalTime,
    pub last: LocalTime,
    pub longest_gap: u64,
}

#[derive(Default)]
pub struct CallNotes {
    pub(super) kinds: Table<CallKind, Occurrences>,
    kept: usize,
}

impl Key for CallKind {
    #[inline(always)]
    fn hint(&self) -> u8 {
        let of_arguments = self.arguments.map_or(0, |it| {
            (it.peer.0 as u32).wrapping_mul(37)
                ^ it.comm.0.wrapping_mul(101)
                ^ (it.bytes % 251) as u32
        });
        (self.source.site.0 ^ of_arguments ^ (u32::from(self.source.is_operation) << 7)) as u8
    }
}

impl CallSink for CallNotes {
    #[inline(always)]
    fn add(&mut self, mut kind: CallKind, occurrence: Occurrence) {
        if self.kinds.entries().len() >= MOST_KINDS && self.kinds.get(kind).is_none() {
            kind.arguments = None;
        }
        let time = occurrence.issued;
        let none_yet =
            || Occurrences { count: 0, kept: Vec::new(), first: time, last: time, longest_gap: 0 };
        let (_, all) = self.kinds.find(kind, none_yet);
        all.count += 1;
        all.longest_gap = all.longest_gap.max(time.since(all.last));
        all.last = all.last.max(time);
        if all.kept.len() < KEPT_OF_A_KIND && self.kept < KEPT_IN_ALL {
            all.kept.push(occurrence);
            self.kept += 1;
        }
    }
}

/// How often a program polls, probes or waits for any request depends on timing.
#[inline(always)]
fn can_show_a_loop(function: &Function) -> bool {
    use Role::*;
    function.mode != Mode::Poll
        && !matches!(function.role, Query | Inspect | Probe | GroupStart | GroupEnd)
        && !matches!(function.role, Complete(Completes::Any | Completes::Some))
}

impl<S: CallSink> Observer for CallObserver<S> {
    fn wants_calls(&self) -> bool {
        false
    }

    #[inline(always)]
    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {
        if let CallEnd::Returned { time, .. } = ending {
            self.brief_call(thread, call.function, &call.enter, time);
        }
    }

    #[inline(always)]
    fn brief_call(&mut self, _: &Thread, function: &Function, enter: &Enter, ended: LocalTime) {
        if can_show_a_loop(function) {
            let has_size =
                matches!(function.role, Role::Collective(_)) || function.api.runs_on_gpu();
            let bytes = if has_size { enter.sent.max(enter.received) } else { 0 };
            let source = Source { site: enter.site, function: enter.function, is_operation: false };
            let arguments = Some(Arguments { comm: enter.comm, peer: enter.peer, bytes });
            self.0.add(CallKind { source, arguments }, Occurrence { issued: enter.time, ended });
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let Operation { what, origin, is_replay, enqueued, end, .. } = *operation;
        if what.is_timed && end.is_none() {
            return;
        }
        let site = origin.map_or(SiteId(0), |call| call.site);
        let source = Source { site, function: what.function, is_operation: true };
        let arguments = Some(Arguments { comm: what.comm, peer: what.peer, bytes: what.bytes });
        let issued = origin.filter(|_| !is_replay).map_or(enqueued, |call| call.entered);
        let ended = end.map_or(enqueued, |end| end.host);
        self.0.add(CallKind { source, arguments }, Occurrence { issued, ended });
    }
}
