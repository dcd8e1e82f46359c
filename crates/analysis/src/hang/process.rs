//! What one rank is waiting for, in its threads and on its GPUs, with no regard to the others.

use super::deaths::{ABORT, Death};
use super::polling::{self, Polling};
use super::search::SHORTEST_STANDSTILL_NS;
use super::teardown::can_time_out;
use super::workers;
use rankscope_format::definition::{Comm, Raised};
use rankscope_format::event::{CommId, FrameId, SiteId, Token};
use rankscope_format::functions::{Completes, Function, FunctionId, Mode, Role};
use rankscope_format::process::RankSource;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{
    Call, KnownStack, Ledger, OpenThread, Operation, Peer, SiteTotals, Transfer,
};
use rankscope_model::BusyThreads;
use rankscope_trace::{End, ExitCause, Gap, Liveness, RankLog, RankSnapshot};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

/// A polling loop may pause for as long as it has been going, within these bounds.
const PAUSE_NS: RangeInclusive<u64> = 1_000_000_000..=30_000_000_000;

pub struct Process<'a> {
    pub rank: WorldRank,
    pub log: &'a RankLog,
    pub state: &'a RankSnapshot,
    pub ledger: &'a Ledger,
    /// None unless they have been sampled.
    pub busy_threads: Option<&'a BusyThreads>,
    pub is_finished: bool,
    /// Those that have made a call, the main one first.
    pub threads: Vec<OpenThread<'a>>,
    /// The main thread's first, and those on a GPU last, oldest first.
    pub waits: Vec<Wait<'a>>,
    /// When any of its threads or GPUs last did anything but poll.
    pub moved_at: LocalTime,
    /// Some of its NCCL operations have no GPU times, or were never reported.
    pub has_unseen_gpu_work: bool,
    /// While one of its threads waits, another is seen to compute.
    pub has_worker: bool,
    /// The sites of those of its waits that `--idle-at` covers.
    pub idle_sites: Vec<SiteId>,
}

pub struct Wait<'a> {
    pub function: &'static Function,
    pub site: SiteId,
    /// None on a GPU.
    pub thread: Option<u32>,
    pub since: LocalTime,
    pub target: Target<'a>,
    /// For a loop of MPI's polls.
    pub polling: Option<Polling>,
    /// It is a loop of nothing but probes.
    pub is_probing: bool,
}

/// What a wait is for.
pub enum Target<'a> {
    /// All the transfers of any one of these lists.
    Transfers(Vec<Vec<Transfer>>),
    /// The oldest unfinished collective of a communicator, or message to or from one peer, and
    /// how many are in flight with it.
    Operation(&'a Operation, u64),
    /// Whatever was issued on this communicator, whose end on the GPU is not seen.
    Untimed(CommId),
}

impl<'a> Wait<'a> {
    pub fn on_gpu(
        function: &'static Function,
        site: SiteId,
        since: LocalTime,
        target: Target<'a>,
    ) -> Self {
        Self { function, site, thread: None, since, target, polling: None, is_probing: false }
    }

    /// Whether the thread is known to do nothing but wait.
    pub fn is_only_waiting(&self) -> bool {
        self.polling.is_none_or(|polling| polling == Polling::Constant)
    }

    pub fn is_untimed(&self) -> bool {
        matches!(self.target, Target::Untimed(_))
    }

    /// Whether a message from anybody would end it, or a key that anybody may set.
    pub fn is_for_any_source(&self) -> bool {
        let Target::Transfers(choices) = &self.target else { return false };
        self.function.role == Role::AwaitKey
            || choices.iter().flatten().any(|transfer| transfer.from.rank == CommRank::ANY)
    }
}

