//! Takes the steps of all ranks in order, and finds what each wait was for.
//!
//! Whatever a call waited for was posted before the call ended. So nothing here ever waits for a
//! step, and missing ranks or events can hide a wait, but cannot stop the analysis.

use super::account::Account;
use super::booking::{Basis, Wait};
use super::caps::Dropped;
use super::comparisons::Comparisons;
use super::estimates::Lead;
use super::lateness::{Progress, Share};
use super::links::Links;
use super::meetings::{Attendee, Meetings};
use super::messages::Messages;
use super::numbering::Numbering;
use super::path::Doing;
use super::roles::Idleness;
use super::roster::{FINALE, Party, Roster};
use super::step::{Blocked, Exchange, Kind, Needs, Part, PartyId, SiteIndex, Step};
use super::{Period, SiteTotals, Timeline};
use rankscope_trace::World;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// Each of a party's waits looks at all of its open collectives, up to this many.
const MOST_ATTENDED: usize = 1024;

pub struct Engine<'a> {
    /// None until a party's first step.
    pub accounts: Vec<Option<Account>>,
    pub sites: Vec<SiteTotals>,
    pub messages: Messages,
    pub links: Links,
    pub meetings: Meetings<'a>,
    /// For each party.
    pub leads: Vec<Vec<Lead>>,
    /// Only if some rank has lost events.
    pub numbering: Option<Numbering>,
    pub world: &'a World,
    pub parties: &'a [Party],
    pub period: Period,
    /// For each party.
    openings: Vec<(u64, Idleness)>,
    is_paused: Vec<bool>,
    pub keep_path_from: u64,
    /// The ends so far of the call whose return is yet to come. Nothing comes between them.
    ended: Vec<Exchange>,
    /// For each party and communicator: its progress at its last two collectives.
    pub seats: Comparisons<(PartyId, u64)>,
    /// For each waiter, party waited for and site: the progress of both when that last happened.
    pub pairs: Comparisons<(PartyId, PartyId, SiteIndex)>,
    pub victims: FxHashSet<(PartyId, PartyId)>,
    pub shares: Vec<Share>,
    /// Only what the engine itself has dropped.
    pub dropped: Dropped,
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
        let (messages, links, ended, victims, shares, dropped) = Default::default();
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
            leads: roster.parties.iter().map(|_| Vec::new()).collect(),
            numbering: None,
            ended,
            seats: Comparisons::new(),
            pairs: Comparisons::new(),
            victims,
            shares,
            dropped,
        }
    }

    pub fn all_dropped(&self) -> Dropped {
        Dropped {
            collectives: self.meetings.dropped,
            comparisons: self.seats.dropped + self.pairs.dropped,
            returns: self.dropped.returns,
            causeless_ns: self.dropped.causeless_ns,
            ..self.messages.dropped()
        }
    }

    pub fn take(&mut self, step: &Step) {
        match step.kind {
            Kind::Gap { since } => return self.gap(step, since),
            Kind::Pause(is_paused) => return self.pause(step, is_paused),
            Kind::Post(_) | Kind::Toss(_) if !self.leads[step.party as usize].is_empty() => {
                self.settle_leads(step);
            }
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
            Kind::Tick | Kind::Gap { .. } | Kind::Pause(_) => {}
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
            Kind::Untimed(exchange) => self.begin_untimed(step, exchange),
            Kind::Return(blocked) => self.end_call(step, blocked),
        }
    }

    /// All parties of the rank whose host has taken the step. The host's is the first.
    fn parties_of_rank(&self, step: &Step) -> Range<usize> {
        let first = step.party as usize;
        let is_own = |party: &&Party| party.index == self.parties[first].index;
        first..first + self.parties[first..].iter().take_while(is_own).count()
    }

    #[cold]
    fn gap(&mut self, step: &Step, since: u64) {
        for party in self.parties_of_rank(step) {
            self.messages.channels.note_gap(party as PartyId, step.time);
            let Some(account) = &mut self.accounts[party] else { continue };
            account.add_gap(since, step.time);
            if party == step.party as usize {
                account.add_overhead(step);
            }
        }
    }

    #[cold]
    fn pause(&mut self, step: &Step, is_paused: bool) {
        for party in self.parties_of_rank(step) {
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

    /// An exchange that the party has posted, under the number that its peers have for it.
    pub fn renumbered(&self, party: PartyId, mut exchange: Exchange) -> Exchange {
        if let (Some(numbering), Part::Collective { number, .. }) =
            (&self.numbering, &mut exchange.part)
        {
            *number = numbering.entered(party, exchange.comm, *number);
        }
        exchange
    }

    /// Some member has left this collective.
    pub fn pass(&mut self, comm: u64, number: u64, needs: Needs) {
        if let Some(numbering) = self.numbering.as_mut().filter(|_| needs == Needs::Everyone) {
            numbering.pass(comm, number);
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
            Part::Send(envelope, ..)
                if !is_counted && self.messages.channels.is_uncounted(comm, envelope) => {}
            Part::Send(envelope, ..) => {
                self.messages.post_send(comm, envelope, id, is_open, arrival)
            }
            Part::Receive(envelope, _) => self.messages.post_receive(comm, envelope, id, arrival),
            Part::Collective { mut number, needs, members } if is_counted => {
                if let Some(numbering) = &mut self.numbering
                    && self.messages.channels.has_gap(step.party)
                {
                    number = numbering.enter(step.party, comm, number);
                }
                let mut in_step = Progress::default();
                if needs == Needs::Everyone {
                    let seat = self.seats.at((step.party, comm), step.time);
                    seat[0] = std::mem::replace(&mut seat[1], arrival.progress.clone());
                    in_step = seat[0].clone();
                } else if !step.on_gpu {
                    account.meetings.push_back((comm, number));
                    if account.meetings.len() > MOST_ATTENDED {
                        account.meetings.pop_front();
                        self.dropped.returns += 1;
                    }
                }
                self.meetings.join(comm, number, needs, members, Attendee { arrival, in_step });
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
        let since = blocked.since;
        let end = if last.comm == FINALE { relief.unwrap_or(since) } else { step.time };
        let relief = relief.unwrap_or(step.time);
        self.book(
            step,
            Wait { since, relief, end, wait, transfer, basis: Basis::Measured },
            keeper,
        );
    }
}
