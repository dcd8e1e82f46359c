//! Takes the steps of all ranks in order, and finds what each wait was for.
//!
//! Whatever a call waited for was posted before the call ended. So nothing here ever waits for a
//! step, and missing ranks or events can hide a wait, but cannot stop the analysis.

use super::account::{Account, Arrival};
use super::lateness::{self, Progress, Share, Stretch};
use super::links::Links;
use super::meetings::{Attendee, Meetings};
use super::messages::Messages;
use super::path::Doing;
use super::roles::Idleness;
use super::roster::{FINALE, Party, Roster};
use super::step::{
    Blocked, Exchange, Kind, Needs, Part, PartyId, Protocol, SiteIndex, SizeClass, Step,
};
use super::{Period, Reason, SiteTotals, Timeline};
use rankscope_trace::World;
use rustc_hash::{FxHashMap, FxHashSet};

/// Shorter waits are counted, but say nothing about who is late.
const NOISE_NS: u64 = 1000;
const MOST_ATTENDED: usize = 64;
/// From this size on, a message needs its sender's help after it is posted.
const LARGE: SizeClass = 14;
const MOST_PAIRS: usize = 1 << 20;

pub struct Engine<'a> {
    /// None until a party's first step.
    pub accounts: Vec<Option<Account>>,
    pub sites: Vec<SiteTotals>,
    pub messages: Messages,
    pub links: Links,
    period: Period,
    world: &'a World,
    parties: &'a [Party],
    /// For each party.
    openings: Vec<(u64, Idleness)>,
    keep_path_from: u64,
    meetings: Meetings<'a>,
    /// The ends so far of the call whose last step is yet to come. Nothing comes between them.
    ended: Vec<Exchange>,
    /// For each party and communicator: its progress at its last two collectives.
    seats: FxHashMap<(PartyId, u64), [Progress; 2]>,
    /// For each waiter, party waited for and site: the progress of both when that last happened.
    pairs: FxHashMap<(PartyId, PartyId, SiteIndex), [Progress; 2]>,
    victims: FxHashSet<(PartyId, PartyId)>,
    shares: Vec<Share>,
}

/// What a call was waiting for.
struct Keeper {
    arrival: Arrival,
    reason: Reason,
    /// For a collective that all leave together: its communicator, and the keeper's progress when
    /// they last did.
    together: Option<(u64, Progress)>,
}

impl<'a> Engine<'a> {
    pub fn new(
        world: &'a World,
        roster: &'a Roster,
        period: Period,
        head_starts: &[u64],
        idleness: &[Idleness],
        keep_path_from: u64,
    ) -> Self {
        let (messages, links, ended, seats, pairs, victims, shares) = Default::default();
        Self {
            accounts: roster.parties.iter().map(|_| None).collect(),
            sites: vec![SiteTotals::default(); roster.sites.len()],
            messages,
            links,
            period,
            world,
            parties: &roster.parties,
            openings: roster
                .parties
                .iter()
                .map(|party| (head_starts[party.index], idleness[party.index]))
                .collect(),
            keep_path_from,
            meetings: Meetings::new(&roster.attendance),
            ended,
            seats,
            pairs,
            victims,
            shares,
        }
    }

    pub fn take(&mut self, step: &Step) {
        if let Kind::Gap = step.kind {
            return self.messages.forget();
        }
        let account = self.accounts[step.party as usize].get_or_insert_with(|| {
            let (head_start, idleness) = self.openings[step.party as usize];
            // A trimmed log does not show when the run began.
            let begin = if self.period.start == 0 { step.time } else { 0 };
            let run = self.period.time_of(Timeline::BINS).saturating_sub(begin);
            Account::open(step.party, step.time, head_start, idleness.excused(run))
        });
        if account.totals.begin < self.period.start && step.time >= self.period.start {
            account.reopen(step.party, self.period.start);
        }
        let totals = &mut account.totals;
        totals.split.add(
            Reason::Collective,
            0,
            step.overhead.min(step.time.saturating_sub(totals.begin)),
        );
        match step.kind {
            Kind::Tick | Kind::Gap => {}
            Kind::Attend => {
                let arrival = account.arrive(step, 0, self.keep_path_from);
                for &(comm, number) in &account.meetings {
                    self.meetings.attend(comm, number, &arrival);
                }
                account.attended = Some(arrival);
            }
            Kind::Post(exchange) => self.post(step, exchange, true),
            Kind::Toss(exchange) => self.post(step, exchange, false),
            Kind::Withdraw(exchange) => self.messages.withdraw(exchange),
            Kind::Done(exchange, blocked) => {
                self.ended.push(exchange);
                blocked.into_iter().for_each(|blocked| self.end_call(step, exchange, blocked));
            }
        }
    }

