//! Makes the stream's events of one rank's calls.

use super::comm_view::Partner;
use super::comm_views::CommViews;
use super::definitions::{FINALIZE, LocalIdMap};
use super::event::{
    Blocked, Blocking, Dependency, Event, EventKind, Exchange, Location, Part, SiteIndex,
};
use super::files::{FileAccesses, is_collective_file_access};
use super::gpu::GpuEvents;
use super::idle::IdleCalls;
use super::listeners::Listeners;
use super::windows::{self, Epochs};
use super::{MessageAction, MessageStep};
use crate::work::{PollRun, PollRuns};
use crate::{RunningClock, RunningTime};
use rankscope_format::activity::{Activity, Stretch, StretchKind};
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{CommId, FrameId, Tally};
use rankscope_format::functions::{Mode, Role, StoreKeys};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{
    Call, CallEnd, CallPoint, Direction, Ledger, Message, Observer, Operation, Peer, Transfer,
};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;

/// A send that returns this soon has waited for nobody.
const AT_ONCE_NS: u64 = 2000;
/// Less work than this between two calls holds up no transfer.
const AWAY_NS: u64 = 100_000;
/// A one-sided call that returns this soon has waited for no lock, and for no passive target.
const UNHINDERED_NS: u64 = 20_000;

pub struct HostEvents<'a> {
    /// For the caller to take.
    pub events: VecDeque<Event>,
    pub gpu: GpuEvents<'a>,
    pub comms: CommViews<'a>,
    pub clock: RunningClock<'a>,
    /// Whether it makes [`MessageStep`]s too.
    pub with_messages: bool,
    pub idle: Option<Box<IdleCalls<'a>>>,
    ids: &'a LocalIdMap,
    overlapped_polls: &'a FxHashSet<SiteIndex>,
    /// Calls before this one were made before the log begins.
    first_call: u64,
    has_begun: bool,
    is_paused: bool,
    /// The call that was entered last frees a request without waiting for it.
    is_freeing: bool,
    overhead: u64,
    /// The thread and the site of the call that was entered or left last.
    thread: u32,
    site: SiteIndex,
    /// What the call that is about to end has completed.
    done: Vec<Exchange>,
    /// See [`Blocked::has_unseen_partner`].
    has_unseen_partner: bool,
    polls: PollRuns,
    epochs: Epochs,
    listeners: Listeners,
    last_exit: LocalTime,
    /// The time of the last call's entry, or activity.
    latest: LocalTime,
    /// Since when events are missing, if none has come after them yet.
    gap_since: Option<LocalTime>,
    file_accesses: FileAccesses,
    /// The latest that was recorded in a call that is still open, and its thread.
    stretch: Option<(u32, Stretch)>,
}

impl<'a> HostEvents<'a> {
    pub fn new(
        clock: RunningClock<'a>,
        ids: &'a LocalIdMap,
        gpu: GpuEvents<'a>,
        overlapped_polls: &'a FxHashSet<SiteIndex>,
        with_messages: bool,
    ) -> Self {
        Self {
            events: VecDeque::new(),
            gpu,
            comms: CommViews::new(ids),
            clock,
            with_messages,
            idle: None,
            ids,
            overlapped_polls,
            first_call: 0,
            has_begun: false,
            is_paused: false,
            is_freeing: false,
            overhead: 0,
            thread: clock.rank.log.identity.pid,
            site: 0,
            done: Vec::new(),
            has_unseen_partner: false,
            polls: PollRuns::default(),
            epochs: Epochs::default(),
            listeners: Listeners::of(clock.rank.log.identity.pid),
            last_exit: LocalTime::ZERO,
            latest: LocalTime::ZERO,
            gap_since: None,
            file_accesses: FileAccesses::default(),
            stretch: None,
        }
    }

    /// How many events it and its GPUs have for the caller to take.
    #[inline]
    pub fn pending(&self) -> usize {
        self.events.len() + self.gpu.timed.len() + self.gpu.untimed.len()
    }

    /// Takes over from the checkpoint with which the log begins. It is empty unless that was trimmed.
    pub fn resume_from(&mut self, checkpoint: &Ledger) {
        if checkpoint.activities.pauses.is_on() {
            self.pause(checkpoint.latest, true);
        }
        if checkpoint.calls == 0 {
            return;
        }
        self.first_call = checkpoint.calls;
        checkpoint.definitions.comms.iter().for_each(|(&id, it)| self.comms.define(id, &it.comm));
        let mut in_flight = Vec::from_iter(checkpoint.activities.operations.in_flight());
        in_flight.sort_by_key(|operation| operation.enqueued);
        in_flight.iter().for_each(|operation| self.gpu.enqueued(operation));
        checkpoint.open_transfers().for_each(|open| self.push_steps(&open, MessageAction::Post));
    }

