//! Which rank was the first to die, if the job was not ended as a whole.

use super::process::Process;
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_trace::{ExitCause, Liveness};
use std::collections::BTreeMap;

pub const ABORT: FunctionId = FunctionId::of(b"MPI_Abort");
/// Without an exit monitor, a process may have lived for this long after it was last seen.
const UNSEEN_NS: u64 = 1_250_000_000;
/// No launcher ends the survivors sooner than this after a death.
const FASTEST_REACTION_NS: u64 = 1_000_000;
/// One signal to all ranks ends them within this, on a busy host too.
const SLOWEST_KILL_OF_ALL_NS: u64 = 250_000_000;

const SIGABRT: i32 = 6;
const SIGKILL: i32 = 9;
const SIGALRM: i32 = 14;
/// HUP, INT, QUIT, USR1, USR2, TERM and XCPU: what people, launchers and schedulers send.
const REQUESTS_TO_END: [i32; 7] = [1, 2, 3, 10, 12, 15, 24];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeathCause {
    /// In `MPI_Abort`.
    Aborted,
    Known(ExitCause),
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Death {
    pub rank: WorldRank,
    pub cause: DeathCause,
    /// How long the job went on after it. None if it still does, or no rank on its host can tell.
    pub(super) outlived_ns: Option<u64>,
    /// It was killed, and the others on its host were killed alike this soon after it. A launcher does
    /// that after a death, but so does whoever kills all ranks one by one.
    pub others_killed_after_ns: Option<u64>,
    /// It died between these two times, which are equal if its death was seen.
    earliest: LocalTime,
    latest: LocalTime,
    /// See [`rankscope_trace::ProcessExit::from_outside`].
    from_outside: bool,
    /// Its launcher ends survivors with SIGTERM, and kills only those that ignore it.
    sigterm_comes_first: bool,
}

impl Death {
    /// `processes` are in order of rank.
    pub(super) fn follows_a_failed_wait(&self, processes: &[Process]) -> bool {
        let place = processes.binary_search_by_key(&self.rank, |it| it.rank);
        place.is_ok_and(|place| processes[place].has_given_up_a_wait())
    }

    pub(super) fn of(process: &Process) -> Self {
        let (exit, now) = (process.log.exit(), process.state.now);
        let abort = process.open_calls().find(|call| call.function.id == ABORT);
        let (cause, earliest, latest) = match (abort, exit) {
            (Some(call), _) => (DeathCause::Aborted, call.enter.time, call.enter.time),
            (_, Some(exit)) => {
                (exit.cause.map_or(DeathCause::Unknown, DeathCause::Known), exit.time, exit.time)
            }
            _ => (DeathCause::Unknown, now, now + UNSEEN_NS),
        };
        let launch = &process.log.identity.launch.key;
        let sigterm_comes_first = launch.starts_with("torchrun")
            || launch.starts_with("pmix") && !launch.contains("slurm");
        let from_outside = abort.is_none() && exit.is_some_and(|exit| exit.from_outside);
        Self {
            rank: process.rank,
            cause,
            outlived_ns: None,
            others_killed_after_ns: None,
            earliest,
            latest,
            from_outside,
            sigterm_comes_first,
        }
    }

    fn signal(&self) -> Option<i32> {
        match self.cause {
            DeathCause::Known(ExitCause::Signal(signal)) => Some(signal),
            DeathCause::Known(ExitCause::Exit(code)) if code > 128 && code < 160 => {
                Some(code - 128)
            }
            _ => None,
        }
    }

    fn was_asked_to_end(&self) -> bool {
        self.signal().is_some_and(|signal| REQUESTS_TO_END.contains(&signal))
    }

    /// It crashed, aborted or exited, and was not killed.
    pub fn is_self_inflicted(&self) -> bool {
        self.cause != DeathCause::Unknown
            && !self.was_asked_to_end()
            && self.signal() != Some(SIGKILL)
    }

    /// It ended itself, as a watchdog, an alarm or an uncaught exception makes it do.
    pub fn may_be_a_timeout(&self) -> bool {
        match self.signal() {
            Some(signal) => matches!(signal, SIGABRT | SIGALRM),
            None => self.is_self_inflicted() && self.cause != DeathCause::Known(ExitCause::Exit(0)),
        }
    }

    /// A rank often exits because it has noticed another's death.
    fn may_be_a_reaction(&self) -> bool {
        self.was_asked_to_end() || matches!(self.cause, DeathCause::Known(ExitCause::Exit(_)))
    }

    /// Whether it died alone, and the others on its host only afterwards.
    fn precedes(&self, others: &[Self]) -> bool {
        let Some(second) = others.iter().map(|other| other.earliest).min() else { return false };
        let head_start = second.since(self.latest);
        let spread = others.iter().map(|other| other.latest.since(second)).max().unwrap_or(0);
        // On a busy host, the launcher collects some statuses before the exit monitor has read them.
        let mut known = others.iter().filter(|other| other.cause != DeathCause::Unknown);
        let differs_from_others = self.cause != DeathCause::Unknown
            && known.clone().count() * 2 > others.len()
            && known.all(|other| other.cause != self.cause);
        let stands_apart = head_start >= FASTEST_REACTION_NS.max(spread);
        let were_all_killed =
            self.sigterm_comes_first && others.iter().any(|other| other.signal() == Some(SIGKILL));
        match self.was_asked_to_end() {
            _ if head_start > SLOWEST_KILL_OF_ALL_NS => true,
            true => differs_from_others && stands_apart,
            false => differs_from_others || stands_apart && !were_all_killed,
        }
    }

    /// See [`Self::others_killed_after_ns`].
    fn others_killed_after(&self, others: &[Self]) -> Option<u64> {
        let head_start = others.iter().map(|other| other.earliest).min()?.since(self.latest);
        let may_be_killed =
            |it: &Self| it.signal().map_or(it.cause == DeathCause::Unknown, |it| it == SIGKILL);
        let are_alike = may_be_killed(self) && others.iter().all(may_be_killed);
        (are_alike && head_start <= SLOWEST_KILL_OF_ALL_NS).then_some(head_start)
    }

    /// Whether its death is why a launcher told `run` to end the others. Not if it was itself asked
    /// to end: a scheduler signals one process after another, and may reach a rank before any `run`.
    fn alerted_launcher(&self, others: &[Self]) -> bool {
        self.earliest == self.latest
            && !self.was_asked_to_end()
            && others.iter().all(|other| other.from_outside)
    }
}

pub struct Deaths {
    /// Several if they died at once, or on hosts whose clocks cannot be compared.
    pub first: Vec<Death>,
    pub count: usize,
    /// No death can have been missed. So if none was first, the job was killed.
    pub are_accounted_for: bool,
}

impl Deaths {
    pub fn among(processes: &[Process], is_live: bool) -> Self {
        let mut by_clock = BTreeMap::<usize, Vec<Death>>::new();
        let has_ended = |process: &&Process| match process.state.liveness {
            Liveness::Silent => !is_live,
            liveness => liveness == Liveness::Ended,
        };
        let mut is_inside_launcher = false;
        for process in processes.iter().filter(has_ended).filter(|process| !process.is_finished) {
            by_clock.entry(process.log.clock()).or_default().push(Death::of(process));
            is_inside_launcher |= process.log.identity.run.is_empty();
        }
        by_clock.values_mut().for_each(|deaths| deaths.sort_by_key(|death| death.latest));
        let all = || by_clock.values().flatten();
        let was_interrupted = all().any(|death| death.from_outside);

        // No other death follows that of a rank which has finalised, or which the others can do without.
        let is_survived = |dead: &Process| {
            let is_later = |it: &Process| it.is_finished && it.state.now > Death::of(dead).latest;
            processes.iter().any(|it| it.log.clock() == dead.log.clock() && is_later(it))
        };
        let unfinished = Vec::from_iter(processes.iter().filter(|process| !process.is_finished));
        let is_only_failure = processes.len() > 1
            && matches!(unfinished[..], [only] if only.state.rank_info.closed || is_survived(only))
            && all().all(|death| death.cause != DeathCause::Unknown);

        let mut first = Vec::new();
        for deaths in by_clock.values() {
            let (at_once, others) =
                deaths.split_at(deaths.partition_point(|d| d.latest == deaths[0].latest));
            let is_alone = at_once.len() == 1
                && (is_only_failure
                    || deaths[0].precedes(others)
                    || was_interrupted && is_inside_launcher && deaths[0].alerted_launcher(others));
            let last = deaths[1..].iter().map(|other| other.earliest).max().filter(|_| !is_live);
            let died_first = at_once
                .iter()
                .filter(|d| !d.from_outside && (is_live || is_alone || d.is_self_inflicted()));
            first.extend(died_first.map(|&death| Death {
                outlived_ns: last.map(|last| last.since(death.latest)),
                others_killed_after_ns: death.others_killed_after(others).filter(|_| !is_live),
                ..death
            }));
        }
        if !first.iter().all(Death::may_be_a_reaction) {
            first.retain(|death| !death.may_be_a_reaction());
        }
        // Python closes its sockets long before it exits, so the ranks that notice may be gone first.
        let is_victim = |death: &Death| death.follows_a_failed_wait(processes);
        let has_failed_by_itself = |it: &&Process| {
            let has_raised = it.raised().is_some_and(|raised| raised.is_uncaught);
            (has_raised || Death::of(it).is_self_inflicted())
                && !it.is_finished
                && !it.has_given_up_a_wait()
        };
        if !first.is_empty() && first.iter().all(is_victim) {
            let origins = processes.iter().filter(has_ended).filter(has_failed_by_itself);
            let origins = Vec::from_iter(origins.map(Death::of));
            first = if origins.is_empty() { first } else { origins };
        } else {
            first.retain(|death| !is_victim(death));
        }
        // What kills an exit monitor along with the ranks comes from outside.
        let are_accounted_for = was_interrupted
            || all().all(|death| death.earliest == death.latest)
            || processes.iter().any(|process| process.state.outlived_monitor);
        Self { first, count: all().count(), are_accounted_for }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signal is 0 if it is unknown, and the time is in microseconds.
    fn death(&(signal, time): &(i32, u64)) -> Death {
        Death {
            rank: WorldRank(0),
            cause: if signal == 0 {
                DeathCause::Unknown
            } else {
                DeathCause::Known(ExitCause::Signal(signal))
            },
            outlived_ns: None,
            others_killed_after_ns: None,
            earliest: LocalTime(1000 * time),
            latest: LocalTime(1000 * time),
            from_outside: false,
            sigterm_comes_first: false,
        }
    }

    fn precedes(sigterm_comes_first: bool, deaths: &[(i32, u64)]) -> bool {
        let deaths =
            Vec::from_iter(deaths.iter().map(|it| Death { sigterm_comes_first, ..death(it) }));
        deaths[0].precedes(&deaths[1..])
    }

    #[test]
    fn a_rank_that_a_scheduler_reaches_before_run_is_not_why_the_job_ended() {
        let others = [Death { from_outside: true, ..death(&(15, 60_000)) }];
        assert!(!death(&(15, 0)).alerted_launcher(&others));
        assert!(!death(&(15, 0)).alerted_launcher(&[]));
        assert!(death(&(9, 0)).alerted_launcher(&others));
    }

    #[test]
    fn a_launcher_reacts_to_one_death() {
        assert!(precedes(false, &[(9, 0), (9, 4000), (9, 4100)]));
        assert!(precedes(true, &[(9, 0), (15, 500), (15, 9000)]));
        assert!(precedes(true, &[(9, 0), (15, 500), (15, 2000), (0, 4000)]));
        assert!(precedes(true, &[(15, 0), (15, 1_000_000), (15, 1_000_100)]));
    }

    #[test]
    fn only_a_quick_run_of_equal_kills_may_have_been_meant_for_all() {
        let doubt = |deaths: &[(i32, u64)]| {
            let deaths = Vec::from_iter(deaths.iter().map(death));
            deaths[0].others_killed_after(&deaths[1..])
        };
        assert_eq!(doubt(&[(9, 0), (9, 4000), (0, 4100)]), Some(4_000_000));
        assert_eq!(doubt(&[(11, 0), (9, 4000)]), None);
        assert_eq!(doubt(&[(9, 0), (15, 4000), (9, 4100)]), None);
        assert_eq!(doubt(&[(9, 0), (9, 1_000_000)]), None);
    }

    #[test]
    fn a_signal_to_all_ranks_has_no_first_death() {
        assert!(!precedes(false, &[(9, 0), (9, 100), (9, 150)]));
        assert!(!precedes(false, &[(15, 0), (15, 4000), (9, 4100)]));
        assert!(!precedes(true, &[(9, 0), (9, 13_000), (15, 19_000)]));
    }
}
