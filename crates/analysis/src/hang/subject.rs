//! What one rank is waiting for, in its threads and on its GPUs, with no regard to the others.

use super::deaths::{ABORT, Death};
use super::polling::{self, Polling};
use super::search::SHORTEST_STANDSTILL_NS;
use super::workers;
use rankscope_format::definition::Comm;
use rankscope_format::event::{ANY_PEER, CommId, SiteId, Token};
use rankscope_format::functions::{Completes, Function, FunctionId, Mode, Role};
use rankscope_format::ledger::{Call, Envelope, Ledger, OpenThread, Operation, Transfer};
use rankscope_format::process::RankSource;
use rankscope_trace::{Cause, End, Gap, Glimpse, Presence, Rank};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

/// A polling loop may pause for as long as it has been going, within these bounds.
const PAUSE_NS: RangeInclusive<u64> = 1_000_000_000..=30_000_000_000;

pub struct Subject<'a> {
    pub rank: &'a Rank,
    pub glimpse: &'a Glimpse,
    pub ledger: &'a Ledger,
    pub is_finished: bool,
    pub threads: Vec<OpenThread<'a>>,
    /// Its first thread's place in `threads`, if that has made a call.
    main: Option<usize>,
    /// The main thread's first, and those on a GPU last, oldest first.
    pub waits: Vec<Wait<'a>>,
    /// When any of its threads or GPUs last did anything but poll.
    pub moved_at: u64,
    /// Some of its NCCL operations have no GPU times, or were never reported.
    pub has_unseen_gpu_work: bool,
    /// While one of its threads waits, another is seen to compute.
    pub has_worker: bool,
}

pub struct Wait<'a> {
    pub function: &'static Function,
    pub site: SiteId,
    /// None on a GPU.
    pub thread: Option<u32>,
    pub since: u64,
    pub on: On<'a>,
    /// For a loop of MPI's polls.
    pub polling: Option<Polling>,
    /// It is a loop of nothing but probes.
    pub is_probing: bool,
}

pub enum On<'a> {
    /// All the transfers of any one of these lists.
    Transfers(Vec<Vec<Transfer>>),
    /// The oldest unfinished collective of a communicator, or message to or from one peer, and
    /// how many are in flight with it.
    Operation(&'a Operation, u64),
    /// Whatever was issued on this communicator, whose end on the GPU is not seen.
    Untimed(CommId),
}

impl<'a> Wait<'a> {
    pub fn on_gpu(function: &'static Function, site: SiteId, since: u64, on: On<'a>) -> Self {
        Self { function, site, thread: None, since, on, polling: None, is_probing: false }
    }

    /// Whether the thread is known to do nothing but wait.
    pub fn is_sure(&self) -> bool {
        self.polling.is_none_or(|polling| polling == Polling::Constant)
    }

    /// Whether a message from anybody would end it.
    pub fn is_for_anybody(&self) -> bool {
        let On::Transfers(choices) = &self.on else { return false };
        choices.iter().flatten().any(|transfer| transfer.from.peer == ANY_PEER)
    }
}

impl<'a> Subject<'a> {
    pub fn new(rank: &'a Rank, glimpse: &'a Glimpse) -> Self {
        let (standing, departure) = (glimpse.standing, rank.departure());
        let was_told = departure.is_some_and(|gone| gone.from_outside);
        let is_finished = match departure.and_then(|gone| gone.cause) {
            // A handler for the signal that ends a stuck job may well exit with 0.
            Some(Cause::Exit(0)) if was_told && standing.source == RankSource::Ccl => {
                standing.closed
            }
            // Python's `multiprocessing` ends its workers with `_exit`.
            Some(Cause::Exit(0)) if standing.source < RankSource::MpiPending => true,
            Some(Cause::Exit(0)) | None => rank.end == End::Finished,
            Some(_) => false,
        };
        Self::of(rank, glimpse, is_finished)
    }

    /// For a glimpse of its past.
    pub fn unfinished(rank: &'a Rank, glimpse: &'a Glimpse) -> Self {
        Self::of(rank, glimpse, false)
    }

    /// Takes each loop of probes, however tight, for work that will end by itself.
    pub fn doubting_probes(mut self) -> Self {
        for wait in self.waits.iter_mut().filter(|wait| wait.is_probing) {
            wait.polling = Some(Polling::BetweenWork);
        }
        self
    }

    fn of(rank: &'a Rank, glimpse: &'a Glimpse, is_finished: bool) -> Self {
        let ledger = &glimpse.history.ledger;
        let mut threads = Vec::from_iter(ledger.threads());
        let is_main = |open: &OpenThread| open.thread.id == rank.identity.pid;
        threads.sort_by_key(|open| (!is_main(open), open.thread.id));
        let main = threads.first().is_some_and(is_main).then_some(0);
        let (waits, moved_at, has_unseen_gpu_work) = Default::default();
        let mut subject = Self {
            rank,
            glimpse,
            ledger,
            is_finished,
            threads,
            main,
            waits,
            moved_at,
            has_unseen_gpu_work,
            has_worker: false,
        };
        subject.moved_at = subject.last_move();
        if !is_finished {
            let of_threads = subject.threads.iter().filter_map(|open| subject.wait_of(open));
            let mut waits = Vec::from_iter(of_threads);
            let waiting = Vec::from_iter(waits.iter().filter_map(|wait| wait.thread));
            waits.retain(|wait| !subject.is_listener(wait));
            subject.waits = waits;
            subject.has_worker = workers::has_worker(&subject, &waiting);
            subject.add_gpu_waits();
        }
        subject
    }

