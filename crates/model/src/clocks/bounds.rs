//! How wrong the fit can be, whatever way it was made.
//!
//! If a message seems to take 3 us, its receiver's clock is at most 3 us ahead of its sender's at
//! that moment. Between such moments, the error can grow only as far as the drift changes.

use super::ClockErrors;
use super::placement::ClockFit;
use super::precedence::Precedence;
use super::{ClockSpan, MOST_DRIFT};
use rayon::prelude::*;

/// By how much two clocks' drift may change between two samples, beyond what the fit shows.
const WANDER: f64 = 1e-6;
/// The same before the first and after the last sample, where no change can show.
const SLEW: f64 = 100e-6;
/// Each clock keeps this many of its best bounds in each direction, for the search through them.
const MOST_FOR_ONE: usize = 16;

/// When a message was sent, in job time, and how long it seems to have taken.
type Transit = (f64, f64);

/// `links` holds the precedences of each pair.
pub fn errors(spans: &[ClockSpan], fits: &[ClockFit], links: &[&[Precedence]]) -> ClockErrors {
    let of_link = |link: &&[Precedence]| {
        let (lower, higher) = link[0].pair();
        let [a, b] = [lower, higher].map(|clock| &fits[clock as usize]);
        let [of_a, of_b] = [lower, higher].map(|clock| spans[clock as usize].active);
        let span = (a.job(of_a.0).max(b.job(of_b.0)), a.job(of_a.1).min(b.job(of_b.1)));
        let transits = |from: u32, sender: &ClockFit, receiver: &ClockFit| {
            let transit = |one: &Precedence| {
                let sent = sender.job(one.before);
                (sent, receiver.job(one.after) - sent)
            };
            let mut transits =
                Vec::from_iter(link.iter().filter(|one| one.from == from).map(transit));
            transits.sort_by(|a, b| a.0.total_cmp(&b.0));
            transits
        };
        let (out, back) = (transits(lower, a, b), transits(higher, b, a));
        let mut pair = Pair { clocks: [a, b], span, fitted: Vec::new() };
        pair.fitted = out.iter().chain(&back).map(|&(time, _)| (time, pair.offset(time))).collect();
        pair.fitted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (ahead, behind) = (pair.most_ahead(&out, &back), pair.most_ahead(&back, &out));
        [(lower, higher, ahead), (higher, lower, behind)]
    };
    let bounds = links.par_iter().flat_map_iter(of_link).filter(|bound| bound.2.is_finite());
    let mut bounds: Vec<_> = bounds.map(|(a, b, ns)| (a, b, ns.ceil() as u64)).collect();
    bounds.sort_by_key(|bound| bound.2);
    let mut kept = vec![[0; 2]; fits.len()];
    bounds.retain(|&(a, b, _)| {
        kept[a as usize][0] += 1;
        kept[b as usize][1] += 1;
        kept[a as usize][0].min(kept[b as usize][1]) <= MOST_FOR_ONE
    });
    ClockErrors::new(fits.len(), bounds)
}

struct Pair<'a> {
    clocks: [&'a ClockFit; 2],
    /// The job times in which both take part in exchanges.
    span: (f64, f64),
    /// The time of each transit, and the [`Pair::offset`] then.
    fitted: Vec<(f64, f64)>,
}

