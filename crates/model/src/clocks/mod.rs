//! Aligns the hosts' clocks by the job's own messages and collectives. See `docs/reference/findings.md`.
//!
//! The first reading samples each rank's exchanges (`sampler`). Side by side, they say which
//! moments came before which (`precedence`). That gives the offset of each pair of clocks (`link`),
//! and those put all on one scale (`placement`, `repair`). Last comes the error (`bounds`).
//!
//! Times here are floats that count from the start of their clock's first rank. Those resolve a
//! nanosecond for a hundred days.

mod bounds;
mod clock_errors;
mod curve;
mod gpu;
mod link;
mod placement;
mod precedence;
mod repair;
mod reservoir;
mod sampler;
mod semantics;
mod timescale;

pub use gpu::GpuClock;
pub(crate) use sampler::{ClockSampler, ClockSamples};
pub(crate) use timescale::Timescale;

use crate::Rank;
use clock_errors::ClockErrors;
use link::Link;
use placement::ClockFit;
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rayon::prelude::*;
use sampler::ClockSample;
use serde::Serialize;
use std::sync::Arc;

rankscope_format::time_type! {
    /// Nanoseconds since the job's first process started, on the clock that all hosts are fitted to.
    JobTime
}

/// Between two clocks. NTP steers each by up to 500 ppm.
const MOST_DRIFT: f64 = 1e-3;

/// How the hosts' clocks were fitted to the job's.
pub struct Clocks {
    /// In the order of [`RankLog::clock`](rankscope_trace::RankLog::clock).
    pub rows: Vec<ClockRow>,
    errors: ClockErrors,
}

#[derive(Debug, Serialize)]
pub struct ClockRow {
    pub host: String,
    pub ranks: Vec<WorldRank>,
    /// What was added to its real-time clock's claim, halfway through its log.
    pub offset_ns: i64,
    /// How much faster than the first clock it ran, on average.
    pub drift_ppm: Option<f64>,
    /// Against the first clock.
    pub error_ns: Option<u64>,
    pub bound: Bound,
}

/// What the messages prove of a clock's fitted times, against the first clock's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Both,
    NotAhead,
    NotBehind,
    Neither,
}

/// The part of a clock's time that its ranks' logs cover.
struct ClockSpan {
    since: f64,
    until: f64,
    /// From the first exchange to the last.
    active: (f64, f64),
    /// What to add to it for the first clock's time, going by the real-time clocks.
    claim: f64,
}

impl ClockSpan {
    fn length(&self) -> f64 {
        self.until - self.since
    }
}

impl Clocks {
    /// How far a difference between the two ranks' job times may be from the truth. None if nothing
    /// bounds it.
    pub fn error_ns(&self, a: &Rank, b: &Rank) -> Option<u64> {
        self.errors.between(a.log.clock(), b.log.clock())
    }

    /// Gives each rank its scale, and uses up its samples.
    pub(crate) fn align(ranks: &mut [Rank]) -> Self {
        let samples =
            ranks.iter_mut().map(|rank| std::mem::take(&mut rank.notes.clock_samples.list));
        let samples = Vec::from_iter(samples);
        let claim = |members: &Vec<&Rank>| {
            let identity = &members[0].log.identity;
            Timescale::through([(identity.opened.time.0 as i64, identity.unix_ns as i64)])
        };
        let claims = by_clock(ranks).iter().map(claim).collect();
        set_scales(ranks, claims);

        let members = by_clock(ranks);
        let mut rows = Vec::from_iter(members.iter().map(|members| ClockRow::exact(members)));
        if rows.len() < 2 {
            return Self { errors: ClockErrors::new(rows.len(), []), rows };
        }
        let spans = Vec::from_iter(members.iter().map(|members| ClockSpan::of(members, &ranks[0])));
        let (fits, errors) = fit(&spans, samples);
        for (clock, sides) in errors.against(0).enumerate().skip(1) {
            rows[clock].describe(&spans[clock], &fits[clock], &fits[0], sides);
        }
        let scale = |(fit, members): (ClockFit, &Vec<&Rank>)| {
            Timescale::through(fit.0.into_iter().map(|(time, shift)| {
                let (time, origin) = (time as i64, process_start(members[0]).0);
                (time.wrapping_add_unsigned(origin), time.saturating_add(shift.round() as i64))
            }))
        };
        let scales = fits.into_iter().zip(&members).map(scale).collect();
        set_scales(ranks, scales);
        Self { rows, errors }
    }
}

