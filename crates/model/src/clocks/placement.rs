//! Puts every clock on the first one's scale, along the surest chain of links.

use super::link::{Link, Sides};
use super::{ClockSpan, curve};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// All clocks together have about this many knots.
const KNOTS: usize = 1 << 20;
const MOST_KNOTS_FOR_ONE: usize = 1 << 14;

/// A clock's time, and what to add to it for the job's. The nth knots of clocks that are linked
/// are at about the same moment.
#[derive(Clone, Default)]
pub struct ClockFit(pub Vec<(f64, f64)>);

impl ClockFit {
    pub fn shift(&self, time: f64) -> f64 {
        curve::at(&self.0, time)
    }

    pub fn job(&self, time: f64) -> f64 {
        time + self.shift(time)
    }
}

pub fn place(spans: &[ClockSpan], links: &[Link]) -> Vec<ClockFit> {
    let mut links_of = vec![Vec::new(); spans.len()];
    for link in links {
        links_of[link.lower].push((link.higher, link));
        links_of[link.higher].push((link.lower, link));
    }
    let mut fits = vec![ClockFit::default(); spans.len()];
    let mut ways = vec![None; spans.len()];
    for root in 0..spans.len() {
        if !fits[root].0.is_empty() {
            continue;
        }
        let [later, earlier] = [true, false].map(|forwards| reach(root, &links_of, forwards));
        let mut frontier = BinaryHeap::from([Reverse((0u64, root))]);
        while let Some(Reverse((doubt, clock))) = frontier.pop() {
            if !fits[clock].0.is_empty() {
                continue;
            }
            fits[clock] = match ways[clock] {
                Some((_, parent, link)) => {
                    let claim = (!(later[clock] && earlier[clock])).then_some(spans[clock].claim);
                    follow(&fits[parent], parent, link, claim)
                }
                None => by_claim(&spans[root], spans),
            };
            for &(next, link) in &links_of[clock] {
                let doubt = doubt.saturating_add(link.doubt as u64);
                if ways[next].is_none_or(|(known, ..)| doubt < known) {
                    ways[next] = Some((doubt, clock, link));
                    frontier.push(Reverse((doubt, next)));
                }
            }
        }
    }
    fits
}

/// The knots reach far enough for the clock with the longest log, whichever end of it is missing here.
fn by_claim(span: &ClockSpan, all: &[ClockSpan]) -> ClockFit {
    let longest = all.iter().map(ClockSpan::length).fold(0.0, f64::max);
    let (first, last) = (span.until - longest * 1.1, span.since + longest * 1.1);
    let steps = (KNOTS / all.len()).clamp(16, MOST_KNOTS_FOR_ONE);
    let step = ((last - first) / steps as f64).max(100_000.0);
    let steps = ((last - first) / step).ceil() as usize;
    ClockFit((0..=steps).map(|at| (first + step * at as f64, span.claim)).collect())
}

/// A clock that is bounded on one side only keeps its `claim`, as far as that side allows.
fn follow(parent: &ClockFit, clock: usize, link: &Link, claim: Option<f64>) -> ClockFit {
    let knot = |&(time, shift): &(f64, f64)| {
        let own = link.across(clock, time);
        let shift = time + shift - own;
        match claim.filter(|_| link.sides != Sides::Both) {
            Some(claim) if leads_away(link, clock) => (own, claim.max(shift)),
            Some(claim) => (own, claim.min(shift)),
            None => (own, shift),
        }
    };
    ClockFit(parent.0.iter().map(knot).collect())
}

/// Whether `clock` has sent anything over the link.
fn leads_away(link: &Link, clock: usize) -> bool {
    link.sides != if clock == link.lower { Sides::Floor } else { Sides::Ceiling }
}

/// The clocks that messages lead to from `root`, or come from.
fn reach(root: usize, links_of: &[Vec<(usize, &Link)>], forwards: bool) -> Vec<bool> {
    let (mut is_reached, mut open) = (vec![false; links_of.len()], vec![root]);
    is_reached[root] = true;
    while let Some(clock) = open.pop() {
        for &(next, link) in &links_of[clock] {
            if !is_reached[next] && leads_away(link, if forwards { clock } else { next }) {
                is_reached[next] = true;
                open.push(next);
            }
        }
    }
    is_reached
}
