//! Notes, during the first reading, some of a rank's exchanges with other clocks.
//!
//! Messages are not matched. When a rank has received n messages from another, that one has posted
//! n sends to it, whatever their communicators, tags and wildcards, and in whichever order they
//! completed. So the nth posting precedes the nth completion. A send too many or a receive too few
//! in the count only loosens that, and where a send may be missing the sampling stops.

use super::reservoir::{End, Reservoir, mix};
use super::semantics::{is_uneven, part_in};
use super::{GpuClock, float_since};
use crate::rank::is_filtered;
use rankscope_format::activity::GpuTime;
use rankscope_format::definition::{Comm, Definition, Thread};
use rankscope_format::event::{CommId, Tally};
use rankscope_format::functions::{Api, Function, FunctionId, Mode, Role};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallPoint, Direction, Ledger, Observer, Operation, Transfer};
use rankscope_trace::{RankLog, World};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::hash::BuildHasher;

/// How many ends of messages all ranks keep together. They keep half as many of collectives.
const ROOM: usize = 1 << 20;
const MOST_ROOM_FOR_ONE: usize = 1 << 15;

/// One end of an exchange. Times count from the start of its clock's first rank.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ClockSample {
    /// The same at all of the exchange's ends.
    pub key: u64,
    /// The rank entered no sooner, and left no later.
    pub entered: f64,
    pub left: f64,
    /// How much later than `entered` it most likely entered.
    pub uncertainty: f32,
    pub clock: u32,
    pub contributes: bool,
    pub depends: bool,
}

impl ClockSample {
    /// When it most likely entered.
    pub fn came(&self) -> f64 {
        self.entered + f64::from(self.uncertainty)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClockSamples {
    pub list: Vec<ClockSample>,
    /// When the surviving log begins.
    pub since: LocalTime,
    /// When its first and its last exchange ended, even if they say nothing of clocks.
    pub active: Option<(LocalTime, LocalTime)>,
}

/// What a stream's exchanges are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Topic {
    Messages(WorldRank, Direction),
    Collectives(CommId, FunctionId),
    GpuMessages(CommId, CommRank, Direction),
    GpuCollectives(CommId, FunctionId),
}

struct Streams {
    reservoir: Reservoir,
    numbers: FxHashMap<Topic, u32>,
    /// With how many messages there have been.
    topics: Vec<(Topic, u64)>,
}

pub struct ClockSampler<'a> {
    world: &'a World,
    rank: &'a RankLog,
    comms: FxHashMap<CommId, Comm>,
    messages: Streams,
    collectives: Streams,
    /// The stream for a communicator, a peer and a direction. None for a peer on this clock.
    routes: FxHashMap<(CommId, CommRank, Direction), Option<u32>>,
    /// With whether each [`is_uneven`].
    functions: FxHashMap<FunctionId, (&'static Function, bool)>,
    /// The numbers of the sends and receives that are on a GPU now.
    on_gpu: FxHashMap<u64, (u32, u64)>,
    /// When the latest call was entered, and whether it frees a request without waiting for it.
    entered: LocalTime,
    is_freeing: bool,
    since: LocalTime,
    active: Option<(LocalTime, LocalTime)>,
    counts_messages: bool,
    counts_gpu_messages: bool,
    has_lost_count: bool,
}

impl Streams {
    fn new(room: usize) -> Self {
        Self { reservoir: Reservoir::new(room), numbers: FxHashMap::default(), topics: Vec::new() }
    }

    fn find(&mut self, topic: Topic, salt: u64) -> u32 {
        *self.numbers.entry(topic).or_insert_with(|| {
            self.reservoir.add_stream(salt);
            self.topics.push((topic, 0));
            self.topics.len() as u32 - 1
        })
    }

    #[inline(always)]
    fn offer(&mut self, exchange: (u32, u64), [entered, left]: [u64; 2], part: (bool, bool)) {
        let ((stream, number), (contributes, depends)) = (exchange, part);
        self.reservoir.offer(End { stream, number, entered, left, contributes, depends });
    }

    /// Returns the count before.
    #[inline(always)]
    fn count(&mut self, stream: u32, more: i64) -> u64 {
        let count = &mut self.topics[stream as usize].1;
        std::mem::replace(count, count.wrapping_add_signed(more))
    }
}

impl<'a> ClockSampler<'a> {
    /// `ledger` is the checkpoint with which the rank's log begins.
    pub fn new(world: &'a World, rank: &'a RankLog, ledger: &Ledger) -> Self {
        let room = (ROOM / world.ranks.len()).clamp(64, MOST_ROOM_FOR_ONE);
        let comms = ledger.definitions.comms.iter().map(|(&id, entry)| (id, entry.comm.clone()));
        let hides_messages = |api: Api| is_filtered(rank, api, Function::is_needed_for_matching);
        let mut with_routes = Api::ALL.into_iter().filter(|api| api.properties().lists_members);
        let mut sampler = Self {
            world,
            rank,
            comms: comms.collect(),
            messages: Streams::new(room),
            collectives: Streams::new(room / 2),
            routes: FxHashMap::default(),
            functions: FxHashMap::default(),
            on_gpu: FxHashMap::default(),
            entered: LocalTime::ZERO,
            is_freeing: false,
            since: ledger.latest.max(rank.identity.started.time),
            active: None,
            counts_messages: !with_routes.any(hides_messages),
            // A checkpoint does not say how many there were.
            counts_gpu_messages: ledger.activities.operations.totals.is_empty()
                && (world.info.window.is_none() || ledger.calls == 0),
            has_lost_count: ledger.lost != 0,
        };
        sampler.count_trimmed(ledger.clone());
        sampler
    }

