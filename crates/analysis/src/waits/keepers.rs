//! What a call was waiting for, out of all that it has ended.

use super::Reason;
use super::account::Arrival;
use super::engine::Engine;
use super::lateness::Progress;
use super::meetings::Attendee;
use super::messages::Receive;
use super::step::{Exchange, Needs, Part, PartyId, Protocol, SizeClass, Step};
use rankscope_format::ledger::size_class_floor;

/// From this size on, a message needs its sender's help after it is posted.
const LARGE: SizeClass = 14;
/// A send that takes this long, and a nanosecond for each byte, was not just being buffered.
const BUFFERING_NS: u64 = 100_000;
/// No library runs out of room with fewer small messages waiting.
const EAGER_BACKLOG: usize = 4;

pub struct Keeper {
    pub arrival: Arrival,
    pub reason: Reason,
    /// For a collective that all leave together: its communicator, and the keeper's progress when
    /// they last did.
    pub together: Option<(u64, Progress)>,
}

/// A call that has been able to wait `since` then.
#[derive(Clone, Copy)]
struct Ending<'a> {
    step: &'a Step,
    since: u64,
    /// It ends one exchange only.
    is_alone: bool,
}

impl Keeper {
    pub fn paired(arrival: Arrival, reason: Reason) -> Self {
        Self { arrival, reason, together: None }
    }
}

impl Engine<'_> {
    /// Ends the exchanges. Returns the partner that came last, and when that let the call go on.
    pub fn find_keeper(
        &mut self,
        ended: &[Exchange],
        step: &Step,
        since: u64,
    ) -> Option<(Keeper, u64)> {
        let call = Ending { step, since, is_alone: ended.len() == 1 };
        let keepers = ended.iter().filter_map(|&exchange| self.end(exchange, call));
        let others = keepers.filter(|keeper| keeper.arrival.party != step.party);
        let last = others
            .max_by_key(|keeper| (keeper.arrival.time, keeper.reason == Reason::LateSender))?;
        // A partner that is always late leaves its clock in doubt by as much. Its messages cannot
        // be said to have been slow on the way.
        let doubt = match last.reason {
            Reason::Collective => 0,
            _ => self.clock_error(last.arrival.party, step.party),
        };
        let relief = last.arrival.time.saturating_add(doubt).min(step.time);
        (relief > since).then_some((last, relief))
    }

    fn end(&mut self, exchange: Exchange, call: Ending) -> Option<Keeper> {
        let Ending { step, since, is_alone } = call;
        let Exchange { id, comm, part } = self.renumbered(step.party, exchange);
        match part {
            Part::Unseen => None,
            Part::Send(envelope, size, protocol) => {
                let receive = self.messages.end_send(comm, envelope, id, protocol)?;
                let arrival = self.holding_up(receive, size, protocol, call)?;
                Some(Keeper::paired(arrival, Reason::LateReceiver))
            }
            Part::Receive(envelope, size) => {
                let (send, posted) =
                    self.messages.end_receive(step.party, comm, envelope, id, step.time)?;
                // Only a receiver that was there for most of it has seen how long the message took.
                let start = posted.map(|posted| posted.max(send.time));
                if let Some(start) = start.filter(|&start| start.midpoint(step.time) >= since) {
                    let time = step.time.saturating_sub(start);
                    self.links.add(send.party, step, size, time, is_alone);
                }
                let arrival = if size >= LARGE { self.or_its_return(send, call) } else { send };
                Some(Keeper::paired(arrival, Reason::LateSender))
            }
            Part::Probe(envelope) => {
                Some(Keeper::paired(self.messages.peek(comm, envelope)?, Reason::LateSender))
            }
            Part::Collective { number, needs, .. } => {
                self.pass(comm, number, needs);
                let account = self.accounts[step.party as usize].as_mut()?;
                account.meetings.retain(|&meeting| meeting != (comm, number));
                let Attendee { arrival, in_step } =
                    self.meetings.leave(comm, number, needs, since, step.time)?;
                let together = (needs == Needs::Everyone).then_some((comm, in_step));
                Some(Keeper { arrival, reason: Reason::Collective, together })
            }
        }
    }

    /// The receiver's arrival, if a send can have waited for it.
    fn holding_up(
        &self,
        receive: Receive,
        size: SizeClass,
        protocol: Protocol,
        call: Ending,
    ) -> Option<Arrival> {
        let (end, is_eager) = (call.step.time, protocol == Protocol::Eager);
        let (party, site, backlog) = match receive {
            _ if is_eager && !call.is_alone => return None,
            Receive::Posted(arrival) if arrival.time <= end && is_eager => return Some(arrival),
            Receive::Posted(arrival) if arrival.time <= end => {
                return Some(self.or_its_return(arrival, call));
            }
            Receive::Posted(Arrival { party, site, .. }) => (party, site, 1),
            Receive::Behind { party, site, by } => (party, site, by),
        };
        // It has ended before its receive was posted. If it took long all the same, then either an
        // earlier receive has made room for it, or the receiver's clock is behind.
        let buffering =
            size_class_floor(size.into()).saturating_mul(2).saturating_add(BUFFERING_NS);
        let was_held = call.is_alone
            && end.saturating_sub(call.since) > buffering
            && (!is_eager || backlog >= EAGER_BACKLOG);
        let receiver = self.accounts[party as usize].as_ref().filter(|_| was_held)?;
        Some(receiver.as_arrival(&Step { party, site, ..*call.step }))
    }

    /// A transfer that needs both ends goes on when its partner comes back to its own wait.
    fn or_its_return(&self, posted: Arrival, Ending { step, since, .. }: Ending) -> Arrival {
        let partner = self.accounts[posted.party as usize].as_ref();
        let back = partner.and_then(|partner| partner.attended.as_ref());
        let back = back.filter(|back| back.has_ended_wait(posted.time.max(since), step.time));
        back.cloned().unwrap_or(posted)
    }

    pub fn clock_error(&self, a: PartyId, b: PartyId) -> u64 {
        let [a, b] = [a, b].map(|party| &self.world.ranks[self.parties[party as usize].index]);
        self.world.clock_error_ns(a, b).unwrap_or(u64::MAX)
    }
}
