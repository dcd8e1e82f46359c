//! Matches a stream's events, and shows its consumer what each call depended on.

use super::collectives::{Collective, CollectiveMatcher};
use super::keys::KeyMatcher;
use super::messages::{EarlierMessages, MessageMatcher, Receive, Send};
use super::numbering::Numbering;
use super::windows::WindowMatcher;
use super::{Dropped, Envelope, Posting};
use crate::stream::{
    Blocked, Completion, Consumer, Dependency, Event, EventKind, Exchange, GlobalDefs, GroupIndex,
    Part, Protocol, SizeClass, WindowStep,
};
use crate::{Model, Rank, RunningTime};

pub struct Matcher<'a, C: Consumer> {
    defs: &'a GlobalDefs,
    /// Before this, some rank's events are missing from its log.
    start: RunningTime,
    messages: MessageMatcher<C::Mark>,
    collectives: CollectiveMatcher<'a, C::Mark, C::Summary>,
    /// Only if the job has windows.
    windows: Option<WindowMatcher<'a, C::Mark>>,
    keys: KeyMatcher<C::Mark>,
    /// Only if some rank has lost events.
    numbering: Option<Numbering>,
    /// What the call whose return is yet to come has ended so far. No other event comes in between.
    ended: Vec<Exchange>,
}

pub type Members<C> = Collective<<C as Consumer>::Mark, <C as Consumer>::Summary>;

/// The other side of an exchange that has ended. `posted` is when the receive itself was posted. A
/// one-sided call may have several, and depends for certain only on the partners of its epoch.
pub enum Match<'a, C: Consumer> {
    Send {
        receive: Receive<C::Mark>,
        size: SizeClass,
        protocol: Protocol,
    },
    Receive {
        send: Posting<C::Mark>,
        posted: Option<RunningTime>,
        size: SizeClass,
        needs_sender: bool,
    },
    Probe {
        send: &'a Posting<C::Mark>,
    },
    Collective {
        comm: u64,
        dependency: Dependency,
        size: SizeClass,
        members: &'a Members<C>,
    },
    Window {
        step: WindowStep,
        partner: &'a Posting<C::Mark>,
        is_certain: bool,
    },
    /// The latest to set it. It may have been there before.
    Key {
        setter: &'a Posting<C::Mark>,
    },
}

impl<C: Consumer> Match<'_, C> {
    /// Whether it shows all that the call may have waited for.
    fn is_whole(&self) -> bool {
        match self {
            Self::Send { receive, .. } => matches!(receive, Receive::Posted(_)),
            Self::Collective { dependency, members, .. } => members.is_ready(*dependency),
            _ => true,
        }
    }
}

impl<'a, C: Consumer> Matcher<'a, C> {
    pub(crate) fn new(model: &'a Model, start: RunningTime) -> Self {
        let defs = model.global_defs();
        Self {
            defs,
            start,
            messages: MessageMatcher::default(),
            collectives: CollectiveMatcher::new(&defs.recorded_members, defs.groups.len()),
            windows: WindowMatcher::new(&defs.window_members, defs.groups.len()),
            keys: KeyMatcher::new(),
            numbering: model.ranks.iter().any(Rank::has_lost_events).then(Numbering::default),
            ended: Vec::new(),
        }
    }

    pub(crate) fn count_earlier(&mut self, earlier: &[EarlierMessages]) {
        self.messages.count_earlier(earlier);
    }

    pub(crate) fn dropped(&self) -> Dropped {
        let Dropped { collectives, resumptions, .. } = self.collectives.dropped;
        Dropped { collectives, resumptions, ..self.messages.dropped() }
    }

    pub(crate) fn clock_violations(&self) -> u64 {
        self.messages.violations
    }

    #[inline]
    pub(crate) fn take(&mut self, event: &Event, consumer: &mut C) {
        match event.kind {
            EventKind::Message(_) => return,
            EventKind::Untimed(exchange) => {
                let kind = EventKind::Untimed(self.renumbered(event.group, exchange));
                return consumer.event(&Event { kind, ..*event }, self);
            }
            _ => consumer.event(event, self),
        }
        match event.kind {
            EventKind::Post(exchange) => self.post(event, exchange, true, consumer),
            EventKind::ImmediateSend(exchange) => self.post(event, exchange, false, consumer),
            EventKind::Cancel(Exchange { id, comm, part }) => match part {
                Part::Send(envelope, ..) => self.messages.cancel_send(comm, envelope, id),
                Part::Receive(envelope, ..) => self.messages.cancel_receive(comm, envelope, id),
                _ => {}
            },
            EventKind::Done(exchange) => self.ended.push(self.renumbered(event.group, exchange)),
            EventKind::Return(blocked) if !self.ended.is_empty() => {
                let mut ended = std::mem::take(&mut self.ended);
                let mut call = Completion { event, blocked, exchanges: &ended };
                let has_losses = self.numbering.is_some();
                for &exchange in &ended {
                    let mut lacks_partner = has_losses && self.may_have_lost_partner(exchange);
                    self.end(event.group, exchange, Some(event.time), |found| {
                        lacks_partner = lacks_partner && !found.is_whole();
                        consumer.matched(&call, found)
                    });
                    if lacks_partner {
                        call.blocked = Blocked { has_unseen_partner: true, no_core: 0, ..blocked };
                    }
                }
                consumer.returned(&call);
                ended.clear();
                self.ended = ended;
            }
            EventKind::Gap { .. } => {
                for group in self.defs.groups_beside(event.group) {
                    self.messages.channels.note_gap(group, event.time);
                    self.collectives.forget_open(group);
                }
            }
            _ => {}
        }
    }