    fn count_trimmed(&mut self, mut ledger: Ledger) {
        // That books the sends that are still open.
        ledger.sink(&mut ()).finish(LocalTime::ZERO);
        for (channel, volume) in ledger.channels() {
            if (channel.completed || channel.direction == Direction::Sent)
                && let Some(stream) = self.route(channel.comm, channel.peer, channel.direction)
            {
                self.messages.count(stream, volume.messages as i64);
            }
        }
    }

    #[inline(always)]
    fn route(&mut self, comm: CommId, peer: CommRank, direction: Direction) -> Option<u32> {
        peer.position()?;
        match self.routes.get(&(comm, peer, direction)) {
            Some(&stream) => stream,
            None => self.new_route(comm, peer, direction),
        }
    }

    #[cold]
    fn new_route(&mut self, comm: CommId, peer: CommRank, direction: Direction) -> Option<u32> {
        let other = match self.comms.get(&comm) {
            Some(comm) => comm.world_rank(peer),
            None => (comm == CommId::NONE).then_some(WorldRank(peer.0 as u32)),
        };
        let ranks = &self.world.ranks;
        let other =
            other.and_then(|other| ranks.binary_search_by_key(&other, |rank| rank.rank).ok());
        let other = other.map(|at| &ranks[at]).filter(|other| other.clock() != self.rank.clock());
        let stream = other.map(|other| {
            // Both directions draw alike, so that bounds come in pairs.
            let salt = mix(0, other.rank.0.into()) ^ mix(0, self.rank.rank.0.into());
            self.messages.find(Topic::Messages(other.rank, direction), salt)
        });
        self.routes.insert((comm, peer, direction), stream);
        stream
    }

    /// A send counts as it is posted, and a receive as it ends, within the latest call.
    #[inline(always)]
    fn message(&mut self, comm: CommId, peer: CommRank, direction: Direction, time: LocalTime) {
        let Some(stream) = self.route(comm, peer, direction) else { return };
        self.note_activity(time);
        if self.counts_messages && !self.has_lost_count {
            let (number, is_send) = (self.messages.count(stream, 1), direction == Direction::Sent);
            let entered = if is_send { time } else { self.entered };
            self.messages.offer((stream, number), [entered.0, time.0], (is_send, !is_send));
        }
    }

    #[inline(always)]
    fn note_activity(&mut self, time: LocalTime) {
        self.active.get_or_insert((time, time)).1 = time;
    }

    fn function(&mut self, id: FunctionId) -> (&'static Function, bool) {
        *self.functions.entry(id).or_insert_with(|| (id.function(), is_uneven(id.function())))
    }

    #[inline(never)]
    fn collective(&mut self, transfer: &Transfer, number: u64, left: LocalTime) -> Option<()> {
        let (function, is_uneven) = self.function(transfer.function);
        let (false, Role::Collective(pattern)) = (function.api.runs_on_gpu(), function.role) else {
            return None;
        };
        self.note_activity(left);
        let comm = self.comms.get(&transfer.comm)?;
        if comm.is_inter() || is_uneven || self.has_lost_count {
            return None;
        }
        let is_root = comm.is_root(transfer.root);
        let part = part_in(pattern, is_root, transfer.sent, transfer.received);
        let topic = Topic::Collectives(transfer.comm, transfer.function);
        let stream = self.collectives.find(topic, comm.key);
        self.collectives.offer((stream, number), [transfer.posted.time.0, left.0], part);
        Some(())
    }

    fn gpu_operation(&mut self, operation: &Operation) -> Option<()> {
        let Operation { what, sequence, start, end, .. } = *operation;
        let message = self.on_gpu.remove(&what.operation);
        self.note_activity(end?.host);
        let (entered, left) =
            (start?.gpu.0, end.filter(|_| what.bytes != 0 && !self.has_lost_count)?.gpu.0);
        let (function, is_uneven) = self.function(what.function);
        match function.role {
            Role::Collective(pattern) if !is_uneven => {
                let is_root = self.comms.get(&what.comm)?.is_root(what.peer);
                let part = part_in(pattern, is_root, what.bytes, what.bytes);
                let topic = Topic::GpuCollectives(what.comm, what.function);
                let stream = self.collectives.find(topic, 0);
                self.collectives.offer((stream, sequence?), [entered, left], part);
            }
            role => {
                let is_send = role == Role::Send;
                self.messages.offer(message?, [entered, left], (is_send, !is_send));
            }
        }
        Some(())
    }

