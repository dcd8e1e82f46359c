//! Whom a call was waiting for, out of those that it depended on. The replay is told of them all.

use super::WaitState;
use super::accounts::AccountInput;
use super::finder::{Arrival, Members, WaitFinder};
use crate::replay::{Link, ReplayInput};
use crate::slots::Slot;
use rankscope_ledger::size_class_floor;
use rankscope_model::RunningTime;
use rankscope_model::matching::{Collective, Match, Posting, Receive};
use rankscope_model::stream::{
    Completion, Dependency, Event, GroupIndex, Protocol, SizeClass, WindowStep,
};

/// A send that takes this long, and a nanosecond for each byte, was not just being buffered.
const BUFFERING_NS: u64 = 100_000;
/// No library buffers a message of 128 KiB.
const NEVER_BUFFERED: SizeClass = 18;
/// No library runs out of room with fewer small messages waiting.
const EAGER_BACKLOG: usize = 4;

/// The partner that came last.
pub struct WaitCause<'a> {
    pub arrival: Arrival<'a>,
    pub state: WaitState,
    /// For a collective that all leave together, its communicator.
    pub together: Option<u64>,
    /// Only the times show that the call depended on it. The replay believes that of the last to come.
    pub is_inferred: bool,
}

impl<'a> WaitCause<'a> {
    pub fn new(arrival: Arrival<'a>, state: WaitState) -> Self {
        Self { arrival, state, together: None, is_inferred: false }
    }

    fn inferred(arrival: Arrival<'a>, state: WaitState) -> Self {
        Self { is_inferred: true, ..Self::new(arrival, state) }
    }

    /// A late sender wins a tie.
    pub fn is_before(&self, other: &Self) -> bool {
        let order = |cause: &Self| (cause.arrival.time, cause.state == WaitState::LateSender);
        order(self) < order(other)
    }
}

