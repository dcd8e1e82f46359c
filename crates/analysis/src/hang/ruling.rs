//! Weighs the hangs, the deaths and the signs of progress, and gives the verdict.

use super::deaths::{Death, Deaths};
use super::past::Past;
use super::polling::Polling;
use super::search::{Found, SHORTEST_STANDSTILL_NS, SHORTEST_TIMEOUT_NS, Search};
use super::states;
use super::subject::Subject;
use super::verdict::{self, Hang, Ruling};
use super::web::Web;
use super::{DEFAULT_STUCK_AFTER_NS, Diagnosis, Doubt, Finding, Standstill, Verdict, agreement};
use rankscope_format::definition::CommKind;
use rankscope_trace::{Glimpse, Presence, World};
use rayon::prelude::*;
use std::collections::BTreeSet;

/// `glimpses` holds one for each of the world's ranks. A threshold that is given holds for a killed
/// job too, unless a rank has timed out by itself.
pub fn diagnose(world: &World, glimpses: &[Glimpse], stuck_after_ns: Option<u64>) -> Diagnosis {
    // A dump is taken because the job has stood still, and it says nothing of any rank's end.
    let is_dump = world.is_dump();
    let patience = if is_dump { 0 } else { stuck_after_ns.unwrap_or(DEFAULT_STUCK_AFTER_NS) };
    let each = world.ranks.par_iter().zip(glimpses);
    let mut subjects: Vec<_> = each.map(|(rank, glimpse)| Subject::new(rank, glimpse)).collect();
    let past = Past::of(&subjects, patience.min(SHORTEST_STANDSTILL_NS));
    past.discount_teardowns(&mut subjects);

    let search = Search::new(world, &subjects);
    let (web, is_live) = (search.web(patience), search.directory.is_live);
    let deaths = Deaths::among(if is_dump { &[] } else { &subjects }, is_live);
    let (lasting, doubted) = match search.find(&web) {
        Some(Found::Hang(hang)) => (Some(hang), None),
        Some(Found::Doubt(hang)) => (None, Some(hang)),
        None => (None, None),
    };
    let is_certain = lasting.as_ref().is_some_and(Hang::is_certain);
    let is_valid = |hang: &Hang| {
        came_before(hang, &deaths.first) && (hang.is_certain() || !are_all_stopped(&subjects))
    };
    let is_cut_short = stuck_after_ns.is_none() && !is_live && deaths.count > 0;
    let (earlier, ranks) =
        past.hang(world, &subjects, &deaths).filter(|it| is_valid(&it.0)).unzip();
    let has_waiter = earlier.is_some() || web.overdue(true).next().is_some();
    let hang = earlier
        .or(lasting.filter(is_valid))
        .or_else(|| is_cut_short.then(|| search.hang_before_kill(&deaths))?.filter(is_valid))
        .or_else(|| search.hang_before_giving_up(&deaths, patience).filter(is_valid));

    let still_ns = still_ns(&subjects, is_live);
    let standstill = hang.as_ref().map(|hang| hang.standstill(is_dump));
    let (verdict, culprits, finding) = match hang {
        Some(hang) => (hang.verdict, hang.culprits, hang.finding),
        None if world.import().is_some() => unknown(Finding::Imported),
        None => without_hang(&web, deaths, doubted.as_ref(), still_ns),
    };
    let without_culprit = |ns| Standstill { ns: Some(ns), direct: 0, behind: 0 };
    let standstill = match finding {
        Finding::Doubted(..) => doubted.map(|hang| without_culprit(hang.quiet_ns)),
        Finding::NoProgress(_) => Some(without_culprit(still_ns)),
        _ => standstill,
    };

    let is_hang = !matches!(verdict, Verdict::Running | Verdict::Finished | Verdict::Unknown);
    let may_move = |subject: &Subject| subject.is_running() && subject.may_move(patience);
    let is_hopeless = is_hang
        && subjects.iter().any(Subject::is_running)
        && (is_certain || has_waiter && !subjects.iter().any(may_move))
        && !rests_on_probes(world, &subjects, patience);
    let may_have_differed = verdict == Verdict::Finished
        || matches!(finding, Finding::NoProgress(_) | Finding::NoExitStatus);
    Diagnosis {
        verdict,
        culprits: culprits.into_iter().collect(),
        finding,
        standstill,
        still_ns,
        survived: may_have_differed.then(|| agreement::any_difference(&search.directory)).flatten(),
        is_live,
        is_hopeless,
        ranks: ranks.unwrap_or_else(|| states::of_ranks(&web)),
    }
}

