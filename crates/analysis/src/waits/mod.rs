//! Who waited for whom, and whose fault that was.
//!
//! Each rank's log becomes [`step`]s, which [`stream`] merges by time. The [`engine`] matches them
//! ([`messages`], [`meetings`]), finds whom each call waited for ([`keepers`]), books that
//! ([`booking`]), passes it to its root causes ([`lateness`]), and carries the critical [`path`]
//! along. It is one pass, for MPI and NCCL alike. Where a GPU gave no times it makes [`estimates`],
//! and [`blind_spots`] says what it could not see.

mod account;
mod blind_spots;
mod booking;
mod caps;
mod channels;
mod comparisons;
mod engine;
mod estimates;
mod exchanges;
mod feed;
mod gpu_feed;
mod keepers;
mod lateness;
mod links;
mod listeners;
mod meetings;
mod messages;
mod numbering;
mod over_time;
mod path;
mod postings;
mod queue;
mod roles;
mod roster;
mod rows;
mod seats;
mod step;
mod stream;
mod unreported;

pub(crate) use account::PartyTotals;
pub use blind_spots::BlindSpots;
pub(crate) use links::{Link, Links};
pub use over_time::OverTime;
pub use path::{Doing, Leg};
pub use roster::{Party, Site};
pub use rows::{CriticalPath, Efficiency, WaitRows};

use crate::running_time::{self, RunningTime};
use crate::suspended::Suspended;
use blind_spots::Missing;
use engine::Engine;
use numbering::Numbering;
use rankscope_trace::{History, Membership, Suspensions, Symbols, World};
use roles::Idleness;
use roster::Roster;
use serde::Serialize;
use stream::Stream;

pub struct Waits {
    pub parties: Vec<Party>,
    pub sites: Vec<Site>,
    /// The critical path from the time that was asked for, in order. It may begin earlier.
    pub legs: Vec<Leg>,
    pub blind_spots: BlindSpots,
    /// Times in here leave these out, but for those of `legs`. See [`Waits::world_time`].
    pub suspensions: Suspensions,
    pub(crate) suspended: Suspended,
    /// In the order of `parties`. None for one that never communicated.
    pub(crate) totals: Vec<Option<PartyTotals>>,
    pub(crate) site_totals: Vec<SiteTotals>,
    pub(crate) links: Links,
    pub(crate) period: Period,
    /// All parties' time, added up.
    pub(crate) whole: u128,
    path: path::Totals,
    clock_violations: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    LateSender,
    LateReceiver,
    Collective,
}

/// Time spent communicating.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Split {
    pub transfer_ns: u64,
    pub late_sender_ns: u64,
    pub late_receiver_ns: u64,
    pub collective_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SiteTotals {
    pub split: Split,
    /// Its postings, on all ranks.
    pub pace: Timeline,
}

/// The stretch of running time that all logs cover.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Period {
    pub start: u64,
    /// Of each of a [`Timeline`]'s bins.
    pub width: u64,
}

/// An amount for each equal part of the [`Period`].
#[derive(Clone, Debug)]
pub(crate) struct Timeline(pub [u64; Timeline::BINS]);

