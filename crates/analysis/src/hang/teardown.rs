//! Finds the moment at which a rank began to give up its NCCL communicators for good, or a wait of Gloo's.

use super::process::Process;
use rankscope_format::definition::Thread;
use rankscope_format::event::CommId;
use rankscope_format::functions::{Function, FunctionId, Role};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, Observer, Operation};
use rankscope_trace::{Liveness, RankSnapshot};

const ABORT: FunctionId = FunctionId::of(b"ncclCommAbort");
const FINALIZE: FunctionId = FunctionId::of(b"ncclCommFinalize");
/// A rank that still makes progress this long after a teardown has gone on with its work.
const LONGEST_TEARDOWN_NS: u64 = 10_000_000_000;

pub struct Teardown {
    /// The rank just before it.
    pub before: RankSnapshot,
    /// The rank had stood still, or waited, for as long as was asked.
    pub follows_standstill: bool,
    /// It aborted, after such a standstill.
    pub is_timeout: bool,
    /// The same, with a call or an operation open.
    pub interrupts_wait: bool,
    /// No call shows it, so the operation that it seems to have ended may have ended by itself.
    pub is_inferred: bool,
}

impl Teardown {
    /// None if the rank has made no teardown, or has gone on after it, or ended well by it.
    pub fn of(process: &Process, standstill_ns: u64) -> Option<Self> {
        let has_aborted = process.calls_of(ABORT) > 0 || process.has_given_up_a_wait();
        let has_failed = process.state.liveness == Liveness::Ended && !process.is_finished;
        let sites = || process.ledger.all_sites();
        if !has_aborted && !process.is_finished && has_freed_unseen(process) {
            return Self::inferred(process, standstill_ns);
        }
        if !(has_aborted || has_failed && sites().any(|site| is_teardown(site.function))) {
            return None;
        }

        // In a group, the work is done by its end.
        let slow = sites().filter(|it| {
            is_teardown(it.function)
                || it.function.role == Role::GroupEnd
                || it.failed > 0 && can_time_out(it.function)
        });
        let longest = slow.map(|site| site.longest).max().unwrap_or(0);
        let since = process.moved_at - longest - LONGEST_TEARDOWN_NS;
        let counts_failures = process.has_given_up_a_wait();
        let mut first = FirstTeardown { since, counts_failures, time: None };
        process.log.reader_from(since).read_until(LocalTime::MAX, &mut first);
        let before = process.log.snapshot_before(first.time?, process.state, standstill_ns)?;

        let then = process.as_of(&before);
        let waits = then.waits.iter().filter(|wait| !wait.is_untimed());
        let waiting_since = waits.map(|wait| wait.since).min();
        let since = waiting_since.unwrap_or(LocalTime::MAX).min(then.moved_at);
        let follows_standstill = then.ran_since(since) >= standstill_ns;
        let is_timeout = has_aborted && follows_standstill;
        let interrupts_wait = is_timeout && waiting_since.is_some();
        Some(Self { before, follows_standstill, is_timeout, interrupts_wait, is_inferred: false })
    }

    /// An abort that no hook has seen looks like the end of a long operation.
    fn inferred(process: &Process, standstill_ns: u64) -> Option<Self> {
        let since = process.moved_at - LONGEST_TEARDOWN_NS;
        let mut last = LastLongOperation {
            comms: &process.ledger.definitions.freed,
            shortest_ns: standstill_ns,
            end: None,
        };
        process.log.reader_from(since).read_until(LocalTime::MAX, &mut last);
        let end = last.end.filter(|&end| end >= since)?;
        let before = process.log.snapshot_before(end, process.state, standstill_ns)?;
        Some(Self {
            before,
            follows_standstill: true,
            is_timeout: true,
            // That would take all ranks of its host back to a moment that may mean nothing.
            interrupts_wait: false,
            is_inferred: true,
        })
    }
}

/// A statically linked NCCL tells its plugin that a communicator is gone, and not whether it was aborted.
fn has_freed_unseen(process: &Process) -> bool {
    let is_on_gpu = |&id: &_| process.comm(id).is_some_and(|comm| comm.runs_on_gpu());
    let is_hooked =
        |it: &Function| it.api.runs_on_gpu() && matches!(it.role, Role::Create(_) | Role::Free);
    process.ledger.definitions.freed.iter().any(is_on_gpu)
        && !process.ledger.all_sites().any(|site| is_hooked(site.function))
}

struct LastLongOperation<'a> {
    comms: &'a [CommId],
    shortest_ns: u64,
    end: Option<LocalTime>,
}

impl Observer for LastLongOperation<'_> {
    fn operation(&mut self, operation: &Operation) {
        if operation.duration() >= Some(self.shortest_ns)
            && self.comms.contains(&operation.what.comm)
        {
            self.end = operation.end.map(|end| end.host);
        }
    }
}

pub fn frees_gpu_comm(function: &Function) -> bool {
    function.api.runs_on_gpu() && function.role == Role::Free
}

pub fn can_time_out(function: &Function) -> bool {
    let waits = matches!(function.role, Role::Complete(_) | Role::AwaitKey | Role::Create(_));
    waits && function.api.properties().has_timeouts
}

fn is_teardown(function: &Function) -> bool {
    frees_gpu_comm(function) || function.id == FINALIZE
}

/// Finds the first teardown from `since` on after which no communicator was made.
struct FirstTeardown {
    since: LocalTime,
    /// A wait that fails is one too.
    counts_failures: bool,
    time: Option<LocalTime>,
}

impl Observer for FirstTeardown {
    fn entered(&mut self, _: &Thread, call: &Call) {
        if matches!(call.function.role, Role::Create(_)) {
            self.time = None;
        } else if is_teardown(call.function) && call.enter.time >= self.since {
            self.time.get_or_insert(call.enter.time);
        }
    }

    fn call(&mut self, _: &Thread, call: &Call, ending: CallEnd) {
        if let CallEnd::Returned { time, result } = ending
            && self.counts_failures
            && can_time_out(call.function)
        {
            // A program may poll with short timeouts, and go on.
            self.time = (result != 0 && time >= self.since).then(|| self.time.unwrap_or(time));
        }
    }
}
