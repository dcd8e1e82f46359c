//! What a file says of one process, in no tool's terms and in no order.
//!
//! Times that are plain numbers are nanoseconds on the file's clock, which becomes the process's
//! [`LocalTime`].

use crate::mpi::Mpi;
use rankscope_format::activity::{Activity, Counted, Kernel, MemoryCopy, Number, RuntimeCall};
use rankscope_format::definition::{CodeLocation, Device};
use rankscope_format::event::NameId;
use rankscope_format::functions::FunctionId;
use rankscope_format::members::Members;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The thread of whatever belongs to none.
pub const NO_THREAD: u32 = u32::MAX;
/// Later times are not believed. It leaves room to add any two, and is centuries from now.
pub const LATEST: u64 = 1 << 62;
pub const NO_COPY_SIZES: &str =
    "the file does not give the size of each copy, so their bytes are unknown, or too few";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tool {
    #[default]
    Profiler,
    FlightRecorder,
    Rocprof,
    Nsight,
    Npkit,
    Otf2,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Profiler => "PyTorch's profiler",
            Self::FlightRecorder => "PyTorch's flight recorder",
            Self::Rocprof => "rocprofv3",
            Self::Nsight => "Nsight Systems",
            Self::Npkit => "NPKit",
            Self::Otf2 => "an OTF2 archive",
        }
    }
}

#[derive(Default)]
pub struct Process {
    pub tool: Tool,
    pub file: PathBuf,
    /// Files with the same one hold different kinds of one process's events.
    pub bundle: Option<PathBuf>,
    pub rank: Option<WorldRank>,
    pub size: Option<u32>,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub program: String,
    /// What the file cannot tell, and what is wrong with it.
    pub notes: BTreeSet<String>,
    pub threads: BTreeMap<u32, String>,
    pub devices: BTreeMap<u32, Device>,
    pub kernels: Vec<Kernel>,
    pub copies: Vec<MemoryCopy>,
    pub runtime_calls: Vec<RuntimeCall>,
    pub regions: Vec<Region>,
    pub point_events: Vec<PointEvent>,
    /// By the name that all of a group's members know it by.
    pub groups: BTreeMap<NameId, Group>,
    pub operations: Vec<Operation>,
    pub mpi: Mpi,
    /// Where the events alone would give too short a one.
    pub lifetime: Option<Range<u64>>,
    /// The spans of the files that it was joined from, in order.
    pub windows: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub name: NameId,
    pub thread: u32,
}

/// An activity whose time is in none of its fields, or is a GPU's. A time of 0 is unknown.
#[derive(Clone, Copy)]
pub struct PointEvent {
    pub time: u64,
    pub thread: u32,
    pub activity: Activity,
}

#[derive(Clone, Default)]
pub struct Group {
    /// Empty stands for all ranks, until their number is known.
    pub members: Members,
    /// The number of the first collective that this rank has not issued.
    pub next: Option<u64>,
    /// What users know it by.
    pub given_name: Option<String>,
    /// It is Gloo's, and its collectives are numbered from 0.
    pub is_on_host: bool,
    /// This rank's own in it, and its size, where only all files together tell the members.
    pub place: Option<(CommRank, u32)>,
}

#[derive(Clone)]
pub struct Operation {
    pub group: NameId,
    pub function: FunctionId,
    pub peer: CommRank,
    pub sent: u64,
    pub received: u64,
    /// The tool's own number for a collective, which is the same on all ranks.
    pub number: Option<u64>,
    pub device: Option<u32>,
    pub call: Option<Call>,
    pub progress: Progress,
}

#[derive(Clone)]
pub struct Call {
    pub thread: u32,
    pub during: Range<u64>,
    pub site: Option<CodeLocation>,
    /// For how long its thread waited for the end of an operation that ran on the host.
    pub waited: u64,
}

/// One that is `Over` ran at a time that is not known.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Ran { start: u64, duration: u64 },
    Over,
    Running,
    Queued,
}

