//! One rank's events. OTF2 wants each location's in order of time, and properly nested.

use super::definitions::{Location, Otf2Definitions, Region};
use super::sys::{Archive, Collective, Envelope, Event, UNDEFINED, Writer};
use crate::Cut;
use rankscope_format::activity::{Activity, Kernel, MemoryCopy};
use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, NameId, Tally};
use rankscope_format::functions::{Function, FunctionId, Mode, Role};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, CallPoint, Observer, Operation, Peer, Transfer};
use rankscope_model::{JobTime, Rank};
use rankscope_trace::kernel_name;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

/// In the order of `OTF2_CollectiveOp`.
#[rustfmt::skip]
const COLLECTIVES: [&str; 17] = [
    "barrier", "bcast", "gather", "gatherv", "scatter", "scatterv", "allgather", "allgatherv",
    "alltoall", "alltoallv", "alltoallw", "allreduce", "reduce", "reduce_scatter", "scan", "exscan",
    "reduce_scatter_block",
];
const CREATE_HANDLE: u8 = 17;
const ROOT_SELF: u32 = UNDEFINED - 1;

/// Its begin, its end and its region.
type Slice = (JobTime, JobTime, u32);
/// A device and a stream on it, which is None for NCCL's operations.
type Stream = (u32, Option<u64>);

struct Otf2Writer<'a, 'c> {
    archive: &'a Archive,
    definitions: &'a mut Otf2Definitions<'c>,
    rank: &'a Rank,
    cut: &'a Cut,
    comms: FxHashMap<CommId, u32>,
    /// With the operation, for a collective that OTF2 knows.
    functions: FxHashMap<FunctionId, (u32, Option<u8>)>,
    kernels: FxHashMap<NameId, u32>,
    lanes: Vec<LocationWriter<'a>>,
    lane_of_thread: FxHashMap<u32, usize>,
    lane_of_call: FxHashMap<u64, usize>,
    /// Whether each transfer that has been posted is blocking, by its order.
    posted: FxHashMap<u64, bool>,
    /// Its records arrive out of order.
    on_gpus: BTreeMap<Stream, Vec<Slice>>,
    root: u32,
    /// What the window shows of the process's life, and what was not traced.
    life: Range<JobTime>,
    untraced: Vec<Range<JobTime>>,
    outcome: io::Result<()>,
}

struct LocationWriter<'a> {
    id: u64,
    location: Location,
    writer: Writer<'a>,
    now: JobTime,
    /// Each region that is open inside the root, with its call's number if it is a call.
    open: Vec<(Option<u32>, Option<u64>)>,
    /// A blocking send that began at `now`. It is held back, since its call may yet fail.
    sending: Option<Envelope>,
}

pub fn write<'c>(
    archive: &Archive,
    definitions: &mut Otf2Definitions<'c>,
    rank: &'c Rank,
    cut: &Cut,
) -> io::Result<()> {
    let mut comms = Vec::from_iter(&rank.definitions().comms);
    comms.sort_unstable_by_key(|&(id, _)| id);
    let comms =
        comms.into_iter().filter_map(|(&id, it)| Some((id, definitions.comm(&it.comm)?))).collect();
    let in_job_time = |span: &Range<LocalTime>| rank.job_time(span.start)..rank.job_time(span.end);
    let life = in_job_time(&(rank.started()..rank.last_seen().max(rank.ledger.latest)));
    let mut writer = Otf2Writer {
        root: definitions.root(),
        life: life.start.max(cut.from)..life.end.min(cut.to),
        untraced: rank.notes.untraced.iter().map(in_job_time).collect(),
        archive,
        definitions,
        rank,
        cut,
        comms,
        functions: FxHashMap::default(),
        kernels: FxHashMap::default(),
        lanes: Vec::new(),
        lane_of_thread: FxHashMap::default(),
        lane_of_call: FxHashMap::default(),
        posted: FxHashMap::default(),
        on_gpus: BTreeMap::new(),
        outcome: Ok(()),
    };
    rank.log.read(&mut writer);
    if writer.lanes.is_empty() {
        writer.add_lane("main".into(), None);
    }
    writer.write_gpus();
    let end = rank.job_time(rank.ledger.latest).min(cut.to);
    (0..writer.lanes.len()).for_each(|lane| writer.close(lane, end));
    for LocationWriter { id, location, writer: events, now, .. } in writer.lanes {
        archive.close_writer(events)?;
        writer.definitions.locations.insert(id, location);
        writer.definitions.end = writer.definitions.end.max(now.0);
    }
    writer.outcome
}

