//! Writes a process as a log: its events in the order of time, each on its thread's lane.

use crate::process::{Fate, NO_THREAD, Process, Region, Tool, place_in};
use rankscope_format::activity::{
    Activity, ClockReading, Enqueued, Finished, GpuTime, RegionBegun, RegionEnded, Started,
};
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{Comm, CommKind, Definition, Location, Thread};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, NameId, Sink, SiteId};
use rankscope_format::functions::{FunctionId, Role};
use rankscope_format::launch::Launch;
use rankscope_format::log::Author;
use rankscope_format::process::{Identity, Import, RankSource, Standing};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const EVENTS_A_BATCH: usize = 1 << 16;
const FIRST_LANE: LaneId = LaneId(0);

/// Each has a place in one of the process's lists.
#[derive(Clone, Copy)]
enum Event {
    Kernel,
    Copy,
    RuntimeCall,
    Moment,
    Begin { is_nested: bool },
    End { is_nested: bool },
    Issue,
    Return,
    Start,
    Finish,
}

type Agenda = Vec<(u64, u32, Event)>;

struct Scribe<'a> {
    process: &'a Process,
    names: &'a [Arc<str>],
    author: Author,
    named: FxHashSet<NameId>,
    lanes: FxHashMap<u32, LaneId>,
    sites: FxHashMap<(FunctionId, Location), SiteId>,
    /// By group, with the number that its next collective would get.
    comms: FxHashMap<NameId, (CommId, u64)>,
}

pub fn log(mut process: Process, names: &[Arc<str>], dir: &Path) -> io::Result<()> {
    let life = process.span().unwrap_or_default();
    let agenda = agenda(&mut process, life.start);
    let (rank, size) = (process.rank.unwrap_or(0), process.size.unwrap_or(1));
    let standing = Standing { source: RankSource::Ccl, rank, size, closed: false };
    let author = Author::create(dir, identity(&process, life.start), standing)?;
    let (named, lanes, sites, comms) = Default::default();
    let mut scribe = Scribe { process: &process, names, author, named, lanes, sites, comms };
    scribe.begin(&life);
    for batch in agenda.chunks(EVENTS_A_BATCH) {
        batch.iter().for_each(|&(time, place, event)| scribe.write(time, place as usize, event));
        scribe.author.beat(batch[batch.len() - 1].0)?;
    }
    for (name, group) in &process.groups {
        scribe.count_from(*name, group.next);
    }
    let end = agenda.last().map_or(0, |&(time, ..)| time).max(life.end);
    match process.tool {
        // What it had not finished must stay open.
        Tool::FlightRecorder => scribe.author.beat(end),
        _ => scribe.author.exit(end, 0),
    }
}

fn identity(process: &Process, start: u64) -> Identity {
    let (started, rank) = (Anchor { ticks: start, ns: start }, process.rank.unwrap_or(0));
    Identity {
        host: process.host.clone().unwrap_or_else(|| "unknown host".into()),
        pid: process.pid.unwrap_or(0),
        program: process.program.clone(),
        // Ranks whose hosts are unknown may be on different ones.
        clock: if process.host.is_some() { "imported".into() } else { format!("imported {rank}") },
        launch: Launch {
            key: "import".into(),
            rank: process.rank,
            size: process.size,
            is_torch: false,
        },
        run: "import".into(),
        import: Some(Import {
            tool: process.tool.name().into(),
            is_dump: process.tool == Tool::FlightRecorder,
        }),
        started,
        opened: started,
        unix_ns: start,
        ..Identity::default()
    }
}

