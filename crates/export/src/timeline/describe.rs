//! The name and the arguments of a call's slice.

use super::canvas::Value::*;
use super::canvas::{Arguments, Cause, Link, Slice, Value};
use super::notes::Posted;
use crate::names::RankNames;
use rankscope_format::event::{ANY_TAG, CommId, SiteId, Tally, UNKNOWN_SIZE};
use rankscope_format::functions::{
    self, FunctionId, Mode, Parameter, Role, Slot, Type, ccl_data_type, ccl_reduction,
};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, Direction};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

static RECORDED_PARAMETERS: LazyLock<FxHashMap<FunctionId, Vec<Parameter>>> = LazyLock::new(|| {
    let recorded =
        functions::all().iter().filter(|function| function.api.properties().records_arguments);
    recorded.map(|function| (function.id, function.parameters().collect())).collect()
});

/// Describes one rank's calls.
#[derive(Clone, Copy)]
pub struct Describer<'a>(pub &'a RankNames<'a>);

impl<'a> Describer<'a> {
    /// `ended` has the calls that began the requests that this one ended.
    pub fn call(
        self,
        call: &Call,
        ending: CallEnd,
        messages: &[Posted],
        ended: &[u64],
    ) -> Slice<'a> {
        let function = call.function;
        let mut arguments = Vec::with_capacity(8);
        arguments.extend(self.site(call.enter.site));
        let comm = call.enter.comm;
        arguments.extend(self.0.comm_number(comm).map(|number| ("communicator", Unsigned(number))));
        let device = self.0.rank.definitions().comm(comm).and_then(|comm| comm.device);
        arguments.extend(device.map(|device| ("device", Unsigned(device.into()))));
        arguments.extend(call.collective.map(|number| ("collective", Unsigned(number))));

        self.add_envelopes(call, messages, &mut arguments);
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
            arguments.extend(
                parameters.zip(&call.arguments).map(|(parameter, &word)| argument(parameter, word)),
            );
        }
        match ending {
            CallEnd::Returned { result, .. } if function.succeeded(result) => {}
            CallEnd::Returned { result, .. } => arguments.push(("error", Signed(result.into()))),
            CallEnd::Abandoned { .. } => arguments.push(("abandoned", Flag(true))),
            CallEnd::StillOpen { .. } => arguments.push(("never_returned", Flag(true))),
        }
        let category = function.api.properties().name;
        Slice {
            name: function.name.as_str().into(),
            category,
            arguments,
            link: link_of(call),
            ..self.span(call.enter.time, ending.time())
        }
    }

    pub fn tally(self, tally: &Tally) -> Slice<'a> {
        let category = if tally.lost == 0 { "polls" } else { "lost" };
        let mut arguments = Vec::from_iter(self.site(tally.site));
        arguments
            .extend([("calls", Unsigned(tally.calls)), ("time_inside_ns", Unsigned(tally.time))]);
        let losses = [
            ("lost_events", tally.lost),
            ("bytes_sent", tally.sent),
            ("bytes_received", tally.received),
        ];
        arguments.extend(
            losses
                .into_iter()
                .filter(|&(_, count)| count != 0)
                .map(|(name, count)| (name, Unsigned(count))),
        );
        let name = format!("{} ({category})", tally.function.function().name).into();
        Slice { name, category, arguments, ..self.span(tally.first, tally.last) }
    }

    fn span(self, begin: LocalTime, end: LocalTime) -> Slice<'a> {
        let [begin, end] = [begin, end].map(|time| self.0.rank.job_time(time).0);
        Slice { begin, end, ..Slice::default() }
    }

    pub fn site(self, site: SiteId) -> Option<(&'static str, Value<'a>)> {
        Some(("site", Label(self.0.site(site)?)))
    }

    fn add_envelopes(self, call: &Call, messages: &[Posted], arguments: &mut Arguments) {
        const OWN: [&str; 2] = ["peer", "tag"];
        let Call { function, enter, status, .. } = call;
        let mut add = |[peer_name, tag_name]: [&'static str; 2], comm, peer, tag: i32| {
            arguments.push((peer_name, self.peer(comm, peer)));
            if function.api.properties().has_tags {
                arguments.push((
                    tag_name,
                    if tag == ANY_TAG { Label("MPI_ANY_TAG") } else { Signed(tag.into()) },
                ));
            }
        };
        match (function.role, messages) {
            (Role::SendRecv, _) => {
                add(OWN, enter.comm, enter.peer, enter.tag);
                if let Some(received) =
                    messages.iter().find(|message| message.direction == Direction::Received)
                {
                    add(["source", "source_tag"], received.comm, received.peer, received.tag);
                }
            }
            (_, [only]) => add(OWN, only.comm, only.peer, only.tag),
            (_, [_, _, ..]) => arguments.push(("messages", Unsigned(messages.len() as u64))),
            (
                Role::Send | Role::Recv | Role::MatchedRecv | Role::Probe | Role::MatchedProbe,
                [],
            ) => {
                let (peer, tag) =
                    status.map_or((enter.peer, enter.tag), |found| (found.source, found.tag));
                add(OWN, enter.comm, peer, tag);
            }
            (_, []) if enter.peer == CommRank::NONE => {}
            (Role::Collective(_) | Role::Create(_), []) => {
                arguments.push(("root", self.peer(enter.comm, enter.peer)))
            }
            (_, []) => arguments.push(("peer", self.peer(enter.comm, enter.peer))),
        }
    }

    pub fn peer(self, comm: CommId, peer: CommRank) -> Value<'static> {
        match peer {
            CommRank::NONE => Label("MPI_PROC_NULL"),
            CommRank::ANY => Label("MPI_ANY_SOURCE"),
            _ => self.0.peer(comm, peer).map_or(Label("unknown"), |rank| Signed(rank.0.into())),
        }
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
    let sizes = match bytes_outside_messages(call, ending) {
        _ if call.enter.sent == UNKNOWN_SIZE => {
            return arguments.push(("unknown_size", Flag(true)));
        }
        Some(sizes) => sizes.map(|bytes| (bytes != 0).then_some(bytes)),
        None => [total(Direction::Sent), total(Direction::Received)],
    };
    let named = ["bytes_sent", "bytes_received"].into_iter().zip(sizes);
    arguments.extend(named.filter_map(|(name, bytes)| Some((name, Unsigned(bytes?)))));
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

fn argument(parameter: &Parameter<'static>, word: u64) -> (&'static str, Value<'static>) {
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