impl Waits {
    /// The critical path is kept leg by leg from `legs_from`, in memory that grows with it.
    pub fn of(
        world: &World,
        histories: &[History],
        membership: &Membership,
        symbols: &Symbols,
        legs_from: Option<u64>,
    ) -> Self {
        let roster = Roster::of(world, histories, membership, symbols);
        let suspensions = &world.suspensions();
        let suspended = Suspended::of(world, suspensions, symbols);
        let stream = Stream::open(world, histories, &roster, suspensions);
        let ends = world
            .ranks
            .iter()
            .zip(histories)
            .map(|(rank, history)| RunningTime { rank, suspensions }.at(history.ledger.latest));
        let length = ends.max().unwrap_or(0).saturating_sub(stream.start);
        let period = Period { start: stream.start, width: length / Timeline::BINS as u64 + 1 };

        let mut engine = Engine::new(
            world,
            &roster,
            period,
            &stream.head_starts,
            &Idleness::of_all(&roster, histories, &suspended),
            legs_from.map_or(u64::MAX, |time| running_time::from_world(suspensions, time)),
        );
        let mut missing = Missing::of(world, histories, membership, suspensions);
        engine.numbering = (!missing.ranks_with_gaps.is_empty()).then(Numbering::default);
        engine.messages.take_up(&stream.earlier, &stream.uncounted);
        missing.counts = stream.for_each(|step| engine.take(step));
        missing.dropped = engine.all_dropped();

        let Engine { mut accounts, sites: site_totals, messages, links, .. } = engine;
        accounts.iter_mut().flatten().for_each(|account| account.resume());
        let last = accounts
            .iter()
            .flatten()
            .max_by_key(|account| (account.totals.end, account.path.end()));
        let mut path = last.map(|last| last.path.totals()).unwrap_or_default();
        path.retain(|doing, _| doing.site != Doing::PAUSED);
        let mut legs = Vec::from_iter(
            last.filter(|_| legs_from.is_some()).into_iter().flat_map(|last| last.path.legs()),
        );
        legs.retain(|leg| leg.doing.site != Doing::PAUSED);
        legs.reverse();
        for time in legs.iter_mut().flat_map(|leg| [&mut leg.start, &mut leg.end]) {
            *time = running_time::to_world(suspensions, *time);
        }
        let totals: Vec<_> = accounts
            .into_iter()
            .map(|account| {
                Some(account?.close()).filter(|it| it.span() > 0 && it.begin >= period.start)
            })
            .collect();
        let whole = totals.iter().flatten().map(|totals| u128::from(totals.span())).sum();
        let (Roster { parties, sites, .. }, clock_violations) = (roster, messages.violations);
        let waits = Self {
            parties,
            sites,
            legs,
            blind_spots: BlindSpots::default(),
            suspensions: suspensions.clone(),
            suspended,
            totals,
            site_totals,
            links,
            period,
            whole,
            path,
            clock_violations,
        };
        Self { blind_spots: BlindSpots::of(&waits, world, &missing), ..waits }
    }

    pub(crate) fn world_time(&self, running_time: u64) -> u64 {
        running_time::to_world(&self.suspensions, running_time)
    }

    /// Those that communicated, each with its number.
    pub(crate) fn active(&self) -> impl Iterator<Item = (usize, &PartyTotals)> + Clone {
        self.totals.iter().enumerate().filter_map(|(party, totals)| Some((party, totals.as_ref()?)))
    }

    /// From the first party's beginning to the last one's end, less its pauses.
    pub(crate) fn runtime(&self) -> u64 {
        let begin = self.active().map(|(_, totals)| totals.begin).min().unwrap_or(0);
        self.active().map(|(_, totals)| totals.end - begin - totals.paused).max().unwrap_or(0)
    }
}

impl Split {
    pub fn waiting(&self) -> u64 {
        self.late_sender_ns.saturating_add(self.late_receiver_ns).saturating_add(self.collective_ns)
    }

    pub fn total(&self) -> u64 {
        self.waiting().saturating_add(self.transfer_ns)
    }

    fn add(&mut self, reason: Reason, wait: u64, transfer: u64) {
        let waited = match reason {
            Reason::LateSender => &mut self.late_sender_ns,
            Reason::LateReceiver => &mut self.late_receiver_ns,
            Reason::Collective => &mut self.collective_ns,
        };
        (*waited, self.transfer_ns) =
            (waited.saturating_add(wait), self.transfer_ns.saturating_add(transfer));
    }
}

impl Period {
    pub fn has(self, time: u64) -> bool {
        time >= self.start
    }

    pub fn bin_of(self, time: u64) -> usize {
        ((time.saturating_sub(self.start) / self.width) as usize).min(Timeline::BINS - 1)
    }

    /// When a bin begins.
    pub fn time_of(self, bin: usize) -> u64 {
        self.start.saturating_add(self.width.saturating_mul(bin as u64))
    }
}

impl Timeline {
    pub const BINS: usize = 64;

    fn add(&mut self, period: Period, time: u64, amount: u64) {
        let bin = &mut self.0[period.bin_of(time)];
        *bin = bin.saturating_add(amount);
    }

    /// Adds a stretch of time that lasted until `end` to each bin that it lies in.
    fn spread(&mut self, period: Period, mut end: u64, mut length: u64) {
        while length > 0 && end > period.start {
            let bin = period.bin_of(end - 1);
            let inside = length.min(end - period.time_of(bin));
            self.0[bin] = self.0[bin].saturating_add(inside);
            (end, length) = (end - inside, length - inside);
        }
    }

    pub fn sum(&self, bins: std::ops::Range<usize>) -> u64 {
        self.0[bins].iter().fold(0, |sum, &amount| amount.saturating_add(sum))
    }

    pub fn total(&self) -> u64 {
        self.sum(0..Self::BINS)
    }
}

impl Default for Timeline {
    fn default() -> Self {
        Self([0; Self::BINS])
    }
}
