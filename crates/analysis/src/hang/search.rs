//! Looks for a hang in the job at one moment, with the threshold that suits the way it ended.

use super::deaths::{Death, Deaths};
use super::job::Job;
use super::locks::LockTable;
use super::pending_messages::PendingMessages;
use super::process::Process;
use super::stuck::{self, Hang};
use super::wait_for_graph::WaitForGraph;
use super::{DEFAULT_STUCK_AFTER_NS, Verdict};
use rankscope_format::functions::Role;
use rankscope_trace::WorldInfo;

/// A job that was killed had no chance to wait out the default. It was stuck if it had stood still
/// for this long, and for several times as long as it had ever waited before.
pub const SHORTEST_STANDSTILL_NS: u64 = 2_000_000_000;
const TIMES_THE_LONGEST_WAIT: u64 = 4;
/// A cycle or a mismatch never resolves. This only rules out calls that were about to return.
const SETTLING_NS: u64 = 250_000_000;
/// A rank that fails after this long a standstill may have timed out.
pub const SHORTEST_TIMEOUT_NS: u64 = 5_000_000_000;

pub struct HangSearch<'a> {
    pub job: Job<'a>,
    pub messages: PendingMessages,
    pub locks: LockTable,
}

impl<'a> HangSearch<'a> {
    pub fn new(world: &WorldInfo, processes: &'a [Process<'a>]) -> Self {
        let job = Job::new(world, processes);
        let has_waits = processes.iter().any(|process| !process.waits.is_empty());
        let messages =
            if has_waits { PendingMessages::new(&job) } else { PendingMessages::default() };
        Self { messages, locks: LockTable::new(&job), job }
    }

    pub fn graph(&'a self, threshold_ns: u64) -> WaitForGraph<'a> {
        WaitForGraph::new(self, threshold_ns, None)
    }

    pub fn find(&'a self, graph: &WaitForGraph) -> Option<Hang> {
        let hang = stuck::find_hang(graph)?;
        // A short threshold must not make a thread with a slower rhythm look idle.
        let recent_ns = graph.threshold_ns.max(DEFAULT_STUCK_AFTER_NS.min(hang.quiet_ns / 2));
        let is_in_doubt =
            |process: &Process| process.polls_now_and_then() || process.may_be_busy(recent_ns);
        let is_mismatch = hang.conclusion.verdict == Verdict::Mismatch;
        if is_mismatch || !self.job.processes.iter().any(is_in_doubt) {
            return Some(hang);
        }
        let lenient = WaitForGraph::new(self, graph.threshold_ns, Some(recent_ns));
        let possible = (!hang.only_listens).then_some(Hang { in_doubt: true, ..hang });
        stuck::find_hang(&lenient).or(possible)
    }

    pub fn hang_after(&'a self, threshold_ns: u64) -> Option<Hang> {
        self.find(&self.graph(threshold_ns)).filter(|hang| !hang.in_doubt)
    }

    pub fn hang_before_kill(&'a self, deaths: &Deaths) -> Option<Hang> {
        if deaths.first.iter().any(Death::is_self_inflicted) {
            return None;
        }
        let briefly = self.hang_after(SETTLING_NS)?;
        match briefly.is_certain() {
            true => Some(briefly),
            false => deaths.first.is_empty().then(|| self.hang_after(self.unusual_wait()))?,
        }
    }

    /// A hang in which the first ranks to die had been waiting: a timeout of their own ended them, or
    /// the news that the rank they needed had left.
    pub fn hang_before_giving_up(&'a self, deaths: &Deaths, threshold_ns: u64) -> Option<Hang> {
        let first = &deaths.first;
        if first.is_empty() || !first.iter().all(Death::may_be_a_timeout) {
            return None;
        }
        let includes_them = |hang: &Hang| first.iter().all(|it| hang.waiters.contains(&it.rank));
        let timeout = self.unusual_wait().min(SHORTEST_TIMEOUT_NS).min(threshold_ns);
        let after = |threshold_ns| self.hang_after(threshold_ns).filter(includes_them);
        let is_on_finished_ranks = |hang: &Hang| hang.conclusion.verdict == Verdict::Died;
        after(timeout).or_else(|| after(0).filter(is_on_finished_ranks))
    }

    /// A wait that is much longer than any that the job has come out of.
    fn unusual_wait(&self) -> u64 {
        let longest_wait = |process: &Process| {
            let is_routine = |role| !matches!(role, Role::Init | Role::Create(_) | Role::Free);
            let calls = process.ledger.all_sites().filter(|site| is_routine(site.function.role));
            let operations = process.ledger.activities.operations.totals.values();
            calls.map(|site| site.longest).chain(operations.map(|kind| kind.timed.longest)).max()
        };
        let longest = self.job.processes.iter().filter_map(longest_wait).max().unwrap_or(0);
        longest.saturating_mul(TIMES_THE_LONGEST_WAIT).max(SHORTEST_STANDSTILL_NS)
    }
}