    /// Whether lost events would explain that its other side is not found.
    fn may_have_lost_partner(&self, Exchange { comm, part, .. }: Exchange) -> bool {
        match part {
            // Otherwise it was buffered.
            Part::Send(Envelope { to, .. }, _, protocol) => {
                protocol != Protocol::Eager && self.defs.receivers_with_losses.contains(&(comm, to))
            }
            Part::Receive(..) | Part::Probe(..) | Part::Collective { .. } => true,
            Part::Unmatched | Part::Window(..) | Part::Key => false,
        }
    }

    #[inline]
    fn post(&mut self, event: &Event, exchange: Exchange, is_open: bool, consumer: &mut C) {
        let Exchange { id, comm, part } = exchange;
        let (mark, is_covered) = (consumer.posted(event, exchange), event.time >= self.start);
        if let Some(windows) = &mut self.windows {
            windows.note_call(Posting::new(event, id, mark.clone()));
            if let Part::Window(step, target) = part {
                windows.post(comm, step, target, Posting::new(event, id, mark.clone()));
            }
        }
        match part {
            // With no way to tell which of these were received, it is better to know none of them.
            Part::Send(envelope, ..)
                if !is_covered && self.messages.channels.is_uncounted(comm, envelope) => {}
            Part::Send(envelope, ..) => {
                let send = Posting { is_open, ..Posting::new(event, id, mark) };
                self.messages.post_send(comm, envelope, send);
            }
            Part::Receive(envelope, ..) => {
                self.messages.post_receive(comm, envelope, Posting::new(event, id, mark))
            }
            Part::Collective { mut number, dependency, members, .. } if is_covered => {
                if let Some(numbering) = &mut self.numbering
                    && self.messages.channels.has_gap(event.group)
                {
                    number = numbering.enter(event.group, comm, number);
                }
                let posting = Posting::new(event, id, mark.clone());
                let all = self.collectives.join(comm, number, dependency, members, posting);
                consumer.joined(all, event, exchange, &mark);
            }
            Part::Key => self.keys.set(comm, Posting::new(event, id, mark)),
            Part::Collective { .. } | Part::Probe(..) | Part::Unmatched | Part::Window(..) => {}
        }
    }

    /// For an [`EventKind::EnterWait`]: the group is back to carry out the collectives that it is in.
    pub fn resume_collectives(&mut self, event: &Event, mark: C::Mark) {
        self.collectives.resume(Posting::new(event, 0, mark));
    }

    /// Whether all that an open receive or collective depends on has been posted. None if that cannot
    /// be told.
    pub fn is_ready(&self, Exchange { id, comm, part }: Exchange) -> Option<bool> {
        match part {
            Part::Collective { number, dependency, .. } => {
                Some(self.collectives.is_ready(comm, number, dependency))
            }
            _ => self.messages.has_send(comm, part.envelope()?, id),
        }
    }

    /// Ends an exchange of `group`'s at `time`, if that is known. `found` is not called if nothing is
    /// known of the other side.
    #[inline]
    pub fn end(
        &mut self,
        group: GroupIndex,
        Exchange { id, comm, part }: Exchange,
        time: Option<RunningTime>,
        mut found: impl FnMut(Match<C>),
    ) {
        match part {
            Part::Send(envelope, size, protocol) => {
                if let Some(receive) = self.messages.end_send(comm, envelope, id, protocol) {
                    found(Match::Send { receive, size, protocol });
                }
            }
            Part::Receive(envelope, size, needs_sender) => {
                let time = time.unwrap_or(RunningTime::MAX);
                let send = self.messages.end_receive(group, comm, envelope, id, time);
                if let Send::Posted(send, posted) = send {
                    found(Match::Receive { send, posted, size, needs_sender });
                }
            }
            Part::Probe(envelope, _) => {
                if let Some(send) = self.messages.peek(comm, envelope) {
                    found(Match::Probe { send });
                }
            }
            Part::Collective { number, dependency, size, .. } => {
                if let Some(numbering) = &mut self.numbering
                    && dependency == Dependency::Mutual
                    && (time.is_some() || self.collectives.is_ready(comm, number, dependency))
                {
                    numbering.pass(comm, number);
                }
                self.collectives.leave(group, comm, number, |members| {
                    found(Match::Collective { comm, dependency, size, members })
                });
            }
            Part::Window(step, target) => {
                if let (Some(windows), Some(time)) = (&mut self.windows, time) {
                    windows.end((comm, step, target), time, |partner, is_certain| {
                        found(Match::Window { step, partner, is_certain })
                    });
                }
            }
            Part::Key => {
                self.keys.setter(comm).into_iter().for_each(|setter| found(Match::Key { setter }))
            }
            Part::Unmatched => {}
        }
    }

    /// An exchange that the group has posted, under the number that its peers have for it.
    #[inline]
    fn renumbered(&self, group: GroupIndex, mut exchange: Exchange) -> Exchange {
        if let Some(numbering) = &self.numbering
            && let Part::Collective { number, .. } = &mut exchange.part
        {
            *number = numbering.entered(group, exchange.comm, *number);
        }
        exchange
    }
}