impl Otf2Writer<'_, '_> {
    /// The first thread that is heard of gets the rank's own location, whose root lasts as long as
    /// the process. Any other's lasts from its first event to its last.
    fn add_lane(&mut self, name: String, device: Option<u32>) -> Option<usize> {
        let (place, rank) = (self.lanes.len(), self.rank.id.0);
        let id = (place as u64) << 32 | u64::from(rank);
        let location = Location { name, rank, device, events: 0 };
        let writer = self.archive.writer(id).map_err(|error| self.outcome = Err(error)).ok()?;
        let (now, open) = (JobTime::ZERO, Vec::new());
        self.lanes.push(LocationWriter { id, location, writer, now, open, sending: None });
        if place == 0 && !self.life.is_empty() {
            self.emit(place, self.life.start, Event::Enter(self.root));
        }
        Some(place)
    }

    fn close(&mut self, lane: usize, time: JobTime) {
        self.leave_down_to(lane, 0, time);
        if self.lanes[lane].location.events > 0 {
            let end = if lane == 0 { self.life.end } else { JobTime::ZERO };
            self.mark_untraced(lane, end);
            self.emit(lane, end, Event::Leave(self.root));
        }
    }

    fn lane(&mut self, thread: &Thread) -> Option<usize> {
        if !self.lane_of_thread.contains_key(&thread.id) {
            let lane = self.add_lane(format!("{} ({})", thread.name, thread.id), None)?;
            self.lane_of_thread.insert(thread.id, lane);
        }
        self.lane_of_thread.get(&thread.id).copied()
    }

    fn emit(&mut self, lane: usize, time: JobTime, event: Event) {
        if let Some(send) = self.lanes[lane].sending.take() {
            self.emit(lane, JobTime::ZERO, Event::Send(send));
        }
        let lane = &mut self.lanes[lane];
        lane.now = lane.now.max(time);
        lane.location.events += 1;
        if self.outcome.is_ok() {
            self.outcome = lane.writer.write(lane.now.0, event);
        }
    }

    fn enter(&mut self, lane: usize, time: JobTime, region: u32) {
        if self.lanes[lane].location.events == 0 {
            self.emit(lane, time, Event::Enter(self.root));
        }
        self.mark_untraced(lane, time);
        self.emit(lane, time, Event::Enter(region));
    }

    /// Up to `until`, or the region around it would have that time as its own. A call keeps its own.
    fn mark_untraced(&mut self, lane: usize, until: JobTime) {
        let LocationWriter { now, ref open, .. } = self.lanes[lane];
        let first = self.untraced.partition_point(|stretch| stretch.end <= now);
        let after = self.untraced.partition_point(|stretch| stretch.start < until);
        if first >= after || until <= now || open.iter().any(|(_, call)| call.is_some()) {
            return;
        }
        let region = self.definitions.region(Region::untraced());
        for at in first..after {
            let Range { start, end } = self.untraced[at];
            self.emit(lane, start, Event::Enter(region));
            self.emit(lane, end.min(until), Event::Leave(region));
        }
    }

    fn leave_down_to(&mut self, lane: usize, depth: usize, time: JobTime) {
        while self.lanes[lane].open.len() > depth {
            if let Some((Some(_), None)) = self.lanes[lane].open.last() {
                self.mark_untraced(lane, time);
            }
            if let Some((Some(region), _)) = self.lanes[lane].open.pop() {
                self.emit(lane, time, Event::Leave(region));
            }
        }
    }

    fn function(&mut self, function: &Function) -> (u32, Option<u8>) {
        *self.functions.entry(function.id).or_insert_with(|| {
            let region = self.definitions.region(Region::of_call(function));
            (region, collective_operation(function))
        })
    }

    fn envelope(&self, comm: CommId, with: Peer, bytes: u64) -> Option<Envelope> {
        // A call that is about to fail may name anybody.
        self.rank.definitions().comm(comm)?.world_rank(with.rank)?;
        let (peer, tag) = (with.rank.0 as u32, with.tag.try_into().ok()?);
        Some(Envelope { peer, comm: *self.comms.get(&comm)?, tag, bytes })
    }

