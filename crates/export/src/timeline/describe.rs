//! The name and the arguments of a call's slice.

use super::canvas::Value::*;
use super::canvas::{Argument, Arguments, Cause, Link, Slice, Value, if_known, unless_zero};
use super::notes::Posted;
use crate::names::RankNames;
use crate::waiting::Wait;
use rankscope_format::event::{ANY_TAG, CommId, SiteId, Tally, UNKNOWN_SIZE};
use rankscope_format::functions::{
    self, FunctionId, Mode, Parameter, Role, Slot, Type, ccl_data_type, ccl_reduction,
};
use rankscope_format::rank::CommRank;
use rankscope_ledger::{Call, CallEnd, Direction};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

static RECORDED_PARAMETERS: LazyLock<FxHashMap<FunctionId, Vec<Parameter>>> = LazyLock::new(|| {
    let recorded =
        functions::all().iter().filter(|function| function.api.properties().records_arguments);
    recorded.map(|function| (function.id, function.parameters().collect())).collect()
});

/// `ended` has the calls that began the requests that this one ended.
pub fn call<'a>(
    names: &'a RankNames,
    call: &Call,
    ending: CallEnd,
    messages: &[Posted],
    ended: &[u64],
) -> Slice<'a> {
    let function = call.function;
    let mut arguments = Vec::with_capacity(10);
    arguments.extend(site(names, call.enter.site));
    let comm = call.enter.comm;
    arguments.extend(if_known("communicator", names.comm_number(comm)));
    let device = names.rank.definitions().comm(comm).and_then(|comm| comm.device);
    arguments.extend(if_known("device", device));
    arguments.extend(if_known("collective", call.collective));

    add_envelopes(names, call, messages, &mut arguments);
    add_bytes(call, ending, messages, &mut arguments);
    if function.mode == Mode::Nonblocking || function.role == Role::Start {
        arguments.push(("request", Unsigned(call.number)));
    }
    if !ended.is_empty() {
        let mut list = String::with_capacity(8 * ended.len());
        ended.iter().for_each(|&number| list.extend([itoa::Buffer::new().format(number), ","]));
        list.pop();
        arguments.push(("ended_requests", Text(list)));
    }
    if function.api.properties().records_arguments {
        arguments.push(("group_depth", Unsigned(call.group_depth.into())));
        let parameters = RECORDED_PARAMETERS.get(&function.id).into_iter().flatten();
        arguments.extend(parameters.zip(&call.arguments).map(|(it, &word)| argument(it, word)));
    }
    match ending {
        CallEnd::Returned { result, .. } if function.succeeded(result) => {}
        CallEnd::Returned { result, .. } => arguments.push(("error", Signed(result.into()))),
        CallEnd::Abandoned { .. } => arguments.push(("abandoned", Flag(true))),
        CallEnd::StillOpen { .. } => arguments.push(("never_returned", Flag(true))),
    }
    let category = function.api.properties().name;
    Slice { link: link_of(call), ..Slice::new(&function.name, category, arguments) }
}

pub fn tally<'a>(names: &'a RankNames, tally: &Tally) -> Slice<'a> {
    let category = if tally.lost == 0 { "polls" } else { "lost" };
    let mut arguments = Vec::from_iter(site(names, tally.site));
    arguments.extend([("calls", Unsigned(tally.calls)), ("time_inside_ns", Unsigned(tally.time))]);
    arguments.extend(unless_zero("lost_events", tally.lost));
    arguments.extend(unless_zero("bytes_sent", tally.sent));
    arguments.extend(unless_zero("bytes_received", tally.received));
    Slice::new(format!("{} ({category})", tally.function.function().name), category, arguments)
}

pub fn site<'a>(names: &'a RankNames, site: SiteId) -> Option<Argument<'a>> {
    Some(("site", Label(names.site(site)?)))
}

pub fn wait<'a>(wait: Wait) -> impl Iterator<Item = Argument<'a>> {
    let arguments = [
        if_known("waiting_ns", wait.waiting_ns),
        if_known("transfer_ns", wait.transfer_ns),
        if_known("waited_for", wait.waited_for.map(|rank| rank.0)),
    ];
    arguments.into_iter().flatten()
}

