//! Folds events into a ledger.

use crate::calls::{Call, LaneState};
use crate::regions::Now;
use crate::requests::Request;
use crate::transfer::{Peer, Shape, Transfer};
use crate::{CallEnd, CallPoint, IssuingCall, Ledger, Observer};
use rankscope_format::activity::{Activity, RegionBegun, RegionEnded};
use rankscope_format::definition::Definition;
use rankscope_format::event::{Enter, Exit, LaneId, Outcome, Sink, Status, Tally, Token};
use rankscope_format::functions::{Mode, Role};
use rankscope_format::time::LocalTime;

/// Every observer is told of a call that takes this long. See [`Observer::wants_calls`].
const LONG_CALL_NS: u64 = 1_000_000_000;

/// See [`Ledger::sink`].
pub struct LedgerSink<'a, O> {
    pub(crate) ledger: &'a mut Ledger,
    pub(crate) observer: &'a mut O,
}

impl<O: Observer> LedgerSink<'_, O> {
    /// See [`Ledger::latest`].
    #[inline(always)]
    pub fn latest(&self) -> LocalTime {
        self.ledger.latest
    }

    /// Ends whatever is open at `time`, the last at which the process is known to have lived.
    pub fn finish(&mut self, time: LocalTime) {
        let time = time.max(self.ledger.latest);
        self.close_all(|_| CallEnd::StillOpen { time });
        self.ledger.activities.operations.show_in_flight(self.observer);
        self.end_regions(time);
    }

    /// Declares that `calls` calls are missing here, and with them the ends of whatever is open.
    pub fn gap(&mut self, calls: u64) {
        self.ledger.calls = self.ledger.calls.wrapping_add(calls);
        self.ledger.lost = self.ledger.lost.wrapping_add(calls);
        self.observer.gap(self.ledger.latest);
        self.close_all(|time| CallEnd::Abandoned { time });
        self.give_up_activities();
    }

    fn give_up_activities(&mut self) {
        self.ledger.activities.operations.give_up(self.observer);
        // The beginnings of other steps may be among the lost events.
        self.ledger.activities.steps.last = None;
        self.end_regions(self.ledger.latest);
    }

    fn end_regions(&mut self, time: LocalTime) {
        let Ledger { lane, other_lanes, activities, .. } = self.ledger;
        let now = Now(time, activities.pauses.read(time));
        let mut lanes = Vec::from_iter(other_lanes.values_mut().chain([lane]));
        lanes.sort_by_key(|lane| lane.id);
        for lane in lanes {
            activities.regions.end_stack(&mut lane.regions, now, self.observer);
        }
        activities.regions.end_ranges(now, self.observer);
    }

    fn close_all(&mut self, ending: impl Fn(LocalTime) -> CallEnd) {
        let mut lanes: Vec<_> = self.ledger.other_lanes.keys().copied().collect();
        lanes.push(self.ledger.lane.id);
        lanes.sort();
        for lane in lanes {
            self.ledger.select_lane(lane);
            self.close_from(0, ending(self.ledger.lane.latest));
        }
        self.give_up_requests();
    }

    fn give_up_requests(&mut self) {
        for transfer in self.ledger.requests.take_active() {
            self.ledger.end_transfer(transfer, None, None, self.observer);
        }
    }

    /// Ends the open calls at `depth` and deeper, which will never exit.
    #[cold]
    fn close_from(&mut self, depth: u8, ending: CallEnd) {
        while let Some(call) = self.ledger.lane.innermost().filter(|call| call.enter.depth >= depth)
        {
            if matches!(ending, CallEnd::StillOpen { .. }) && call.function.mode != Mode::Persistent
            {
                let transfer = Transfer::of(call);
                self.ledger.end_transfer(transfer, None, None, self.observer);
            }
            self.close(ending);
        }
    }

    fn abandon_from(&mut self, depth: u8) {
        self.close_from(depth, CallEnd::Abandoned { time: self.ledger.lane.latest });
    }

    #[inline(always)]
    fn close(&mut self, ending: CallEnd) {
        let Ledger { lane, totals, .. } = self.ledger;
        lane.open -= 1;
        let call = &lane.calls[lane.open];
        let time = ending.time().since(call.enter.time);
        if let Some(totals) = totals.get(call.row) {
            totals.add_time(time);
        }
        lane.regions.add_calling(if lane.open == 0 && !call.is_paused { time } else { 0 });
        self.observer.call(&lane.thread, call, ending);
    }

    /// Does for the innermost call what its success means.
    #[inline(always)]
    fn succeed(&mut self, exit: &Exit) {
        let ledger = &mut *self.ledger;
        let call = &ledger.lane.calls[ledger.lane.open - 1];
        let (transfer, status) = (Transfer::of(call), call.status);
        let now = CallPoint { call: call.number, time: exit.time };
        match (call.function.role, call.function.mode) {
            (_, mode @ (Mode::Nonblocking | Mode::Persistent)) => {
                let persistent = mode == Mode::Persistent;
                let request =
                    Request { token: exit.made, transfer, persistent, active: !persistent };
                self.add_request(request, now);
            }
            (Role::Start, _) => self.start_requests(),
            (Role::Window(sync), _) => {
                ledger.definitions.synchronise(sync, &call.enter);
                ledger.end_transfer(transfer, None, Some(now), self.observer)
            }
            (Role::MatchedProbe, _) => {
                if let Some(found) = status.filter(|found| found.source.position().is_some()) {
                    let from = Peer { rank: found.source, tag: found.tag };
                    let transfer = Transfer { shape: Shape::Messages, from, ..transfer };
                    ledger.requests.matched.insert(exit.made.handle(), transfer);
                }
            }
            _ => ledger.end_transfer(transfer, status.as_ref(), Some(now), self.observer),
        }
    }

    #[inline(always)]
    fn add_request(&mut self, request: Request, now: CallPoint) {
        if let Some(old) = self.ledger.requests.add(request).filter(|old| old.active) {
            self.end_transfer_cold(old.transfer, Some(now));
        }
    }

    #[inline(never)]
    fn call_in_halves(&mut self, lane: LaneId, enter: Enter, exit: Exit) {
        self.enter(lane, &enter, &[]);
        self.exit(lane, &exit);
    }

    #[cold]
    fn end_transfer_cold(&mut self, transfer: Transfer, completed: Option<CallPoint>) {
        self.ledger.end_transfer(transfer, None, completed, self.observer);
    }

    fn start_requests(&mut self) {
        let ledger = &mut *self.ledger;
        let depth = ledger.lane.open - 1;
        let Transfer { row, posted, .. } = Transfer::of(&ledger.lane.calls[depth]);
        for argument in 0..ledger.lane.calls[depth].arguments.len() {
            let token = Token(ledger.lane.calls[depth].arguments[argument]);
            if let Some(request) = ledger.requests.take(token) {
                let (order, starts) =
                    (ledger.next_posting(), request.transfer.starts.saturating_add(1));
                let transfer = Transfer { row, posted, order, starts, ..request.transfer };
                if let Some((all, number)) = ledger.definitions.starts_of(&transfer) {
                    all.set(number, starts);
                }
                self.observer.request_started(&transfer);
                ledger.requests.add(Request { transfer, active: true, ..request });
            }
        }
    }

    #[inline(never)]
    fn other_activity(&mut self, now: Now, activity: &Activity) {
        let Ledger { lane, activities, definitions, totals, .. } = self.ledger;
        let thread = lane.thread.id;
        let call = lane.innermost().and_then(|call| IssuingCall::of(call, thread));
        if let Activity::Stretch(stretch) = activity {
            lane.progress.minor.add_stretch(stretch);
        }
        if !activities.is_hidden(activity)
            && activities.is_credible(activity, definitions, self.observer)
        {
            self.observer.activity(&lane.thread, now.0, activity);
            activities.add(now, thread, call, activity, definitions, self.observer);
            totals.set_paused(activities.pauses.is_on());
        }
    }

    /// Fills in what only some calls have, for the one just entered.
    #[inline(never)]
    fn enter_special(&mut self) {
        let Ledger { lane, definitions, requests, .. } = self.ledger;
        let call = &mut lane.calls[lane.open - 1];
        match call.function.role {
            Role::GroupStart => lane.group_depth = lane.group_depth.saturating_add(1),
            Role::GroupEnd => {
                lane.group_depth = lane.group_depth.saturating_sub(1);
                call.group_depth = lane.group_depth;
            }
            // The message was matched by the probe, so the probe's place in the order counts.
            Role::MatchedRecv => {
                let message = Token(call.arguments.first().copied().unwrap_or(0));
                if let Some(probe) = requests.matched.remove(&message.handle()) {
                    (call.enter.comm, call.order) = (probe.comm, probe.order);
                    (call.enter.peer, call.enter.tag) = (probe.from.rank, probe.from.tag);
                }
            }
            _ if call.function.is_collective() => {
                call.collective = definitions.begin_collective(&call.enter);
                if let Some(number) = call.collective.filter(|_| call.lists_blocks()) {
                    definitions.list_blocks(call.enter.comm, number, &call.arguments);
                }
                if call.function.mode == Mode::Persistent
                    && let Some((starts, number)) = definitions.starts_of(&Transfer::of(call))
                {
                    starts.set(number, 0);
                }
            }
            _ => {}
        }
    }
}