fn agenda(process: &mut Process, start: u64) -> Agenda {
    let mut agenda = Agenda::new();
    nest(&mut process.regions, &mut agenda);
    let mut add = |event, times: &mut dyn Iterator<Item = u64>| {
        agenda.extend(times.zip(0..).map(|(time, place)| (time.max(start), place, event)));
    };
    add(Event::Kernel, &mut process.kernels.iter().map(|it| it.start + it.duration));
    add(Event::Copy, &mut process.copies.iter().map(|it| it.start + it.duration));
    add(Event::RuntimeCall, &mut process.runtime_calls.iter().map(|it| it.start + it.duration));
    add(Event::Moment, &mut process.moments.iter().map(|it| it.time));

    // A thread's calls cannot overlap, though one launch of a graph has many operations.
    let mut free_at = 0;
    for (operation, place) in process.operations.iter().zip(0..) {
        let issued = operation.issued().max(free_at);
        free_at = operation.call.as_ref().map_or(issued, |call| call.during.end.max(issued));
        let has_returned = !operation.is_on_host() || operation.fate == Fate::Over;
        agenda.push((issued, place, Event::Issue));
        agenda.extend(has_returned.then_some((free_at, place, Event::Return)));
        let [started, finished] = match operation.fate {
            _ if operation.is_on_host() => [None, None],
            Fate::Ran { start, duration } => [Some(start), Some(start + duration)],
            Fate::Over => [None, Some(issued)],
            Fate::Running => [Some(issued), None],
            Fate::Queued => [None, None],
        };
        agenda.extend(started.map(|time| (time.max(issued), place, Event::Start)));
        agenda.extend(finished.map(|time| (time.max(issued), place, Event::Finish)));
    }
    agenda.sort_by_key(|&(time, ..)| time);
    agenda
}

/// A region that outlasts the one around it is a range of its own.
fn nest(regions: &mut [Region], agenda: &mut Agenda) {
    regions.sort_by_key(|region| (region.thread, region.start, Reverse(region.end)));
    let mut open = Vec::<(Region, u32)>::new();
    let end =
        |(region, place): (Region, u32), is_nested| (region.end, place, Event::End { is_nested });
    for (&region, place) in regions.iter().zip(0..) {
        let is_over = |(around, _): &mut (Region, u32)| {
            around.thread != region.thread || around.end <= region.start
        };
        agenda.extend(std::iter::from_fn(|| open.pop_if(is_over)).map(|over| end(over, true)));
        let is_nested = open.last().is_none_or(|(around, _)| region.end <= around.end);
        agenda.push((region.start, place, Event::Begin { is_nested }));
        match is_nested {
            true => open.push((region, place)),
            false => agenda.push(end((region, place), false)),
        }
    }
    agenda.extend(open.into_iter().rev().map(|over| end(over, true)));
}