    fn post(&mut self, step: &Step, Exchange { id, comm, part }: Exchange, is_open: bool) {
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let arrival = account.arrive(step, id, self.keep_path_from);
        let is_counted = step.time >= self.period.start;
        if is_counted {
            self.sites[step.site as usize].pace.add(self.period, step.time, 1);
        }
        match part {
            // With no way to tell which of these were received, it is better to know none of them.
            Part::Send(..) if self.messages.is_loose && !is_counted => {}
            Part::Send(envelope, _) => {
                self.messages.post_send(comm, envelope, id, is_open, arrival)
            }
            Part::Receive(envelope, _) => self.messages.post_receive(comm, envelope, id, arrival),
            Part::Collective { number, needs } if is_counted => {
                let mut in_step = Progress::default();
                if needs == Needs::Everyone {
                    let seat = self.seats.entry((step.party, comm)).or_default();
                    seat[0] = std::mem::replace(&mut seat[1], arrival.progress.clone());
                    in_step = seat[0].clone();
                } else if !step.on_gpu && account.meetings.len() < MOST_ATTENDED {
                    account.meetings.push((comm, number));
                }
                self.meetings.join(comm, number, needs, Attendee { arrival, in_step });
            }
            Part::Collective { .. } | Part::Probe(_) | Part::Unseen => {}
        }
    }

    /// Of all that a call has ended, what came last, and when.
    fn find_keeper(&mut self, step: &Step, since: u64) -> Option<(Keeper, u64)> {
        let is_alone = self.ended.len() == 1;
        let paired = |reason| move |arrival| Keeper { arrival, reason, together: None };
        if let Some(account) = &mut self.accounts[step.party as usize] {
            let is_ended = |&(of, ours): &(u64, u64)| {
                self.ended.iter().any(|ended| {
                    ended.comm == of
                        && matches!(ended.part, Part::Collective { number, .. } if number == ours)
                })
            };
            account.meetings.retain(|meeting| !is_ended(meeting));
        }
        let or_its_return = |posted: Arrival, is_large: bool| {
            let back = self.accounts[posted.party as usize]
                .as_ref()
                .and_then(|partner| partner.attended.as_ref());
            back.filter(|back| is_large && back.has_ended_wait(posted.time.max(since), step.time))
                .cloned()
                .unwrap_or(posted)
        };
        let keepers = self.ended.drain(..).filter_map(|Exchange { id, comm, part }| match part {
            Part::Unseen => None,
            Part::Send(envelope, protocol) => {
                let receive = self.messages.end_send(comm, envelope, id);
                let could_hold = is_alone || protocol == Protocol::MayNeedReceiver;
                receive
                    .filter(|receive| could_hold && receive.time <= step.time)
                    .map(|receive| or_its_return(receive, protocol == Protocol::MayNeedReceiver))
                    .map(paired(Reason::LateReceiver))
            }
            Part::Receive(envelope, size) => {
                let (send, posted) = self.messages.end_receive(comm, envelope, id, step.time)?;
                // Only a receiver that was there for most of it has seen how long the message took.
                if let Some(start) = posted
                    .map(|posted| posted.max(send.time))
                    .filter(|&start| start.midpoint(step.time) >= since)
                {
                    self.links.add(
                        send.party,
                        step,
                        size,
                        step.time.saturating_sub(start),
                        is_alone,
                    );
                }
                Some(paired(Reason::LateSender)(or_its_return(send, size >= LARGE)))
            }
            Part::Probe(envelope) => {
                self.messages.peek(comm, envelope).map(paired(Reason::LateSender))
            }
            Part::Collective { number, needs } => {
                let Attendee { arrival, in_step } =
                    self.meetings.leave(comm, number, needs, since, step.time)?;
                let together = (needs == Needs::Everyone).then_some((comm, in_step));
                Some(Keeper { arrival, reason: Reason::Collective, together })
            }
        });
        let others = keepers.filter(|keeper| keeper.arrival.party != step.party);
        let last = others
            .max_by_key(|keeper| (keeper.arrival.time, keeper.reason == Reason::LateSender))?;
        // A sender that is always late leaves its clock in doubt by as much. Its messages cannot
        // be said to have been slow on the way.
        let [sender, receiver] = [last.arrival.party, step.party]
            .map(|party| &self.world.ranks[self.parties[party as usize].index]);
        let doubt = match last.reason {
            Reason::LateSender => self.world.clock_error_ns(sender, receiver).unwrap_or(u64::MAX),
            _ => 0,
        };
        let relief = last.arrival.time.saturating_add(doubt).min(step.time);
        (relief > since).then_some((last, relief))
    }