fn add_envelopes(names: &RankNames, call: &Call, messages: &[Posted], arguments: &mut Arguments) {
    const OWN: [&str; 2] = ["peer", "tag"];
    let Call { function, enter, status, .. } = call;
    let mut add = |[peer_name, tag_name]: [&'static str; 2], comm, rank, tag: i32| {
        arguments.push((peer_name, peer(names, comm, rank)));
        if function.api.properties().has_tags {
            let tag = if tag == ANY_TAG { Label("MPI_ANY_TAG") } else { Signed(tag.into()) };
            arguments.push((tag_name, tag));
        }
    };
    match (function.role, messages) {
        (Role::SendRecv, _) => {
            add(OWN, enter.comm, enter.peer, enter.tag);
            if let Some(received) = messages.iter().find(|it| it.direction == Direction::Received) {
                add(["source", "source_tag"], received.comm, received.peer, received.tag);
            }
        }
        (_, [only]) => add(OWN, only.comm, only.peer, only.tag),
        (_, [_, _, ..]) => arguments.push(("messages", Unsigned(messages.len() as u64))),
        (Role::Send | Role::Recv | Role::MatchedRecv | Role::Probe | Role::MatchedProbe, []) => {
            let (peer, tag) = status.map_or((enter.peer, enter.tag), |it| (it.source, it.tag));
            add(OWN, enter.comm, peer, tag);
        }
        (_, []) if enter.peer == CommRank::NONE => {}
        (Role::Collective(_) | Role::Create(_), []) => {
            arguments.push(("root", peer(names, enter.comm, enter.peer)))
        }
        (_, []) => arguments.push(("peer", peer(names, enter.comm, enter.peer))),
    }
}

pub fn peer(names: &RankNames, comm: CommId, peer: CommRank) -> Value<'static> {
    match peer {
        CommRank::NONE => Label("MPI_PROC_NULL"),
        CommRank::ANY => Label("MPI_ANY_SOURCE"),
        _ => names.peer(comm, peer).map_or(Label("unknown"), |rank| Signed(rank.0.into())),
    }
}

pub fn link_of(call: &Call) -> Option<Link> {
    call.function.api.runs_on_gpu().then_some(Link::Is(Cause::Call(call.number)))
}

fn add_bytes(call: &Call, ending: CallEnd, messages: &[Posted], arguments: &mut Arguments) {
    let total = |direction| {
        let is_known = |message: &&Posted| direction == Direction::Sent || message.is_complete;
        let ends =
            messages.iter().filter(|message| message.direction == direction).filter(is_known);
        ends.map(|message| message.bytes).reduce(u64::saturating_add)
    };
    if call.enter.sent == UNKNOWN_SIZE {
        arguments.push(("unknown_size", Flag(true)));
    } else if let Some([sent, received]) = bytes_outside_messages(call, ending) {
        arguments.extend(unless_zero("bytes_sent", sent));
        arguments.extend(unless_zero("bytes_received", received));
    } else {
        arguments.extend(if_known("bytes_sent", total(Direction::Sent)));
        arguments.extend(if_known("bytes_received", total(Direction::Received)));
    }
}

/// What a collective, one-sided or file call sent and received.
pub fn bytes_outside_messages(call: &Call, ending: CallEnd) -> Option<[u64; 2]> {
    use Role::*;
    let Call { function, enter, status, .. } = call;
    let has_data =
        matches!(function.role, Collective(_) | Put | Get | GetAccumulate | Read | Write);
    if !has_data || function.mode == Mode::Persistent || enter.sent == UNKNOWN_SIZE {
        return None;
    }
    match ending {
        CallEnd::Returned { result, .. } if function.succeeded(result) => {
            Some([enter.sent, status.map_or(enter.received, |read| read.bytes.min(enter.received))])
        }
        CallEnd::StillOpen { .. } => Some([enter.sent, 0]),
        _ => None,
    }
}

fn argument(parameter: &Parameter<'static>, word: u64) -> Argument<'static> {
    // The plain names are taken by the job-wide ranks.
    let name = match parameter.name {
        "peer" => "peer_in_comm",
        "root" => "root_in_comm",
        "device" => "device_out",
        name => name,
    };
    let label = match parameter.slot {
        Some(Slot::SendType) => ccl_data_type(word).map(|(name, _)| name),
        Some(Slot::Reduction) => ccl_reduction(word),
        _ => None,
    };
    let value = match parameter.ty {
        Type::Int => Signed(word as i64),
        Type::Long => Unsigned(word),
        Type::Handle | Type::Pointer | Type::UniqueId | Type::Team => Address(word),
    };
    (name, label.map_or(value, Label))
}