    #[inline]
    fn push(&mut self, time: LocalTime, kind: EventKind) {
        self.push_at(self.clock.at(time), kind);
    }

    #[inline]
    fn push_at(&mut self, time: RunningTime, kind: EventKind) {
        let overhead = std::mem::take(&mut self.overhead);
        self.events.push_back(Event { overhead, ..self.event(time, kind) });
    }

    #[inline]
    fn event(&self, time: RunningTime, kind: EventKind) -> Event {
        let (group, location) = (self.ids.groups.start, Location::Thread(self.thread));
        Event { time, overhead: 0, group, location, site: self.site, kind }
    }

    /// `shown` is the call to which an arrow may be drawn.
    fn push_step(&mut self, step: Option<MessageStep>, time: LocalTime, shown: Option<u64>) {
        if let Some(step) = step {
            let step = MessageStep { call: shown.unwrap_or(0), is_shown: shown.is_some(), ..step };
            self.events.push_back(self.event(self.clock.at(time), EventKind::Message(step)));
        }
    }

    #[inline]
    fn message_step(
        &self,
        comm: CommId,
        action: MessageAction,
        id: u64,
        partner: Partner,
    ) -> Option<MessageStep> {
        let view = self.with_messages.then(|| self.comms.get(comm))??;
        view.message_step(action, id, partner).filter(|_| !self.ids.unsure.contains(&view.api))
    }

    /// For both halves of a transfer.
    #[inline]
    fn push_steps(&mut self, transfer: &Transfer, action: fn(Direction) -> MessageAction) {
        let Transfer { comm, order, to, from, posted, .. } = *transfer;
        let shown = (!self.is_paused && posted.call >= self.first_call).then_some(posted.call);
        for (direction, peer) in [(Direction::Sent, to), (Direction::Received, from)] {
            let partner = Partner { peer, is_partitioned: transfer.function.is_partitioned() };
            let step = self.message_step(comm, action(direction), order, partner);
            self.push_step(step, posted.time, shown);
        }
    }

    fn pause(&mut self, time: LocalTime, is_paused: bool) {
        self.is_paused = is_paused;
        self.push(time, EventKind::Pause(is_paused));
    }

    fn push_gap(&mut self, since: LocalTime, end: LocalTime) {
        self.push(end, EventKind::Gap { since: self.clock.at(since) });
    }

    /// A gap is due where it ends, after all that its peers did meanwhile.
    #[inline]
    fn advance_to(&mut self, time: LocalTime) {
        self.latest = time;
        if let Some(since) = self.gap_since.take() {
            self.push_gap(since, time);
        }
    }

    /// NCCL's calls only enqueue. Their exchanges take place on the GPU.
    #[inline]
    fn exchanges(&self, transfer: &Transfer) -> impl Iterator<Item = Exchange> + use<> {
        let view = self.comms.get(transfer.comm).filter(|view| !view.api.runs_on_gpu());
        view.map(|view| view.in_transfer(transfer)).unwrap_or_default().into_iter().flatten()
    }

    #[inline]
    fn post(&mut self, transfer: &Transfer) {
        self.exchanges(transfer)
            .for_each(|exchange| self.push(transfer.posted.time, EventKind::Post(exchange)));
    }

    #[cold]
    fn add_partnerless(&mut self, call: &Call, duration: u64) {
        let time = &mut self.gpu.counts.partnerless_ns;
        *time = time.saturating_add(if call.is_paused { 0 } else { duration });
    }

    fn is_past_start_up(&self) -> bool {
        self.has_begun || self.first_call > 0
    }

    /// Whether it is one of the calls on a store by which the ranks first find each other.
    #[inline]
    fn is_rendezvous(&self, call: &Call) -> bool {
        call.function.is_on_store() && !self.is_past_start_up()
    }

    fn set_site(&mut self, call: &Call) {
        self.site = self.ids.site(call.enter.site, call.function.id);
    }

