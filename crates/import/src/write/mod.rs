//! Writes a process as a log: its events in the order of time, each on its thread's lane.

mod mpi;

use crate::mpi::Site;
use crate::process::{NO_THREAD, PointEvent, Process, Progress, Region, Tool, rank_in};
use rankscope_format::activity::{
    Activity, ClockReading, Enqueued, Finished, GpuTime, RegionBegun, RegionEnded, Started,
};
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{CodeLocation, Comm, CommKind, Definition, Thread};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, NameId, Sink, SiteId, Status, Token};
use rankscope_format::functions::{FunctionId, Role};
use rankscope_format::launch::Launch;
use rankscope_format::process::{Identity, Import, RankInfo, RankSource};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::log::LogWriter;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const EVENTS_A_BATCH: usize = 1 << 16;
const WAIT: FunctionId = FunctionId::of(b"gloo:wait");
const FIRST_LANE: LaneId = LaneId(0);

/// Each has an index into one of the process's lists.
#[derive(Clone, Copy)]
enum Event {
    Kernel,
    Copy,
    RuntimeCall,
    Point,
    Begin {
        is_nested: bool,
    },
    End {
        is_nested: bool,
    },
    Issue,
    Return,
    Start,
    Finish,
    /// These two are for an operation on the host, which is a request.
    EnterWait,
    Complete,
    EnterMpi,
    LeaveMpi,
}

/// Each event with its time and its index.
type Timeline = Vec<(u64, u32, Event)>;

struct ProcessWriter<'a> {
    process: &'a Process,
    names: &'a [Arc<str>],
    log: LogWriter,
    named: FxHashSet<NameId>,
    lanes: FxHashMap<u32, LaneId>,
    sites: FxHashMap<(FunctionId, CodeLocation), SiteId>,
    mpi_sites: FxHashMap<(FunctionId, Option<Site>), SiteId>,
    /// By group, with the number that its next collective would get.
    comms: FxHashMap<NameId, (CommId, u64)>,
}

pub fn log(mut process: Process, names: &[Arc<str>], dir: &Path) -> io::Result<()> {
    process.mpi.resolve_probes();
    process.mpi.notes().for_each(|note| process.note(note));
    let lifetime = process.span().unwrap_or_default();
    let timeline = timeline(&mut process, lifetime.start);
    let (rank, size) = (process.rank.unwrap_or_default(), process.size.unwrap_or(1));
    let rank_info = RankInfo { source: RankSource::Ccl, rank, size, closed: false };
    let log = LogWriter::create(dir, identity(&process, lifetime.start), rank_info)?;
    let mut writer = ProcessWriter {
        process: &process,
        names,
        log,
        named: FxHashSet::default(),
        lanes: FxHashMap::default(),
        sites: FxHashMap::default(),
        mpi_sites: FxHashMap::default(),
        comms: FxHashMap::default(),
    };
    writer.begin(&lifetime);
    for batch in timeline.chunks(EVENTS_A_BATCH) {
        for &(time, index, event) in batch {
            writer.write(LocalTime(time), index as usize, event);
        }
        writer.log.heartbeat(LocalTime(batch[batch.len() - 1].0))?;
    }
    for (name, group) in &process.groups {
        writer.count_from(*name, group.next);
    }
    let end = LocalTime(timeline.last().map_or(0, |&(time, ..)| time).max(lifetime.end));
    match process.tool {
        // What it had not finished must stay open.
        Tool::FlightRecorder => writer.log.heartbeat(end),
        _ => writer.log.exit(end, 0),
    }
}

fn identity(process: &Process, start: u64) -> Identity {
    let started = Anchor::at(LocalTime(start));
    let &Process { tool, rank, size, .. } = process;
    // Ranks whose hosts are unknown may be on different ones.
    let own_clock = format!("imported {}", rank.unwrap_or_default());
    Identity {
        host: process.host.clone().unwrap_or_else(|| rankscope_format::UNKNOWN_HOST.into()),
        pid: process.pid.unwrap_or(0),
        program: process.program.clone(),
        clock: if process.host.is_some() { "imported".into() } else { own_clock },
        launch: Launch { key: "import".into(), rank, size, is_torch: false },
        run: "import".into(),
        import: Some(Import { tool: tool.name().into(), is_dump: tool == Tool::FlightRecorder }),
        started,
        opened: started,
        unix_ns: start,
        ..Identity::default()
    }
}