impl<O: Observer> Sink for LedgerSink<'_, O> {
    #[inline(always)]
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]) {
        self.ledger.select_lane(lane);
        if self.ledger.lane.open != 0 {
            self.abandon_from(enter.depth);
        }
        let order = self.ledger.next_posting();
        self.ledger.advance_to(enter.time);
        let Ledger { lane, totals, calls, .. } = self.ledger;
        let (row, totals) = totals.of_site(enter.site, enter.function);
        totals.add_calls(1, lane.regions.innermost());
        if lane.open >= lane.calls.len() {
            lane.open = lane.calls.len();
            lane.calls.push(Call::blank());
        }
        let call = &mut lane.calls[lane.open];
        lane.open += 1;
        (call.number, call.function, call.enter) = (*calls, totals.function, *enter);
        (call.status, call.collective, call.group_depth) = (None, None, lane.group_depth);
        (call.row, call.order, call.is_paused) = (row, order, totals.is_paused);
        call.arguments.clear();
        call.arguments.extend(arguments.iter().copied());
        *calls = calls.wrapping_add(1);

        use Role::*;
        let role = call.function.role;
        if matches!(role, Collective(_) | Create(_) | GroupStart | GroupEnd | MatchedRecv) {
            self.enter_special();
        }
        let lane = &self.ledger.lane;
        self.observer.entered(&lane.thread, &lane.calls[lane.open - 1]);
    }

    fn arguments(&mut self, lane: LaneId, arguments: &[u64]) {
        self.ledger.select_lane(lane);
        if let Some(call) = self.ledger.lane.innermost() {
            call.arguments.extend(arguments);
        }
    }

    #[inline(always)]
    fn status(&mut self, lane: LaneId, status: &Status) {
        let ledger = &mut *self.ledger;
        ledger.select_lane(lane);
        ledger.advance_to(status.time);
        if status.request == Token::NONE {
            if let Some(call) = ledger.lane.innermost() {
                call.status = Some(*status);
            }
        } else if status.outcome == Outcome::Replaced {
            ledger.replace_request(status.request, Token(status.bytes));
        } else if let Some(request) = ledger.requests.take(status.request) {
            if request.persistent && status.outcome != Outcome::Freed {
                ledger.requests.add(Request { active: false, ..request });
            } else if request.persistent
                && let Some((starts, number)) = ledger.definitions.starts_of(&request.transfer)
            {
                starts.free(number);
            }
            if request.active {
                // There is no open call if `--skip` left out the one that completed it.
                let by = ledger.lane.innermost().map(|call| (call.number, call.row));
                let (by, row) = by.unzip();
                let row = row.unwrap_or(request.transfer.row);
                ledger.lane.progress.advance(status.time, row, request.transfer.comm);
                if request.transfer.is_message() {
                    ledger.lane.progress.minor.end();
                }
                let posted = request.transfer.posted;
                let now = CallPoint { call: by.unwrap_or(posted.call), time: status.time };
                self.observer.request_ended(posted, by);
                ledger.end_transfer(request.transfer, Some(status), Some(now), self.observer);
            }
        }
    }

    #[inline(always)]
    fn exit(&mut self, lane: LaneId, exit: &Exit) {
        self.ledger.select_lane(lane);
        if self.ledger.lane.innermost().is_some_and(|call| call.enter.depth > exit.depth) {
            self.abandon_from(exit.depth + 1);
        }
        self.ledger.advance_to(exit.time);
        let Some(call) = self.ledger.lane.innermost().filter(|call| call.enter.depth == exit.depth)
        else {
            return;
        };
        let is_completion = matches!(call.function.role, Role::Complete(_));
        // A truncated receive fails, but it has taken its message, and so it has a status.
        let (succeeded, has_status) = (call.function.succeeded(exit.result), call.status.is_some());
        if !succeeded {
            let row = call.row;
            if let Some(totals) = self.ledger.totals.get(row) {
                totals.failed = totals.failed.wrapping_add(1);
            }
        }
        if (succeeded || has_status) && !is_completion {
            self.succeed(exit);
        }
        self.close(CallEnd::Returned { time: exit.time, result: exit.result });
        let LaneState { calls, open, progress, .. } = &mut self.ledger.lane;
        progress.returned(&mut calls[*open], exit.time, exit.result);
    }

    /// Sends and receives are most of a program's calls, and need not be put aside in between.
    #[inline(always)]
    fn whole_call(&mut self, lane: LaneId, enter: &Enter, exit: &Exit) {
        let ledger = &mut *self.ledger;
        let is_plain = !self.observer.wants_calls()
            && ledger.lane.is_idle(lane)
            && (exit.result, exit.depth) == (0, enter.depth)
            && exit.time.since(enter.time) < LONG_CALL_NS;
        let (row, totals) = ledger.totals.of_site(enter.site, enter.function);
        let function = totals.function;
        if !is_plain
            || !matches!(function.role, Role::Send | Role::Recv)
            || function.mode == Mode::Persistent
        {
            return self.call_in_halves(lane, *enter, *exit);
        }
        let time = exit.time.since(enter.time);
        totals.add_calls(1, ledger.lane.regions.innermost());
        totals.add_time(time);
        ledger.lane.regions.add_calling(if totals.is_paused { 0 } else { time });
        ledger.advance_to(exit.time.max(enter.time));
        ledger.lane.progress.advance(exit.time, row, enter.comm);
        ledger.lane.progress.minor.end();
        self.observer.brief_call(&ledger.lane.thread, function, enter, exit.time);
        let transfer =
            Transfer::new(function.role, enter, &[], row, ledger.next_posting(), ledger.calls);
        let now = CallPoint { call: ledger.calls, time: exit.time };
        ledger.calls = ledger.calls.wrapping_add(1);
        match function.mode {
            Mode::Nonblocking => self.add_request(
                Request { token: exit.made, transfer, persistent: false, active: true },
                now,
            ),
            _ => ledger.end_transfer(transfer, None, Some(now), self.observer),
        }
    }

    fn tally(&mut self, lane: LaneId, tally: &Tally) {
        let ledger = &mut *self.ledger;
        ledger.select_lane(lane);
        ledger.advance_to(tally.last);
        ledger.lane.progress.tally(tally);
        let (_, totals) = ledger.totals.of_site(tally.site, tally.function);
        totals.add_tally(tally, ledger.lane.regions.innermost());
        ledger.calls = ledger.calls.wrapping_add(tally.calls);
        ledger.lost = ledger.lost.wrapping_add(tally.lost);
        if !totals.is_paused || tally.lost != 0 {
            ledger.lane.regions.add_calling(if ledger.lane.open == 0 { tally.time } else { 0 });
            self.observer.tally(&ledger.lane.thread, tally);
        }
        // Their ends may be among the lost, and their handles would then be taken for later ones'.
        if tally.lost != 0 {
            self.give_up_requests();
            self.give_up_activities();
        }
    }

    fn define(&mut self, lane: LaneId, definition: &Definition) {
        self.ledger.definitions.add(definition, self.ledger.latest);
        self.observer.defined(definition);
        if let &Definition::NextStep(number) = definition {
            self.ledger.activities.steps.begun = number;
        } else if let Definition::Thread(thread) = definition {
            self.ledger.select_lane(lane);
            self.abandon_from(0);
            let Ledger { lane, activities, .. } = self.ledger;
            let now = Now(lane.latest, activities.pauses.read(lane.latest));
            activities.regions.end_stack(&mut lane.regions, now, self.observer);
            (lane.thread, lane.group_depth) = (thread.clone(), 0);
        }
    }

    #[inline(always)]
    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity) {
        self.ledger.select_lane(lane);
        self.ledger.advance_to(time);
        let Ledger { lane, activities, .. } = self.ledger;
        let now = Now(time, activities.pauses.read(time));
        // These two can come as fast as calls.
        match *activity {
            Activity::RegionBegun(RegionBegun { range, name }) => {
                self.observer.activity(&lane.thread, time, activity);
                activities.regions.begin(&mut lane.regions, lane.thread.id, now, range, name);
            }
            Activity::RegionEnded(RegionEnded { range }) => {
                self.observer.activity(&lane.thread, time, activity);
                activities.regions.end(&mut lane.regions, now, range, self.observer);
            }
            _ => self.other_activity(now, activity),
        }
    }
}
