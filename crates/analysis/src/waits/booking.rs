//! Books a wait for its group, its call site and the critical path, and passes it to its root causes.

use super::WaitState;
use super::accounts::{Accounts, Partner};
use super::critical_path::PathInput;
use super::lateness::{self, Share, Stretch};
use super::path::PathActivity;
use rankscope_model::RunningTime;
use rankscope_model::stream::{EventHeader, GroupIndex, SiteIndex, Waiter};

/// Shorter waits are counted, but say nothing about who is late.
const NOISE_NS: u64 = 1000;
/// A group is a victim of those that cause at least one part in this many of a wait.
const VICTIMS_SHARE: u64 = 10;

/// A stretch in which a group was blocked, and what is to be booked of it.
pub struct Wait {
    pub waiter: Waiter,
    pub since: RunningTime,
    pub end: RunningTime,
    pub wait: u64,
    pub transfer: u64,
    pub basis: Basis,
    /// What passes for transfer may have been a wait for a rank that has no recording.
    pub has_unseen_partner: bool,
}

/// What was booked for one call or operation. Time that it shares with another is booked only once.
#[derive(Clone, Copy)]
pub struct BookedWait {
    pub group: GroupIndex,
    pub site: SiteIndex,
    pub waiter: Waiter,
    /// From when it was blocked. For a poll that may be when the polls before it began.
    pub since: RunningTime,
    pub end: RunningTime,
    pub waiting_ns: u64,
    /// None where the waiting is an estimate, for want of times on the GPU, or a partner has no recording.
    pub transfer_ns: Option<u64>,
    /// The partner that came last, unless the wait is too short to tell.
    pub waited_for: Option<GroupIndex>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    Measured,
    HostTimes,
    /// The two hosts' clocks may be off by much of the wait.
    UnalignedHostTimes,
}

impl Accounts<'_> {
    pub fn book(&mut self, event: EventHeader, blocked: Wait, partner: Option<Partner>) {
        let Wait { waiter, since, end, wait, transfer, basis, has_unseen_partner } = blocked;
        let Some(account) = &mut self.groups[event.group as usize].account else { return };
        let state = partner.as_ref().map_or(WaitState::Collective, |partner| partner.state);
        account.totals.split.add(state, wait, transfer);
        let is_counted = self.period.has(event.time) && !account.is_paused();
        if is_counted {
            self.sites[event.site as usize].split.add(state, wait, transfer);
            let released = partner.map_or(event.time, |partner| partner.released);
            account.totals.waited.spread(self.period, released, wait);
            let estimated = &mut account.totals.estimated;
            *estimated = estimated.saturating_add(if basis == Basis::Measured { 0 } else { wait });
        }
        account.catch_up(end, event.site);

        let partner = partner.filter(|_| wait >= NOISE_NS);
        // An account takes back what was booked in a pause, or before all logs begin.
        if let Some(on_wait) = &mut self.on_wait
            && !account.is_paused()
            && self.period.has(account.totals.begin)
        {
            on_wait(BookedWait {
                group: event.group,
                site: event.site,
                waiter,
                since,
                end: event.time,
                waiting_ns: wait,
                transfer_ns: (basis == Basis::Measured && !has_unseen_partner).then_some(transfer),
                waited_for: partner.as_ref().map(|partner| partner.arrival.group),
            });
        }
        let work =
            |it: EventHeader| PathActivity::work(it.group, it.site).unless(account.is_paused());
        self.critical_path.send(match partner {
            Some(Partner { arrival, mark, .. }) => {
                PathInput::Adopt(event.group, mark, work(arrival), arrival.time.min(end))
            }
            None => PathInput::Follow(work(event), since),
        });
        let in_call = PathActivity::transfer(event.group, event.site).unless(account.is_paused());
        self.critical_path.send(PathInput::Follow(in_call, end));
        if let Some(partner) = partner.filter(|_| is_counted && self.blames) {
            self.blame(event, partner, wait, basis);
        }
    }

    fn blame(&mut self, event: EventHeader, partner: Partner, wait: u64, basis: Basis) {
        let (Partner { arrival, together, .. }, mark) = (partner, &self.marks[partner.mark]);
        let pair = (event.group, arrival.group, event.site);
        // The waits in a gap are missing from a comparison across it, so that only sets the next one up.
        let [own_gap, their_gap] = [pair.0, pair.1].map(|it| self.groups[it as usize].gap_end);
        let gap_end = own_gap.max(their_gap);
        let spans_gap = gap_end > RunningTime::ZERO
            && together.is_none()
            && self.at_waits.last_use(&pair) < gap_end;
        let Some(account) = &mut self.groups[event.group as usize].account else { return };
        let (own_before, own_next, their_before) = match together {
            Some(comm) => {
                let [before, next] = self.at_collectives.at((event.group, comm), event.time);
                (before.clone(), next, mark.at_last_collective.clone())
            }
            None => {
                let [own, theirs] = self.at_waits.at(pair, event.time);
                (std::mem::take(own), own, std::mem::replace(theirs, mark.progress.clone()))
            }
        };
        if spans_gap {
            return *own_next = account.progress.clone();
        }
        let waiter = Stretch { group: event.group, from: &own_before, to: &account.progress };
        let late = Stretch { group: arrival.group, from: &their_before, to: &mark.progress };
        lateness::apportion(wait, waiter, late, together.is_some(), &mut self.shares);
        let explained = self.shares.iter().fold(0, |sum, share| share.time.saturating_add(sum));
        let causeless = wait.saturating_sub(explained).min(late.forgotten());
        self.causeless_ns = self.causeless_ns.saturating_add(causeless);
        account.progress.carry(&self.shares);
        *own_next = account.progress.clone();

        let shares = self.shares.iter().filter(|share| share.time >= NOISE_NS);
        let main = shares.clone().max_by_key(|share| share.time);
        let main_cause = main.filter(|it| it.time >= wait / VICTIMS_SHARE).map(|it| it.cause);
        let known_cause = std::mem::replace(&mut account.last_cause, main_cause);
        for &Share { cause, time: cost, .. } in shares {
            let may_be_new = Some(cause) != known_cause && cost >= wait / VICTIMS_SHARE;
            let Some(account) = &mut self.groups[cause as usize].account else { continue };
            let totals = &mut account.totals;
            totals.caused.add(self.period, event.time, cost);
            if basis == Basis::UnalignedHostTimes {
                totals.caused_unaligned = totals.caused_unaligned.saturating_add(cost);
            }
            if basis != Basis::Measured {
                totals.caused_by_estimate = totals.caused_by_estimate.saturating_add(cost);
            }
            totals.victims += u32::from(may_be_new && self.victims.insert((cause, event.group)));
            if cause == arrival.group {
                let late = totals.late_at.entry(arrival.site).or_default();
                (late.cost, late.is_on_gpu) = (late.cost.saturating_add(cost), arrival.is_on_gpu);
            }
        }
    }
}
