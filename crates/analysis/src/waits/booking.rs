//! Books a wait for its party, its call site and the critical path, and passes it to its root causes.

use super::Reason;
use super::account::Account;
use super::engine::Engine;
use super::keepers::Keeper;
use super::lateness::{self, Share, Stretch};
use super::path::Doing;
use super::step::Step;

/// Shorter waits are counted, but say nothing about who is late.
const NOISE_NS: u64 = 1000;
/// A party is a victim of those that cause at least one part in this many of a wait.
const VICTIMS_SHARE: u64 = 10;

/// A stretch in which a party was blocked, and what is to be booked of it.
pub struct Wait {
    pub since: u64,
    /// When its partner came.
    pub relief: u64,
    pub end: u64,
    pub wait: u64,
    pub transfer: u64,
    pub basis: Basis,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    Measured,
    HostTimes,
    /// The two hosts' clocks may be off by much of the wait.
    UnalignedHostTimes,
}

impl Engine<'_> {
    pub fn book(&mut self, step: &Step, blocked: Wait, keeper: Option<Keeper>) {
        let Wait { since, relief, end, wait, transfer, basis } = blocked;
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let reason = keeper.as_ref().map_or(Reason::Collective, |keeper| keeper.reason);
        account.totals.split.add(reason, wait, transfer);
        let is_counted = self.period.has(step.time) && !account.is_paused();
        if is_counted {
            self.sites[step.site as usize].split.add(reason, wait, transfer);
            account.totals.waited.spread(self.period, relief, wait);
            let estimated = &mut account.totals.estimated;
            *estimated = estimated.saturating_add(if basis == Basis::Measured { 0 } else { wait });
        }
        account.catch_up(end, step.site);

        let doing = |party, site, is_transfer| Doing { party, site, is_transfer };
        let keeper = keeper.filter(|_| wait >= NOISE_NS);
        match &keeper {
            Some(Keeper { arrival, .. }) => {
                account.path = arrival.path.clone();
                let last_stretch = doing(arrival.party, arrival.site, false);
                account.extend_path(last_stretch, arrival.time.min(end), self.keep_path_from);
            }
            None => {
                account.follow_path(doing(step.party, step.site, false), since, self.keep_path_from)
            }
        }
        account.follow_path(doing(step.party, step.site, true), end, self.keep_path_from);
        if let Some(keeper) = keeper.filter(|_| is_counted) {
            self.blame(step, keeper, wait, basis);
        }
    }

    fn blame(&mut self, step: &Step, keeper: Keeper, wait: u64, basis: Basis) {
        let Keeper { arrival, together, .. } = keeper;
        let pair = (step.party, arrival.party, step.site);
        // The waits in a gap are missing from a comparison across it, so that only sets the next one up.
        let [own_gap, their_gap] = [pair.0, pair.1].map(|it| self.messages.channels.gap_end(it));
        let gap_end = own_gap.max(their_gap);
        let spans_gap = gap_end > 0 && together.is_none() && self.pairs.last_use(&pair) < gap_end;
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let (own_before, own_next, their_before) = match &together {
            Some((comm, theirs)) => {
                let [before, next] = self.seats.at((step.party, *comm), step.time);
                (before.clone(), next, theirs.clone())
            }
            None => {
                let [own, theirs] = self.pairs.at(pair, step.time);
                (std::mem::take(own), own, std::mem::replace(theirs, arrival.progress.clone()))
            }
        };
        if spans_gap {
            return *own_next = account.progress.clone();
        }
        let waiter = Stretch { party: step.party, from: &own_before, to: &account.progress };
        let late = Stretch { party: arrival.party, from: &their_before, to: &arrival.progress };
        lateness::apportion(wait, waiter, late, together.is_some(), &mut self.shares);
        let explained = self.shares.iter().fold(0, |sum, share| share.time.saturating_add(sum));
        let causeless = wait.saturating_sub(explained).min(late.forgotten());
        self.dropped.causeless_ns = self.dropped.causeless_ns.saturating_add(causeless);
        account.progress.carry(&self.shares);
        *own_next = account.progress.clone();

        let shares = self.shares.iter().filter(|share| share.time >= NOISE_NS);
        let main = shares.clone().max_by_key(|share| share.time);
        let main_cause = main.filter(|it| it.time >= wait / VICTIMS_SHARE).map(|it| it.cause);
        let known_cause = std::mem::replace(&mut account.last_cause, main_cause);
        for &Share { cause, time: cost, .. } in shares {
            let may_be_new = Some(cause) != known_cause && cost >= wait / VICTIMS_SHARE;
            let Some(Account { totals, .. }) = &mut self.accounts[cause as usize] else { continue };
            totals.caused.add(self.period, step.time, cost);
            if basis == Basis::UnalignedHostTimes {
                totals.caused_unaligned = totals.caused_unaligned.saturating_add(cost);
            }
            if basis != Basis::Measured {
                totals.caused_by_estimate = totals.caused_by_estimate.saturating_add(cost);
            }
            totals.victims += u32::from(may_be_new && self.victims.insert((cause, step.party)));
            if cause == arrival.party {
                totals.late_at.entry(arrival.site).or_default().add(&arrival, cost);
            }
        }
    }
}