impl Pair<'_> {
    /// The bound for the receiver of `transits`. Few anchors are quick messages far apart, and many
    /// are slower ones close together. Each choice gives a bound, and the best holds.
    fn most_ahead(&self, transits: &[Transit], opposite: &[Transit]) -> f64 {
        // Messages that still arrive too early prove that the fit has missed a change.
        let missed = -transits.iter().chain(opposite).map(|transit| transit.1).fold(0.0, f64::min);
        let mut best = f64::INFINITY;
        for size in (0..=(transits.len() / 8).max(1).ilog2()).rev().map(|bits| 1 << bits) {
            let anchors = quickest(transits, size);
            if anchors.iter().any(|anchor| anchor.1 >= best) {
                break;
            }
            best = best.min(self.through(&anchors, transits, &quickest(opposite, size)));
        }
        best.max(0.0) + 2.0 * missed
    }

    fn through(&self, anchors: &[Transit], transits: &[Transit], opposite: &[Transit]) -> f64 {
        let (Some(&first), Some(&last)) = (anchors.first(), anchors.last()) else {
            return f64::INFINITY;
        };
        let between = anchors.windows(2).map(|two| {
            let gap = two[1].0 - two[0].0;
            let inside = [0.25, 0.5, 0.75].map(|share| two[0].0 + share * gap);
            let deviation = self.deviation([two[0].0, two[1].0], &inside);
            two[0].1.max(two[1].1) + deviation + self.bend(two[0].0, gap) * gap / 2.0
        });
        let ends = [
            self.beyond(first, self.span.0.min(first.0), transits, opposite),
            self.beyond(last, self.span.1.max(last.0), transits, opposite),
        ];
        between.chain(ends).fold(f64::NEG_INFINITY, f64::max)
    }

    /// From the outermost anchor to `end`. The error may be growing there, as steeply as a message
    /// the other way, further in, allows. A slower message further out may bound it better.
    fn beyond(&self, anchor: Transit, end: f64, transits: &[Transit], opposite: &[Transit]) -> f64 {
        let (time, took) = anchor;
        let distance = (end - time).abs();
        let is_further_in = |&&(then, _): &&Transit| {
            (then - time) * (end - time) < 0.0 && (then - time).abs() <= 16.0 * distance
        };
        let growths = opposite.iter().filter(is_further_in).map(|&(then, back)| {
            let gap = (then - time).abs();
            let slope = (took + back).max(0.0) / gap + self.bend(time.min(then), gap);
            slope * distance + self.deviation([then, time], &[(time + end) / 2.0, end])
        });
        let slope = growths.fold(2.0 * MOST_DRIFT * distance, f64::min) / distance.max(1.0) + SLEW;
        let bend = self.bend(time.min(end), distance);
        let further_out = transits.iter().filter(|(then, _)| (then - time) * (end - time) > 0.0);
        let by_way_of = further_out.map(|&(then, slower)| {
            took.max(slower) + bend * (then - time).abs() / 2.0 + slope * (end - then).abs()
        });
        by_way_of.fold(took + slope * distance, f64::min)
    }

    /// The fitted offset between the two clocks, at a job time.
    fn offset(&self, job: f64) -> f64 {
        let shift = |clock: &ClockFit| clock.shift(job - clock.shift(job - clock.0[0].1));
        shift(self.clocks[0]) - shift(self.clocks[1])
    }

    /// How far the fit is, at `times` and the transits among them, from its own straight line
    /// through two other times.
    fn deviation(&self, [from, to]: [f64; 2], times: &[f64]) -> f64 {
        let (start, end) = (self.offset(from), self.offset(to));
        let line = |time: f64| start + (end - start) * (time - from) / (to - from);
        let earliest = times.iter().copied().fold(from.min(to), f64::min);
        let latest = times.iter().copied().fold(from.max(to), f64::max);
        let later = &self.fitted[self.fitted.partition_point(|transit| transit.0 < earliest)..];
        let transits = later.iter().copied().take_while(|transit| transit.0 <= latest);
        let points = times.iter().map(|&time| (time, self.offset(time))).chain(transits);
        points.map(|(time, offset)| (offset - line(time)).abs()).fold(0.0, f64::max)
    }

    /// How much the pair's drift changes in and around the `gap` that begins at `time`.
    fn bend(&self, time: f64, gap: f64) -> f64 {
        let offset = |step: i32| {
            let job = (time + gap * f64::from(step)).min(self.span.1).max(self.span.0);
            (job, self.offset(job))
        };
        let offsets = [-2, -1, 0, 1, 2, 3].map(offset);
        let steps = offsets.windows(2).filter(|two| two[1].0 - two[0].0 > gap / 4.0);
        let drifts = steps.map(|two| (two[1].1 - two[0].1) / (two[1].0 - two[0].0));
        let least = drifts.clone().fold(f64::INFINITY, f64::min);
        let most = drifts.fold(f64::NEG_INFINITY, f64::max);
        (most - least).max(0.0) + WANDER
    }
}

/// The quickest of every `size` transits.
fn quickest(transits: &[Transit], size: usize) -> Vec<Transit> {
    let (whole, rest) = transits.split_at((transits.len() / size).saturating_sub(1) * size);
    let chunks = whole.chunks(size).chain([rest]);
    chunks.filter_map(|chunk| chunk.iter().copied().min_by(|a, b| a.1.total_cmp(&b.1))).collect()
}