fn timeline(process: &mut Process, start: u64) -> Timeline {
    let mut timeline = Timeline::new();
    nest(&mut process.regions, &mut timeline);
    let mut add = |event, times: &mut dyn Iterator<Item = u64>| {
        timeline.extend(times.zip(0..).map(|(time, index)| (time.max(start), index, event)));
    };
    add(Event::Kernel, &mut process.kernels.iter().map(|it| (it.start + it.duration).0));
    add(Event::Copy, &mut process.copies.iter().map(|it| (it.start + it.duration).0));
    add(Event::RuntimeCall, &mut process.runtime_calls.iter().map(|it| (it.start + it.duration).0));
    add(Event::Point, &mut process.point_events.iter().map(|it| it.time));

    for (call, index) in process.mpi.calls.iter().zip(0..) {
        let Range { start, end } = call.during;
        timeline.extend([(start, index, Event::EnterMpi), (end, index, Event::LeaveMpi)]);
    }

    // A thread's calls cannot overlap, though one launch of a graph has many operations.
    let mut free_at = 0;
    for (operation, index) in process.operations.iter().zip(0..) {
        let issued = operation.issued().max(free_at);
        free_at = operation.call.as_ref().map_or(issued, |call| call.during.end.max(issued));
        let has_returned = !operation.is_on_host()
            || operation.progress != Progress::Running && operation.progress != Progress::Queued;
        timeline.push((issued, index, Event::Issue));
        timeline.extend(has_returned.then_some((free_at, index, Event::Return)));
        if operation.is_on_host() {
            let waited = operation.call.as_ref().map_or(0, |call| call.waited);
            let end = match operation.progress {
                Progress::Ran { start, duration } => (start + duration).max(free_at),
                Progress::Over => free_at,
                Progress::Running | Progress::Queued => continue,
            };
            let since = end.saturating_sub(waited).max(free_at);
            timeline.extend((waited > 0).then_some((since, index, Event::EnterWait)));
            timeline.push((end, index, Event::Complete));
            continue;
        }
        let [started, finished] = match operation.progress {
            Progress::Ran { start, duration } => [Some(start), Some(start + duration)],
            Progress::Over => [None, Some(issued)],
            Progress::Running => [Some(issued), None],
            Progress::Queued => [None, None],
        };
        timeline.extend(started.map(|time| (time.max(issued), index, Event::Start)));
        timeline.extend(finished.map(|time| (time.max(issued), index, Event::Finish)));
    }
    timeline.sort_by_key(|&(time, ..)| time);
    timeline
}

/// A region that outlasts the one around it is a range of its own.
fn nest(regions: &mut [Region], timeline: &mut Timeline) {
    regions.sort_by_key(|region| (region.thread, region.start, Reverse(region.end)));
    let mut open = Vec::<(Region, u32)>::new();
    let end =
        |(region, index): (Region, u32), is_nested| (region.end, index, Event::End { is_nested });
    for (&region, index) in regions.iter().zip(0..) {
        let is_over = |(around, _): &mut (Region, u32)| {
            around.thread != region.thread || around.end <= region.start
        };
        timeline.extend(std::iter::from_fn(|| open.pop_if(is_over)).map(|over| end(over, true)));
        let is_nested = open.last().is_none_or(|(around, _)| region.end <= around.end);
        timeline.push((region.start, index, Event::Begin { is_nested }));
        match is_nested {
            true => open.push((region, index)),
            false => timeline.push(end((region, index), false)),
        }
    }
    timeline.extend(open.into_iter().rev().map(|over| end(over, true)));
}