impl<'a> Process<'a> {
    pub fn new(log: &'a RankLog, state: &'a RankSnapshot, busy: Option<&'a BusyThreads>) -> Self {
        let (rank_info, exit) = (state.rank_info, log.exit());
        let from_outside = exit.is_some_and(|exit| exit.from_outside);
        let is_finished = match exit.and_then(|exit| exit.cause) {
            // A handler for the signal that ends a stuck job may well exit with 0.
            Some(ExitCause::Exit(0)) if from_outside && rank_info.source == RankSource::Ccl => {
                rank_info.closed
            }
            // Python's `multiprocessing` ends its workers with `_exit`.
            Some(ExitCause::Exit(0)) if rank_info.source < RankSource::MpiPending => true,
            Some(ExitCause::Exit(0)) | None => log.end == End::Finished,
            Some(_) => false,
        };
        Self::of(log, state, busy, is_finished)
    }

    /// The same rank at an earlier moment.
    pub fn as_of(&self, earlier: &'a RankSnapshot) -> Self {
        Self { idle_sites: self.idle_sites.clone(), ..Self::of(self.log, earlier, None, false) }
    }

    /// A copy, made anew from its snapshot.
    pub fn rebuilt(&self) -> Self {
        let anew = Self::of(self.log, self.state, self.busy_threads, self.is_finished);
        Self { idle_sites: self.idle_sites.clone(), ..anew }
    }

    /// Takes each loop of probes, however tight, for work that will end by itself.
    pub fn with_probes_as_work(mut self) -> Self {
        for wait in self.waits.iter_mut().filter(|wait| wait.is_probing) {
            wait.polling = Some(Polling::BetweenWork);
        }
        self
    }

    fn of(
        log: &'a RankLog,
        state: &'a RankSnapshot,
        busy_threads: Option<&'a BusyThreads>,
        is_finished: bool,
    ) -> Self {
        let ledger = &state.summary.ledger;
        let mut threads = Vec::from_iter(ledger.threads());
        threads.sort_by_key(|open| (open.thread.id != log.identity.pid, open.thread.id));
        let mut process = Self {
            rank: log.rank,
            log,
            state,
            ledger,
            busy_threads,
            is_finished,
            threads,
            waits: Vec::new(),
            moved_at: LocalTime::ZERO,
            has_unseen_gpu_work: false,
            has_worker: false,
            idle_sites: Vec::new(),
        };
        process.moved_at = process.last_move_of(|_| true);
        if !is_finished {
            let of_threads = process.threads.iter().filter_map(|open| process.wait_of(open));
            let mut waits = Vec::from_iter(of_threads);
            let waiting = Vec::from_iter(waits.iter().filter_map(|wait| wait.thread));
            // A thread that stands by for a message from anybody is not held up when none comes.
            waits.retain(|wait| !(process.is_in_background(wait) && wait.is_for_any_source()));
            process.waits = waits;
            process.has_worker = workers::has_worker(&process, &waiting);
            process.add_gpu_waits();
        }
        process
    }

