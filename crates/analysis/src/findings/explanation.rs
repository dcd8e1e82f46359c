//! Why a straggler is slow, in which functions, and what to do about it.

use super::extra_time::ExtraTime;
use super::wording::{each_step, more_each_step};
use super::{Facts, Finding, placement};
use crate::causes::{Cause, Comparison, ExtraPath, FileRow, Source};
use crate::units::count;
use rankscope_model::stream::GroupIndex;
use rankscope_trace::PathFrame;
use rustc_hash::FxHashSet;
use serde::Serialize;

/// A rank is compared with this many of its peers at most.
const MOST_PEERS: usize = 15;
/// A cause or a function must account for one part in this many of the extra time.
const GOOD_PART: u64 = 4;

#[derive(Clone, Debug, Serialize)]
pub struct ExtraFunction {
    pub name: String,
    /// Beyond the median of its peers' time there.
    pub extra_ns: u64,
    /// For most of its time there.
    pub asleep: bool,
}

pub struct Explanation<'a> {
    facts: Facts<'a>,
    /// Its index.
    rank: usize,
    /// It stands for several ranks that are slow alike.
    has_others: bool,
    comparison: Comparison,
    /// With the time that it accounts for.
    cause: Option<(Cause, u64)>,
    sampled: Option<ExtraPath<'a>>,
    /// The callers of the call to which the extra time leads.
    before: Option<ExtraPath<'a>>,
}

impl<'a> Explanation<'a> {
    /// For the first of `groups`, whose peers are all the others. `is_on_gpu` says that most of its
    /// `extra_ns` was there.
    pub fn of(facts: Facts<'a>, groups: &[GroupIndex], extra_ns: u64, is_on_gpu: bool) -> Self {
        let Facts { model, usage, waits, .. } = facts;
        let rank_of = |&group: &GroupIndex| waits.groups[group as usize].rank_index;
        let (rank, stragglers) =
            (rank_of(&groups[0]), FxHashSet::from_iter(groups.iter().map(rank_of)));
        let peers = Vec::from_iter((0..model.ranks.len()).filter(|it| !stragglers.contains(it)));
        let peers = Vec::from_iter(peers.iter().copied().step_by(peers.len() / MOST_PEERS + 1));
        let uses_gpu = waits.groups[groups[0] as usize].device.is_some();
        let comparison = if uses_gpu {
            // Nothing says before which call a host waits for its GPU, so only the sums compare.
            let work = |rank: usize| usage.0[rank].work_beside_gpu(facts.waiting_of(rank));
            Comparison::of_totals(work(rank), peers.iter().map(|&it| work(it)))
        } else {
            usage.0[rank].against(&Vec::from_iter(peers.iter().map(|&it| &usage.0[it])))
        };
        let mut explanation = Self {
            facts,
            rank,
            has_others: stragglers.len() > 1,
            comparison,
            cause: None,
            sampled: None,
            before: None,
        };
        // Nothing says when a graph was launched, so a GPU that is late to a replay may have been idle.
        let operations = &model.ranks[rank].ledger.activities.operations;
        if is_on_gpu && operations.totals.values().all(|totals| totals.replays == 0) {
            return Self { cause: Some((Cause::GpuWork, extra_ns)), ..explanation };
        }

        let least = extra_ns / GOOD_PART;
        let path = |source| ExtraPath::of(model, usage, source, (rank, &peers), least);
        // The comparison has usual work too, where the peers do that before another call.
        let in_all =
            Comparison::of_totals(usage.0[rank].work, peers.iter().map(|&it| usage.0[it].work));
        let most = extra_ns.max(in_all.extra().duration);
        let cause = comparison.cause().map(|(cause, time)| (cause, time.min(most)));
        explanation.cause = cause.filter(|&(_, time)| time >= least.max(1));
        explanation.before = path(Source::Calls);
        explanation.sampled = match explanation.cause {
            // Those strike wherever the thread happens to be.
            Some((Cause::NoCore | Cause::Gc, _)) => None,
            // It may only be waiting for another of its threads.
            Some((Cause::Blocked, _)) => match path(Source::Sleep) {
                Some(asleep) if asleep.is_in_lock => Some(asleep),
                asleep => path(Source::OtherThreads).or(asleep),
            },
            _ => path(Source::Samples).or_else(|| path(Source::OtherThreads)),
        };
        // A thread that spins on a lock passes for one at work.
        if let (Some((Cause::Work, time)), true) = (explanation.cause, explanation.is_in_lock()) {
            explanation.cause = Some((Cause::Blocked, time));
        }
        if explanation.sampled.as_ref().is_some_and(ExtraPath::is_in_data_loader) {
            explanation.cause =
                Some((Cause::DataLoader, explanation.cause.map_or(extra_ns, |it| it.1)));
        }
        // A host that spins for its own GPU passes for one at work.
        if let (Some((Cause::Work, time)), None, true) =
            (explanation.cause, &explanation.sampled, uses_gpu)
        {
            let for_gpu = usage.0[rank].waiting_for_gpu.saturating_sub(facts.waiting_of(rank));
            explanation.cause = (for_gpu >= time / 2).then_some((Cause::GpuWork, time));
        }
        let may_wait_for_gpu = matches!(explanation.cause, None | Some((Cause::Blocked, _)));
        if is_on_gpu && may_wait_for_gpu && explanation.sampled.is_none() {
            (explanation.cause, explanation.before) = (Some((Cause::GpuWork, extra_ns)), None);
        }
        explanation
    }