    /// For how long a call that has completed something kept its thread from other work.
    fn blocked(&mut self, thread: u32, call: &Call, end: LocalTime) -> Blocked {
        let (mut since, mut inside) = (call.enter.time, self.clock.between(call.enter.time, end));
        let is_in_passing =
            call.function.mode == Mode::Poll && self.overlapped_polls.contains(&self.site);
        let mut how = if is_in_passing { Blocking::InPassing } else { Blocking::Waits };
        if let Some(run) = self.polls.end(thread) {
            let is_tight = run.is_tight(self.clock.between(run.since, call.enter.time));
            if run.may_be_a_wait() && is_tight {
                (since, inside, how) =
                    (run.since, self.clock.between(run.since, end), Blocking::Waits);
            } else if run.may_be_a_wait() && !is_in_passing {
                (since, inside) = (run.since, inside.saturating_add(run.inside));
            } else {
                self.overhead = self.overhead.saturating_add(run.inside);
            }
        }
        let (mut since, end) = (self.clock.at(since), self.clock.at(end));
        let has_unseen_partner = self.has_unseen_partner;
        let (path, no_core) = self.of_call(thread);
        let is_idle = self.idle.as_mut().is_some_and(|idle| idle.has(thread, call, path));
        if self.listeners.is_listening(thread, since, end) {
            (since, inside, how) = (end, 0, Blocking::Listens);
        } else if is_idle {
            self.gpu.counts.add_idle(if call.is_paused { 0 } else { inside });
            (since, inside, how) = (end, 0, Blocking::Listens);
        }
        // What `MPI_Finalize` does once all have come is no part of the run.
        let inside = if call.function.role == Role::Finalize { 0 } else { inside };
        Blocked { since, inside, how, number: call.number, no_core, has_unseen_partner, path }
    }

    /// The path of the call that is ending on a thread, and its time without a core.
    #[inline]
    fn of_call(&mut self, thread: u32) -> (FrameId, u64) {
        let may_have_waited = std::mem::take(&mut self.has_unseen_partner);
        let Some((_, stretch)) = self.stretch.take_if(|(of, _)| *of == thread) else {
            return Default::default();
        };
        let is_its_own = stretch.kind == StretchKind::Call && !stretch.is_sample;
        (stretch.path, if is_its_own && !may_have_waited { stretch.time.no_core } else { 0 })
    }

    /// What a one-sided call posts as it is entered or, given its `duration`, ends.
    #[cold]
    fn in_window(
        &mut self,
        Call { function, enter, .. }: &Call,
        duration: Option<u64>,
    ) -> Vec<Exchange> {
        let Some(view) = self.comms.get(enter.comm) else { return Vec::new() };
        let steps = match duration {
            None => self.epochs.at_entry(function, enter, view.rank),
            Some(time) => self.epochs.at_exit(function, enter, view.rank, time >= UNHINDERED_NS),
        };
        let part =
            |(step, target)| Exchange { id: 0, comm: view.comm, part: Part::Window(step, target) };
        steps.into_iter().map(part).collect()
    }

    fn end_probe(&mut self, call: &Call, end: LocalTime) {
        let Some(status) = call.status else { return };
        let found = Peer { rank: status.source, tag: status.tag };
        let probe = self
            .comms
            .get(call.enter.comm)
            .map(|view| view.probe(found, call.enter.peer == CommRank::ANY));
        self.done.extend(probe);
        if call.function.role == Role::MatchedProbe {
            let action = MessageAction::Post(Direction::Received);
            let step = self.message_step(call.enter.comm, action, call.order, found.into());
            self.push_step(step, end, None);
        }
    }

    /// Makes one event of a blocking send that was over at once.
    fn make_immediate(&mut self, call: &Call, duration: u64) -> bool {
        let is_candidate = call.function.role == Role::Send && duration < AT_ONCE_NS;
        let last = self.events.back_mut().filter(|_| is_candidate);
        let (Some(last), [done]) = (last, &self.done[..]) else { return false };
        let is_its_post = matches!(last.kind, EventKind::Post(posted) if posted.id == done.id);
        if is_its_post {
            last.kind = EventKind::ImmediateSend(*done);
            self.done.clear();
        }
        is_its_post
    }
}

fn is_exchange_on_host(transfer: &Transfer) -> bool {
    let function = transfer.function.function();
    let has_partner = function.is_collective() || function.is_needed_for_matching();
    !function.api.runs_on_gpu() && has_partner && transfer.comm != CommId::NONE
}

/// The keys of a store that a call sets or waits for, or the flags that it waits for.
fn keys(call: &Call) -> impl Iterator<Item = Exchange> {
    let is_on_store = call.function.is_on_store();
    let hashes = if is_on_store { StoreKeys(&call.arguments).hashes() } else { &call.arguments };
    hashes.iter().map(|&hash| key(hash))
}

fn key(hash: u64) -> Exchange {
    Exchange { id: 0, comm: hash, part: Part::Key }
}

