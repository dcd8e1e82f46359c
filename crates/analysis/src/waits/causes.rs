//! Whom a call was waiting for, out of those that it depended on.

use super::WaitState;
use super::account::{Arrival, Mark};
use super::analysis::{CollectiveMark, WaitAnalysis};
use super::lateness::Progress;
use rankscope_ledger::size_class_floor;
use rankscope_model::RunningTime;
use rankscope_model::matching::{Collective, Match, Posting, Receive};
use rankscope_model::stream::{Completion, Dependency, Event, GroupIndex, Protocol, SizeClass};

/// From this size on, a message needs its sender's help after it is posted.
const LARGE: SizeClass = 14;
/// A send that takes this long, and a nanosecond for each byte, was not just being buffered.
const BUFFERING_NS: u64 = 100_000;
/// No library runs out of room with fewer small messages waiting.
const EAGER_BACKLOG: usize = 4;

/// The partner that came last.
pub struct WaitCause {
    pub arrival: Arrival,
    pub state: WaitState,
    /// For a collective that all leave together: its communicator, and the partner's progress when
    /// they last did.
    pub together: Option<(u64, Progress)>,
}

impl WaitCause {
    pub fn new(arrival: Arrival, state: WaitState) -> Self {
        Self { arrival, state, together: None }
    }

    /// A late sender wins a tie.
    pub fn is_before(&self, other: &Self) -> bool {
        let order = |cause: &Self| (cause.arrival.time, cause.state == WaitState::LateSender);
        order(self) < order(other)
    }
}

impl WaitAnalysis<'_> {
    #[inline]
    pub fn wait_cause(&mut self, call: &Completion, found: Match<Self>) -> Option<WaitCause> {
        let (event, since) = (call.event, call.blocked.since);
        match found {
            Match::Send { receive, size, protocol } => {
                let arrival = self.late_receiver(call, receive, size, protocol)?;
                Some(WaitCause::new(arrival, WaitState::LateReceiver))
            }
            Match::Receive { send, posted, size } => {
                // Only a receiver that was there for most of it has seen how long the message took.
                if let Some(start) = posted.map(|posted| posted.max(send.time))
                    && start.0.midpoint(event.time.0) >= since.0
                {
                    let is_alone = call.exchanges.len() == 1;
                    self.links.add(send.group, event, size, event.time.since(start), is_alone);
                }
                let arrival = if size >= LARGE { self.or_its_wait(send, call) } else { send };
                Some(WaitCause::new(arrival, WaitState::LateSender))
            }
            Match::Probe { send } => Some(WaitCause::new(send.clone(), WaitState::LateSender)),
            Match::Collective { comm, dependency, members } => {
                let late = late_member(members, dependency, since, event.time)?;
                let together = (dependency == Dependency::Mutual)
                    .then(|| (comm, late.mark.at_last_collective.clone()));
                let arrival = late.with(late.mark.mark.clone());
                Some(WaitCause { arrival, state: WaitState::Collective, together })
            }
        }
    }

    /// When the partner let the call that ends with `event` go on.
    pub fn released_by(&self, cause: &WaitCause, event: &Event) -> RunningTime {
        // A partner that is always late leaves its clock in doubt by as much. Its messages cannot be
        // said to have been slow on the way.
        let doubt = match cause.state {
            WaitState::Collective => 0,
            _ => self.clock_error(cause.arrival.group, event.group),
        };
        (cause.arrival.time + doubt).min(event.time)
    }

    /// The receiver's arrival, if a send can have waited for it.
    fn late_receiver(
        &self,
        call: &Completion,
        receive: Receive<Mark>,
        size: SizeClass,
        protocol: Protocol,
    ) -> Option<Arrival> {
        let (end, is_eager) = (call.event.time, protocol == Protocol::Eager);
        let is_alone = call.exchanges.len() == 1;
        let (group, site, backlog) = match receive {
            _ if is_eager && !is_alone => return None,
            Receive::Posted(arrival) if arrival.time <= end && is_eager => return Some(arrival),
            Receive::Posted(arrival) if arrival.time <= end => {
                return Some(self.or_its_wait(arrival, call));
            }
            Receive::Posted(Posting { group, site, .. }) => (group, site, 1),
            Receive::Behind { group, site, by } => (group, site, by),
        };
        // It has ended before its receive was posted. If it took long all the same, then either an
        // earlier receive has made room for it, or the receiver's clock is behind.
        let buffering =
            size_class_floor(size.into()).saturating_mul(2).saturating_add(BUFFERING_NS);
        let was_held = is_alone
            && end.since(call.blocked.since) > buffering
            && (!is_eager || backlog >= EAGER_BACKLOG);
        let receiver = self.account(group).filter(|_| was_held)?;
        Some(Posting::new(&Event { group, site, ..*call.event }, 0, receiver.mark()))
    }

    /// A transfer that needs both ends goes on when its partner comes back to its own wait.
    fn or_its_wait(&self, posted: Arrival, call: &Completion) -> Arrival {
        let wait = self.account(posted.group).and_then(|partner| partner.last_wait.as_ref());
        let (ready, end) = (posted.time.max(call.blocked.since), call.event.time);
        wait.filter(|wait| has_released(wait.time, ready, end)).cloned().unwrap_or(posted)
    }

    pub fn clock_error(&self, a: GroupIndex, b: GroupIndex) -> u64 {
        let groups = &self.model.global_defs().groups;
        let [a, b] = [a, b].map(|group| &self.model.ranks[groups[group as usize].rank_index]);
        self.model.clocks.error_ns(a, b).unwrap_or(u64::MAX)
    }
}

/// The member that held up another, if any came between `since` and `until`.
pub fn late_member(
    members: &Collective<CollectiveMark>,
    dependency: Dependency,
    since: RunningTime,
    until: RunningTime,
) -> Option<&Posting<CollectiveMark>> {
    let root =
        members.root.as_ref().filter(|root| dependency == Dependency::Root && root.time > since);
    // One that it depends on has come by now, whatever the clocks say.
    let is_needed = matches!(dependency, Dependency::Mutual | Dependency::AllOthers);
    let last = Some(&members.last).filter(|last| is_needed || last.time <= until);
    let late = root.or(last).filter(|late| late.time > since);
    let ready = late.map_or(since, |late| late.time);
    members.resumed.as_ref().filter(|back| has_released(back.time, ready, until)).or(late)
}

/// Whether a call that could have ended from `ready` on did so, at `end`, soon after `time`.
fn has_released(time: RunningTime, ready: RunningTime, end: RunningTime) -> bool {
    ready < time && time <= end && end.since(time) < time.since(ready) / 2
}