impl Operation {
    pub fn issued(&self) -> u64 {
        match (&self.call, self.progress) {
            (Some(call), _) => call.during.start,
            (None, Progress::Ran { start, .. }) => start,
            (None, _) => 0,
        }
    }

    pub fn is_on_host(&self) -> bool {
        !self.function.function().api.runs_on_gpu()
    }

    pub fn is_collective(&self) -> bool {
        self.function.function().is_collective()
    }
}

impl Process {
    pub fn new(tool: Tool, file: &Path) -> Self {
        Self { tool, file: file.into(), ..Self::default() }
    }

    pub fn note(&mut self, note: impl ToString) {
        self.notes.insert(note.to_string());
    }

    pub fn is_empty(&self) -> bool {
        self.spans().next().is_none() && self.point_events.is_empty() && self.groups.is_empty()
    }

    pub fn runtime_call(&mut self, thread: u32, name: NameId, correlation: u64, span: Range<u64>) {
        let (start, duration) = (LocalTime(span.start), span.end.saturating_sub(span.start));
        let call = RuntimeCall { start, duration, correlation, name, thread, result: 0 };
        self.runtime_calls.push(call);
    }

    pub fn point_event(&mut self, time: u64, thread: u32, activity: impl Into<Activity>) {
        self.point_events.push(PointEvent { time, thread, activity: activity.into() });
    }

    /// Tools write every counter as a real number. One that is whole is kept exact.
    pub fn count(&mut self, time: u64, counted: Counted, value: f64) {
        let is_whole = value as u64 as f64 == value;
        let value = if is_whole { Number::Integer(value as u64) } else { Number::Real(value) };
        self.point_event(time, NO_THREAD, Counted { value, ..counted });
    }

    /// From the first event to the last.
    pub fn span(&self) -> Option<Range<u64>> {
        self.spans().reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
    }

    fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        let lasting = |start: LocalTime, duration: u64| start.0..(start + duration).0;
        (self.kernels.iter().map(move |it| lasting(it.start, it.duration)))
            .chain(self.copies.iter().map(move |it| lasting(it.start, it.duration)))
            .chain(self.runtime_calls.iter().map(move |it| lasting(it.start, it.duration)))
            .chain(self.regions.iter().map(|it| it.start..it.end))
            .chain(self.point_events.iter().filter(|it| it.time > 0).map(|it| it.time..it.time))
            .chain(self.operations.iter().filter_map(|it| Some(it.call.as_ref()?.during.clone())))
            .chain(self.mpi.calls.iter().map(|it| it.during.clone()))
            .chain(self.lifetime.clone())
    }

    /// Must come before operations are added.
    pub fn shift(&mut self, later: u64) {
        let starts = (self.kernels.iter_mut().map(|it| &mut it.start.0))
            .chain(self.copies.iter_mut().map(|it| &mut it.start.0))
            .chain(self.runtime_calls.iter_mut().map(|it| &mut it.start.0))
            .chain(self.regions.iter_mut().flat_map(|it| [&mut it.start, &mut it.end]))
            .chain(self.point_events.iter_mut().map(|it| &mut it.time));
        starts.for_each(|time| *time = time.saturating_add(later));
    }

    pub fn absorb(&mut self, mut other: Self) {
        (self.rank, self.size) = (self.rank.or(other.rank), self.size.or(other.size));
        (self.pid, self.host) = (self.pid.or(other.pid), self.host.take().or(other.host));
        self.notes.append(&mut other.notes);
        self.threads.append(&mut other.threads);
        self.devices.append(&mut other.devices);
        self.kernels.append(&mut other.kernels);
        self.copies.append(&mut other.copies);
        self.runtime_calls.append(&mut other.runtime_calls);
        self.regions.append(&mut other.regions);
        self.point_events.append(&mut other.point_events);
        self.groups.append(&mut other.groups);
        self.operations.append(&mut other.operations);
        self.windows.append(&mut other.windows);
    }
}

pub fn rank_in(members: &Members, rank: WorldRank) -> Option<CommRank> {
    members.iter().position(|member| member == Some(rank)).map(|position| CommRank(position as i32))
}