    fn collective(&mut self, transfer: &Transfer) -> Option<Collective> {
        let &Transfer { sent, received, root, .. } = transfer;
        let operation = self.function(transfer.function.function()).1?;
        let comm = *self.comms.get(&transfer.comm)?;
        let root = if operation == CREATE_HANDLE { CommRank::NONE } else { root };
        let root =
            if root == CommRank::ROOT { ROOT_SELF } else { root.position().unwrap_or(UNDEFINED) };
        // A call that is about to fail may name any root.
        let members = self.rank.definitions().comm(transfer.comm)?;
        (root >= ROOT_SELF || members.world_rank(transfer.root).is_some()).then_some(())?;
        Some(Collective { operation, comm, root, sent, received })
    }

    fn post(&mut self, transfer: &Transfer, is_blocking: bool) {
        let Some(&lane) = self.lane_of_call.get(&transfer.posted.call) else { return };
        let time = self.rank.job_time(transfer.posted.time);
        let [sending, receiving] = requests(transfer);
        let send = self.envelope(transfer.comm, transfer.to, transfer.sent);
        let receives = transfer.from.rank != CommRank::NONE;
        let collective = self.collective(transfer);
        let events = match is_blocking {
            true => [collective.map(|_| Event::CollectiveBegin), None, None],
            false => [
                send.map(|send| Event::Isend(send, sending)),
                collective.map(|_| Event::CollectiveRequest(sending)),
                receives.then_some(Event::IrecvRequest(receiving)),
            ],
        };
        events.into_iter().flatten().for_each(|event| self.emit(lane, time, event));
        self.lanes[lane].sending = send.filter(|_| is_blocking);
        if receives || !is_blocking && (send.is_some() || collective.is_some()) {
            self.posted.insert(transfer.order, is_blocking);
        }
    }

    fn cancel(&mut self, transfer: &Transfer, lane: Option<usize>) {
        let (Some(false), Some(lane)) = (self.posted.remove(&transfer.order), lane) else { return };
        let sends = self.envelope(transfer.comm, transfer.to, 0).is_some()
            || self.collective(transfer).is_some();
        let are_open = [sends, transfer.from.rank != CommRank::NONE];
        for (request, _) in requests(transfer).into_iter().zip(are_open).filter(|it| it.1) {
            self.emit(lane, JobTime::ZERO, Event::Cancelled(request));
        }
    }

    fn on_gpu(&mut self, stream: Stream, start: LocalTime, duration: u64, region: u32) {
        let [begin, end] = [start, start + duration].map(|time| self.rank.job_time(time));
        if self.cut.shows(begin, end) {
            self.on_gpus.entry(stream).or_default().push((begin, end, region));
        }
    }

    /// Work that overlaps on one stream gets further lanes.
    fn write_gpus(&mut self) -> Option<()> {
        for ((device, stream), mut slices) in std::mem::take(&mut self.on_gpus) {
            let first = self.lanes.len();
            let name = stream.map_or("NCCL".into(), |it| format!("stream {it}"));
            slices.sort_unstable();
            for (begin, end, region) in slices {
                let free = (first..self.lanes.len()).find(|&lane| self.lanes[lane].now <= begin);
                let lane = free.or_else(|| self.add_lane(name.clone(), Some(device)))?;
                self.enter(lane, begin, region);
                self.emit(lane, end, Event::Leave(region));
            }
        }
        Some(())
    }

    fn is_shown(&self, time: JobTime) -> bool {
        self.cut.shows(time, time)
    }
}

impl Observer for Otf2Writer<'_, '_> {
    fn entered(&mut self, thread: &Thread, call: &Call) {
        let time = self.rank.job_time(call.enter.time);
        let is_wanted = !call.is_paused && self.is_shown(time);
        let Some(lane) = is_wanted.then(|| self.lane(thread)).flatten() else { return };
        let (region, _) = self.function(call.function);
        self.enter(lane, time, region);
        self.lanes[lane].open.push((Some(region), Some(call.number)));
        self.lane_of_call.insert(call.number, lane);
        if !call.function.api.runs_on_gpu() && call.function.mode != Mode::Persistent {
            self.post(&Transfer::of(call), call.function.mode == Mode::Blocking);
        }
    }

    fn request_started(&mut self, transfer: &Transfer) {
        self.post(transfer, false);
    }

    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {
        let Some(is_blocking) = self.posted.remove(&transfer.order) else { return };
        let Some(done) = completed else { return };
        let Some(&lane) = self.lane_of_call.get(&done.call) else { return };
        let [sending, receiving] = requests(transfer);
        let receive = self.envelope(transfer.comm, transfer.from, transfer.received);
        let events = match is_blocking {
            true => [receive.map(Event::Recv), None, None],
            false => [
                self.envelope(transfer.comm, transfer.to, 0).map(|_| Event::IsendComplete(sending)),
                receive.map(|receive| Event::Irecv(receive, receiving)),
                self.collective(transfer).map(|it| Event::CollectiveComplete(it, sending)),
            ],
        };
        let time = self.rank.job_time(done.time);
        events.into_iter().flatten().for_each(|event| self.emit(lane, time, event));
    }

