//! What one rank is waiting for, in its threads and on its GPUs, with no regard to the others.

use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::event::{ANY_PEER, CommId, SiteId, Token};
use rankscope_format::functions::{Api, Completes, Function, FunctionId, Mode, Role};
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
}

pub struct Wait<'a> {
    pub function: &'static Function,
    pub site: SiteId,
    /// None on a GPU.
    pub thread: Option<u32>,
    pub since: u64,
    pub on: On<'a>,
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

impl<'a> Subject<'a> {
    pub fn new(rank: &'a Rank, glimpse: &'a Glimpse) -> Self {
        let ledger = &glimpse.history.ledger;
        let mut threads = Vec::from_iter(ledger.threads());
        let is_main = |open: &OpenThread| open.thread.id == rank.identity.pid;
        threads.sort_by_key(|open| (!is_main(open), open.thread.id));
        let main = threads.first().is_some_and(is_main).then_some(0);
        // Python's `multiprocessing` ends its workers with `_exit`.
        let has_left_well = glimpse.standing.source < RankSource::MpiPending
            && rank.departure().is_some_and(|gone| gone.cause == Some(Cause::Exit(0)));
        let is_finished = rank.end == End::Finished || has_left_well;
        let mut subject =
            Self { rank, glimpse, ledger, is_finished, threads, main, waits: Vec::new() };
        if !is_finished {
            let of_threads = subject.threads.iter().filter_map(|open| subject.wait_of(open));
            let mut waits = Vec::from_iter(of_threads.filter(|wait| !subject.is_listener(wait)));
            waits.extend(subject.operations().into_iter().chain(subject.untimed()));
            subject.waits = waits;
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

    pub fn age(&self, time: u64) -> u64 {
        self.glimpse.now.saturating_sub(time.max(self.rank.identity.started.ns))
    }

    /// When it last got anywhere. Other threads do not count, so that they cannot mask a hang.
    pub fn progressed(&self) -> u64 {
        self.foremost().map_or(0, |open| open.progressed)
    }

    pub fn gpu_progressed(&self) -> u64 {
        self.ledger.definitions.comms.values().map(|entry| entry.finished_at).max().unwrap_or(0)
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
        let On::Transfers(choices) = &wait.on else { return false };
        self.is_in_background(wait) && choices.iter().flatten().any(|t| t.from.peer == ANY_PEER)
    }

    fn wait_of(&self, open: &OpenThread) -> Option<Wait<'a>> {
        let can_wait = |call: &&Call| call.function.role != Role::Query;
        let inside = open.calls.last().filter(can_wait);
        let (call, choices) = match inside {
            Some(call) if call.function.mode != Mode::Poll => (call, self.choices(open, call)),
            _ => {
                let mut polls = open.polls.iter().chain(inside).filter(can_wait).peekable();
                let first = *polls.peek()?;
                let pause = open.last_polled.saturating_sub(first.enter.time);
                let pause = pause.clamp(*PAUSE_NS.start(), *PAUSE_NS.end());
                if inside.is_none() && self.pause_since(open.last_polled) > pause {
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
        Some(Wait { function, site, thread, since, on })
    }

    /// A process that is held cannot poll, and has not given up for that.
    fn pause_since(&self, time: u64) -> u64 {
        match self.glimpse.presence {
            Presence::Stopped => self.ledger.latest.saturating_sub(time),
            _ => self.age(time),
        }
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

    fn operations(&self) -> Vec<Wait<'a>> {
        let definitions = &self.ledger.definitions;
        let mut oldest = FxHashMap::<_, (&Operation, u64)>::default();
        for operation in self.ledger.activities.operations.in_flight() {
            let what = &operation.what;
            let peer = operation.sequence.is_none().then_some((what.function, what.peer));
            let (first, count) = oldest.entry((what.comm, peer)).or_insert((operation, 0));
            *count += 1;
            if what.operation < first.what.operation {
                *first = operation;
            }
        }
        let mut oldest = Vec::from_iter(oldest.into_values());
        oldest.sort_by_key(|(operation, _)| operation.what.operation);
        let wait = |(operation, count): (&'a Operation, u64)| {
            let entry = definitions.comms.get(&operation.what.comm)?;
            // A rank that has aborted a communicator, and lives, is rid of its operations.
            if self.glimpse.presence != Presence::Ended
                && definitions.freed().contains(&operation.what.comm)
            {
                return None;
            }
            let ready = operation.start.map_or_else(|| self.gpu_progressed(), |start| start.host);
            Some(Wait {
                function: operation.what.function.function(),
                site: operation.origin.map(|origin| origin.site).unwrap_or_default(),
                thread: None,
                since: ready.max(operation.enqueued).max(entry.finished_at),
                on: On::Operation(operation, count),
            })
        };
        oldest.into_iter().filter_map(wait).collect()
    }

    fn untimed(&self) -> Vec<Wait<'a>> {
        let definitions = &self.ledger.definitions;
        let of_gpus = || definitions.comms.iter().filter(|(_, e)| e.comm.kind == CommKind::Ccl);
        let timed = Vec::from_iter(of_gpus().filter(|(_, e)| e.is_timed).map(|(_, e)| e.comm.key));
        let mut untimed = Vec::from_iter(of_gpus().filter(|(id, entry)| {
            !timed.contains(&entry.comm.key) && !definitions.freed().contains(id)
        }));
        untimed.sort_by_key(|(id, _)| **id);
        let issuer = self.threads.iter().max_by_key(|open| {
            (self.comm(open.comm).is_some_and(|comm| comm.kind == CommKind::Ccl), open.progressed)
        });
        let wait = |(&id, _): (&CommId, _)| {
            let (issuer, left) = (issuer?, issuer?.left?);
            let site = if left.function.api == Api::Ccl { left.site } else { SiteId::default() };
            let (function, since) = (left.function, issuer.progressed);
            Some(Wait { function, site, thread: None, since, on: On::Untimed(id) })
        };
        untimed.into_iter().filter_map(wait).collect()
    }
}