impl<'a> WaitFinder<'a> {
    #[inline]
    pub fn wait_cause(&mut self, call: &Completion, found: Match<Self>) -> Option<WaitCause<'a>> {
        let (event, since) = (call.event, call.blocked.since);
        match found {
            Match::Send { receive, size, protocol } => {
                let Some(arrival) = self.late_receiver(call, receive, size, protocol) else {
                    // It ended before its receive was posted, unless the clocks are off.
                    if size < NEVER_BUFFERED {
                        self.largest_buffered = self.largest_buffered.max(size);
                    }
                    return None;
                };
                // One that the library can buffer does not depend on a receiver that merely came first.
                let can_be_buffered = protocol == Protocol::Eager || size <= self.largest_buffered;
                if !can_be_buffered || arrival.time > since + BUFFERING_NS {
                    self.depend_on(call, &arrival, Link::Sends(size));
                }
                self.note_message(event.group, arrival.group, size);
                self.starvation.note(event.group, &arrival, size);
                let state = WaitState::LateReceiver;
                Some(match protocol {
                    Protocol::Eager => WaitCause::new(arrival, state),
                    Protocol::MayNeedReceiver => self.or_its_wait(arrival, state, call),
                })
            }
            Match::Receive { send, posted, size, needs_sender } => {
                // Only a receiver that was there for most of it has seen how long the message took.
                if let Some(start) = posted.map(|posted| posted.max(send.time))
                    && start.0.midpoint(event.time.0) >= since.0
                {
                    let is_alone = call.exchanges.len() == 1;
                    self.links.add(send.group, event, size, event.time.since(start), is_alone);
                    self.links.look_for_slow_ones(self.model);
                }
                self.note_message(send.group, event.group, size);
                self.depend_on(call, &send, Link::Receives(size));
                self.starvation.note(event.group, &send, size);
                let state = WaitState::LateSender;
                Some(if needs_sender {
                    self.or_its_wait(send, state, call)
                } else {
                    WaitCause::new(send, state)
                })
            }
            Match::Probe { send } => {
                self.depend_on(call, send, Link::Other);
                Some(WaitCause::new(send.clone(), WaitState::LateSender))
            }
            Match::Window { step, partner, is_certain } => {
                (is_certain || has_released(partner.time, since, event.time)).then_some(())?;
                if is_certain {
                    self.depend_on(call, partner, Link::Other);
                }
                let is_target = step == WindowStep::AwaitCompletes;
                let state = if is_target { WaitState::LateSender } else { WaitState::LateReceiver };
                Some(WaitCause {
                    is_inferred: !is_certain,
                    ..WaitCause::new(partner.clone(), state)
                })
            }
            Match::Key { setter } => has_released(setter.time, since, event.time)
                .then(|| WaitCause::inferred(setter.clone(), WaitState::LateSender)),
            Match::Collective { comm, dependency, size, members } => {
                self.largest = self.largest.max(size);
                members
                    .summary
                    .starved
                    .iter()
                    .for_each(|it| self.starvation.note(event.group, it, size));
                match (dependency, &members.root, &members.summary.arrivals) {
                    (Dependency::Mutual | Dependency::AllOthers, _, Some(arrivals)) => {
                        let (event, collective, members) =
                            (event.header(), arrivals.id, members.expected);
                        self.replay.send(ReplayInput::DependOnAll {
                            event,
                            collective,
                            members,
                            size,
                        });
                    }
                    (Dependency::Root, Some(root), _) => {
                        self.depend_on(call, root, Link::FollowsRoot(members.expected, size))
                    }
                    _ => {}
                }
                let late = late_member(members, dependency, since, event.time)?;
                // One that it need not wait for may have come by chance.
                let is_inferred =
                    dependency != Dependency::Mutual && has_released(late.time, since, event.time);
                let (arrival, together) =
                    (late.clone(), (dependency == Dependency::Mutual).then_some(comm));
                Some(WaitCause { arrival, state: WaitState::Collective, together, is_inferred })
            }
        }
    }

    #[inline]
    pub fn depend_on(&mut self, call: &Completion, partner: &Arrival, link: Link) {
        let (event, mark, partner) = (call.event.header(), partner.mark.id, partner.header());
        self.replay.send(ReplayInput::DependOn { event, partner, mark, link });
    }

    #[inline]
    fn note_message(&mut self, from: GroupIndex, to: GroupIndex, size: SizeClass) {
        self.largest = self.largest.max(size);
        if let Some(times) = self.links.slow(from, to, size) {
            self.replay.send(ReplayInput::SlowLink(times));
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
        &mut self,
        call: &Completion,
        receive: Receive<Slot<'a>>,
        size: SizeClass,
        protocol: Protocol,
    ) -> Option<Arrival<'a>> {
        let (end, is_eager) = (call.event.time, protocol == Protocol::Eager);
        let is_alone = call.exchanges.len() == 1;
        let (group, site, backlog) = match receive {
            _ if is_eager && !is_alone => return None,
            Receive::Posted(arrival) if arrival.time <= end => return Some(arrival),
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
        let mark = was_held.then(|| self.slots.marks.take())?;
        self.accounts.send(AccountInput::Mark(group, mark.id));
        self.replay.send(ReplayInput::Mark(group, mark.id));
        Some(Posting::new(&Event { group, site, ..*call.event }, 0, mark))
    }

    /// A transfer that needs both ends goes on when its partner comes back to its own wait.
    fn or_its_wait(
        &self,
        posted: Arrival<'a>,
        state: WaitState,
        call: &Completion,
    ) -> WaitCause<'a> {
        let wait = self.groups[posted.group as usize].last_wait.as_ref();
        let (ready, end) = (posted.time.max(call.blocked.since), call.event.time);
        match wait.filter(|wait| has_released(wait.time, ready, end)) {
            Some(wait) => WaitCause::inferred(wait.clone(), state),
            None => WaitCause::new(posted, state),
        }
    }

    pub fn clock_error(&self, a: GroupIndex, b: GroupIndex) -> u64 {
        let groups = &self.model.global_defs().groups;
        let [a, b] = [a, b].map(|group| &self.model.ranks[groups[group as usize].rank_index]);
        self.model.clocks.error_ns(a, b).unwrap_or(u64::MAX)
    }
}

/// The member that held up another, if any came between `since` and `until`.
pub fn late_member<'m, 'a>(
    members: &'m Collective<Slot<'a>, Members<'a>>,
    dependency: Dependency,
    since: RunningTime,
    until: RunningTime,
) -> Option<&'m Arrival<'a>> {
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
