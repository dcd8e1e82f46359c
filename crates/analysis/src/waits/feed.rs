//! Turns one rank's events into steps.

use super::gpu_feed::GpuFeed;
use super::listeners::Listeners;
use super::queue::Queue;
use super::roster::{FINALE, Glossary};
use super::seats::Seats;
use super::step::{Blocked, Exchange, Kind, Needs, Part, Series, SiteIndex, Step};
use crate::running_time::RunningTime;
use rankscope_format::activity::Activity;
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{CommId, Tally};
use rankscope_format::functions::{Api, Mode, Role};
use rankscope_format::ledger::{Call, Ending, Moment, Observer, Operation, Transfer};
use rustc_hash::FxHashMap;

/// A send that returns this soon has waited for nobody.
const AT_ONCE_NS: u64 = 2000;
/// Less work than this between two calls holds up no transfer.
const AWAY_NS: u64 = 100_000;
/// With fewer empty polls in a row, the program was doing its own work between them.
const POLLS_OF_A_WAIT: u64 = 3;
/// Polls that follow each other this closely leave no time for work.
const TIGHT_LOOP_NS: u64 = 5000;

pub struct Feed<'a> {
    pub host: Queue,
    pub gpu: GpuFeed<'a>,
    pub seats: Seats<'a>,
    clock: RunningTime<'a>,
    glossary: &'a Glossary,
    slack: u64,
    /// Calls before this one were made before the log begins.
    pub first_call: u64,
    has_begun: bool,
    overhead: u64,
    /// The site of the call that was entered last.
    site: SiteIndex,
    /// What the call that is about to end has completed.
    done: Vec<Exchange>,
    polling: Vec<(u32, Polling)>,
    listeners: Listeners,
    last_exit: u64,
    /// The time of the last call's entry, or activity.
    latest: u64,
    /// Since when events are missing, if none has come after them yet.
    gap_since: Option<u64>,
    file_accesses: FxHashMap<CommId, u64>,
}

/// A thread's latest run of polls that found nothing, on its own clock.
#[derive(Clone, Copy)]
struct Polling {
    since: u64,
    polls: u64,
    inside: u64,
}

impl<'a> Feed<'a> {
    pub fn new(
        clock: RunningTime<'a>,
        glossary: &'a Glossary,
        gpu: GpuFeed<'a>,
        slack: u64,
    ) -> Self {
        let (host, first_call, has_begun, overhead, site, done, polling) = Default::default();
        let (last_exit, latest, gap_since, file_accesses) = Default::default();
        Self {
            host,
            gpu,
            seats: Seats::new(glossary),
            clock,
            glossary,
            slack,
            first_call,
            has_begun,
            overhead,
            site,
            done,
            polling,
            listeners: Listeners::of(clock.rank.identity.pid),
            last_exit,
            latest,
            gap_since,
            file_accesses,
        }
    }

    #[inline]
    fn push(&mut self, own_time: u64, kind: Kind) {
        self.push_at(self.clock.at(own_time), kind);
    }

    #[inline]
    fn push_at(&mut self, time: u64, kind: Kind) {
        let (party, site) = (self.glossary.host, self.site);
        let overhead = std::mem::take(&mut self.overhead);
        self.host.push(Step { time, overhead, party, site, on_gpu: false, kind }, self.slack);
    }

    pub fn pause(&mut self, own_time: u64, is_paused: bool) {
        self.push(own_time, Kind::Pause(is_paused));
    }

    fn push_gap(&mut self, since: u64, end: u64) {
        self.push(end, Kind::Gap { since: self.clock.at(since) });
    }

    /// A gap takes its turn where it ends, after all that its peers did meanwhile.
    #[inline]
    fn seen_at(&mut self, own_time: u64) {
        self.latest = own_time;
        if let Some(since) = self.gap_since.take() {
            self.push_gap(since, own_time);
        }
    }

    /// NCCL's calls only enqueue. Their exchanges take place on the GPU.
    #[inline]
    fn exchanges(&self, transfer: &Transfer) -> impl Iterator<Item = Exchange> + use<> {
        let seat = self.seats.get(transfer.comm).filter(|seat| !seat.is_on_gpu);
        seat.map(|seat| seat.in_transfer(transfer)).unwrap_or_default().into_iter().flatten()
    }

    #[inline]
    fn post(&mut self, transfer: &Transfer) {
        self.exchanges(transfer)
            .for_each(|exchange| self.push(transfer.posted.time, Kind::Post(exchange)));
    }

    fn turn_to_site(&mut self, call: &Call) {
        self.site =
            self.glossary.sites.get(&(call.enter.site, call.function.id)).copied().unwrap_or(0);
    }