/// The flag that a call sets for another rank.
#[inline]
fn flag_set_by(&Call { function, ref enter, .. }: &Call) -> Option<Exchange> {
    let writes = matches!(function.role, Role::Put | Role::GetAccumulate | Role::Unlock);
    (writes && enter.tag != 0 && function.api.properties().has_flags).then(|| key(enter.tag as u64))
}

/// A job with two APIs ends each on its own.
fn finalize(call: &Call) -> Option<Exchange> {
    let number = call.function.api as u64;
    let part = Part::Collective { number, dependency: Dependency::Mutual, members: 0, size: 0 };
    call.function.ends_the_world().then_some(Exchange { id: 0, comm: FINALIZE, part })
}

impl Observer for HostEvents<'_> {
    fn defined(&mut self, definition: &Definition) {
        match definition {
            Definition::Comm(id, comm) => self.comms.define(*id, comm),
            Definition::CommFreed(id) => {
                self.comms.free(*id);
                self.file_accesses.close(*id);
                self.epochs.free(*id);
            }
            _ => {}
        }
    }

    #[inline]
    fn entered(&mut self, thread: &Thread, call: &Call) {
        let function = call.function;
        (self.thread, self.is_freeing) = (thread.id, function.role == Role::FreeRequest);
        self.advance_to(call.enter.time);
        self.stretch.take_if(|(of, _)| *of == thread.id);
        self.gpu.entered(thread, call);
        if let Some(idle) = &mut self.idle
            && function.enqueues_operation()
            && idle.has(thread.id, call, FrameId::default())
        {
            self.gpu.idle_calls.insert(call.number);
        }
        // A matched probe has taken its receive's place in the order.
        let has_place = function.role == Role::MatchedRecv;
        if self.with_messages && function.mode != Mode::Persistent && !has_place {
            self.push_steps(&Transfer::of(call), MessageAction::Post);
        }
        if function.api.runs_on_gpu() || function.mode == Mode::Poll || self.is_rendezvous(call) {
            return;
        }
        let polled = self.polls.end(thread.id).map_or(0, |run| run.inside);
        self.overhead = self.overhead.saturating_add(polled);
        self.set_site(call);
        if let Some(finalize) = finalize(call) {
            self.push(call.enter.time, EventKind::Post(finalize));
        } else if matches!(function.role, Role::Complete(_)) || function.readies_partitions() {
            if call.enter.time >= self.last_exit + AWAY_NS {
                self.push(call.enter.time, EventKind::EnterWait);
            }
        } else if is_collective_file_access(function) {
            let view = self.comms.get(call.enter.comm);
            if let Some(access) =
                view.map(|view| self.file_accesses.enter(thread.id, call.enter.comm, view))
            {
                self.push(call.enter.time, EventKind::Post(access));
            }
        } else if let Role::Read | Role::Write | Role::AwaitKey | Role::AwaitFlag = function.role {
        } else if let Some(flag) = flag_set_by(call) {
            self.push(call.enter.time, EventKind::Post(flag));
        } else if function.role == Role::SetKey {
            keys(call).for_each(|key| self.push(call.enter.time, EventKind::Post(key)));
        } else if windows::is_one_sided(function) {
            for exchange in self.in_window(call, None) {
                self.push(call.enter.time, EventKind::Post(exchange));
            }
        } else if function.mode != Mode::Persistent {
            self.post(&Transfer::of(call));
        }
    }

    fn request_started(&mut self, transfer: &Transfer) {
        self.push_steps(transfer, MessageAction::Post);
        self.post(transfer);
    }

    #[inline]
    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {
        if transfer.posted.call < self.first_call {
            self.post(transfer);
        }
        if completed.is_some() {
            if self.comms.get(transfer.comm).is_none() && is_exchange_on_host(transfer) {
                self.gpu.counts.unplaced += 1;
            }
            self.has_unseen_partner |=
                self.comms.get(transfer.comm).is_some_and(|it| it.has_unrecorded_partner(transfer));
            let exchanges = self.exchanges(transfer);
            self.done.extend(exchanges);
        }
    }

    #[inline]
    fn message(&mut self, message: &Message) {
        let &Message { comm, peer, tag, is_partitioned, order, is_paused, ends_paused, .. } =
            message;
        if let Some(done) = message.completed.filter(|_| message.direction == Direction::Received) {
            let is_shown =
                !(is_paused || ends_paused || self.is_freeing) && done.call >= self.first_call;
            let partner = Partner { peer: Peer { rank: peer, tag }, is_partitioned };
            let step = self.message_step(comm, MessageAction::Receive, order, partner);
            self.push_step(step, done.time, is_shown.then_some(done.call));
        }
    }

    fn transfer_cancelled(&mut self, transfer: &Transfer) {
        self.push_steps(transfer, MessageAction::Cancel);
        self.exchanges(transfer)
            .for_each(|exchange| self.push(transfer.posted.time, EventKind::Cancel(exchange)));
    }

    #[inline]
    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {
        let (function, end) = (call.function, ending.time());
        let duration = self.clock.between(call.enter.time, end);
        (self.thread, self.last_exit) = (thread.id, end);
        let is_on_gpu = function.api.runs_on_gpu();
        match (function.role, ending) {
            (Role::Query, _) | (_, CallEnd::StillOpen { .. }) => return,
            _ if self.is_rendezvous(call) => return,
            (Role::AwaitKey, _) => self.done.extend(keys(call)),
            (Role::AwaitFlag, _) if function.mode == Mode::Blocking || call.status.is_some() => {
                self.done.extend(keys(call))
            }
            _ if is_collective_file_access(function) => {
                self.done.extend(self.file_accesses.leave(thread.id))
            }
            (Role::Read | Role::Write, _) => return,
            (Role::Init | Role::Create(_), _)
                if !std::mem::replace(&mut self.has_begun, true) && self.first_call == 0 =>
            {
                self.done.clear();
                return self.push(end, EventKind::Tick);
            }
            (Role::Create(_), _) if is_on_gpu => {}
            (_, CallEnd::Returned { result, .. }) if is_on_gpu && !function.succeeded(result) => {
                self.push_steps(&Transfer::of(call), MessageAction::Cancel);
                return self.gpu.unreported.failed(call);
            }
            // It may block while its GPU is hard at work.
            _ if is_on_gpu => return,
            (Role::Probe | Role::MatchedProbe, _) => self.end_probe(call, end),
            (_, CallEnd::Returned { result, .. })
                if function.succeeded(result) || call.status.is_some() =>
            {
                let has_partners =
                    matches!(function.role, Role::Collective(_) | Role::SendRecv | Role::Window(_));
                if has_partners && call.enter.comm == CommId::NONE {
                    self.add_partnerless(call, duration);
                }
                self.done.extend(finalize(call));
                if windows::is_one_sided(function) && function.mode == Mode::Blocking {
                    let awaited = self.in_window(call, Some(duration));
                    self.done.extend(awaited);
                }
            }
            _ => {
                self.add_partnerless(call, duration);
                self.transfer_cancelled(&Transfer::of(call))
            }
        }

        if self.done.is_empty() && function.mode == Mode::Poll {
            let poll = PollRun { since: call.enter.time, polls: 1, inside: duration };
            self.polls.add(thread.id, poll);
        } else if self.done.is_empty() || self.make_immediate(call, duration) {
            let on_core = duration.saturating_sub(self.of_call(thread.id).1);
            self.overhead = self.overhead.saturating_add(on_core);
            if duration >= AWAY_NS && self.is_past_start_up() && function.role != Role::Free {
                self.push(end, EventKind::Tick);
            }
        } else {
            self.set_site(call);
            let (blocked, end) = (self.blocked(thread.id, call, end), self.clock.at(end));
            (0..self.done.len())
                .for_each(|place| self.push_at(end, EventKind::Done(self.done[place])));
            self.push_at(end, EventKind::Return(blocked));
            self.done.clear();
        }
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let inside = tally.time.min(self.clock.between(tally.first, tally.last));
        if tally.lost != 0 {
            if !tally.function.function().api.runs_on_gpu() {
                self.overhead = self.overhead.saturating_add(inside);
            }
            self.push_gap(tally.first, tally.last);
        } else if !tally.function.function().api.runs_on_gpu() {
            self.polls.add(thread.id, PollRun { since: tally.first, polls: tally.calls, inside });
        }
    }

    fn gap(&mut self, _: LocalTime) {
        self.gap_since.get_or_insert(self.latest.max(self.last_exit));
    }

    fn enqueued(&mut self, operation: &Operation) {
        self.gpu.enqueued(operation);
    }

    fn activity(&mut self, thread: &Thread, time: LocalTime, activity: &Activity) {
        self.advance_to(time);
        self.idle.iter_mut().for_each(|idle| idle.note(thread.id, activity));
        match activity {
            Activity::Issued(issued) if issued.captured => self.gpu.unreported.captured(thread),
            Activity::Started(started) => self.gpu.started(started.operation, started.start),
            Activity::Stretch(stretch) => self.stretch = Some((thread.id, *stretch)),
            Activity::Paused(_) => self.pause(time, true),
            Activity::Resumed(_) => self.pause(time, false),
            _ => {}
        }
    }

    fn operation(&mut self, operation: &Operation) {
        self.gpu.ended(operation);
    }
}