    /// `ledger` is the one at the log's end.
    pub fn finish(self, ledger: &Ledger, gpu_clocks: &BTreeMap<u32, GpuClock>) -> ClockSamples {
        let Self { world, rank, comms, messages, collectives, since, active, .. } = self;
        let first_on_clock = world.ranks.iter().find(|other| other.clock() == rank.clock());
        let origin = first_on_clock.unwrap_or(rank).identity.started.time;
        // Ranks with different filters may number their collectives differently.
        let filter = (&rank.identity.only, &rank.identity.skip);
        let comm = |id| ledger.definitions.comm(id).or(comms.get(&id));
        let sample = |topic, end: End| {
            let End { number, mut entered, mut left, mut contributes, depends, .. } = end;
            let way = |own, other| if contributes { (own, other) } else { (other, own) };
            let name = match topic {
                Topic::Messages(other, _) => FxBuildHasher.hash_one(way(rank.rank.0, other.0)),
                Topic::GpuMessages(id, peer, _) => FxBuildHasher
                    .hash_one((comm(id)?.key, way(comm(id)?.rank.0 as u32, peer.0 as u32))),
                Topic::Collectives(id, function) | Topic::GpuCollectives(id, function) => {
                    FxBuildHasher.hash_one((comm(id)?.key, function, filter))
                }
            };
            let mut uncertainty = 0;
            if let Topic::GpuMessages(id, ..) | Topic::GpuCollectives(id, _) = topic {
                // A GPU's fitted times are never early, and late by at most their error.
                let gpu = gpu_clocks.get(&ledger.definitions.device_of(id))?;
                uncertainty = gpu.error_ns.unwrap_or(0);
                entered = (gpu.host_time(GpuTime(entered)) - uncertainty).0;
                left = gpu.host_time(GpuTime(left)).0;
                contributes &= gpu.error_ns.is_some();
            }
            Some(ClockSample {
                key: mix(name, number),
                entered: float_since(LocalTime(entered), origin),
                left: float_since(LocalTime(left), origin),
                uncertainty: uncertainty as f32,
                clock: rank.clock() as u32,
                contributes,
                depends,
            })
        };
        let mut list = Vec::new();
        for Streams { reservoir, topics, .. } in [messages, collectives] {
            let ends = reservoir.into_ends();
            list.extend(ends.filter_map(|end| sample(topics[end.stream as usize].0, end)));
        }
        list.shrink_to_fit();
        ClockSamples { list, since, active }
    }
}

impl Observer for ClockSampler<'_> {
    fn defined(&mut self, definition: &Definition) {
        if let Definition::Comm(id, comm) = definition
            && self.comms.insert(*id, comm.clone()).is_some()
        {
            self.routes.clear();
        }
    }

    #[inline(always)]
    fn entered(&mut self, _: &Thread, Call { function, enter, .. }: &Call) {
        (self.entered, self.is_freeing) = (enter.time, function.role == Role::FreeRequest);
        if matches!(function.role, Role::Send | Role::SendRecv) && function.mode != Mode::Persistent
        {
            self.message(enter.comm, enter.peer, Direction::Sent, enter.time);
        }
    }

    fn request_started(&mut self, transfer: &Transfer) {
        self.message(transfer.comm, transfer.to.rank, Direction::Sent, transfer.posted.time);
    }

    #[inline(always)]
    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {
        let Some(CallPoint { time, .. }) = completed.filter(|_| !self.is_freeing) else { return };
        self.message(transfer.comm, transfer.from.rank, Direction::Received, time);
        if let Some(number) = transfer.sequence() {
            self.collective(transfer, number, time);
        }
    }

    fn transfer_cancelled(&mut self, transfer: &Transfer) {
        if let Some(stream) = self.route(transfer.comm, transfer.to.rank, Direction::Sent) {
            self.messages.count(stream, -1);
        }
    }

    fn enqueued(&mut self, Operation { what, .. }: &Operation) {
        let direction = match self.function(what.function).0.role {
            Role::Send if self.counts_gpu_messages => Direction::Sent,
            Role::Recv if self.counts_gpu_messages => Direction::Received,
            _ => return,
        };
        let topic = Topic::GpuMessages(what.comm, what.peer, direction);
        let stream = self.messages.find(topic, 0);
        self.on_gpu.insert(what.operation, (stream, self.messages.count(stream, 1)));
    }

    fn operation(&mut self, operation: &Operation) {
        self.gpu_operation(operation);
    }

    fn tally(&mut self, _: &Thread, tally: &Tally) {
        self.has_lost_count |= tally.lost != 0;
    }

    fn gap(&mut self, _: LocalTime) {
        self.has_lost_count = true;
    }
}
