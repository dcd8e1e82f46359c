//! Looks for a hang in one view of the job, with the threshold that suits the way it ended.

use super::deaths::{Death, Deaths};
use super::directory::Directory;
use super::mail::Mail;
use super::states::{self, RankState};
use super::subject::Subject;
use super::verdict::{self, Hang};
use super::web::Web;
use super::{DEFAULT_STUCK_AFTER_NS, Verdict};
use rankscope_format::functions::Role;
use rankscope_trace::World;

/// A job that was killed had no chance to wait out the default. It was stuck if it had stood still
/// for this long, and for several times as long as it had ever waited before.
pub const SHORTEST_STANDSTILL_NS: u64 = 2_000_000_000;
const TIMES_THE_LONGEST_WAIT: u64 = 4;
/// A cycle or a mismatch never resolves. This only rules out calls that were about to return.
const SETTLING_NS: u64 = 250_000_000;
/// A rank that fails after this long a standstill may have timed out.
pub const SHORTEST_TIMEOUT_NS: u64 = 5_000_000_000;

pub struct Search<'a> {
    pub directory: Directory<'a>,
    mail: Mail,
}

pub enum Found {
    Hang(Hang),
    /// It is one only if ranks that may be working, or their other threads, never do their part.
    Doubt(Hang),
}

impl Found {
    fn hang(self) -> Option<Hang> {
        match self {
            Self::Hang(hang) => Some(hang),
            Self::Doubt(_) => None,
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(world: &World, subjects: &'a [Subject<'a>]) -> Self {
        let directory = Directory::new(world, subjects);
        Self { mail: Mail::new(&directory), directory }
    }

    pub fn web(&'a self, patience: u64) -> Web<'a> {
        Web::new(&self.directory, &self.mail, patience, None)
    }

    pub fn find(&'a self, web: &Web) -> Option<Found> {
        let hang = verdict::find_hang(web)?;
        // A short threshold must not make a thread with a slower rhythm look idle.
        let lately = web.patience.max(DEFAULT_STUCK_AFTER_NS.min(hang.quiet_ns / 2));
        let is_in_doubt =
            |subject: &Subject| subject.polls_loosely() || subject.may_be_busy(lately);
        if hang.verdict == Verdict::Mismatch || !self.directory.subjects.iter().any(is_in_doubt) {
            return Some(Found::Hang(hang));
        }
        let lenient = Web::new(&self.directory, &self.mail, web.patience, Some(lately));
        match verdict::find_hang(&lenient) {
            Some(hang) => Some(Found::Hang(hang)),
            None => (!hang.is_only_listening).then_some(Found::Doubt(hang)),
        }
    }

    pub fn hang_after(&'a self, patience: u64) -> Option<Hang> {
        self.find(&self.web(patience))?.hang()
    }

    pub fn hang_before_kill(&'a self, deaths: &Deaths) -> Option<Hang> {
        (!deaths.first.iter().any(Death::is_own_doing)).then_some(())?;
        let briefly = self.hang_after(SETTLING_NS)?;
        match briefly.is_certain() {
            true => Some(briefly),
            false => deaths.first.is_empty().then(|| self.hang_after(self.unusual_wait()))?,
        }
    }

    /// A hang in which the first ranks to go had been waiting: a timeout of their own ended them, or
    /// the news that the rank they needed had left.
    pub fn hang_before_giving_up(&'a self, deaths: &Deaths, patience: u64) -> Option<Hang> {
        let first = &deaths.first;
        (!first.is_empty() && first.iter().all(Death::may_be_a_timeout)).then_some(())?;
        let holds_them = |hang: &Hang| first.iter().all(|it| hang.waiters.contains(&it.rank));
        let timeout = self.unusual_wait().min(SHORTEST_TIMEOUT_NS).min(patience);
        let of_the_finished = || self.hang_after(0).filter(|hang| hang.verdict == Verdict::Died);
        self.hang_after(timeout).filter(holds_them).or_else(|| of_the_finished().filter(holds_them))
    }

    /// A hang in which one of the ranks that `timed_out` had been waiting.
    pub fn hang_before_timeout(&'a self, timed_out: &[u32], patience: u64) -> Option<Hang> {
        let hang = self.hang_after(patience)?;
        timed_out.iter().any(|rank| hang.waiters.contains(rank)).then_some(hang)
    }

    pub fn states(&'a self) -> Vec<RankState> {
        states::of_ranks(&self.web(0))
    }

    fn unusual_wait(&self) -> u64 {
        let longest_wait = |subject: &Subject| {
            let is_routine = |role| !matches!(role, Role::Init | Role::Create(_) | Role::Free);
            let calls = subject.ledger.all_sites().filter(|site| is_routine(site.function.role));
            let operations = subject.ledger.activities.operations.totals.values();
            calls.map(|site| site.longest).chain(operations.map(|kind| kind.timed.longest)).max()
        };
        let longest = self.directory.subjects.iter().filter_map(longest_wait).max().unwrap_or(0);
        longest.saturating_mul(TIMES_THE_LONGEST_WAIT).max(SHORTEST_STANDSTILL_NS)
    }
}
