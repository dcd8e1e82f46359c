//! Moves clocks forward until no sampled message arrives before it was sent.
//!
//! Placing the clocks used one chain to each. Small errors add up along chains, so where two of
//! them meet, as on the far side of a ring, the link between them may not hold.

use super::curve;
use super::placement::ClockFit;
use super::precedence::Precedence;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const COARSE_WINDOWS: usize = 32;
const FINE_WINDOWS: usize = 1024;
/// Bounds the fine windows times the links.
const MOST_SLACKS: usize = 1 << 19;
/// Messages that were not sampled may have been a little quicker than any that was.
const MARGINS: [f64; 3] = [1000.0, 250.0, 0.0];
/// Lifting that has not come to rest after this many looks at each link never will.
const MOST_LOOKS: usize = 32;

/// For pairs of clocks, the least time that a message took from one to the other.
type Slacks = FxHashMap<(u32, u32), f64>;

pub fn repair(fits: &mut [ClockFit], precedences: &[Precedence]) {
    // What holds at no time is put right for all times. Or a clock that must move by seconds would
    // move back wherever it happens to have no message.
    let mut lasting = Slacks::default();
    for (pair, slack) in slacks(fits, precedences, COARSE_WINDOWS).into_iter().flatten() {
        lasting.entry(pair).and_modify(|most| *most = most.max(slack)).or_insert(slack);
    }
    let fine = (MOST_SLACKS / lasting.len().max(1)).min(FINE_WINDOWS);
    lift(fits, vec![lasting]);
    for windows in [COARSE_WINDOWS].into_iter().chain((fine > COARSE_WINDOWS).then_some(fine)) {
        lift(fits, slacks(fits, precedences, windows));
    }
}

/// How many knots a window has.
fn width(fits: &[ClockFit], windows: usize) -> usize {
    fits.iter().map(|fit| fit.0.len()).max().unwrap_or(1).div_ceil(windows.max(1))
}

/// For each edge between windows, the slacks of the windows on both sides.
fn slacks(fits: &[ClockFit], precedences: &[Precedence], windows: usize) -> Vec<Slacks> {
    let width = width(fits, windows);
    let of_pair = |of_pair: &[Precedence]| {
        let mut found = Vec::with_capacity(of_pair.len());
        for one in of_pair {
            let (from, to) = (&fits[one.from as usize], &fits[one.to as usize]);
            let slack = to.job(one.after) - from.job(one.before);
            // A stray that holds with room to spare is not worth its memory.
            if !one.is_stray || slack < MARGINS[0] {
                let window = curve::knots_until(&to.0, one.after).saturating_sub(1) / width;
                found.push(((one.from, one.to), window, slack));
            }
        }
        found.sort_unstable_by_key(|&(pair, window, _)| (pair, window));
        found.dedup_by(|next, kept| {
            let is_same = (next.0, next.1) == (kept.0, kept.1);
            kept.2 = if is_same { kept.2.min(next.2) } else { kept.2 };
            is_same
        });
        found.shrink_to_fit();
        found
    };
    let pairs = precedences.par_chunk_by(|a, b| a.pair() == b.pair());
    let mut edges = vec![Slacks::default(); windows + 1];
    for (pair, window, slack) in pairs.map(of_pair).collect::<Vec<_>>().into_iter().flatten() {
        for edge in &mut edges[window..window + 2] {
            let least = edge.entry(pair).or_insert(slack);
            *least = least.min(slack);
        }
    }
    edges
}

fn lift(fits: &mut [ClockFit], edges: Vec<Slacks>) {
    let (clocks, width) = (fits.len(), width(fits, edges.len() - 1));
    let lifts: Vec<_> = edges.into_par_iter().map(|slacks| lifts(&slacks, clocks)).collect();
    for (clock, fit) in fits.iter_mut().enumerate() {
        let at_edge = |(edge, lifts): (usize, &Option<Vec<f64>>)| {
            ((edge * width) as f64, lifts.as_ref().map_or(0.0, |lifts| lifts[clock]))
        };
        let at_edges = Vec::from_iter(lifts.iter().enumerate().map(at_edge));
        for (at, knot) in fit.0.iter_mut().enumerate() {
            knot.1 += curve::at(&at_edges, at as f64);
        }
    }
}

/// The least that each clock must move for the widest margin that all links can have. None if no
/// moves will do, as where a drift changes within the window.
fn lifts(slacks: &Slacks, clocks: usize) -> Option<Vec<f64>> {
    if slacks.values().all(|&slack| slack >= MARGINS[0]) {
        return None;
    }
    let mut links = vec![Vec::new(); clocks];
    for (&(from, to), &slack) in slacks {
        let round_trip = slacks.get(&(to, from)).map_or(f64::INFINITY, |back| slack + back);
        links[from as usize].push((to as usize, slack, round_trip));
    }
    let attempt = |margin: f64| {
        let (mut lifts, mut is_queued) = (vec![0.0; clocks], vec![true; clocks]);
        let (mut queue, mut looks_left) =
            (VecDeque::from_iter(0..clocks), MOST_LOOKS * slacks.len());
        while let Some(from) = queue.pop_front() {
            is_queued[from] = false;
            looks_left = looks_left.checked_sub(links[from].len())?;
            for &(to, slack, round_trip) in &links[from] {
                // Two clocks that no move can reconcile stay as they are to each other.
                let spare =
                    if round_trip < 0.0 { 0.0 } else { slack - margin.min(round_trip / 2.0) };
                if lifts[from] - spare > lifts[to] + 1.0 {
                    lifts[to] = lifts[from] - spare;
                    if !std::mem::replace(&mut is_queued[to], true) {
                        queue.push_back(to);
                    }
                }
            }
        }
        Some(lifts)
    };
    MARGINS.into_iter().find_map(attempt)
}