    fn transfer_cancelled(&mut self, transfer: &Transfer) {
        self.cancel(transfer, self.lane_of_call.iter().max().map(|(_, &lane)| lane));
    }

    fn call(&mut self, _: &Thread, call: &Call, ending: CallEnd) {
        let Some(lane) = self.lane_of_call.remove(&call.number) else { return };
        let depth = self.lanes[lane].open.iter().rposition(|open| open.1 == Some(call.number));
        let Some(depth) = depth else { return };
        let time = self.rank.job_time(ending.time());
        if matches!(ending, CallEnd::Returned { result, .. } if result != 0) {
            self.lanes[lane].sending = None;
            if call.function.mode == Mode::Nonblocking {
                self.cancel(&Transfer::of(call), Some(lane));
            }
        }
        self.leave_down_to(lane, depth + 1, time);
        if let (Mode::Blocking, Some(collective)) =
            (call.function.mode, self.collective(&Transfer::of(call)))
        {
            self.emit(lane, time, Event::CollectiveEnd(collective));
        }
        self.leave_down_to(lane, depth, time);
    }

    /// A run of empty polls is one visit, as long as they were together.
    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let first = self.rank.job_time(tally.first);
        let Some(lane) = self.is_shown(first).then(|| self.lane(thread)).flatten() else { return };
        let (region, _) = self.function(tally.function.function());
        let begin = first.max(self.lanes[lane].now);
        let end = (begin + tally.time).min(self.rank.job_time(tally.last));
        self.enter(lane, begin, region);
        self.emit(lane, end, Event::Leave(region));
    }

    fn activity(&mut self, thread: &Thread, time: LocalTime, activity: &Activity) {
        let (time, ids) = (self.rank.job_time(time), &self.rank.ledger.definitions);
        match *activity {
            Activity::RegionBegun(begun) if begun.range == 0 => {
                let Some(lane) = self.lane(thread) else { return };
                let name = Region::of_user(ids.name(begun.name));
                let region = self.is_shown(time).then(|| self.definitions.region(name));
                region.inspect(|&region| self.enter(lane, time, region));
                self.lanes[lane].open.push((region, None));
            }
            Activity::RegionEnded(ended) if ended.range == 0 => {
                let Some(lane) = self.lane(thread) else { return };
                if let [below @ .., (_, None)] = &self.lanes[lane].open[..] {
                    self.leave_down_to(lane, below.len(), time);
                }
            }
            Activity::Kernel(Kernel { start, duration, name, device, stream, .. }) => {
                let new = || self.definitions.region(Region::on_gpu(kernel_name(ids.name(name))));
                let region = *self.kernels.entry(name).or_insert_with(new);
                self.on_gpu((device, Some(stream)), start, duration, region);
            }
            Activity::MemoryCopy(MemoryCopy { start, duration, kind, device, stream, .. }) => {
                let region = self.definitions.region(Region::on_gpu(kind.name().into()));
                self.on_gpu((device, Some(stream)), start, duration, region);
            }
            _ => {}
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let device = self.rank.ledger.definitions.device_of(operation.what.comm);
        let clock = self.rank.gpu_clocks().get(&device).filter(|_| !operation.is_paused);
        if let (Some(clock), Some(start), Some(duration)) =
            (clock, operation.start, operation.duration())
        {
            let (region, _) = self.function(operation.what.function.function());
            self.on_gpu((device, None), clock.host_time(start.gpu), duration, region);
        }
    }
}

/// For its send and its receive: `MPI_Isendrecv` has both.
fn requests(transfer: &Transfer) -> [u64; 2] {
    [0, 1].map(|half| transfer.order.wrapping_mul(2) + half)
}

fn collective_operation(function: &Function) -> Option<u8> {
    let name = function.name.strip_prefix("MPI_")?;
    if matches!(function.role, Role::Create(_)) {
        return function.is_collective().then_some(CREATE_HANDLE);
    }
    let name = name.strip_suffix("_c").unwrap_or(name);
    let name = name.strip_suffix("_init").or(name.strip_prefix('I')).unwrap_or(name);
    COLLECTIVES.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|at| at as u8)
}
