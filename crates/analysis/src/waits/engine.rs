//! Takes the steps of all ranks in order, and finds what each wait was for.
//!
//! Whatever a call waited for was posted before the call ended. So nothing here ever waits for a
//! step, and missing ranks or events can hide a wait, but cannot stop the analysis.

use super::account::Account;
use super::keepers::Keeper;
use super::lateness::{self, Progress, Share, Stretch};
use super::links::Links;
use super::meetings::{Attendee, Meetings};
use super::messages::Messages;
use super::path::Doing;
use super::roles::Idleness;
use super::roster::{FINALE, Party, Roster};
use super::step::{Blocked, Exchange, Kind, Needs, Part, PartyId, SiteIndex, Step};
use super::{Period, Reason, SiteTotals, Timeline};
use rankscope_trace::World;
use rustc_hash::{FxHashMap, FxHashSet};

/// Shorter waits are counted, but say nothing about who is late.
const NOISE_NS: u64 = 1000;
const MOST_ATTENDED: usize = 64;
/// A party is a victim of those that cause at least one part in this many of a wait.
const VICTIMS_SHARE: u64 = 10;
const MOST_PAIRS: usize = 1 << 20;

pub struct Engine<'a> {
    /// None until a party's first step.
    pub accounts: Vec<Option<Account>>,
    pub sites: Vec<SiteTotals>,
    pub messages: Messages,
    pub links: Links,
    pub meetings: Meetings<'a>,
    pub world: &'a World,
    pub parties: &'a [Party],
    period: Period,
    /// For each party.
    openings: Vec<(u64, Idleness)>,
    is_paused: Vec<bool>,
    keep_path_from: u64,
    /// The ends so far of the call whose return is yet to come. Nothing comes between them.
    ended: Vec<Exchange>,
    /// For each party and communicator: its progress at its last two collectives.
    seats: FxHashMap<(PartyId, u64), [Progress; 2]>,
    /// For each waiter, party waited for and site: the progress of both when that last happened.
    pairs: FxHashMap<(PartyId, PartyId, SiteIndex), [Progress; 2]>,
    victims: FxHashSet<(PartyId, PartyId)>,
    shares: Vec<Share>,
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
            is_paused: vec![false; roster.parties.len()],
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
        match step.kind {
            Kind::Gap => return self.messages.forget(),
            Kind::Pause(is_paused) => return self.pause(step, is_paused),
            _ => {}
        }
        let account = self.accounts[step.party as usize].get_or_insert_with(|| {
            let (head_start, idleness) = self.openings[step.party as usize];
            // A trimmed log does not show when the run began.
            let begin = if self.period.start == 0 { step.time } else { 0 };
            let run = self.period.time_of(Timeline::BINS).saturating_sub(begin);
            let mut account =
                Account::open(step.party, step.time, head_start, idleness.excused(run));
            if self.is_paused[step.party as usize] {
                account.pause(step.time);
            }
            account
        });
        if account.totals.begin < self.period.start && self.period.has(step.time) {
            account.reopen(step.party, self.period.start);
        }
        account.add_overhead(step);
        match step.kind {
            Kind::Tick | Kind::Gap | Kind::Pause(_) => {}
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
            Kind::Done(exchange) => self.ended.push(exchange),
            Kind::Return(blocked) => self.end_call(step, blocked),
        }
    }

    /// For all of the rank's parties. The host's is the first.
    #[cold]
    fn pause(&mut self, step: &Step, is_paused: bool) {
        let (first, parties) = (step.party as usize, self.parties);
        for party in
            (first..parties.len()).take_while(|&at| parties[at].index == parties[first].index)
        {
            self.is_paused[party] = is_paused;
            let Some(account) = &mut self.accounts[party] else { continue };
            if is_paused {
                account.add_overhead(step);
                account.pause(step.time);
            } else {
                let doing = Doing { party: party as PartyId, site: step.site, is_transfer: false };
                account.extend_path(doing, step.time, self.keep_path_from);
                account.catch_up(step.time, step.site);
                account.resume();
            }
        }
    }

    fn post(&mut self, step: &Step, Exchange { id, comm, part }: Exchange, is_open: bool) {
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let arrival = account.arrive(step, id, self.keep_path_from);
        let is_counted = self.period.has(step.time);
        if is_counted {
            self.sites[step.site as usize].pace.add(self.period, step.time, 1);
        }
        match part {
            // With no way to tell which of these were received, it is better to know none of them.
            Part::Send(..) if self.messages.is_loose && !is_counted => {}
            Part::Send(envelope, ..) => {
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

    fn end_call(&mut self, step: &Step, blocked: Blocked) {
        let Some(&last) = self.ended.last() else { return };
        let mut ended = std::mem::take(&mut self.ended);
        let (keeper, relief) = self.find_keeper(&ended, step, blocked.since).unzip();
        ended.clear();
        self.ended = ended;
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let (wait, transfer) = account.measure(step, last.id, blocked, relief);
        let reason = keeper.as_ref().map_or(Reason::Collective, |keeper| keeper.reason);
        account.totals.split.add(reason, wait, transfer);
        let is_counted = self.period.has(step.time) && !account.is_paused();
        if is_counted {
            self.sites[step.site as usize].split.add(reason, wait, transfer);
            account.totals.waited.spread(self.period, relief.unwrap_or(step.time), wait);
        }
        let end = if last.comm == FINALE { relief.unwrap_or(blocked.since) } else { step.time };
        account.catch_up(end, step.site);

        let doing = |party, site, is_transfer| Doing { party, site, is_transfer };
        let keeper = keeper.filter(|_| wait >= NOISE_NS);
        match &keeper {
            Some(Keeper { arrival, .. }) => {
                account.path = arrival.path.clone();
                let last_stretch = doing(arrival.party, arrival.site, false);
                account.extend_path(last_stretch, arrival.time.min(end), self.keep_path_from);
            }
            None => account.follow_path(
                doing(step.party, step.site, false),
                blocked.since,
                self.keep_path_from,
            ),
        }
        account.follow_path(doing(step.party, step.site, true), end, self.keep_path_from);
        if let Some(keeper) = keeper.filter(|_| is_counted) {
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

        let shares = self.shares.iter().filter(|share| share.time >= NOISE_NS);
        let main = shares.clone().max_by_key(|share| share.time);
        let main_cause = main.filter(|it| it.time >= wait / VICTIMS_SHARE).map(|it| it.cause);
        let known_cause = std::mem::replace(&mut account.last_cause, main_cause);
        for &Share { cause, time: cost, .. } in shares {
            let may_be_new = Some(cause) != known_cause && cost >= wait / VICTIMS_SHARE;
            let Some(Account { totals, .. }) = &mut self.accounts[cause as usize] else { continue };
            totals.caused.add(self.period, step.time, cost);
            totals.victims += u32::from(may_be_new && self.victims.insert((cause, step.party)));
            if cause == arrival.party {
                totals.late_at.entry(arrival.site).or_default().add(&arrival, cost);
            }
        }
    }
}
