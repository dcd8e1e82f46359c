//! The checkpoint of format version 1, as release 0e23c51 wrote it.
//!
//! Fields are stored by position. Never add, remove, reorder or retype one here: when the ledger
//! changes, change only the migration.

use super::migrate::{Migrate, frozen_structs};
use crate::{activities, calls, clock_bounds, definitions, observer, open, operations, pauses};
use crate::{collectives, regions, requests, steps, totals, traffic, transfer};
use rankscope_format::activity::{self, CopyKind, GpuTime, Metric, ThreadState};
use rankscope_format::definition::{CodeLocation, Comm, Device, Frame, Module, Thread};
use rankscope_format::event::{
    self, CommId, FrameId, LaneId, ModuleId, NameId, Outcome, SiteId, Token,
};
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use serde::Deserialize;
use std::ops::Range;

type Map<K, V> = Vec<(K, V)>;

frozen_structs! {
    Ledger => crate::Ledger {
        definitions: Definitions, calls: u64, lost: u64, latest: LocalTime, activities: Activities,
        totals: Totals, traffic: Traffic, requests: Requests, lane: LaneState,
        other_lanes: Map<LaneId, LaneState>, postings: u64,
    }

    Definitions => definitions::Definitions {
        modules: Map<ModuleId, Module>, sites: Map<SiteId, CodeLocation>,
        comms: Map<CommId, CommEntry>, notes: Vec<String>, names: Map<NameId, String>,
        devices: Map<u32, Device>, gpu_tracer: Option<String>, frames: Map<FrameId, Frame>,
        freed: Vec<CommId>,
    } + {
        placement: None, function_names: Default::default(), sampling: None,
        contexts: Default::default(), saved_stacks: None, idle_at: String::new(), raised: None,
        captures: Vec::new()
    }
    CommEntry => definitions::CommEntry {
        comm: Comm, collectives: u64, enqueued: u64, last_begun: RecentCollectives,
        last_finished: RecentCollectives, finished_at: LocalTime, is_timed: bool,
    } + {
        starts: Default::default(), is_miscounted: false, earlier: Default::default(),
        last_blocks: Default::default(), name: None, made_by: None, locks: Default::default(),
        seq_nums: None, sampled_spans: Vec::new()
    }
    RecentCollectives => collectives::RecentCollectives { runs: Map<Range<u64>, CollectiveSignature> }
    CollectiveSignature => collectives::CollectiveSignature {
        function: FunctionId, root: CommRank, sent: u64, received: u64,
    } + { site: Default::default(), context: Default::default() }

    Totals => totals::Totals { rows: Map<(SiteId, FunctionId), SiteTotals>, pause_bit: u32 }
    SiteTotals => totals::SiteTotals {
        site: SiteId, function: FunctionId, is_paused: bool, region: NameId, calls: u64, time: u64,
        shortest: u64, longest: u64, sent: u64, received: u64, failed: u64, of_unknown_size: u64,
        sizes: Vec<u64>,
    }
    Row => totals::Row { index: u32 }
    Traffic => traffic::Traffic { channels: Map<Channel, Volume>, merged_to: usize }
        + { merged_tags: Default::default() }
    Channel => traffic::Channel {
        comm: CommId, peer: CommRank, tag: i32, direction: Direction, completed: bool,
        is_paused: bool,
    }

    Requests => requests::Requests {
        queues: Map<Handle, Queue>, swept_to: usize, matched: Map<u64, Transfer>,
    }
    Handle => requests::Handle { value: u64 }
    Queue => requests::Queue { oldest: Option<Request>, younger: Vec<Request> }
    Request => requests::Request { token: Token, transfer: Transfer, persistent: bool, active: bool }
    Transfer => transfer::Transfer {
        shape: Shape, function: FunctionId, is_collective: bool, collective: Option<u64>,
        comm: CommId, root: CommRank, to: Peer, from: Peer, sent: u64, received: u64, row: Row,
        order: u64, posted: CallPoint,
    } + { starts: 0 }
    Peer => transfer::Peer { rank: CommRank, tag: i32 }
    CallPoint => observer::CallPoint { call: u64, time: LocalTime }

    LaneState => calls::LaneState {
        id: LaneId, thread: Thread, calls: Vec<Call>, open: usize, progress: ThreadProgress,
        regions: RegionStack, group_depth: u32, latest: LocalTime,
    }
    Call => calls::Call {
        number: u64, function: FunctionId, enter: Enter, arguments: Vec<u64>,
        status: Option<Status>, collective: Option<u64>, group_depth: u32, is_paused: bool,
        row: Row, order: u64,
    }
    Enter => event::Enter {
        time: LocalTime, site: SiteId, function: FunctionId, depth: u8, comm: CommId,
        peer: CommRank, tag: i32, sent: u64, received: u64,
    }
    Status => event::Status {
        time: LocalTime, request: Token, outcome: Outcome, source: CommRank, tag: i32, bytes: u64,
    }
    ThreadProgress => open::ThreadProgress {
        time: LocalTime, row: Option<Row>, comm: CommId, polls: Vec<Call>, distinct: usize,
        polled: LocalTime, grouped: Vec<Transfer>,
    } + { minor: Default::default() }

    Activities => activities::Activities {
        operations: Operations, clocks: Map<u32, ClockBounds>, misreported: Vec<CommId>,
        kernels: Map<(u32, NameId), Durations>, copies: Map<(u32, CopyKind), (Durations, u128)>,
        runtime_calls: Map<NameId, Durations>, counters: Map<(u32, NameId, NameId), CounterTotals>,
        discarded: u64, metrics: Map<(u32, Metric), MetricTotals>, regions: Regions,
        probes: Map<(u32, NameId, Option<NameId>), ProbeTotals>, dropped_probes: u64,
        pauses: Pauses, steps: Steps, gauges: Map<NameId, GaugeTotals>,
        stacks: Map<(FrameId, ThreadState), u64>,
    } + { threads: Default::default(), proxy_counts: Default::default() }
    Durations => activities::Durations { count: u64, time: u64, shortest: u64, longest: u64 }
    CounterTotals => activities::CounterTotals {
        integers: u64, integer_sum: u128, reals: u64, real_sum: f64,
    }
    MetricTotals => activities::MetricTotals {
        samples: u64, first: (LocalTime, u64), last: (LocalTime, u64), min: u64, max: u64,
        sum: u128, nonzero: u64, bits: u64,
    }
    ProbeTotals => activities::ProbeTotals { durations: Durations, size: u128, value: u128 }
    GaugeTotals => activities::GaugeTotals { count: u64, min: f64, max: f64, sum: f64, last: f64 }

    Operations => operations::Operations {
        totals: Map<OperationKind, OperationTotals>, issues: Map<u64, Issue>,
        in_flight: Map<u64, (Operation, OperationKind)>,
    } + { replayed: Default::default() }
    OperationKind => operations::OperationKind {
        function: FunctionId, ranks: u32, min_bytes: u64, max_bytes: u64, algorithm: NameId,
        protocol: NameId, channels: u32,
    }
    OperationTotals => operations::OperationTotals {
        enqueued: u64, replays: u64, timed: Durations, timed_bytes: u128,
    }
    Issue => operations::Issue {
        origin: Option<IssuingCall>, time: LocalTime, stream: u64, captured: bool,
    } + { name: Default::default(), seq_num: 0, has_run: false }
    IssuingCall => operations::IssuingCall {
        call: u64, function: FunctionId, site: SiteId, comm: CommId, collective: Option<u64>,
        thread: u32, entered: LocalTime,
    }
    Operation => operations::Operation {
        what: Enqueued, origin: Option<IssuingCall>, stream: u64, is_replay: bool, is_paused: bool,
        sequence: Option<u64>, not_before: Option<LocalTime>, enqueued: LocalTime,
        start: Option<GpuObservation>, end: Option<GpuObservation>,
    } + { name: Default::default(), seq_num: None }
    Enqueued => activity::Enqueued {
        operation: u64, ticket: u64, function: FunctionId, comm: CommId, peer: CommRank, bytes: u64,
        algorithm: NameId, protocol: NameId, channels: u32, is_timed: bool,
    } + { has_started: false }
    GpuObservation => operations::GpuObservation { gpu: GpuTime, host: LocalTime }
    ClockBounds => clock_bounds::ClockBounds { windows: Map<u64, Window>, doublings: u32 }
    Window => clock_bounds::Window { upper: Option<GpuObservation>, lower: Option<GpuObservation> }

    Regions => regions::Regions {
        tree: Map<RegionNode, RegionTotals>, marks: Map<NameId, u64>, unbalanced: u64,
        ranges: Map<u64, OpenRegion>,
    }
    RegionNode => regions::RegionNode { parent: Option<u32>, name: NameId }
    RegionTotals => regions::RegionTotals { durations: Durations, own: u64, calling: u64 }
    RegionStack => regions::RegionStack { open: Vec<OpenRegion>, too_deep: u64, calling: u64 }
    OpenRegion => regions::OpenRegion {
        region: Region, node: u32, begun: UnpausedTime, calling_before: u64, inner: u64,
    }
    Region => regions::Region { name: NameId, thread: u32, depth: Option<u32>, start: LocalTime }
    UnpausedTime => pauses::UnpausedTime { time: u64, phase: u64 }
    Pauses => pauses::Pauses {
        since: Option<LocalTime>, is_final: bool, ended: u64, time: u64,
        latest: Vec<(LocalTime, LocalTime)>,
    }
    Steps => steps::Steps { durations: Durations, begun: u64, last: Option<(LocalTime, u64)> }
}

#[derive(Deserialize)]
struct Volume {
    messages: u64,
    bytes: u64,
}

#[derive(Deserialize)]
enum Direction {
    Sent,
    Received,
}

#[derive(Deserialize)]
enum Shape {
    Empty,
    Sized,
    Read,
    Messages,
    MessagesAsAsked,
}

impl Migrate<traffic::ChannelTotals> for Volume {
    fn migrate(self) -> traffic::ChannelTotals {
        let Self { messages, bytes } = self;
        traffic::ChannelTotals { volume: traffic::Volume { messages, bytes }, row: None }
    }
}

impl Migrate<observer::Direction> for Direction {
    fn migrate(self) -> observer::Direction {
        match self {
            Self::Sent => observer::Direction::Sent,
            Self::Received => observer::Direction::Received,
        }
    }
}

impl Migrate<transfer::Shape> for Shape {
    fn migrate(self) -> transfer::Shape {
        match self {
            Self::Empty => transfer::Shape::Empty,
            Self::Sized => transfer::Shape::Sized,
            Self::Read => transfer::Shape::Read,
            Self::Messages => transfer::Shape::Messages,
            Self::MessagesAsAsked => transfer::Shape::MessagesAsAsked,
        }
    }
}
