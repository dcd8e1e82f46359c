//! Which rank was the first to go, if the job was not ended as a whole.

use super::subject::Subject;
use rankscope_format::functions::FunctionId;
use rankscope_trace::{Cause, Presence};
use std::collections::BTreeMap;

pub const ABORT: FunctionId = FunctionId::of(b"MPI_Abort");
/// Without a witness, a process may have lived for this long after it was last seen.
const UNSEEN_NS: u64 = 1_250_000_000;
/// No launcher ends the survivors sooner than this after a death.
const FASTEST_REACTION_NS: u64 = 1_000_000;
/// One signal to all ranks ends them within this, on a busy host too.
const SLOWEST_SWEEP_NS: u64 = 250_000_000;

const SIGABRT: i32 = 6;
const SIGKILL: i32 = 9;
const SIGALRM: i32 = 14;
/// HUP, INT, QUIT, USR1, USR2, TERM and XCPU: what people, launchers and schedulers send.
const REQUESTS_TO_END: [i32; 7] = [1, 2, 3, 10, 12, 15, 24];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// In `MPI_Abort`.
    Aborted,
    Known(Cause),
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Death {
    pub rank: u32,
    pub manner: Manner,
    /// How long the job went on after it. None if it still does, or no rank on its host can tell.
    pub(super) outlived_ns: Option<u64>,
    earliest: u64,
    latest: u64,
    was_told: bool,
    /// Its launcher ends survivors with SIGTERM, and kills only those that ignore it.
    has_polite_launcher: bool,
}

impl Death {
    pub(super) fn of(subject: &Subject) -> Self {
        let (departure, now) = (subject.rank.departure(), subject.glimpse.now);
        let abort = subject.open_calls().find(|call| call.function.id == ABORT);
        let (manner, earliest, latest) = match (abort, departure) {
            (Some(call), _) => (Manner::Aborted, call.enter.time, call.enter.time),
            (_, Some(gone)) => {
                (gone.cause.map_or(Manner::Unknown, Manner::Known), gone.time, gone.time)
            }
            _ => (Manner::Unknown, now, now.saturating_add(UNSEEN_NS)),
        };
        let launch = &subject.rank.identity.launch.key;
        let has_polite_launcher = launch.starts_with("torchrun")
            || launch.starts_with("pmix") && !launch.contains("slurm");
        let was_told = abort.is_none() && departure.is_some_and(|gone| gone.from_outside);
        Self {
            rank: subject.rank.rank,
            manner,
            outlived_ns: None,
            earliest,
            latest,
            was_told,
            has_polite_launcher,
        }
    }

    fn signal(&self) -> Option<i32> {
        match self.manner {
            Manner::Known(Cause::Signal(signal)) => Some(signal),
            Manner::Known(Cause::Exit(code)) if code > 128 && code < 160 => Some(code - 128),
            _ => None,
        }
    }

    fn was_asked(&self) -> bool {
        self.signal().is_some_and(|signal| REQUESTS_TO_END.contains(&signal))
    }

    pub fn is_own_doing(&self) -> bool {
        self.manner != Manner::Unknown && !self.was_asked() && self.signal() != Some(SIGKILL)
    }

    /// It ended itself, as a watchdog, an alarm or an uncaught exception makes it do.
    pub fn may_be_a_timeout(&self) -> bool {
        match self.signal() {
            Some(signal) => matches!(signal, SIGABRT | SIGALRM),
            None => self.is_own_doing() && self.manner != Manner::Known(Cause::Exit(0)),
        }
    }

    /// A rank often exits because it has noticed another's death.
    fn may_be_a_reaction(&self) -> bool {
        self.was_asked() || matches!(self.manner, Manner::Known(Cause::Exit(_)))
    }

    /// Whether it went alone, and the others on its host only afterwards.
    fn leads(&self, others: &[Self]) -> bool {
        let Some(second) = others.iter().map(|other| other.earliest).min() else { return false };
        let lead = second.saturating_sub(self.latest);
        let spread = others.iter().map(|other| other.latest - second).max().unwrap_or(0);
        // On a busy host, the launcher collects some statuses before the witness has read them.
        let mut known = others.iter().filter(|other| other.manner != Manner::Unknown);
        let is_unlike = self.manner != Manner::Unknown
            && known.clone().count() * 2 > others.len()
            && known.all(|other| other.manner != self.manner);
        let stands_apart = lead >= FASTEST_REACTION_NS.max(spread);
        let is_one_of_a_sweep =
            self.has_polite_launcher && others.iter().any(|other| other.signal() == Some(SIGKILL));
        match self.was_asked() {
            _ if lead > SLOWEST_SWEEP_NS => true,
            true => is_unlike && stands_apart,
            false => is_unlike || stands_apart && !is_one_of_a_sweep,
        }
    }
}