    fn end_call(&mut self, step: &Step, last: Exchange, blocked: Blocked) {
        let (keeper, relief) = self.find_keeper(step, blocked.since).unzip();
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let (wait, transfer) = account.measure(step, last.id, blocked, relief);
        let reason = keeper.as_ref().map_or(Reason::Collective, |keeper| keeper.reason);
        account.totals.split.add(reason, wait, transfer);
        if step.time >= self.period.start {
            self.sites[step.site as usize].split.add(reason, wait, transfer);
        }
        let end = if last.comm == FINALE { relief.unwrap_or(blocked.since) } else { step.time };
        account.catch_up(end, step.site);

        let doing = |party, site, is_transfer| Doing { party, site, is_transfer };
        let keeper = keeper.filter(|_| wait >= NOISE_NS);
        match &keeper {
            Some(Keeper { arrival, .. }) => {
                account.path = arrival.path.clone();
                let last_stretch = doing(arrival.party, arrival.site, false);
                account.path.extend(last_stretch, arrival.time.min(end), self.keep_path_from);
            }
            None => account.follow_path(
                doing(step.party, step.site, false),
                blocked.since,
                self.keep_path_from,
            ),
        }
        account.follow_path(doing(step.party, step.site, true), end, self.keep_path_from);
        if let Some(keeper) = keeper.filter(|_| step.time >= self.period.start) {
            self.blame(step, keeper, wait);
        }
    }

    fn blame(&mut self, step: &Step, Keeper { arrival, together, .. }: Keeper, wait: u64) {
        // Any pair was in step at the start, too.
        if self.pairs.len() > MOST_PAIRS {
            self.pairs.clear();
        }
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let (own_before, own_next, their_before) = match &together {
            Some((comm, theirs)) => {
                let [before, next] = self.seats.entry((step.party, *comm)).or_default();
                (before.clone(), next, theirs.clone())
            }
            None => {
                let [own, theirs] =
                    self.pairs.entry((step.party, arrival.party, step.site)).or_default();
                (std::mem::take(own), own, std::mem::replace(theirs, arrival.progress.clone()))
            }
        };
        let waiter = Stretch { party: step.party, from: &own_before, to: &account.progress };
        let late = Stretch { party: arrival.party, from: &their_before, to: &arrival.progress };
        lateness::apportion(wait, waiter, late, together.is_some(), &mut self.shares);
        account.progress.carry(&self.shares);
        *own_next = account.progress.clone();

        for &Share { cause, time: cost, .. } in
            self.shares.iter().filter(|share| share.time >= NOISE_NS)
        {
            let Some(Account { totals, .. }) = &mut self.accounts[cause as usize] else { continue };
            totals.caused.add(self.period, step.time, cost);
            totals.victims += u32::from(self.victims.insert((cause, step.party)));
            if cause == arrival.party {
                totals.late_at.entry(arrival.site).or_default().add(&arrival, cost);
            }
        }
    }
}
