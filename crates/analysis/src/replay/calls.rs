//! When a call ends in each scenario: at the latest arrival that it depends on, plus its transfer.

use super::large_transfers::{EndingCall, Transfer, TransferKind, longest_time_ns};
use super::network::{Hops, RENDEZVOUS};
use super::recent_waits::{RecentWaits, Wait};
use super::timeline::Timeline;
use super::{Link, Replay, ReplayedCall, ReplayedWait, Returned, Scenario};
use crate::slots::SlotId;
use rankscope_model::RunningTime;
use rankscope_model::stream::{Blocking, EventHeader, GroupIndex, SizeClass, Waiter};

/// What the call that is ending has depended on so far.
#[derive(Default)]
pub struct Dependencies {
    /// When the last of it came: as recorded, and in each scenario.
    released: RunningTime,
    latest: Vec<f64>,
    /// Of the exchange whose partner came last.
    last_size: SizeClass,
    /// The most further crossings of the network that any of its exchanges needs once both ends are there.
    handshake: f64,
    pub held: Option<(GroupIndex, u64)>,
    /// The quickest time of the slowest of its links, and the usual time of such a link.
    pub slow_link: Option<(u64, u64)>,
    /// The longest of its transfers, if any is large.
    large: Option<Transfer>,
    pub large_exchange: Option<u64>,
    /// When the partner of `large` comes in each scenario.
    large_arrivals: Vec<f64>,
}

impl Dependencies {
    pub fn new(scenarios: usize) -> Self {
        let none = vec![f64::NEG_INFINITY; scenarios];
        Self { latest: none.clone(), large_arrivals: none, ..Self::default() }
    }

    #[inline]
    fn clear(&mut self) {
        self.latest.fill(f64::NEG_INFINITY);
        (self.released, self.last_size, self.handshake) = (RunningTime::ZERO, 0, 0.0);
        (self.held, self.slow_link, self.large, self.large_exchange) = (None, None, None, None);
    }

    /// `arrivals` has the partner's posting in each scenario.
    #[inline]
    fn add(&mut self, transfer: Transfer, arrivals: impl Iterator<Item = f64> + Clone) {
        let Transfer { kind, partner_came, .. } = transfer;
        self.latest.iter_mut().zip(arrivals.clone()).for_each(|(it, more)| *it = it.max(more));
        (self.released, self.last_size) =
            (self.released, self.last_size).max((partner_came, kind.size));
        if kind.size >= RENDEZVOUS
            && self.large.is_none_or(|it| (it.kind, it.partner_came) < (kind, partner_came))
        {
            self.large = Some(transfer);
            self.large_arrivals.iter_mut().zip(arrivals).for_each(|(it, arrival)| *it = arrival);
        }
    }
}