    /// The sentences on its functions and its cause. Each begins with a space.
    pub fn text(&self, extra: &ExtraTime) -> String {
        let sampled = self.sampled.as_ref().map(|path| match path.spread_to {
            Some(most) => format!(
                " The extra time is spread over the callees of {}, and the most is in {most}.",
                path.describe()
            ),
            None => format!(" The extra time is in {}.", path.describe()),
        });
        // A call that has one caller is named already.
        let is_told = |path: &&ExtraPath| {
            let site = extra.between.as_ref().map(|(_, to)| to);
            let mut paths = self.facts.usage.0[self.rank]
                .by_path
                .iter()
                .filter(|it| Some(&self.facts.waits.sites[it.0 as usize]) == site);
            let is_in_own_code = PathFrame::own(&path.frames)
                .last()
                .zip(site)
                .is_some_and(|(own, site)| site.place.starts_with(own.name));
            let first = paths.next().map(|it| it.1);
            is_in_own_code && paths.all(|it| Some(it.1) == first)
        };
        let names = |path: &ExtraPath| PathFrame::names(&path.frames);
        let is_sampled =
            |path| self.sampled.as_ref().is_some_and(|it| names(it).starts_with(&names(path)));
        let before = self
            .before
            .as_ref()
            .filter(|path| path.frames.len() > 1 && !is_told(path) && !is_sampled(path));
        let before = before.map(|path| {
            format!(
                " The call that it reaches late is made from {}.",
                PathFrame::describe(&path.frames)
            )
        });
        let cause =
            self.cause.map(|(cause, time)| format!(" Cause: {}.", self.in_words(cause, time)));
        [sampled, before, cause].into_iter().flatten().collect()
    }

    fn in_words(&self, cause: Cause, time_ns: u64) -> String {
        let (time, rank) = (each_step(self.facts, time_ns), &self.facts.model.ranks[self.rank]);
        let more = more_each_step(self.facts, time_ns);
        let it = if self.has_others { format!("rank {}", rank.id) } else { "it".into() };
        match cause {
            Cause::Work => format!("{it} computes for {more}"),
            Cause::GpuWork if self.has_others => "their GPUs have more to do, or are slower".into(),
            Cause::GpuWork => "its GPU has more to do, or is slower".into(),
            Cause::Io => {
                let files = FileRow::describe([rank].into_iter()).map(|it| format!(", {it}"));
                format!("{it} spends {more} in file I/O{}", files.unwrap_or_default())
            }
            Cause::Blocked if self.is_in_lock() => format!("{it} waits {more} for a lock"),
            Cause::Blocked => format!("{it} is asleep or blocked for {more}"),
            Cause::PageFaults => {
                format!(
                    "{it} takes {} more page faults, which cost {time}",
                    count(self.comparison.extra().faults)
                )
            }
            Cause::NoCore => format!(
                "{it} waits {more} for a core{}",
                placement::why_no_core(rank, self.facts.usage.0[self.rank].all().no_core)
            ),
            Cause::Gc => format!("Python's garbage collector stops {it} for {more}"),
            Cause::DataLoader => format!("{it} spends {more} in its data loader"),
        }
    }

    fn is_in_lock(&self) -> bool {
        self.sampled.as_ref().is_some_and(|path| path.is_in_lock)
    }

    /// None where the cause is work, or is not known.
    pub fn advice(&self) -> Option<&'static str> {
        Some(match self.cause?.0 {
            Cause::Work => return None,
            Cause::GpuWork if !self.facts.model.ranks[self.rank].notes.gpus.work.is_empty() => {
                "Move work to the other ranks, or make those kernels faster."
            }
            Cause::GpuWork => {
                "Move work to the other ranks, or see with --gpu which kernels take longer."
            }
            Cause::Io => {
                "Read or write less or less often, do it in the background, or share it among the ranks."
            }
            Cause::Blocked if self.is_in_lock() => {
                "Have the thread that holds the lock keep it for less time."
            }
            Cause::Blocked => "Find what it waits for there, and have that ready sooner.",
            Cause::PageFaults => {
                "Keep its memory from step to step instead of freeing it, or use huge pages."
            }
            Cause::NoCore => placement::advice_for_starved(&self.facts.model.ranks[self.rank]),
            Cause::Gc => GC_ADVICE,
            Cause::DataLoader => {
                "Give its loader more workers, or find why its inputs take longer."
            }
        })
    }

    pub fn has_functions(&self) -> bool {
        self.sampled.is_some()
    }

    pub fn add_to(self, finding: Finding) -> Finding {
        let functions = self.sampled.iter().flat_map(|path| path.frames.iter().zip(&path.extra));
        let function = |(frame, &(extra_ns, asleep)): (&PathFrame, _)| ExtraFunction {
            name: frame.name.into(),
            extra_ns,
            asleep,
        };
        let path = self.sampled.as_ref().or(self.before.as_ref());
        Finding {
            cause: self.cause.map(|(cause, _)| cause),
            path: path.map(|path| PathFrame::names(&path.frames)).unwrap_or_default(),
            functions: functions.map(function).collect(),
            ..finding
        }
    }
}

pub const GC_ADVICE: &str =
    "Call gc.freeze() after start-up, or gc.disable() and have all ranks collect in the same step.";
