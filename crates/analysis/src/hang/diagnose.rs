//! Weighs the hangs, the deaths and the signs of progress, and gives the verdict.

use super::deaths::{Death, Deaths};
use super::job::Job;
use super::process::Process;
use super::rewind::Rewind;
use super::search::{HangSearch, SHORTEST_STANDSTILL_NS, SHORTEST_TIMEOUT_NS};
use super::states::{self, RankState};
use super::stuck::{self, Conclusion, Hang};
use super::wait_for_graph::WaitForGraph;
use super::{
    DEFAULT_STUCK_AFTER_NS, Diagnosis, Divergence, Explanation, Fact, Standstill, Uncertainty,
    Verdict,
};
use super::{divergence, gpu_waits, idle, livelock, mismatch};
use rankscope_format::rank::WorldRank;
use rankscope_model::{BusyThreads, Snapshot, SnapshotOfRank};
use rankscope_trace::{Liveness, WorldInfo};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Each may cost the reading of a few logs.
const MOST_COMMS_COMPARED: usize = 4;

impl Diagnosis {
    /// A wait counts as stuck after the time that the snapshot was taken with. If that was left to
    /// the default, a shorter wait can count in a job that was killed.
    pub fn of(snapshot: &Snapshot) -> Self {
        let diagnosis = diagnose(snapshot, &BTreeMap::new());
        // A thread that makes no calls may yet end a standstill. Looking for one takes time.
        match diagnosis.standstill.as_ref().map(|_| snapshot.sample_busy_threads()) {
            Some(busy_threads) if !busy_threads.is_empty() => diagnose(snapshot, &busy_threads),
            _ => diagnosis,
        }
    }

    /// None if the job has no such rank.
    pub fn rank(&self, id: WorldRank) -> Option<&RankState> {
        self.ranks.binary_search_by_key(&id, |state| state.rank).ok().map(|at| &self.ranks[at])
    }
}

fn diagnose(snapshot: &Snapshot, busy_threads: &BTreeMap<WorldRank, BusyThreads>) -> Diagnosis {
    // A dump is taken because the job has stood still, and it says nothing of any rank's end.
    let (world, is_dump) = (&snapshot.world, snapshot.world.is_dump());
    let threshold_ns =
        if is_dump { 0 } else { snapshot.stuck_after_ns.unwrap_or(DEFAULT_STUCK_AFTER_NS) };
    let ranks = snapshot.ranks.par_iter();
    let mut processes: Vec<_> = ranks
        .map(|SnapshotOfRank { log, state }| Process::new(log, state, busy_threads.get(&log.rank)))
        .collect();
    gpu_waits::doubt_early_ends(&mut processes);
    idle::find_idle_sites(&mut processes, &world.dir);
    let rewind = Rewind::of(&processes, threshold_ns.min(SHORTEST_STANDSTILL_NS));
    rewind.discount_teardowns(&mut processes);

    let search = HangSearch::new(world, &processes);
    let (graph, is_live) = (search.graph(threshold_ns), search.job.is_live);
    let deaths = Deaths::among(if is_dump { &[] } else { &processes }, is_live);
    let mut present = search.find(&graph);
    let possible = present.take_if(|hang| hang.in_doubt);
    let is_certain = present.as_ref().is_some_and(Hang::is_certain);
    let is_valid = |hang: &Hang| {
        came_before(hang, &deaths.first) && (hang.is_certain() || !are_all_stopped(&processes))
    };
    let is_cut_short =
        snapshot.stuck_after_ns.is_none() && !is_live && deaths.count > 0 && !snapshot.is_cut_off();
    let (earlier, earlier_states) =
        rewind.hang(world, &processes, &deaths).filter(|(hang, _)| is_valid(hang)).unzip();
    let has_waiter = earlier.is_some() || graph.overdue().any(|it| it.wait.is_only_waiting());
    let hang = earlier
        .or(present.filter(is_valid))
        .or_else(|| is_cut_short.then(|| search.hang_before_kill(&deaths))?.filter(is_valid))
        .or_else(|| search.hang_before_giving_up(&deaths, threshold_ns).filter(is_valid));

    let still_ns = still_ns(&search.job);
    let standstill = hang.as_ref().map(|hang| hang.standstill(is_dump));
    let (conclusion, mut facts, comms) = match hang {
        Some(hang) => (hang.narrowed.unwrap_or(hang.conclusion), hang.facts, hang.comms),
        None if world.import.is_some() => {
            (Conclusion::unknown(Explanation::Imported), Vec::new(), BTreeSet::new())
        }
        None => (without_hang(&graph, deaths, possible.as_ref()), Vec::new(), BTreeSet::new()),
    };
    let Conclusion { verdict, culprits, explanation } =
        look_back(&search.job, world, conclusion, comms, &mut facts);
    let without_culprit = |ns| Standstill { ns: Some(ns), direct: 0, indirect: 0 };
    let standstill = match explanation {
        Explanation::Uncertain(..) => possible.map(|hang| without_culprit(hang.quiet_ns)),
        Explanation::NoProgress(_) => Some(without_culprit(still_ns)),
        Explanation::Livelock(ns, _) => Some(without_culprit(ns)),
        _ => standstill,
    };

    let is_hang = !matches!(verdict, Verdict::Running | Verdict::Finished | Verdict::Unknown);
    let may_move = |process: &Process| process.is_running() && process.may_move(threshold_ns);
    let is_hopeless = is_hang
        && processes.iter().any(Process::is_running)
        && (is_certain || has_waiter && !processes.iter().any(may_move))
        && !rests_on_probes(world, &processes, threshold_ns);
    Diagnosis {
        verdict,
        culprits: culprits.into_iter().collect(),
        explanation,
        standstill,
        still_ns,
        facts,
        is_live,
        is_hopeless,
        ranks: earlier_states.unwrap_or_else(|| states::of_ranks(&graph)),
    }
}

