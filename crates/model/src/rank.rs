//! One rank of a model: its totals, its clocks, and what its own ids stand for.

use crate::JobTime;
use crate::clocks::{GpuClock, Timescale};
use crate::first_pass::{FirstPass, Notes};
use crate::steps::{MainLoop, Repetition};
use rankscope_format::activity::GpuTime;
use rankscope_format::functions::{self, Api, Function, Selection};
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Definitions, Ledger};
use rankscope_trace::{Gap, RankLog};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Rank {
    pub id: WorldRank,
    pub log: RankLog,
    /// The totals of all its events, also of those that are no longer in the log.
    pub ledger: Ledger,
    /// From its [start](Self::started) to the last moment at which it is known to have lived.
    pub wall_ns: u64,
    pub gaps: Vec<Gap>,
    pub notes: Notes,
    pub(crate) scale: Arc<Timescale>,
}

impl Rank {
    pub(crate) fn new(log: RankLog, pass: FirstPass) -> Self {
        let FirstPass { ledger, wall_ns, gaps, notes } = pass;
        let scale = Arc::new(Timescale::through([]));
        Self { id: log.rank, log, ledger, wall_ns, gaps, notes, scale }
    }

    pub fn definitions(&self) -> &Definitions {
        &self.ledger.definitions
    }

    /// None unless the job's steps are inferred, and this rank takes part in them.
    pub fn main_loop(&self) -> Option<&MainLoop> {
        match &self.notes.repetition {
            Repetition::Inferred(main_loop) => Some(main_loop),
            Repetition::None | Repetition::Annotated | Repetition::WindowTooShort => None,
        }
    }

    /// The process's start, or its window's.
    pub fn started(&self) -> LocalTime {
        self.log.started()
    }

    pub fn last_seen(&self) -> LocalTime {
        self.started() + self.wall_ns
    }

    /// It never runs backwards. Ranks with one clock agree exactly, and others within
    /// [`Clocks::error_ns`](crate::clocks::Clocks::error_ns).
    #[inline]
    pub fn job_time(&self, time: LocalTime) -> JobTime {
        JobTime(self.scale.job(time.0.min(i64::MAX as u64) as i64).max(0) as u64)
    }

    /// The inverse of [`job_time`](Self::job_time).
    pub fn local_time(&self, time: JobTime) -> LocalTime {
        LocalTime(self.scale.local(time.0.min(i64::MAX as u64) as i64).max(0) as u64)
    }

    /// Each GPU's timer, fitted to the process's clock, if anything on it was timed.
    pub fn gpu_clocks(&self) -> &BTreeMap<u32, GpuClock> {
        &self.notes.gpu_clocks
    }

    /// None if nothing was timed on that device.
    pub fn time_on_gpu(&self, device: u32, time: GpuTime) -> Option<LocalTime> {
        Some(self.gpu_clocks().get(&device)?.host_time(time))
    }

    /// Whether `--only` or `--skip` left out a function of `api` that `is_needed`.
    pub fn is_filtered(&self, api: Api, is_needed: fn(&Function) -> bool) -> bool {
        is_filtered(&self.log, api, is_needed)
    }

    /// Whether events are missing from the middle or the end of its log.
    pub fn has_lost_events(&self) -> bool {
        use Gap::{CutOff, Damaged, Dropped, Overtaken, Recovered, Unreadable};
        self.gaps.iter().any(|gap| {
            matches!(gap, Overtaken { .. } | Damaged { .. } | Recovered { .. })
                || matches!(gap, Dropped { .. } | CutOff | Unreadable { .. })
        })
    }

    /// Whether it has a communicator of `api`.
    pub fn uses(&self, api: Api) -> bool {
        self.definitions().comms.values().any(|entry| entry.comm.kind.api() == api)
    }
}

pub(crate) fn is_filtered(log: &RankLog, api: Api, is_needed: fn(&Function) -> bool) -> bool {
    let (only, skip) = (&log.identity.only, &log.identity.skip);
    if only.is_empty() && skip.is_empty() {
        return false;
    }
    let selection = Selection::new(only, skip);
    let mut functions = functions::all().iter().filter(|function| function.api == api);
    functions.any(|function| is_needed(function) && !selection.includes(function))
}
