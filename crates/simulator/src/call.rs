//! A statement as the recorder would describe it.

use crate::program::Statement;
use crate::rank::Membership;
use crate::{Action, Collective, Message, Shape};
use rankscope_format::activity::Enqueued;
use rankscope_format::event::{CommId, EXCLUSIVE_LOCK, Enter, SiteId};
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;

pub const STREAM: u64 = 7;

/// Ids differ between ranks, as real ones do.
pub fn comm_id(membership_index: usize) -> CommId {
    CommId(membership_index as u32 + 1)
}

/// A call without a communicator, a peer or a size.
pub fn plain(time: u64, line: u32, name: &str) -> Enter {
    let (site, function) = (SiteId(line), FunctionId::of(name.as_bytes()));
    Enter { time: LocalTime(time), site, function, peer: CommRank::NONE, ..Enter::default() }
}

/// Returns the caller's rank in the call's communicator too.
pub fn enter(statement: Statement, time: u64, memberships: &[Membership]) -> (Enter, u32) {
    use Action::*;
    let plain = plain(time, statement.line, statement.action.name().unwrap_or_default());
    let on = |index| {
        let place = memberships.iter().position(|membership| membership.index == index);
        let place = place.expect("a rank uses only communicators that it is a member of");
        (Enter { comm: comm_id(place), ..plain }, memberships[place].comm.rank.0 as u32)
    };
    let message = |Message { comm, peer, tag, .. }, sent, received| {
        let (enter, position) = on(comm);
        (Enter { peer, tag, sent, received, ..enter }, position)
    };
    match statement.action {
        Send(out) | Isend(out) | CclSend(out) => message(out, out.bytes, 0),
        Recv(back) | Irecv(back) | CclRecv(back) => message(back, 0, back.bytes),
        Sendrecv(out, back) => message(out, out.bytes, back.bytes),
        Action::Collective(all) | Icollective(all) | CclAllReduce(all) => {
            let (enter, position) = on(all.comm);
            (of_collective(enter, all, position), position)
        }
        Lock(target) | Unlock(target) => {
            let (enter, position) = on(target.window);
            (Enter { peer: CommRank(target.rank as i32), tag: EXCLUSIVE_LOCK, ..enter }, position)
        }
        Compute(_) | Kernel(_) | Synchronize | Wait | Test | Waitall => (plain, 0),
    }
}

fn of_collective(enter: Enter, Collective { shape, bytes, .. }: Collective, me: u32) -> Enter {
    let (peer, sends, receives) = match shape {
        Shape::Barrier => (CommRank::NONE, false, false),
        Shape::AllReduce => (CommRank::NONE, true, true),
        Shape::Broadcast { root } => (CommRank(root as i32), me == root, me != root),
        Shape::Reduce { root } => (CommRank(root as i32), true, me == root),
    };
    Enter { peer, sent: bytes * u64::from(sends), received: bytes * u64::from(receives), ..enter }
}

/// `count` is in bytes, since the data type is `ncclInt8`.
pub fn ccl_arguments(enter: &Enter) -> Vec<u64> {
    const BUFFER: u64 = 0x7f00_0000_0000;
    let (count, datatype, comm) = (enter.sent.max(enter.received), 0, enter.comm.0.into());
    match enter.peer {
        CommRank::NONE => vec![BUFFER, BUFFER, count, datatype, 0, comm, STREAM],
        peer => vec![BUFFER, count, datatype, peer.0 as u64, comm, STREAM],
    }
}

pub fn enqueued(enter: &Enter, operation: u64, is_timed: bool) -> Enqueued {
    let &Enter { function, comm, peer, sent, received, .. } = enter;
    let numbered = Enqueued { operation, ticket: operation, ..Enqueued::default() };
    Enqueued { function, comm, peer, bytes: sent.max(received), channels: 2, is_timed, ..numbered }
}