impl Scribe<'_> {
    fn begin(&mut self, life: &Range<u64>) {
        let process = self.process;
        self.lane(NO_THREAD);
        process.notes.iter().for_each(|note| self.define(Definition::Note(note.clone())));
        for (&number, device) in &process.devices {
            self.define(Definition::Device(number, device.clone()));
        }
        if !process.kernels.is_empty() {
            self.define(Definition::GpuTracer(process.tool.name().into()));
        }
        let devices =
            FxHashMap::from_iter(process.operations.iter().map(|it| (it.group, it.device)));
        for ((&name, group), id) in process.groups.iter().zip((1..).map(CommId)) {
            let Some(rank) = process.rank.and_then(|rank| place_in(&group.members, rank)) else {
                continue;
            };
            let comm = Comm {
                kind: CommKind::Ccl,
                key: FxBuildHasher.hash_one((&self.names[name.0 as usize - 1], &group.members)),
                alias: None,
                rank,
                size: group.members.len(),
                members: Default::default(),
                remote: Default::default(),
                device: devices.get(&name).copied().flatten(),
            };
            self.define(Definition::Comm(id, comm));
            self.comms.insert(name, (id, 0));
        }
        // The tool has put the GPUs' times on the host's clock already, so the fit must be level.
        let probed = process.moments.iter().filter_map(|moment| match moment.activity {
            Activity::Probed(probed) => Some(probed.device),
            _ => None,
        });
        for device in BTreeSet::from_iter(devices.into_values().flatten().chain(probed)) {
            for time in [life.start, life.end] {
                let reading = ClockReading {
                    gpu: GpuTime(time),
                    not_before: time,
                    not_after: time,
                    comm: CommId::NONE,
                    device,
                };
                self.activity(NO_THREAD, life.start, reading);
            }
        }
    }

    fn write(&mut self, time: u64, place: usize, event: Event) {
        let process = self.process;
        let range = |is_nested| if is_nested { 0 } else { place as u64 + 1 };
        match event {
            Event::Kernel => self.activity(NO_THREAD, time, process.kernels[place]),
            Event::Copy => self.activity(NO_THREAD, time, process.copies[place]),
            Event::RuntimeCall => self.activity(NO_THREAD, time, process.runtime_calls[place]),
            Event::Moment => {
                self.activity(process.moments[place].thread, time, process.moments[place].activity)
            }
            Event::Begin { is_nested } => {
                let Region { thread, name, .. } = process.regions[place];
                self.activity(thread, time, RegionBegun { range: range(is_nested), name });
            }
            Event::End { is_nested } => self.activity(
                process.regions[place].thread,
                time,
                RegionEnded { range: range(is_nested) },
            ),
            Event::Issue | Event::Return | Event::Start | Event::Finish => {
                self.operation(time, place, event)
            }
        }
    }

    fn operation(&mut self, time: u64, place: usize, event: Event) {
        let (it, operation) = (&self.process.operations[place], place as u64 + 1);
        let Some(&(comm, _)) = self.comms.get(&it.group) else { return };
        let (start, duration) = match it.fate {
            Fate::Ran { start, duration } => (GpuTime(start), duration),
            Fate::Running => (GpuTime(time), 0),
            Fate::Over | Fate::Queued => (GpuTime(0), 0),
        };
        let (thread, function, peer) =
            (it.call.as_ref().map_or(NO_THREAD, |call| call.thread), it.function, it.peer);
        let lane = self.lane(thread);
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
                    let site = self.site(function, call.site.clone().unwrap_or(Location::Unknown));
                    let enter = Enter {
                        time,
                        site,
                        function,
                        comm,
                        peer,
                        sent,
                        received,
                        ..Enter::default()
                    };
                    self.author.events().enter(lane, &enter, &[]);
                }
                let bytes = sent.max(received);
                let what = Enqueued {
                    operation,
                    function,
                    comm,
                    peer,
                    bytes,
                    is_timed: true,
                    ..Enqueued::default()
                };
                if !it.is_on_host() {
                    self.activity(thread, time, what);
                }
            }
            Event::Return if it.call.is_some() => {
                self.author.events().exit(lane, &Exit { time, ..Exit::default() })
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
    fn activity(&mut self, thread: u32, time: u64, activity: impl Into<Activity>) {
        let activity = activity.into();
        for name in names_in(&activity) {
            if name != NameId::default() && self.named.insert(name) {
                self.define(Definition::Name(name, self.names[name.0 as usize - 1].to_string()));
            }
        }
        let lane = self.lane(thread);
        self.author.events().activity(lane, time, &activity);
    }

    fn lane(&mut self, id: u32) -> LaneId {
        let next = LaneId(self.lanes.len() as u32);
        *self.lanes.entry(id).or_insert_with(|| {
            let name = self.process.threads.get(&id).cloned().unwrap_or_default();
            self.author.events().define(next, &Definition::Thread(Thread { id, name }));
            next
        })
    }

    fn site(&mut self, function: FunctionId, location: Location) -> SiteId {
        let next = SiteId(self.sites.len() as u32 + 1);
        *self.sites.entry((function, location)).or_insert_with_key(|(_, location)| {
            self.author.events().define(FIRST_LANE, &Definition::Site(next, location.clone()));
            next
        })
    }

    fn define(&mut self, definition: Definition) {
        self.author.events().define(FIRST_LANE, &definition);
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