    pub fn main(&self) -> Option<&OpenThread<'a>> {
        self.threads.get(self.main?)
    }

    /// The thread that speaks for the process.
    pub fn foremost(&self) -> Option<&OpenThread<'a>> {
        self.main().or_else(|| self.threads.iter().max_by_key(|open| open.progressed))
    }

    pub fn comm(&self, id: CommId) -> Option<&'a Comm> {
        self.ledger.definitions.comms.get(&id).map(|entry| &entry.comm)
    }

    pub fn open_calls(&self) -> impl Iterator<Item = &'a Call> {
        self.threads.iter().flat_map(|open| open.calls)
    }

    /// What its calls and requests have set in motion, and not seen end.
    pub fn open_transfers(&self) -> impl Iterator<Item = Transfer> {
        let calls = self.open_calls().filter(|call| call.function.mode != Mode::Persistent);
        calls.map(Transfer::of).chain(self.ledger.open_requests().map(|(_, transfer)| *transfer))
    }

    pub fn calls_of(&self, function: FunctionId) -> u64 {
        let sites = self.ledger.all_sites().filter(|totals| totals.function.id == function);
        sites.fold(0, |sum, totals| sum.saturating_add(totals.calls))
    }

    /// It will send nothing more, though it may be alive.
    pub fn has_retired(&self) -> bool {
        let standing = self.glimpse.standing;
        self.is_finished
            || (standing.closed && standing.source == RankSource::Mpi)
            || self.open_calls().any(|call| call.function.role == Role::Finalize)
    }

    /// Its counts of messages and collectives are too low.
    pub fn has_lost_events(&self) -> bool {
        self.ledger.lost != 0
    }

    /// What it did last is missing.
    pub fn is_out_of_sight(&self) -> bool {
        let is_at_end = |gap: &Gap| matches!(gap, Gap::CutOff | Gap::Unreadable { .. });
        self.glimpse.history.gaps.iter().any(is_at_end)
            || (self.has_lost_events() && self.foremost().is_none_or(|open| open.left.is_none()))
    }

    /// Whether the main thread has gone on since another began this wait.
    pub fn is_in_background(&self, wait: &Wait) -> bool {
        let is_past = |main: &OpenThread| {
            wait.thread.is_some_and(|id| id != main.thread.id) && wait.since < main.progressed
        };
        self.main().is_some_and(is_past)
    }

    /// A thread that stands by for a message from anybody is not held up when none comes.
    fn is_listener(&self, wait: &Wait) -> bool {
        self.is_in_background(wait) && wait.is_for_anybody()
    }

    /// A thread that aborts out of a long wait, or from a signal handler in one, is shown in that wait.
    fn wait_of(&self, open: &OpenThread) -> Option<Wait<'a>> {
        let abort = open.calls.split_last().filter(|(last, _)| last.function.id == ABORT);
        let given_up = abort.and_then(|(abort, calls)| {
            let wait = self.innermost_wait(&OpenThread { calls, ..*open })?;
            let waited = self.age(wait.since).saturating_sub(self.age(abort.enter.time));
            (waited >= SHORTEST_STANDSTILL_NS && wait.is_sure()).then_some(wait)
        });
        given_up.or_else(|| self.innermost_wait(open))
    }

    fn may_have_given_up(&self) -> bool {
        self.glimpse.presence == Presence::Ended && Death::of(self).may_be_a_timeout()
    }

    fn innermost_wait(&self, open: &OpenThread) -> Option<Wait<'a>> {
        let can_wait = |call: &&Call| call.function.role != Role::Query;
        let inside = open.calls.last().filter(can_wait);
        let (call, choices) = match inside {
            Some(call) if call.function.mode != Mode::Poll => (call, self.choices(open, call)),
            _ => {
                let mut polls = open.polls.iter().chain(inside).filter(can_wait).peekable();
                let first = *polls.peek()?;
                let pause = open.last_polled.saturating_sub(first.enter.time);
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
        let (thread, on) = (Some(open.thread.id), On::Transfers(choices));
        let wait = Wait { function, site, thread, since, on, polling: None, is_probing: false };
        let is_loop = function.mode == Mode::Poll && !open.polls.is_empty();
        let polling = is_loop.then(|| Polling::of(self, open, call, wait.is_for_anybody()));
        // Sleeping between tests and then failing is what a wait with a timeout looks like.
        let has_timed_out = polling == Some(Polling::Occasional)
            && !wait.is_for_anybody()
            && self.may_have_given_up();
        let polling = if has_timed_out { Some(Polling::Constant) } else { polling };
        Some(Wait { polling, is_probing: is_loop && polling::only_probes(open), ..wait })
    }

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
                probe.from = Envelope { peer: call.enter.peer, tag: call.enter.tag };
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
