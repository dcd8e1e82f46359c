//! Folds a whole [`Loop`] at once, for a ledger that nobody observes.
//!
//! Its first iteration shows which status ends which call's request. The others then need neither
//! open calls nor the table of requests. A property test holds the result against a fold of
//! single events.

use crate::totals::Row;
use crate::transfer::Transfer;
use crate::{CallPoint, Ledger};
use rankscope_format::event::{Enter, LaneId, Outcome, Sink, Token};
use rankscope_format::functions::{Function, Mode, Role, WindowSync};
use rankscope_format::ring::{CallPlace, Iteration, Loop, StatusPlace};

/// With more requests held from before, to look for their handles would cost more than it saves.
const MOST_HELD: usize = 8;

#[derive(Clone, Copy)]
struct LoopCall {
    place: CallPlace,
    function: &'static Function,
    row: Row,
}

/// What each iteration does to the ledger, besides taking time.
enum Effect {
    BeginCollective(CallPlace),
    Flush(CallPlace),
    EndTransfer(LoopCall, Option<StatusPlace>),
}

impl Ledger {
    pub(crate) fn add_loop(&mut self, lane: LaneId, whole: &Loop) {
        // The last iteration goes event by event, which leaves the thread's state as it should be.
        let (most, last) = whole.split_last();
        let is_added = self.lane.is_idle(lane) && self.add_in_bulk(&most).is_some();
        self.sink(&mut ()).whole_loop(lane, if is_added { &last } else { whole });
    }

    /// None, with nothing added, if the loop does more than this knows of.
    pub(crate) fn add_in_bulk(&mut self, body: &Loop) -> Option<()> {
        let first = body.iterations().next()?;
        let calls = Vec::from_iter(body.calls.iter().map(|&place| {
            let Enter { site, function, .. } = first.enter(place);
            let (row, totals) = self.totals.of_site(site, function);
            LoopCall { place, function: totals.function, row }
        }));
        let effects = effects_of(&calls, first)?;
        self.pairs_alike(body, &effects).then_some(())?;

        self.add_times(body, &calls);
        self.add_minor_calls(body, &calls);
        let mut scratch = Vec::new();
        for iteration in body.iterations() {
            for effect in &effects {
                match *effect {
                    Effect::BeginCollective(place) => {
                        self.definitions.begin_collective(&iteration.enter(place));
                    }
                    Effect::Flush(place) => {
                        self.definitions.synchronise(WindowSync::Flush, &iteration.enter(place))
                    }
                    // With the role a constant, little is left of the general code.
                    Effect::EndTransfer(call, status) => match call.function.role {
                        Role::Send => self.end_in(iteration, call, Role::Send, &[], status),
                        Role::Recv => self.end_in(iteration, call, Role::Recv, &[], status),
                        role => {
                            let arguments = iteration.arguments(call.place, &mut scratch);
                            self.end_in(iteration, call, role, arguments, status)
                        }
                    },
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    fn end_in(
        &mut self,
        iteration: Iteration,
        call: LoopCall,
        role: Role,
        arguments: &[u64],
        status: Option<StatusPlace>,
    ) {
        let transfer = Transfer::new(role, &iteration.enter(call.place), arguments, call.row, 0, 0);
        let status = status.map(|place| iteration.status(place));
        self.end_transfer(transfer, status.as_ref(), Some(CallPoint::default()), &mut ());
    }

    /// Whether each iteration's statuses end the same calls' requests as the first's.
    fn pairs_alike(&self, body: &Loop, effects: &[Effect]) -> bool {
        let held = self.requests.iter().map(|request| request.token.handle());
        let held = Vec::from_iter(held.take(MOST_HELD + 1));
        effects.iter().all(|effect| match *effect {
            Effect::EndTransfer(call, Some(status)) if call.function.mode == Mode::Nonblocking => {
                let pairs = |it: Iteration| {
                    let (made, ended) = (it.exit(call.place).made, it.status(status).request);
                    made.handle() == ended.handle()
                        && ended != Token::NONE
                        && !held.contains(&made.handle())
                };
                held.len() <= MOST_HELD && body.iterations().all(pairs)
            }
            Effect::EndTransfer(_, Some(own)) => {
                body.iterations().all(|it| it.status(own).request == Token::NONE)
            }
            _ => true,
        })
    }

    fn add_times(&mut self, body: &Loop, calls: &[LoopCall]) {
        let (count, region) = (body.iterations().len() as u64, self.lane.regions.innermost());
        for (number, call) in calls.iter().enumerate() {
            let Some(totals) = self.totals.get(call.row) else { continue };
            let (before, rows) = (totals.time, body.times.chunks_exact(calls.len()));
            totals.add_calls(count, region);
            totals.add_times(rows.map(|row| row[number][1].since(row[number][0])));
            let time = if totals.is_paused { 0 } else { totals.time.wrapping_sub(before) };
            self.lane.regions.add_calling(time);
        }
        self.calls = self.calls.wrapping_add(body.times.len() as u64);
        self.postings = self.postings.wrapping_add(body.times.len() as u64);
    }

    fn add_minor_calls(&mut self, body: &Loop, calls: &[LoopCall]) {
        let minor = &mut self.lane.progress.minor;
        if calls.iter().any(|call| matches!(call.function.role, Role::Send | Role::Recv)) {
            return minor.end();
        }
        for (iteration, times) in body.iterations().zip(body.times.chunks_exact(calls.len())) {
            for (call, &[time, end]) in calls.iter().zip(times) {
                if call.function.role != Role::Query {
                    let enter = Enter { time, ..iteration.enter(call.place) };
                    minor.add(call.function, &enter, call.row, end.since(time));
                }
            }
        }
    }
}

/// None unless all calls are of the plain kinds, succeed, and end the requests that they make.
fn effects_of(calls: &[LoopCall], first: Iteration) -> Option<Vec<Effect>> {
    use Role::*;
    use WindowSync::{Flush, FlushLocal, Local};
    let (mut effects, mut open) = (Vec::new(), Vec::<(Token, LoopCall)>::new());
    for &call @ LoopCall { place, function, .. } in calls {
        let (exit, mut statuses) = (first.exit(place), place.statuses());
        (exit.result == 0).then_some(())?;
        if let Collective(_) = function.role {
            (!place.has_arguments()).then(|| effects.push(Effect::BeginCollective(place)))?;
        }
        match (function.role, function.mode) {
            (Send | Recv, Mode::Nonblocking) => open.push((exit.made, call)),
            (
                Send | Recv | SendRecv | Collective(_) | Put | Get | GetAccumulate,
                Mode::Blocking,
            ) => effects.push(Effect::EndTransfer(call, statuses.next())),
            (Complete(_), Mode::Blocking) => {
                for status in &mut statuses {
                    // As in the table of requests: the one from the same variable, else the oldest.
                    let ended = first.status(status).request;
                    let exact = open.iter().position(|(made, _)| *made == ended);
                    let oldest =
                        || open.iter().position(|(made, _)| made.handle() == ended.handle());
                    let (_, posted) = open.remove(exact.or_else(oldest)?);
                    (first.status(status).outcome != Outcome::Replaced).then_some(())?;
                    effects.push(Effect::EndTransfer(posted, Some(status)));
                }
            }
            (Window(Flush), Mode::Blocking) => effects.push(Effect::Flush(place)),
            (Query | Other | Window(FlushLocal | Local), Mode::Blocking) => {}
            _ => return None,
        }
        statuses.next().is_none().then_some(())?;
    }
    open.is_empty().then_some(effects)
}