/// Looks for the cause among the collectives that are long over. `comms` are those in which ranks are stuck.
fn look_back(
    job: &Job,
    world: &WorldInfo,
    found: Conclusion,
    mut comms: BTreeSet<u64>,
    facts: &mut Vec<Fact>,
) -> Conclusion {
    let mismatch = match &found.explanation {
        Explanation::Mismatch(mismatch) => Some(mismatch),
        _ => None,
    };
    comms.extend(mismatch.map(|it| it.comm.key));
    let mut comms = Vec::from_iter(comms.iter().filter_map(|key| job.comms.get(key)));
    comms.sort_by_key(|shared| (Reverse(shared.comm.size), shared.name.number));
    comms.truncate(MOST_COMMS_COMPARED);
    let parted = comms.iter().find_map(|it| divergence::find(job, it, &world.dir)).or_else(|| {
        (found.verdict == Verdict::Deadlock).then_some(())?;
        comms.iter().find_map(|it| divergence::find_in_deadlock(job, it, &world.dir))
    });
    // At the very point of a mismatch, its own words say all.
    let parted = parted.filter(|it| {
        mismatch.is_none_or(|at| at.comm.key != it.comm.key || it.number() < at.number)
    });
    // Being out of step does not keep a rank away from all calls.
    let is_away = |rank: &WorldRank| {
        job.process(Some(*rank)).is_none_or(|it| it.waits.is_empty() && !it.is_done_sending())
    };
    let may_follow = match found.verdict {
        Verdict::Mismatch | Verdict::Deadlock => true,
        Verdict::Absent | Verdict::Died => !found.culprits.iter().any(is_away),
        _ => false,
    };
    // A deadlock among other ranks is not explained by a mere likelihood.
    let explains = |parted: &Divergence| {
        found.verdict != Verdict::Deadlock
            || parted.is_certain
            || parted.shows_in_counts && !parted.culprits().is_disjoint(&found.culprits)
    };
    // The rank that is behind waits alone, for a call that the rest have already made.
    let is_left_behind = |parted: &Divergence| {
        found.verdict == Verdict::Absent
            && parted.is_certain
            && parted.behind > Some(0)
            && parted.shows_in_counts
            && found.culprits.iter().eq(&parted.majority.ranks)
    };
    match parted {
        Some(parted)
            if parted.is_decisive
                && (may_follow && explains(&parted) || is_left_behind(&parted)) =>
        {
            let may_be_by_design = found.verdict == Verdict::Deadlock && !parted.is_certain;
            if !may_be_by_design {
                facts.clear();
            }
            return Conclusion::new(
                Verdict::Mismatch,
                parted.culprits(),
                Explanation::Divergence(Divergence { may_be_by_design, ..parted }),
            );
        }
        Some(parted) if may_follow || parted.is_certain => facts.push(Fact::Divergence(parted)),
        // A running job is looked at too often to have its logs read.
        _ if mismatch.is_none() && !matches!(found.verdict, Verdict::Running) => {
            facts.extend(mismatch::any(job).map(Fact::Mismatch))
        }
        _ => {}
    }
    found
}

/// Whether the job might go on if its loops of probes ended, as they may with no message.
fn rests_on_probes(world: &WorldInfo, processes: &[Process], threshold_ns: u64) -> bool {
    let probes = |process: &Process| process.foreground_waits().any(|wait| wait.is_probing);
    if !processes.iter().any(probes) {
        return false;
    }
    let working = Vec::from_iter(processes.iter().map(|it| it.rebuilt().with_probes_as_work()));
    let search = HangSearch::new(world, &working);
    !search.hang_after(threshold_ns).is_some_and(|hang| hang.is_certain())
}