    fn add_polls(&mut self, thread: u32, more: Polling) {
        match self.polling.iter_mut().find(|(known, _)| *known == thread) {
            Some((_, run)) => {
                run.since = run.since.min(more.since);
                run.polls = run.polls.saturating_add(more.polls);
                run.inside = run.inside.saturating_add(more.inside);
            }
            None => self.polling.push((thread, more)),
        }
    }

    fn end_polling(&mut self, thread: u32) -> Option<Polling> {
        let place = self.polling.iter().position(|(known, _)| *known == thread)?;
        Some(self.polling.swap_remove(place).1)
    }

    /// For how long a call that has completed something kept its thread from other work.
    fn blocked(&mut self, thread: u32, call: &Call, end: u64) -> Blocked {
        let (mut since, mut inside) = (call.enter.time, self.clock.between(call.enter.time, end));
        match self.end_polling(thread) {
            Some(run) if run.polls >= POLLS_OF_A_WAIT => {
                let span = self.clock.between(run.since, end);
                let is_tight = span.saturating_sub(run.inside) / run.polls <= TIGHT_LOOP_NS;
                (since, inside) =
                    (run.since, if is_tight { span } else { inside.saturating_add(run.inside) });
            }
            run => self.overhead = self.overhead.saturating_add(run.map_or(0, |run| run.inside)),
        }
        let (mut since, end) = (self.clock.at(since), self.clock.at(end));
        if self.listeners.is_listening(thread, since, end) {
            (since, inside) = (end, 0);
        }
        // What `MPI_Finalize` does once all have come is no part of the run.
        let inside = if call.function.role == Role::Finalize { 0 } else { inside };
        Blocked { since, inside }
    }

    /// The ledger does not number these, since they move no data between ranks as a rule.
    fn file_access(&mut self, call: &Call, is_entry: bool) -> Option<Exchange> {
        let name = call.function.name.trim_end_matches("_c");
        let is_collective = name.ends_with("_all") || name.ends_with("_ordered");
        let seat = self.seats.get(call.enter.comm);
        let seat = seat.filter(|_| is_collective && call.function.mode == Mode::Blocking)?;
        let count = self.file_accesses.entry(call.enter.comm).or_default();
        *count += u64::from(is_entry);
        let number = Series::FileAccesses.number(*count);
        let part =
            Part::Collective { number, needs: Needs::Nobody, members: seat.uncounted_members };
        Some(Exchange { id: 0, comm: seat.comm, part })
    }

    /// Makes one step of a blocking send that was over at once.
    fn toss(&mut self, call: &Call, duration: u64) -> bool {
        let is_candidate = call.function.role == Role::Send && duration < AT_ONCE_NS;
        let (Some(last), [done], true) = (self.host.steps.back_mut(), &self.done[..], is_candidate)
        else {
            return false;
        };
        let is_its_post = matches!(last.kind, Kind::Post(posted) if posted.id == done.id);
        if is_its_post {
            last.kind = Kind::Toss(*done);
            self.done.clear();
        }
        is_its_post
    }
}

fn is_mpi_exchange(transfer: &Transfer) -> bool {
    let function = transfer.function.function();
    let has_partner = function.is_collective() || function.is_needed_for_matching();
    function.api == Api::Mpi && has_partner && transfer.comm != CommId::NONE
}

fn finale(call: &Call) -> Option<Exchange> {
    let part = Part::Collective { number: 0, needs: Needs::Everyone, members: 0 };
    let is_finale = call.function.role == Role::Finalize && call.function.name == "MPI_Finalize";
    is_finale.then_some(Exchange { id: 0, comm: FINALE, part })
}