    /// None unless it has made a call.
    fn main(&self) -> Option<&OpenThread<'a>> {
        self.threads.first().filter(|open| open.thread.id == self.log.identity.pid)
    }

    pub fn main_thread(&self) -> Option<u32> {
        self.main().map(|main| main.thread.id)
    }

    pub fn main_is_waiting(&self) -> bool {
        self.waits.iter().any(|wait| wait.thread == Some(self.log.identity.pid))
    }

    pub fn other_threads(&self) -> impl Iterator<Item = &OpenThread<'a>> {
        self.threads.iter().filter(|open| open.thread.id != self.log.identity.pid)
    }

    /// The main thread or, if that makes no calls, the one that made progress last.
    pub fn principal_thread(&self) -> Option<&OpenThread<'a>> {
        self.main().or_else(|| self.threads.iter().max_by_key(|open| open.progressed))
    }

    /// The principal thread's last call, or a later operation of another, as in PyTorch's backward pass.
    pub fn last_left(&self) -> Option<&'a SiteTotals> {
        let launches = |it: &SiteTotals| {
            it.function.enqueues_operation() || it.function.role == Role::GroupEnd
        };
        let others = self.other_threads().filter(|open| open.left.is_some_and(launches));
        others.chain(self.principal_thread()).max_by_key(|open| open.progressed)?.left
    }

    pub fn comm(&self, id: CommId) -> Option<&'a Comm> {
        self.ledger.definitions.comm(id)
    }

    pub fn open_calls(&self) -> impl Iterator<Item = &'a Call> {
        self.threads.iter().flat_map(|open| open.calls)
    }

    /// The operations that it waits for on its GPUs, oldest first, each with its wait's index.
    pub fn operations(&self) -> impl Iterator<Item = (usize, &'a Operation)> {
        self.waits.iter().enumerate().filter_map(|(index, wait)| match wait.target {
            Target::Operation(operation, _) => Some((index, operation)),
            _ => None,
        })
    }

    /// The stack that a thread has had since some time, if that is known.
    pub fn stack_since(&self, thread: u32, since: LocalTime) -> Option<&'a KnownStack> {
        self.ledger
            .activities
            .threads
            .latest_stacks
            .get(&thread)
            .filter(|known| known.time >= since)
    }

    /// The callers of the call that began a wait, if they are known.
    pub fn path_of(&self, wait: &Wait) -> Option<FrameId> {
        let definitions = &self.ledger.definitions;
        let of_call = |call: &Call| {
            let is_it = call.enter.time == wait.since && call.function.is_collective();
            is_it.then(|| call.enter.context())
        };
        let context = match wait.target {
            Target::Operation(operation, _) => operation.origin.and_then(|call| {
                let mut runs = definitions.comms.get(&call.comm)?.last_begun.runs();
                Some(
                    runs.find(|(numbers, _)| {
                        call.collective.is_some_and(|it| numbers.contains(&it))
                    })?
                    .1
                    .context,
                )
            }),
            _ => self.open_calls().find_map(of_call),
        };
        let recorded =
            context.map(|id| definitions.context(id).path).filter(|&it| it != FrameId::default());
        recorded.or_else(|| Some(self.stack_since(wait.thread?, wait.since)?.innermost))
    }

    /// The exception that ended it, or that it has been handling since it last made progress.
    pub fn raised(&self) -> Option<&'a Raised> {
        let left = self.principal_thread().map_or(LocalTime::ZERO, |it| it.progressed);
        let raised = self.ledger.definitions.raised.as_ref().filter(|_| !self.is_finished);
        raised.filter(|it| it.is_uncaught || it.time >= left)
    }

    /// It is on its way out, or gone, and its last wait has failed: that timed out, or its peer had left.
    pub fn has_given_up_a_wait(&self) -> bool {
        let has_failed = self.state.liveness == Liveness::Ended && !self.is_finished;
        (has_failed || self.raised().is_some_and(|it| it.is_uncaught))
            && self
                .threads
                .iter()
                .filter_map(|open| open.left)
                .any(|it| it.failed > 0 && can_time_out(it.function))
    }

    pub fn calls_of(&self, function: FunctionId) -> u64 {
        let sites = self.ledger.all_sites().filter(|totals| totals.function.id == function);
        sites.fold(0, |sum, totals| sum.saturating_add(totals.calls))
    }

    /// It will send nothing more, though it may be alive.
    pub fn is_done_sending(&self) -> bool {
        let rank_info = self.state.rank_info;
        self.is_finished
            || (rank_info.closed && rank_info.source == RankSource::Mpi)
            || self.open_calls().any(|call| call.function.role == Role::Finalize)
    }

    /// Its counts of messages and collectives are too low.
    pub fn has_lost_events(&self) -> bool {
        self.ledger.lost != 0
    }

    /// What it did last is missing from its log.
    pub fn is_log_incomplete(&self) -> bool {
        let is_at_end = |gap: &Gap| matches!(gap, Gap::CutOff | Gap::Unreadable { .. });
        self.state.summary.gaps.iter().any(is_at_end)
            || (self.has_lost_events()
                && self.principal_thread().is_none_or(|open| open.left.is_none()))
    }

    /// Whether the main thread has made progress since another began this wait.
    pub fn is_in_background(&self, wait: &Wait) -> bool {
        let is_past = |main: &OpenThread| {
            wait.thread.is_some_and(|id| id != main.thread.id) && wait.since < main.progressed
        };
        self.main().is_some_and(is_past)
    }

    pub fn foreground_waits(&self) -> impl Iterator<Item = &Wait<'a>> {
        self.waits.iter().filter(|wait| !self.is_in_background(wait))
    }

    /// A thread that aborts out of a long wait, or from a signal handler in one, is shown in it.
    fn wait_of(&self, open: &OpenThread) -> Option<Wait<'a>> {
        let abort = open.calls.split_last().filter(|(last, _)| last.function.id == ABORT);
        let given_up = abort.and_then(|(abort, calls)| {
            let wait = self.innermost_wait(&OpenThread { calls, ..*open })?;
            let waited = self.age(wait.since).saturating_sub(self.age(abort.enter.time));
            (waited >= SHORTEST_STANDSTILL_NS && wait.is_only_waiting()).then_some(wait)
        });
        given_up.or_else(|| self.innermost_wait(open))
    }

    fn may_have_given_up(&self) -> bool {
        self.state.liveness == Liveness::Ended && Death::of(self).may_be_a_timeout()
    }

    fn innermost_wait(&self, open: &OpenThread) -> Option<Wait<'a>> {
        let can_wait = |call: &&Call| call.function.role != Role::Query;
        let inside = open.calls.last().filter(can_wait);
        let (call, choices) = match inside {
            Some(call) if call.function.mode != Mode::Poll => (call, self.choices(open, call)),
            _ => {
                let mut polls = open.polls.iter().chain(inside).filter(can_wait).peekable();
                let first = *polls.peek()?;
                let pause = open.last_polled.since(first.enter.time);
                let pause = pause.clamp(*PAUSE_NS.start(), *PAUSE_NS.end());
                if inside.is_none() && self.ran_since(open.last_polled) > pause {
                    return None;
                }
                let mut choices = Vec::from_iter(polls.flat_map(|call| self.choices(open, call)));
                if open.has_unlisted_polls() {
                    choices.extend(self.ledger.open_requests().map(|(_, open)| vec![*open]));
                }
                (first, choices)
            }
        };
        let (function, site, since) = (call.function, call.enter.site, call.enter.time);
        let (thread, target) = (Some(open.thread.id), Target::Transfers(choices));
        let wait = Wait { function, site, thread, since, target, polling: None, is_probing: false };
        let is_loop = function.mode == Mode::Poll && !open.polls.is_empty();
        let polling = is_loop.then(|| Polling::of(self, open, call, wait.is_for_any_source()));
        // Sleeping between tests and then failing is what a wait with a timeout looks like.
        let has_timed_out = polling == Some(Polling::Occasional)
            && !wait.is_for_any_source()
            && self.may_have_given_up();
        let polling = if has_timed_out { Some(Polling::Constant) } else { polling };
        Some(Wait { polling, is_probing: is_loop && polling::only_probes(open), ..wait })
    }

    /// The lists of transfers, of which all of any one would end `call`.
    fn choices(&self, open: &OpenThread, call: &Call) -> Vec<Vec<Transfer>> {
        let each = |requests: Vec<_>| requests.into_iter().map(|request| vec![request]).collect();
        match call.function.role {
            // A long list is not recorded.
            Role::Complete(_) | Role::Inspect if call.arguments.is_empty() => {
                each(self.ledger.open_requests().map(|(_, transfer)| *transfer).collect())
            }
            Role::Complete(Completes::All) => vec![self.requests_of(call)],
            Role::Complete(_) | Role::Inspect => each(self.requests_of(call)),
            Role::GroupEnd => vec![open.grouped.to_vec()],
            Role::Probe | Role::MatchedProbe => {
                let mut probe = Transfer::of(call);
                probe.from = Peer { rank: call.enter.peer, tag: call.enter.tag };
                vec![vec![probe]]
            }
            _ => vec![vec![Transfer::of(call)]],
        }
    }

    fn requests_of(&self, call: &Call) -> Vec<Transfer> {
        let handles = self.ledger.open_requests().map(|(token, open)| (token.handle(), open));
        let by_handle = FxHashMap::from_iter(handles);
        let listed = call.arguments.iter().filter_map(|&word| by_handle.get(&Token(word).handle()));
        listed.map(|&&transfer| transfer).collect()
    }
}
