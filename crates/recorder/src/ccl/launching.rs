//! Tells [`operations`](super::operations) of the calls that the hooks see.

use super::Local;
use super::operations::{Issue, Outcome, Record};
use crate::arguments::Arguments;
use crate::call::Call;
use crate::log::{PendingExit, ThreadLane};
use crate::process::Process;
use rankscope_format::activity::{Enqueued, Issued};
use rankscope_format::definition::Definition;
use rankscope_format::event::{CommId, Enter};
use rankscope_format::functions::{CCL_IN_PROGRESS, FunctionId, Pattern, Role, Slot};
use std::ffi::c_int;

const ABORT: FunctionId = FunctionId::of(b"ncclCommAbort");
const REVOKE: FunctionId = FunctionId::of(b"ncclCommRevoke");
const SHRINK: FunctionId = FunctionId::of(b"ncclCommShrink");
const SIMULATE: FunctionId = FunctionId::of(b"ncclGroupSimulateEnd");
/// `NCCL_SHRINK_ABORT`, in that call's last argument.
const SHRINK_ABORT: u64 = 1;

/// Call it once the call's entry is recorded.
#[inline(always)]
pub fn entered(
    process: &'static Process,
    local: &mut Local,
    lane: &mut ThreadLane,
    arguments: Arguments,
    call: &mut Call,
) {
    let (ccl, function) = (&process.ccl, arguments.hook().function);
    if function.role == Role::Query {
        return;
    }
    ccl.plugin.refresh_mask();
    if local.launches.has_any_in_progress() {
        let mut record = |record: Record| record.write_at(lane, lane.latest());
        ccl.operations.give_up_in_progress(
            process,
            &mut local.launches,
            call.enter.comm,
            &mut record,
        );
    }
    if function.enqueues_operation() {
        issue(process, local, lane, arguments, call);
    }
    if is_launch(local, arguments) && function.id != SIMULATE {
        // SAFETY: this call makes the launches.
        unsafe { ccl.operations.start(process, &mut local.launches, |_| true) };
    }
    let shrink_aborts = || call.arguments.last().is_some_and(|flags| flags & SHRINK_ABORT != 0);
    if [ABORT, REVOKE].contains(&function.id) || function.id == SHRINK && shrink_aborts() {
        ccl.operations.abandon(lane, call.enter.comm);
        // The program may keep it, but no longer waits for its operations.
        if function.id != ABORT {
            process.define(&Definition::CommFreed(call.enter.comm));
        }
    }
}

#[inline(always)]
fn is_launch(local: &Local, arguments: Arguments) -> bool {
    let function = arguments.hook().function;
    (function.enqueues_operation() || function.role == Role::GroupEnd)
        && !local.payload.is_in_group()
}

#[inline(never)]
fn issue(
    process: &Process,
    local: &mut Local,
    lane: &mut ThreadLane,
    arguments: Arguments,
    call: &mut Call,
) {
    let (ccl, function) = (&process.ccl, arguments.hook().function);
    let Enter { comm, peer, sent, received, .. } = call.enter;
    // NCCL launches nothing for a collective that is empty or on one rank. Where each rank has counts
    // of its own, this one's say nothing of the others'.
    let is_empty = (sent, received) == (0, 0) && !arguments.has(Slot::SendCounts);
    let is_idle = function.is_collective() && (is_empty || local.ranks == 1);
    let Some(driver) = ccl.driver().filter(|_| comm != CommId::NONE && !is_idle) else { return };
    let (function, bytes) = match function.role {
        Role::Collective(pattern) => {
            operation_of(pattern, function.id, (sent, received), local.ranks)
        }
        _ => (function.id, sent.max(received)),
    };
    let stream = arguments.word(Slot::Stream).unwrap_or(0);
    let what = Enqueued { function, comm, peer, bytes, ..Enqueued::default() };
    let issue = Issue { what, is_captured: driver.is_capturing(stream), unseen: None };
    let issued =
        ccl.operations.issue(&mut local.launches, issue, stream, || ccl.comms.device_of(comm));
    call.ticket = issued.ticket;
    let (name, seq_num) = local.pytorch.describe(process, arguments.caller().pc, comm);
    lane.activity_of_call(Issued { name, seq_num, ..issued });
}

/// A collective's name and size, which are the same on all its ranks, whichever function they called.
pub(super) fn operation_of(
    pattern: Pattern,
    called: FunctionId,
    (sent, received): (u64, u64),
    ranks: u32,
) -> (FunctionId, u64) {
    let function = match pattern {
        Pattern::AllReduce => const { FunctionId::of(b"ncclAllReduce") },
        Pattern::AllGather => const { FunctionId::of(b"ncclAllGather") },
        Pattern::ReduceScatter => const { FunctionId::of(b"ncclReduceScatter") },
        Pattern::Broadcast => const { FunctionId::of(b"ncclBroadcast") },
        Pattern::Reduce => const { FunctionId::of(b"ncclReduce") },
        _ => called,
    };
    let bytes = match pattern {
        Pattern::Gather => sent.saturating_mul(ranks.into()),
        Pattern::Scatter => received.saturating_mul(ranks.into()),
        _ => sent.max(received),
    };
    (function, bytes)
}

/// Call it before the call's exit is recorded. Returns whether it has made launches.
#[inline(always)]
pub fn returned(
    process: &Process,
    local: &mut Local,
    arguments: Arguments,
    call: &Call,
    exit: &mut PendingExit,
) -> bool {
    let (operations, time) = (&process.ccl.operations, exit.event.time);
    let outcome = match exit.event.result {
        0 if arguments.hook().id != SIMULATE => Outcome::Launched,
        CCL_IN_PROGRESS => Outcome::InProgress,
        _ => Outcome::Failed,
    };
    let is_launch = is_launch(local, arguments);
    if is_launch {
        local.pytorch.end();
        let mut record = |record: Record| record.write_at(exit.lane, time);
        // SAFETY: the program cannot have destroyed a stream while NCCL had it.
        unsafe { operations.finish(process, &mut local.launches, outcome, &mut record) };
    } else if call.ticket != 0 && matches!(outcome, Outcome::Failed) {
        operations.retract(&mut local.launches, call.ticket);
    }
    is_launch && operations.has_stamps()
}

/// For a poll that has found its communicator ready.
#[inline(never)]
pub fn found_ready(process: &Process, local: &mut Local, lane: &mut ThreadLane, comm: CommId) {
    let mut record = |record: Record| record.write(lane);
    // SAFETY: NCCL has just said so.
    unsafe {
        process.ccl.operations.finish_in_progress(process, &mut local.launches, comm, &mut record)
    };
}

/// For a call that has made communicators out of no other.
#[inline(never)]
pub fn created(process: &'static Process, arguments: Arguments) {
    let Some(driver) = process.ccl.driver() else { return };
    // `ncclCommInitAll` is given its devices, or takes the first so many.
    let count = arguments.int(Slot::ListLength).filter(|_| !arguments.has(Slot::Rank));
    let listed = |index| {
        // SAFETY: the list is null, or has that length.
        let device = unsafe { arguments.element::<c_int>(Slot::List, index as usize) };
        device.unwrap_or(index) as u32
    };
    let devices = count.map_or_else(
        || Vec::from_iter(driver.current_device()),
        |count| (0..count).map(listed).collect(),
    );
    devices.into_iter().for_each(|device| process.ccl.operations.load_kernel(process, device));
}
