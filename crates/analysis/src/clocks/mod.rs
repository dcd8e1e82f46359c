//! Aligns the hosts' clocks by the job's own messages and collectives. See `docs/clocks.md`.
//!
//! The first reading samples each rank's exchanges (`sampler`). Side by side, they say which
//! moments came before which (`precedence`). That gives the offset of each pair of clocks (`link`),
//! and those put all on one scale (`placement`, `repair`). Last comes the error (`bounds`).
//!
//! Times here are floats that count from the start of their clock's first rank. Those resolve a
//! nanosecond for a hundred days.

mod bounds;
mod curve;
mod link;
mod placement;
mod precedence;
mod repair;
mod reservoir;
mod sampler;
mod semantics;

pub(crate) use sampler::{Sampler, Sightings};

use crate::survey::Survey;
use link::Link;
use rankscope_trace::{History, Rank, Timescale, World};
use rayon::prelude::*;
use serde::Serialize;

/// Between two clocks. NTP steers each by up to 500 ppm.
const MOST_DRIFT: f64 = 1e-3;

#[derive(Debug, Serialize)]
pub struct ClockRow {
    pub host: String,
    pub ranks: Vec<u32>,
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
struct Life {
    since: f64,
    until: f64,
    /// From the first exchange to the last.
    active: (f64, f64),
    /// What to add to it for the first clock's time, going by the real-time clocks.
    claim: f64,
}

impl Life {
    fn length(&self) -> f64 {
        self.until - self.since
    }
}

fn first_rank(world: &World, clock: usize) -> Option<&Rank> {
    world.ranks.iter().find(|rank| rank.clock() == clock)
}

fn origin(world: &World, clock: usize) -> u64 {
    first_rank(world, clock).map_or(0, |rank| rank.identity.started.ns)
}

/// Fits the world's clocks, using up what `surveys` hold for that. The world is as it was opened.
pub fn align(world: &mut World, histories: &[History], surveys: &mut [Survey]) -> Vec<ClockRow> {
    let mut members = vec![Vec::new(); world.clocks()];
    world.ranks.iter().enumerate().for_each(|(at, rank)| members[rank.clock()].push(at));
    let row = |members: &Vec<usize>| ClockRow {
        host: world.ranks[members[0]].identity.host.clone(),
        ranks: members.iter().map(|&at| world.ranks[at].rank).collect(),
        offset_ns: 0,
        drift_ppm: Some(0.0),
        error_ns: Some(0),
        bound: Bound::Both,
    };
    let mut rows = Vec::from_iter(members.iter().map(row));
    if rows.len() < 2 {
        return rows;
    }

    let origins =
        Vec::from_iter(members.iter().map(|members| world.ranks[members[0]].identity.started.ns));
    let life = |(members, &origin): (&Vec<usize>, &u64)| {
        let local = |time: u64| time.wrapping_sub(origin) as i64 as f64;
        let end =
            |&at: &usize| world.ranks[at].identity.started.ns.wrapping_add(histories[at].wall_ns);
        let since = members
            .iter()
            .map(|&at| local(surveys[at].sightings.since))
            .fold(f64::INFINITY, f64::min);
        let claim = world.ranks[members[0]].world_time(origin) as i64
            - world.ranks[0].world_time(origins[0]) as i64;
        let active = members.iter().filter_map(|&at| surveys[at].sightings.active);
        let active = active.map(|(first, last)| (local(first), local(last)));
        let active = active.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((since, since));
        Life {
            since,
            active,
            until: members.iter().map(end).map(local).fold(since, f64::max),
            claim: claim as f64,
        }
    };
    let lives = Vec::from_iter(members.iter().zip(&origins).map(life));

    let mut sightings =
        Vec::with_capacity(surveys.iter().map(|survey| survey.sightings.list.len()).sum());
    surveys
        .iter_mut()
        .for_each(|survey| sightings.extend(std::mem::take(&mut survey.sightings.list)));
    let precedences = precedence::of(sightings);
    let regular = &precedences[..precedences.partition_point(|one| !one.is_stray)];
    let pairs = Vec::from_iter(regular.chunk_by(|a, b| a.pair() == b.pair()));
    let fit = |pair: &&[precedence::Precedence]| {
        let [from, to] = [pair[0].from, pair[0].to].map(|clock| lives[clock as usize].length());
        Link::fit(pair, from.min(to))
    };
    let mut placed = placement::place(&lives, &pairs.par_iter().map(fit).collect::<Vec<_>>());
    repair::repair(&mut placed, &precedences);
    let errors = bounds::errors(&lives, &placed, &pairs);

    for (clock, (row, [ahead, behind])) in
        rows.iter_mut().zip(errors.against(0)).enumerate().skip(1)
    {
        let Life { since, until, claim, .. } = lives[clock];
        // The repair may have moved the first clock too.
        let shift =
            |time: f64| placed[clock].shift(time) - placed[0].shift(placed[clock].world(time));
        row.offset_ns = (shift((since + until) / 2.0) - claim) as i64;
        row.error_ns = ahead.zip(behind).map(|(ahead, behind)| ahead.max(behind));
        row.drift_ppm =
            row.error_ns.map(|_| (shift(since) - shift(until)) / (until - since).max(1.0) * 1e6);
        row.bound = match (ahead, behind) {
            (Some(_), Some(_)) => Bound::Both,
            (Some(_), None) => Bound::NotAhead,
            (None, Some(_)) => Bound::NotBehind,
            (None, None) => Bound::Neither,
        };
    }
    let scale = |(placement, origin): (placement::Placement, u64)| {
        Timescale::through(placement.0.into_iter().map(|(time, shift)| {
            let time = time as i64;
            (time.wrapping_add_unsigned(origin), time.saturating_add(shift.round() as i64))
        }))
    };
    world.set_clocks(placed.into_iter().zip(origins).map(scale).collect(), errors);
    rows
}
