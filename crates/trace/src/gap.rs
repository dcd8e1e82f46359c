//! What is missing from a rank's history.

use rankscope_ledger::Ledger;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Gap {
    /// The first segments are gone. A checkpoint has their totals.
    #[error(
        "the first {calls} calls were trimmed: they are in the totals, but not in the timeline"
    )]
    Trimmed { calls: u64 },
    /// A live process deleted segments before we had read them. A checkpoint has their totals.
    #[error(
        "{calls} calls were trimmed while the log was being read: they are in the totals, but \
         not in the timeline"
    )]
    Overtaken { calls: u64 },
    /// Part of the log is damaged or missing, and this many calls were in it.
    #[error("{}", match calls {
        0 => "the log is damaged in a part that held no calls".into(),
        _ => format!("the log is damaged, and calls are missing from all totals: {calls}"),
    })]
    Damaged { calls: u64 },
    /// The same, but a later checkpoint has those calls' totals.
    #[error(
        "the log is damaged, and calls are missing from the timeline, though they are in the \
         totals: {calls}"
    )]
    Recovered { calls: u64 },
    /// The log is damaged at its end, so nothing says how much came after.
    #[error("the log is cut off or damaged at its end, and any later calls are lost")]
    CutOff,
    /// The process did not close its log, and its ring is not at hand.
    #[error(
        "the log has no proper end, and the buffer with its newest events is not here. If the process was killed, up to its last second is lost, unless you read the recording on its host"
    )]
    RingMissing,
    #[error(
        "the buffer with its newest events is damaged, so the last second may be wrong or missing"
    )]
    RingDamaged,
    /// The process did not close its log, and some of its lanes were in no file.
    #[error(
        "the buffer for its newest events could not grow, so the last calls of some threads are lost"
    )]
    RingPartial,
    /// The disk did not keep up.
    #[error(
        "{events} events could not be written in time: their calls are in the counts and times, \
         but their messages, and any GPU work and regions, are missing. Record to a faster disk, \
         or one with room. If hundreds of threads share a core, give the rank more"
    )]
    Dropped { events: u64 },
    #[error("part of the log cannot be read: {error}")]
    Unreadable { error: String },
    /// The process ended without collecting what the GPU's tracer still held.
    #[error(
        "the process did not close its log, so up to its last second of kernels and copies is \
         lost, and any that were still running or were launched after one that was"
    )]
    GpuTailLost,
    /// The same, but the process lives, and will collect it.
    #[error(
        "still running, so kernels and copies are up to a second behind, and appear only once \
         they have ended"
    )]
    GpuTailPending,
    #[error(
        "the GPU's tracer discarded records, so kernels, copies or runtime calls are missing \
         from all totals: {records}"
    )]
    GpuDiscarded { records: u64 },
    #[error(
        "regions are unbalanced, so their times may be wrong. Check that each pop has its push, \
         on the same thread. Ends without a beginning: {ends}"
    )]
    UnbalancedRegions { ends: u64 },
    #[error(
        "a kernel's probes had too little room. Give them more blocks, groups or capacity, or \
         collect them more often. Spans and instants that were dropped: {records}"
    )]
    ProbesDropped { records: u64 },
    #[error(
        "the recording was paused: by the program, by --delay or --duration, or between a \
         profiler's windows. That time is left out of all percentages. Calls that are left out: {calls}"
    )]
    Paused { calls: u64 },
}

impl Gap {
    /// What is missing of a process's GPU work and regions, and what its pauses hide.
    pub(crate) fn among_activities(ledger: &Ledger, has_exited: bool, is_alive: bool) -> Vec<Self> {
        let (records, ends) = (ledger.activities.discarded, ledger.activities.regions.unbalanced);
        let probes = ledger.activities.dropped_probes;
        let paused = ledger.all_sites().filter(|site| site.is_paused).map(|site| site.calls);
        let paused = Self::Paused { calls: paused.fold(0, u64::saturating_add) };
        let tail = if is_alive { Self::GpuTailPending } else { Self::GpuTailLost };
        let gaps = [
            (ledger.definitions.is_tracing_gpu() && !has_exited).then_some(tail),
            (records > 0).then_some(Self::GpuDiscarded { records }),
            (ends > 0).then_some(Self::UnbalancedRegions { ends }),
            (probes > 0).then_some(Self::ProbesDropped { records: probes }),
            ledger.activities.pauses.has_any().then_some(paused),
        ];
        gaps.into_iter().flatten().collect()
    }

    /// The number in it, which can be summed over ranks.
    pub fn amount(&mut self) -> Option<&mut u64> {
        match self {
            Self::Trimmed { calls }
            | Self::Overtaken { calls }
            | Self::Damaged { calls }
            | Self::Paused { calls }
            | Self::Recovered { calls } => Some(calls),
            Self::Dropped { events } => Some(events),
            Self::GpuDiscarded { records } | Self::ProbesDropped { records } => Some(records),
            Self::UnbalancedRegions { ends } => Some(ends),
            _ => None,
        }
    }
}
