//! The name and the arguments of a call's slice.

use super::Source;
use super::canvas::Value::*;
use super::canvas::{Arguments, Cause, Link, Slice, Value};
use super::notes::Posted;
use super::survey::Surveyed;
use rankscope_format::definition::Comm;
use rankscope_format::event::{
    ANY_PEER, ANY_TAG, CommId, FrameId, NO_PEER, ROOT_PEER, SiteId, Tally, UNKNOWN_SIZE,
};
use rankscope_format::functions::{
    self, Api, FunctionId, Mode, Parameter, Role, Slot, Type, ccl_data_type, ccl_reduction,
};
use rankscope_format::ledger::{Call, Definitions, Direction, Ending};
use rankscope_trace::Stack;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

static CCL_PARAMETERS: LazyLock<FxHashMap<FunctionId, Vec<Parameter>>> = LazyLock::new(|| {
    let ccl = functions::all().iter().filter(|function| function.api == Api::Ccl);
    ccl.map(|function| (function.id, function.parameters().collect())).collect()
});

/// From a communicator's key to its number in the timeline.
pub type CommNumbers = FxHashMap<u64, u64>;

/// Numbers communicators from 0, as the lowest rank in each came to know them. All ranks count,
/// so that the numbers do not depend on which are shown.
pub fn number_comms(source: &Source) -> CommNumbers {
    let mut numbers = CommNumbers::default();
    for history in source.histories {
        let mut comms = Vec::from_iter(&history.ledger.definitions.comms);
        comms.sort_unstable_by_key(|&(id, _)| id);
        for (_, entry) in comms {
            let next = numbers.len() as u64;
            numbers.entry(source.membership.key(&entry.comm)).or_insert(next);
        }
    }
    numbers
}

/// Describes one rank's calls.
pub struct Describer<'a> {
    source: &'a Source<'a>,
    surveyed: &'a Surveyed<'a>,
    comm_numbers: &'a CommNumbers,
    sites: FxHashMap<SiteId, String>,
}

impl<'a> Describer<'a> {
    pub fn new(source: &'a Source, surveyed: &'a Surveyed, comm_numbers: &'a CommNumbers) -> Self {
        let definitions = &surveyed.definitions;
        let place = |&site| (site, source.symbols.place(definitions, site).to_string());
        let sites = definitions.sites.keys().map(place).collect();
        Self { source, surveyed, comm_numbers, sites }
    }

    /// `ended` has the calls that began the requests that this one ended.
    pub fn call(
        &self,
        call: &Call,
        ending: Ending,
        messages: &[Posted],
        ended: &[u64],
    ) -> Slice<'_> {
        let function = call.function;
        let mut arguments = Vec::with_capacity(8);
        arguments.extend(self.site(call.enter.site));
        let comm = call.enter.comm;
        arguments.extend(self.comm_number(comm).map(|number| ("communicator", Unsigned(number))));
        let device = self.comm(comm).and_then(|comm| comm.device);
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
        if function.api == Api::Ccl {
            arguments.push(("group_depth", Unsigned(call.group_depth.into())));
            let parameters = CCL_PARAMETERS.get(&function.id).into_iter().flatten();
            arguments.extend(
                parameters
                    .zip(&call.arguments)
                    .map(|(parameter, &word)| ccl_argument(parameter, word)),
            );
        }
        match ending {
            Ending::Returned { result, .. } if function.succeeded(result) => {}
            Ending::Returned { result, .. } => arguments.push(("error", Signed(result.into()))),
            Ending::Abandoned { .. } => arguments.push(("abandoned", Flag(true))),
            Ending::StillOpen { .. } => arguments.push(("never_returned", Flag(true))),
        }
        let category = if function.api == Api::Mpi { "mpi" } else { "ccl" };
        Slice {
            name: function.name.as_str().into(),
            category,
            arguments,
            link: link_of(call),
            ..self.span(call.enter.time, ending.time())
        }
    }

    pub fn tally(&self, tally: &Tally) -> Slice<'_> {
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

    fn span(&self, begin: u64, end: u64) -> Slice<'_> {
        let rank = self.surveyed.rank;
        Slice { begin: rank.world_time(begin), end: rank.world_time(end), ..Slice::default() }
    }

    pub fn definitions(&self) -> &Definitions {
        &self.surveyed.definitions
    }

    pub fn stack(&self, innermost: FrameId) -> Stack<'_> {
        self.source.symbols.stack(self.definitions(), innermost)
    }

    pub fn comm_number(&self, id: CommId) -> Option<u64> {
        self.comm_numbers.get(&self.source.membership.key(self.comm(id)?)).copied()
    }

    pub fn site(&self, site: SiteId) -> Option<(&'static str, Value<'_>)> {
        Some(("site", Label(self.sites.get(&site)?)))
    }

    fn comm(&self, id: CommId) -> Option<&Comm> {
        Some(&self.surveyed.definitions.comms.get(&id)?.comm)
    }

    fn add_envelopes(&self, call: &Call, messages: &[Posted], arguments: &mut Arguments) {
        const OWN: [&str; 2] = ["peer", "tag"];
        let Call { function, enter, status, .. } = call;
        let mut add = |[peer_name, tag_name]: [&'static str; 2], comm, peer, tag: i32| {
            arguments.push((peer_name, self.peer(comm, peer)));
            if function.api == Api::Mpi {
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
            (_, []) if enter.peer == NO_PEER => {}
            (Role::Collective(_) | Role::Create(_), []) => {
                arguments.push(("root", self.peer(enter.comm, enter.peer)))
            }
            (_, []) => arguments.push(("peer", self.peer(enter.comm, enter.peer))),
        }
    }

    pub fn peer(&self, comm: CommId, peer: i32) -> Value<'static> {
        let own = self.surveyed.rank.rank;
        match peer {
            NO_PEER => Label("MPI_PROC_NULL"),
            ANY_PEER => Label("MPI_ANY_SOURCE"),
            ROOT_PEER => Signed(own.into()),
            _ => {
                let rank = self
                    .comm(comm)
                    .and_then(|comm| self.source.membership.peer(own, comm, peer)?.rank);
                rank.map_or(Label("unknown"), |rank| Signed(rank.into()))
            }
        }
    }
}

pub fn link_of(call: &Call) -> Option<Link> {
    (call.function.api == Api::Ccl).then_some(Link::Is(Cause::Call(call.number)))
}

fn add_bytes(call: &Call, ending: Ending, messages: &[Posted], arguments: &mut Arguments) {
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
pub fn bytes_outside_messages(call: &Call, ending: Ending) -> Option<[u64; 2]> {
    use Role::*;
    let Call { function, enter, status, .. } = call;
    let has_data =
        matches!(function.role, Collective(_) | Put | Get | GetAccumulate | Read | Write);
    if !has_data || function.mode == Mode::Persistent || enter.sent == UNKNOWN_SIZE {
        return None;
    }
    match ending {
        Ending::Returned { result, .. } if function.succeeded(result) => {
            Some([enter.sent, status.map_or(enter.received, |read| read.bytes.min(enter.received))])
        }
        Ending::StillOpen { .. } => Some([enter.sent, 0]),
        _ => None,
    }
}

fn ccl_argument(parameter: &Parameter<'static>, word: u64) -> (&'static str, Value<'static>) {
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