/// Whether the job might go on if its loops of probes ended, as they may with no message.
fn rests_on_probes(world: &World, subjects: &[Subject], patience: u64) -> bool {
    let probes = |subject: &Subject| {
        subject.waits.iter().any(|wait| wait.is_probing && !subject.is_in_background(wait))
    };
    if !subjects.iter().any(probes) {
        return false;
    }
    let doubting = subjects.iter().map(|it| Subject::new(it.rank, it.glimpse).doubting_probes());
    let doubting = Vec::from_iter(doubting);
    let search = Search::new(world, &doubting);
    !search.hang_after(patience).is_some_and(|hang| hang.is_certain())
}

fn are_all_stopped(subjects: &[Subject]) -> bool {
    let any_is = |presence| subjects.iter().any(|subject| subject.glimpse.presence == presence);
    any_is(Presence::Stopped) && !any_is(Presence::Alive)
}

/// For how long no rank has moved, of those that live or, once the job is over, that did not finish.
fn still_ns(subjects: &[Subject], is_live: bool) -> u64 {
    let counts = |subject: &&Subject| match is_live {
        true => subject.glimpse.presence == Presence::Alive,
        false => !subject.is_finished,
    };
    subjects.iter().filter(counts).map(Subject::still_ns).min().unwrap_or(0)
}

/// Whether the job was stuck already when its first rank went, as when a watchdog ends a waiter.
fn came_before(hang: &Hang, first: &[Death]) -> bool {
    first.iter().all(|death| {
        let was_stuck_by_then = death.outlived_ns.is_some_and(|after| after <= hang.overdue_ns);
        match hang.culprits.contains(&death.rank) {
            true if hang.verdict == Verdict::Absent => was_stuck_by_then && !death.is_own_doing(),
            is_culprit => {
                was_stuck_by_then
                    || hang.waiters.contains(&death.rank)
                    || (is_culprit && hang.verdict != Verdict::Stalled)
            }
        }
    })
}

fn without_hang(web: &Web, deaths: Deaths, doubted: Option<&Hang>, still_ns: u64) -> Ruling {
    let subjects = web.directory.subjects;
    let innocent = |verdict| (verdict, BTreeSet::new(), Finding::None);
    if subjects.is_empty() {
        unknown(Finding::NothingRecorded)
    } else if subjects.iter().all(|subject| subject.is_finished) {
        let lacks_status =
            |it: &Subject| it.rank.departure().is_some_and(|gone| gone.cause.is_none());
        match subjects.iter().any(lacks_status) {
            true => unknown(Finding::NoExitStatus),
            false => innocent(Verdict::Finished),
        }
    } else if may_have_timed_out_unseen(web, &deaths.first, still_ns) {
        unknown(Finding::NoProgress(deaths.first))
    } else if !deaths.first.is_empty() {
        let culprits = BTreeSet::from_iter(deaths.first.iter().map(|death| death.rank));
        // An MPI that notices a mismatch ends the rank on which it does.
        let fatal = web.waits().filter(|&(_, at, _)| culprits.contains(&subjects[at].rank.rank));
        let mismatch = verdict::mismatch(web, fatal.flat_map(|(.., needs)| needs));
        mismatch.unwrap_or((Verdict::Died, culprits, Finding::FirstToGo(deaths.first)))
    } else if are_all_stopped(subjects) {
        unknown(Finding::AllStopped)
    } else if let Some(hang) = doubted {
        let waits = subjects.iter().flat_map(|subject| &subject.waits);
        let doubt = match waits.filter_map(|wait| wait.polling).any(|it| it != Polling::Constant) {
            true => Doubt::Polling,
            false => Doubt::OtherThreads,
        };
        unknown(Finding::Doubted(doubt, hang.waiters.iter().copied().collect()))
    } else if still_ns >= web.patience {
        unknown(Finding::NoProgress(Vec::new()))
    } else if deaths.count == 0 {
        innocent(Verdict::Running)
    } else if deaths.are_accounted_for {
        innocent(Verdict::Killed)
    } else {
        unknown(Finding::NoWitness)
    }
}

/// Jobs that use NCCL also wait where nothing is traced: on Gloo, on a store, on a GPU without times.
/// A rank that times out there is the first to go, and is a victim.
fn may_have_timed_out_unseen(web: &Web, first: &[Death], still_ns: u64) -> bool {
    let directory = web.directory;
    let timeout = web.patience.min(SHORTEST_TIMEOUT_NS);
    let stood_still = |death: &Death| {
        directory.subject(Some(death.rank)).is_some_and(|it| it.still_ns() >= timeout)
    };
    !first.is_empty()
        && first.iter().all(|death| death.may_be_a_timeout() && stood_still(death))
        && still_ns >= timeout
        && directory.ranks.len() > 1
        && directory.communicators().any(|shared| shared.comm.kind == CommKind::Ccl)
        && web.waits().next().is_none()
}

fn unknown(finding: Finding) -> Ruling {
    (Verdict::Unknown, BTreeSet::new(), finding)
}