impl Replay<'_> {
    #[inline]
    pub(super) fn depend_on(
        &mut self,
        event: EventHeader,
        partner: EventHeader,
        mark: SlotId,
        how: Link,
    ) {
        let shifts = &self.marks[self.place_of(mark)];
        let Hops { after_partner, after_both } = self.topology.hops(event, partner.group, how);
        // What it depended on had come by its end, whatever the clocks say.
        let time = partner.time.min(event.time);
        let arrivals = shifts.iter().zip(self.scenarios).map(|(shift, scenario)| {
            time.0 as f64 + shift + after_partner * scenario.network.latency_ns
        });
        let kind = TransferKind {
            size: how.size(),
            is_collective: matches!(how, Link::FollowsRoot(..)),
            crosses_network: after_partner != 0.0,
            is_on_gpu: event.is_on_gpu,
        };
        let partner = (!kind.is_collective).then_some(partner.group);
        self.call.add(Transfer { kind, partner, partner_came: time }, arrivals);
        self.call.handshake = self.call.handshake.max(after_both);
    }

    pub(super) fn depend_on_all(
        &mut self,
        event: EventHeader,
        collective: SlotId,
        members: u32,
        size: SizeClass,
    ) {
        let all = &self.collectives[collective];
        let (node, rounds) = (self.topology.node(event.group), self.topology.rounds(members));
        let too_late = all.time.since(event.time) as f64;
        let arrivals = self.scenarios.iter().enumerate().map(|(index, scenario)| {
            all.latest(index, node, rounds * scenario.network.latency_ns) - too_late
        });
        let (is_on_gpu, partner_came) = (event.is_on_gpu, all.time.min(event.time));
        let kind = TransferKind { size, is_collective: true, crosses_network: true, is_on_gpu };
        self.call.add(Transfer { kind, partner: None, partner_came }, arrivals);
    }

    /// Hardly any transfer takes as long as the clocks say that this one did.
    pub(super) fn doubt_clocks(
        &mut self,
        partner: RunningTime,
        mark: SlotId,
        released: RunningTime,
        largest: SizeClass,
    ) {
        if released.since(partner) > longest_time_ns(largest) {
            let shifts = &self.marks[self.place_of(mark)];
            let arrivals = self.call.latest.iter_mut().zip(shifts.iter());
            arrivals.for_each(|(latest, shift)| *latest = latest.max(released.0 as f64 + shift));
            self.call.released = self.call.released.max(released);
        }
    }

    #[inline]
    pub(super) fn returned(&mut self, returned: Returned) {
        match returned.blocked.how {
            Blocking::InPassing => {
                self.timelines[returned.event.group as usize].defer(&self.call.latest)
            }
            Blocking::Waits => self.end_wait(returned),
            Blocking::Listens => {}
        }
        self.call.clear();
    }

    #[inline]
    fn end_wait(&mut self, returned: Returned) {
        let Returned { event, blocked, end, .. } = returned;
        self.last_call.clear();
        let wait = self.replay_partners_and_transfer(&returned);
        if let Some(large) =
            self.call.large.filter(|_| returned.is_counted && self.call.held.is_none())
        {
            self.leave_time_for(large, event, wait);
        }

        let (timeline, ends) = (&mut self.timelines[event.group as usize], &self.call.latest);
        if !event.is_on_gpu {
            timeline.recent_waits.add(wait, &self.scratch, ends);
        }
        self.last_call.iter_mut().zip(ends).for_each(|(it, end)| it.end = end.max(it.since));
        let each = self.scratch.iter_mut().zip(ends).zip(&mut timeline.communicating);
        for ((own, transferred), communicating) in each {
            let ended = own.max(*transferred);
            *communicating += ended - *own;
            *own = ended - end.0 as f64;
        }
        timeline.end_call(end, event.is_on_gpu, &self.scratch);
        if event.is_on_gpu {
            let host = timeline.siblings.start;
            self.timelines[host as usize].synchronise(end, &self.scratch);
        }
        if let Some(on_replayed) = &mut self.on_replayed {
            let (group, waiter) = (event.group, Waiter::of(event, blocked));
            on_replayed(ReplayedWait {
                group,
                waiter,
                end: event.time,
                scenarios: &self.last_call,
            });
        }
    }

    /// Leaves each scenario's start of the call in `scratch`, and its end in `call.latest`.
    #[inline]
    fn replay_partners_and_transfer(&mut self, returned: &Returned) -> Wait {
        let &Returned { event, blocked, end, largest, is_counted } = returned;
        let (timeline, call) = (&mut self.timelines[event.group as usize], &mut self.call);
        let since = timeline.ready(blocked.since.min(end), event.is_on_gpu, &mut self.scratch);
        let function = self.model.global_defs().sites[event.site as usize].name;
        let mut begun = (since, &self.scratch[..]);
        if !event.is_on_gpu {
            timeline.take_deferred(&mut call.latest);
            begun = timeline.waits.add(since..end, &self.scratch, (call.released, &call.latest));
        }
        let transfer = end.since(begun.0.max(call.released)) as f64;
        let own = transfer.min(blocked.no_core as f64);
        let theirs = call.held.map(|(partner, time)| (partner, (transfer - own).min(time as f64)));
        let no_core = [(event.group, own), theirs.unwrap_or_default()];
        let moving = transfer - no_core[0].1 - no_core[1].1;
        for (index, Scenario { network, with_cores, .. }) in self.scenarios.iter().enumerate() {
            let mut transfer = transfer;
            if is_counted {
                transfer = network.transfer(moving, function, largest, call.slow_link);
                transfer += call.handshake * network.latency_ns;
                let remains = |it: &&(GroupIndex, f64)| it.1 > 0.0 && !with_cores.contains(&it.0);
                transfer += no_core.iter().filter(remains).map(|(_, time)| time).sum::<f64>();
            }
            let released = begun.1[index].max(call.latest[index]);
            call.latest[index] = released + transfer;
            if self.on_replayed.is_some() {
                let since = self.scratch[index];
                self.last_call.push(ReplayedCall {
                    since,
                    released: released.max(since),
                    end: 0.0,
                });
            }
        }
        let released = since.max(call.released);
        Wait { since, released, end: released.max(end - (transfer - moving) as u64) }
    }

    /// Makes the call last until a transfer that was hidden has had its time.
    fn leave_time_for(&mut self, large: Transfer, event: EventHeader, wait: Wait) {
        let (call, none) = (&mut self.call, RecentWaits::default());
        // A GPU moves data whatever its host does.
        let of_host = |group| (!event.is_on_gpu).then(|| &self.timelines[group as usize]);
        let posting = |it: &Timeline| it.recent_waits.posting(call.large_exchange?);
        let posted = of_host(event.group).and_then(posting).unwrap_or(wait.since);
        let partner_waited = large.partner.and_then(of_host).map_or(0, |it| {
            it.recent_waits.time_during(posted.max(large.partner_came)..wait.end, it.resumed)
        });
        let another_came_last = call.released > wait.since.max(large.partner_came);
        let late_size = another_came_last.then_some(call.last_size);
        let ending = EndingCall { site: event.site, wait, posted, partner_waited, late_size };

        let timeline = &mut self.timelines[event.group as usize];
        let waits = if event.is_on_gpu { &none } else { &timeline.recent_waits };
        let Some(needed) = self.transfer_times.learn_or_estimate(large, ending, waits) else {
            return;
        };
        let function = self.model.global_defs().sites[event.site as usize].name;
        for (index, Scenario { network, .. }) in self.scenarios.iter().enumerate() {
            let (start, arrival) = (self.scratch[index], call.large_arrivals[index]);
            let begun = start.max(arrival) - waits.replayed_time(posted, arrival, index);
            let [least, most] = [needed.least_ns, needed.most_ns].map(|time| {
                begun + network.transfer(time as f64, function, large.kind.size, call.slow_link)
            });
            call.latest[index] = call.latest[index].max(least);
            let (unsure, until) = &mut timeline.unsure[index];
            *unsure += (most - call.latest[index].max(start).max(*until)).max(0.0);
            *until = until.max(most);
        }
    }
}