impl ProcessWriter<'_> {
    fn begin(&mut self, lifetime: &Range<u64>) {
        let process = self.process;
        self.lane(NO_THREAD);
        process.notes.iter().for_each(|note| self.define(Definition::Note(note.clone())));
        for (&number, device) in &process.devices {
            self.define(Definition::Device(number, device.clone()));
        }
        if !process.kernels.is_empty() {
            self.define(Definition::GpuTracer(process.tool.name().into()));
        }
        self.define_mpi_comms();
        let devices =
            FxHashMap::from_iter(process.operations.iter().map(|it| (it.group, it.device)));
        for ((&name, group), id) in
            process.groups.iter().zip((process.mpi.comms.len() as u32 + 1..).map(CommId))
        {
            let Some(rank) = process.rank.and_then(|rank| rank_in(&group.members, rank)) else {
                continue;
            };
            let comm = Comm {
                kind: if group.is_on_host { CommKind::Gloo } else { CommKind::Ccl },
                key: FxBuildHasher.hash_one((&self.names[name.0 as usize - 1], &group.members)),
                alias: None,
                rank,
                size: group.members.len(),
                members: Default::default(),
                remote: Default::default(),
                device: devices.get(&name).copied().flatten(),
            };
            self.define(Definition::Comm(id, comm));
            if let Some(name) = &group.given_name {
                self.define(Definition::CommName(id, name.clone()));
            }
            self.comms.insert(name, (id, 0));
        }
        // The tool has put the GPUs' times on the host's clock already, so the fit must be level.
        let probed = process.point_events.iter().filter_map(|event| match event.activity {
            Activity::Probed(probed) => Some(probed.device),
            _ => None,
        });
        for device in BTreeSet::from_iter(devices.into_values().flatten().chain(probed)) {
            for time in [lifetime.start, lifetime.end] {
                let (gpu, host, comm) = (GpuTime(time), LocalTime(time), CommId::NONE);
                let reading = ClockReading { gpu, not_before: host, not_after: host, comm, device };
                self.activity(NO_THREAD, LocalTime(lifetime.start), reading);
            }
        }
    }

    fn write(&mut self, time: LocalTime, index: usize, event: Event) {
        let process = self.process;
        let range = |is_nested| if is_nested { 0 } else { index as u64 + 1 };
        match event {
            Event::Kernel => self.activity(NO_THREAD, time, process.kernels[index]),
            Event::Copy => self.activity(NO_THREAD, time, process.copies[index]),
            Event::RuntimeCall => self.activity(NO_THREAD, time, process.runtime_calls[index]),
            Event::Point => {
                let PointEvent { thread, activity, .. } = process.point_events[index];
                self.activity(thread, time, activity);
            }
            Event::Begin { is_nested } => {
                let Region { thread, name, .. } = process.regions[index];
                self.activity(thread, time, RegionBegun { range: range(is_nested), name });
            }
            Event::End { is_nested } => {
                let thread = process.regions[index].thread;
                self.activity(thread, time, RegionEnded { range: range(is_nested) });
            }
            Event::EnterMpi => self.enter_mpi(time, index),
            Event::LeaveMpi => self.leave_mpi(time, index),
            Event::Issue
            | Event::Return
            | Event::Start
            | Event::Finish
            | Event::EnterWait
            | Event::Complete => self.operation(time, index, event),
        }
    }

    fn operation(&mut self, time: LocalTime, index: usize, event: Event) {
        let (it, operation) = (&self.process.operations[index], index as u64 + 1);
        let Some(&(comm, _)) = self.comms.get(&it.group) else { return };
        let (start, duration) = match it.progress {
            Progress::Ran { start, duration } => (GpuTime(start), duration),
            Progress::Running => (GpuTime(time.0), 0),
            Progress::Over | Progress::Queued => (GpuTime(0), 0),
        };
        let (thread, function, peer) =
            (it.call.as_ref().map_or(NO_THREAD, |call| call.thread), it.function, it.peer);
        let (lane, request) = (self.lane(thread), Token::new(index + 1, 0));
        match event {
            Event::Issue => {
                if it.is_collective() {
                    self.count_from(it.group, it.number);
                    self.comms.entry(it.group).and_modify(|(_, next)| *next = next.wrapping_add(1));
                }
                let role = function.function().role;
                let sent = if role == Role::Recv { 0 } else { it.sent };
                let received = if role == Role::Send { 0 } else { it.received };
                if let Some(call) = &it.call {
                    let location = call.site.clone().unwrap_or(CodeLocation::Unknown);
                    let site = self.site(function, location);
                    let enter = Enter { time, site, function, comm, peer, ..Enter::default() };
                    self.log.events().enter(lane, &Enter { sent, received, ..enter }, &[]);
                }
                if !it.is_on_host() {
                    let timed = Enqueued { is_timed: true, ..Enqueued::default() };
                    let bytes = sent.max(received);
                    let enqueued = Enqueued { operation, function, comm, peer, bytes, ..timed };
                    self.activity(thread, time, enqueued);
                }
            }
            Event::Return if it.call.is_some() => {
                let made = if it.is_on_host() { request } else { Token::NONE };
                self.log.events().exit(lane, &Exit { time, made, ..Exit::default() })
            }
            Event::EnterWait => {
                let (site, peer) = (self.site(WAIT, CodeLocation::Unknown), CommRank::NONE);
                let enter = Enter { time, site, function: WAIT, peer, ..Enter::default() };
                self.log.events().enter(lane, &enter, &[request.0]);
            }
            Event::Complete => {
                self.log.events().status(lane, &Status { time, request, ..Status::default() });
                if it.call.as_ref().is_some_and(|call| call.waited > 0) {
                    self.log.events().exit(lane, &Exit { time, ..Exit::default() });
                }
            }
            Event::Start => self.activity(NO_THREAD, time, Started { operation, start }),
            Event::Finish => {
                self.activity(NO_THREAD, time, Finished { operation, start, duration })
            }
            _ => {}
        }
    }

    fn count_from(&mut self, group: NameId, number: Option<u64>) {
        if let Some(((comm, next), number)) = self.comms.get_mut(&group).zip(number)
            && std::mem::replace(next, number) != number
        {
            let definition = Definition::NextCollective(*comm, number);
            self.define(definition);
        }
    }

    #[inline]
    fn activity(&mut self, thread: u32, time: LocalTime, activity: impl Into<Activity>) {
        let activity = activity.into();
        for name in names_in(&activity) {
            if name != NameId::default() && self.named.insert(name) {
                self.define(Definition::Name(name, self.names[name.0 as usize - 1].to_string()));
            }
        }
        let lane = self.lane(thread);
        self.log.events().activity(lane, time, &activity);
    }

    fn lane(&mut self, id: u32) -> LaneId {
        let next = LaneId(self.lanes.len() as u32);
        *self.lanes.entry(id).or_insert_with(|| {
            let name = self.process.threads.get(&id).cloned().unwrap_or_default();
            self.log.events().define(next, &Definition::Thread(Thread { id, name }));
            next
        })
    }

    fn site(&mut self, function: FunctionId, location: CodeLocation) -> SiteId {
        let next = SiteId(self.sites.len() as u32 + 1);
        *self.sites.entry((function, location)).or_insert_with_key(|(_, location)| {
            self.log.events().define(FIRST_LANE, &Definition::Site(next, location.clone()));
            next
        })
    }

    fn define(&mut self, definition: Definition) {
        self.log.events().define(FIRST_LANE, &definition);
    }
}

#[inline]
fn names_in(activity: &Activity) -> [NameId; 2] {
    let only = |name| [name, NameId::default()];
    match activity {
        Activity::Kernel(it) => only(it.name),
        Activity::RuntimeCall(it) => only(it.name),
        Activity::RegionBegun(it) => only(it.name),
        Activity::Mark(it) => only(it.name),
        Activity::Counted(it) => [it.counter, it.kernel],
        Activity::Probed(it) => [it.name, it.kernel],
        _ => Default::default(),
    }
}