impl Observer for Feed<'_> {
    fn defined(&mut self, definition: &Definition) {
        match definition {
            Definition::Comm(id, comm) => self.seats.define(*id, comm),
            Definition::CommFreed(id) => {
                self.seats.free(*id);
                self.file_accesses.remove(id);
            }
            _ => {}
        }
    }

    #[inline]
    fn entered(&mut self, thread: &Thread, call: &Call) {
        let function = call.function;
        self.seen_at(call.enter.time);
        self.gpu.entered(thread, call);
        if function.api != Api::Mpi || function.mode == Mode::Poll {
            return;
        }
        let polled = self.end_polling(thread.id).map_or(0, |run| run.inside);
        self.overhead = self.overhead.saturating_add(polled);
        self.turn_to_site(call);
        if let Some(finale) = finale(call) {
            self.push(call.enter.time, Kind::Post(finale));
        } else if let Role::Complete(_) = function.role {
            if call.enter.time >= self.last_exit.saturating_add(AWAY_NS) {
                self.push(call.enter.time, Kind::Attend);
            }
        } else if let Role::Read | Role::Write = function.role {
            if let Some(access) = self.file_access(call, true) {
                self.push(call.enter.time, Kind::Post(access));
            }
        } else if function.mode != Mode::Persistent {
            self.post(&Transfer::of(call));
        }
    }

    fn started(&mut self, transfer: &Transfer) {
        self.post(transfer);
    }

    #[inline]
    fn settled(&mut self, transfer: &Transfer, completed: Option<Moment>) {
        if transfer.posted.call < self.first_call {
            self.post(transfer);
        }
        if completed.is_some() {
            if self.seats.get(transfer.comm).is_none() && is_mpi_exchange(transfer) {
                self.gpu.counts.unplaced += 1;
            }
            let exchanges = self.exchanges(transfer);
            self.done.extend(exchanges);
        }
    }

    fn withdrawn(&mut self, transfer: &Transfer) {
        self.exchanges(transfer)
            .for_each(|exchange| self.push(transfer.posted.time, Kind::Withdraw(exchange)));
    }

    #[inline]
    fn call(&mut self, thread: &Thread, call: &Call, ending: Ending) {
        let (function, end) = (call.function, ending.time());
        let duration = self.clock.between(call.enter.time, end);
        self.last_exit = end;
        match (function.role, ending) {
            (Role::Query, _) | (_, Ending::StillOpen { .. }) => return,
            (Role::Read | Role::Write, _) => {
                let Some(access) = self.file_access(call, false) else { return };
                self.done.push(access);
            }
            (Role::Init | Role::Create(_), _)
                if !std::mem::replace(&mut self.has_begun, true) && self.first_call == 0 =>
            {
                self.done.clear();
                return self.push(end, Kind::Tick);
            }
            (Role::Create(_), _) if function.api == Api::Ccl => {}
            (_, Ending::Returned { result, .. })
                if function.api == Api::Ccl && !function.succeeded(result) =>
            {
                return self.gpu.unreported.failed(call);
            }
            // It may block while its GPU is hard at work.
            _ if function.api == Api::Ccl => return,
            (Role::Probe | Role::MatchedProbe, _) => {
                let found = call.status.zip(self.seats.get(call.enter.comm));
                self.done.extend(found.map(|(status, seat)| seat.probe(status.source, status.tag)));
            }
            (_, Ending::Returned { result, .. })
                if function.succeeded(result) || call.status.is_some() =>
            {
                self.done.extend(finale(call));
            }
            _ => self.withdrawn(&Transfer::of(call)),
        }

        if self.done.is_empty() && function.mode == Mode::Poll {
            self.add_polls(
                thread.id,
                Polling { since: call.enter.time, polls: 1, inside: duration },
            );
        } else if self.done.is_empty() || self.toss(call, duration) {
            self.overhead = self.overhead.saturating_add(duration);
            if duration >= AWAY_NS
                && (self.has_begun || self.first_call > 0)
                && function.role != Role::Free
            {
                self.push(end, Kind::Tick);
            }
        } else {
            self.turn_to_site(call);
            let (blocked, end) = (self.blocked(thread.id, call, end), self.clock.at(end));
            (0..self.done.len()).for_each(|place| self.push_at(end, Kind::Done(self.done[place])));
            self.push_at(end, Kind::Return(blocked));
            self.done.clear();
        }
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let inside = tally.time.min(self.clock.between(tally.first, tally.last));
        if tally.lost != 0 {
            if tally.function.function().api == Api::Mpi {
                self.overhead = self.overhead.saturating_add(inside);
            }
            self.push_gap(tally.first, tally.last);
        } else if tally.function.function().api == Api::Mpi {
            self.add_polls(thread.id, Polling { since: tally.first, polls: tally.calls, inside });
        }
    }

    fn gap(&mut self) {
        self.gap_since.get_or_insert(self.latest.max(self.last_exit));
    }

    fn enqueued(&mut self, operation: &Operation) {
        self.gpu.enqueued(operation);
    }

    fn activity(&mut self, thread: &Thread, time: u64, activity: &Activity) {
        self.seen_at(time);
        match activity {
            Activity::Issued(issued) if issued.captured => self.gpu.unreported.captured(thread),
            Activity::Started(started) => self.gpu.started(started.operation, started.start),
            Activity::Paused(_) => self.pause(time, true),
            Activity::Resumed(_) => self.pause(time, false),
            _ => {}
        }
    }

    fn operation(&mut self, operation: &Operation) {
        self.gpu.ended(operation);
    }
}