fn fit(spans: &[ClockSpan], samples: Vec<Vec<ClockSample>>) -> (Vec<ClockFit>, ClockErrors) {
    let mut all = Vec::with_capacity(samples.iter().map(Vec::len).sum());
    samples.into_iter().for_each(|of_rank| all.extend(of_rank));
    let precedences = precedence::of(all);
    let regular = &precedences[..precedences.partition_point(|one| !one.is_stray)];
    let pairs = Vec::from_iter(regular.chunk_by(|a, b| a.pair() == b.pair()));
    let link = |pair: &&[precedence::Precedence]| {
        let [from, to] = [pair[0].from, pair[0].to].map(|clock| spans[clock as usize].length());
        Link::fit(pair, from.min(to))
    };
    let mut fits = placement::place(spans, &pairs.par_iter().map(link).collect::<Vec<_>>());
    repair::repair(&mut fits, &precedences);
    let errors = bounds::errors(spans, &fits, &pairs);
    (fits, errors)
}

fn by_clock(ranks: &[Rank]) -> Vec<Vec<&Rank>> {
    let clocks = ranks.iter().map(|rank| rank.log.clock() + 1).max().unwrap_or(0);
    let mut members = vec![Vec::new(); clocks];
    ranks.iter().for_each(|rank| members[rank.log.clock()].push(rank));
    members
}

/// Takes a scale for each clock, and makes them count from the start of the first process.
fn set_scales(ranks: &mut [Rank], mut scales: Vec<Timescale>) {
    let start = |rank: &Rank| scales[rank.log.clock()].job(process_start(rank).0 as i64);
    let origin = ranks.iter().map(start).min().unwrap_or(0);
    scales.iter_mut().for_each(|scale| scale.count_from(origin));
    let scales = Vec::from_iter(scales.into_iter().map(Arc::new));
    ranks.iter_mut().for_each(|rank| rank.scale = scales[rank.log.clock()].clone());
}

/// Job time counts from here, also in a window.
fn process_start(rank: &Rank) -> LocalTime {
    rank.log.identity.started.time
}

/// Below 0 for an earlier time.
fn float_since(time: LocalTime, origin: LocalTime) -> f64 {
    time.0.wrapping_sub(origin.0) as i64 as f64
}

impl ClockSpan {
    /// The ranks' scales must still be those that the real-time clocks claim.
    fn of(members: &[&Rank], first_of_job: &Rank) -> Self {
        let local = |time| float_since(time, process_start(members[0]));
        let samples = || members.iter().map(|rank| &rank.notes.clock_samples);
        let since = samples().map(|it| local(it.since)).fold(f64::INFINITY, f64::min);
        let until = members.iter().map(|rank| local(rank.last_seen())).fold(since, f64::max);
        let active = samples().filter_map(|it| it.active).map(|it| (local(it.0), local(it.1)));
        let active = active.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((since, since));
        let start = |rank: &Rank| rank.job_time(process_start(rank)).0 as i64;
        Self { since, until, active, claim: (start(members[0]) - start(first_of_job)) as f64 }
    }
}

impl ClockRow {
    fn exact(members: &[&Rank]) -> Self {
        Self {
            host: members[0].log.identity.host.clone(),
            ranks: members.iter().map(|rank| rank.id).collect(),
            offset_ns: 0,
            drift_ppm: Some(0.0),
            error_ns: Some(0),
            bound: Bound::Both,
        }
    }

    fn describe(
        &mut self,
        span: &ClockSpan,
        fit: &ClockFit,
        first: &ClockFit,
        [ahead, behind]: [Option<u64>; 2],
    ) {
        let ClockSpan { since, until, claim, .. } = *span;
        // The repair may have moved the first clock too.
        let shift = |time: f64| fit.shift(time) - first.shift(fit.job(time));
        self.offset_ns = (shift((since + until) / 2.0) - claim) as i64;
        self.error_ns = ahead.zip(behind).map(|(ahead, behind)| ahead.max(behind));
        let drift = (shift(since) - shift(until)) / (until - since).max(1.0);
        self.drift_ppm = self.error_ns.map(|_| drift * 1e6);
        self.bound = match (ahead, behind) {
            (Some(_), Some(_)) => Bound::Both,
            (Some(_), None) => Bound::NotAhead,
            (None, Some(_)) => Bound::NotBehind,
            (None, None) => Bound::Neither,
        };
    }
}