fn are_all_stopped(processes: &[Process]) -> bool {
    let any_is = |liveness| processes.iter().any(|process| process.state.liveness == liveness);
    any_is(Liveness::Stopped) && !any_is(Liveness::Alive)
}

/// For how long no rank has moved, of those that live or, once the job is over, that did not finish.
fn still_ns(job: &Job) -> u64 {
    let counts = |process: &&Process| match job.is_live {
        true => process.state.liveness == Liveness::Alive,
        false => !process.is_finished,
    };
    job.processes.iter().filter(counts).map(Process::still_ns).min().unwrap_or(0)
}

/// Whether the job was stuck already when its first rank died, as when a watchdog ends a waiter.
fn came_before(hang: &Hang, first: &[Death]) -> bool {
    let Conclusion { verdict, culprits, .. } = &hang.conclusion;
    first.iter().all(|death| {
        let was_stuck_by_then = death.outlived_ns.is_some_and(|after| after <= hang.overdue_ns);
        let is_culprit = culprits.contains(&death.rank);
        if is_culprit && *verdict == Verdict::Absent {
            return was_stuck_by_then && !death.is_self_inflicted();
        }
        was_stuck_by_then
            || hang.waiters.contains(&death.rank)
            || (is_culprit && *verdict != Verdict::Stalled)
    })
}

fn without_hang(graph: &WaitForGraph, deaths: Deaths, possible: Option<&Hang>) -> Conclusion {
    let still_ns = still_ns(graph.job);
    let (processes, unknown) = (graph.job.processes, Conclusion::unknown);
    let blameless = |verdict| Conclusion::new(verdict, BTreeSet::new(), Explanation::None);
    let idle = Vec::from_iter(processes.iter().filter(|it| it.is_idle()).map(|it| it.rank));
    if processes.is_empty() {
        unknown(Explanation::NothingRecorded)
    } else if processes.iter().all(|process| process.is_finished) {
        match processes.iter().any(|it| it.log.exit().is_some_and(|exit| exit.cause.is_none())) {
            true => unknown(Explanation::NoExitStatus),
            false => blameless(Verdict::Finished),
        }
    } else if may_have_timed_out_unseen(graph, &deaths.first, still_ns) {
        unknown(Explanation::NoProgress(deaths.first))
    } else if !deaths.first.is_empty() {
        let culprits = BTreeSet::from_iter(deaths.first.iter().map(|death| death.rank));
        // An MPI that notices a mismatch ends the rank on which it does.
        let fatal = graph.dependent_waits().filter(|it| culprits.contains(&it.process.rank));
        let mismatch = stuck::find_mismatch(graph, fatal.flat_map(|it| &it.dependencies));
        let explanation = Explanation::FirstDeaths(deaths.first);
        mismatch.unwrap_or(Conclusion::new(Verdict::Died, culprits, explanation))
    } else if are_all_stopped(processes) {
        unknown(Explanation::AllStopped)
    } else if let Some(hang) = possible {
        let uncertainty = match processes.iter().any(Process::polls_now_and_then) {
            true => Uncertainty::Polling,
            false => Uncertainty::OtherThreads,
        };
        unknown(Explanation::Uncertain(uncertainty, hang.waiters.iter().copied().collect()))
    } else if let Some((ns, spinners)) = livelock::find(graph.job).filter(|(ns, _)| {
        idle.is_empty() && still_ns < graph.threshold_ns && *ns >= graph.threshold_ns
    }) {
        unknown(Explanation::Livelock(ns, spinners))
    } else if still_ns >= graph.threshold_ns && !idle.is_empty() && deaths.count == 0 {
        Conclusion::new(Verdict::Running, BTreeSet::new(), Explanation::Idle(idle))
    } else if still_ns >= graph.threshold_ns && idle.is_empty() {
        unknown(Explanation::NoProgress(Vec::new()))
    } else if deaths.count == 0 {
        blameless(Verdict::Running)
    } else if deaths.are_accounted_for {
        blameless(Verdict::Killed)
    } else {
        unknown(Explanation::NoExitMonitor)
    }
}

/// Jobs that use NCCL also wait where nothing is traced, as on a GPU without times.
/// A rank that times out there is the first to die, and is a victim.
fn may_have_timed_out_unseen(graph: &WaitForGraph, first: &[Death], still_ns: u64) -> bool {
    let (job, timeout) = (graph.job, graph.threshold_ns.min(SHORTEST_TIMEOUT_NS));
    let stood_still = |rank| job.process(Some(rank)).is_some_and(|it| it.still_ns() >= timeout);
    !first.is_empty()
        && first.iter().all(|death| death.may_be_a_timeout() && stood_still(death.rank))
        && still_ns >= timeout
        && job.ranks.len() > 1
        && job.comms.values().any(|shared| shared.comm.runs_on_gpu())
        && graph.dependent_waits().next().is_none()
}