pub struct Deaths {
    /// Several if they went at once, or on hosts whose clocks cannot be compared.
    pub first: Vec<Death>,
    pub count: usize,
    /// If none went first, the job was killed: nobody can have gone unnoticed.
    pub are_accounted_for: bool,
}

impl Deaths {
    pub fn among(subjects: &[Subject], is_live: bool) -> Self {
        let mut by_clock = BTreeMap::<usize, Vec<Death>>::new();
        let has_ended = |subject: &&Subject| match subject.glimpse.presence {
            Presence::Silent => !is_live,
            presence => presence == Presence::Ended,
        };
        let mut is_inside_launcher = false;
        for subject in subjects.iter().filter(has_ended).filter(|subject| !subject.is_finished) {
            by_clock.entry(subject.rank.clock()).or_default().push(Death::of(subject));
            is_inside_launcher |= subject.rank.identity.run.is_empty();
        }
        by_clock.values_mut().for_each(|deaths| deaths.sort_by_key(|death| death.latest));
        let all = || by_clock.values().flatten();
        let was_ordered = all().any(|death| death.was_told);

        // No launcher reacts to a rank that outlives all others, so there is nobody for it to lead.
        let unfinished = Vec::from_iter(subjects.iter().filter(|subject| !subject.is_finished));
        let is_only_failure = subjects.len() > 1
            && matches!(unfinished[..], [only] if only.glimpse.standing.closed)
            && all().all(|death| death.manner != Manner::Unknown);

        let mut first = Vec::new();
        for deaths in by_clock.values() {
            let (at_once, others) =
                deaths.split_at(deaths.partition_point(|d| d.latest == deaths[0].latest));
            let is_alone = at_once.len() == 1
                && (is_only_failure
                    || deaths[0].leads(others)
                    || (was_ordered
                        && is_inside_launcher
                        && others.iter().all(|other| other.was_told)
                        && deaths[0].earliest == deaths[0].latest));
            let last = deaths[1..].iter().map(|other| other.earliest).max().filter(|_| !is_live);
            let went_first =
                at_once.iter().filter(|d| !d.was_told && (is_live || is_alone || d.is_own_doing()));
            first.extend(went_first.map(|&death| Death {
                outlived_ns: last.map(|last| last.saturating_sub(death.latest)),
                ..death
            }));
        }
        if !first.iter().all(Death::may_be_a_reaction) {
            first.retain(|death| !death.may_be_a_reaction());
        }
        // What kills a witness along with the ranks comes from outside.
        let are_accounted_for = was_ordered
            || all().all(|death| death.earliest == death.latest)
            || subjects.iter().any(|subject| subject.glimpse.outlived_witness);
        Self { first, count: all().count(), are_accounted_for }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each death is a signal, or 0 if that is unknown, and a time in microseconds.
    fn leads(has_polite_launcher: bool, deaths: &[(i32, u64)]) -> bool {
        let death = |&(signal, time): &(i32, u64)| Death {
            rank: 0,
            manner: if signal == 0 {
                Manner::Unknown
            } else {
                Manner::Known(Cause::Signal(signal))
            },
            outlived_ns: None,
            earliest: 1000 * time,
            latest: 1000 * time,
            was_told: false,
            has_polite_launcher,
        };
        let deaths = Vec::from_iter(deaths.iter().map(death));
        deaths[0].leads(&deaths[1..])
    }

    #[test]
    fn a_launcher_reacts_to_one_death() {
        assert!(leads(false, &[(9, 0), (9, 4000), (9, 4100)]));
        assert!(leads(true, &[(9, 0), (15, 500), (15, 9000)]));
        assert!(leads(true, &[(9, 0), (15, 500), (15, 2000), (0, 4000)]));
        assert!(leads(true, &[(15, 0), (15, 1_000_000), (15, 1_000_100)]));
    }

    #[test]
    fn a_sweep_has_no_first() {
        assert!(!leads(false, &[(9, 0), (9, 100), (9, 150)]));
        assert!(!leads(false, &[(15, 0), (15, 4000), (9, 4100)]));
        assert!(!leads(true, &[(9, 0), (9, 13_000), (15, 19_000)]));
    }
}
