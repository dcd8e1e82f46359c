//! How wrong the fit can be, whatever way it was made.
//!
//! If a message seems to take 3 us, its receiver's clock is at most 3 us ahead of its sender's at
//! that moment. Between such moments, the error can grow only as far as the drift changes.

use super::placement::Placement;
use super::precedence::Precedence;
use super::{Life, MOST_DRIFT};
use rankscope_trace::ClockErrors;
use rayon::prelude::*;

/// By how much two clocks' drift may change between two samples, beyond what the fit shows.
const WANDER: f64 = 1e-6;
/// Each clock keeps this many of its best bounds in each direction, for the search through them.
const MOST_FOR_ONE: usize = 16;

/// When a message was sent, in world time, and how long it seems to have taken.
type Flight = (f64, f64);

/// `links` holds the precedences of each pair.
pub fn errors(lives: &[Life], placed: &[Placement], links: &[&[Precedence]]) -> ClockErrors {
    let of_link = |link: &&[Precedence]| {
        let (lower, higher) = link[0].pair();
        let [a, b] = [lower, higher].map(|clock| &placed[clock as usize]);
        let [of_a, of_b] = [lower, higher].map(|clock| lives[clock as usize].active);
        let span = (a.world(of_a.0).max(b.world(of_b.0)), a.world(of_a.1).min(b.world(of_b.1)));
        let flights = |from: u32, sender: &Placement, receiver: &Placement| {
            let flight = |one: &Precedence| {
                let sent = sender.world(one.before);
                (sent, receiver.world(one.after) - sent)
            };
            let mut flights =
                Vec::from_iter(link.iter().filter(|one| one.from == from).map(flight));
            flights.sort_by(|a, b| a.0.total_cmp(&b.0));
            flights
        };
        let (out, back) = (flights(lower, a, b), flights(higher, b, a));
        let pair = Pair { clocks: [a, b], span };
        [
            (lower, higher, pair.most_ahead(&out, &back)),
            (higher, lower, pair.most_ahead(&back, &out)),
        ]
    };
    let bounds = links.par_iter().flat_map_iter(of_link).filter(|bound| bound.2.is_finite());
    let mut bounds: Vec<_> = bounds.map(|(a, b, ns)| (a, b, ns.ceil() as u64)).collect();
    bounds.sort_by_key(|bound| bound.2);
    let mut kept = vec![[0; 2]; placed.len()];
    bounds.retain(|&(a, b, _)| {
        kept[a as usize][0] += 1;
        kept[b as usize][1] += 1;
        kept[a as usize][0].min(kept[b as usize][1]) <= MOST_FOR_ONE
    });
    ClockErrors::new(placed.len(), bounds)
}

struct Pair<'a> {
    clocks: [&'a Placement; 2],
    /// The world times in which both take part in exchanges.
    span: (f64, f64),
}

impl Pair<'_> {
    /// The bound for the receiver of `flights`. Few anchors are quick messages far apart, and many
    /// are slower ones close together. Each choice gives a bound, and the best holds.
    fn most_ahead(&self, flights: &[Flight], opposite: &[Flight]) -> f64 {
        // Messages that still arrive too early prove that the fit has missed a change.
        let missed = -flights.iter().chain(opposite).map(|flight| flight.1).fold(0.0, f64::min);
        let sizes =
            (0..).map(|step| 1 << step).take_while(|&size| size == 1 || size * 8 <= flights.len());
        let bounds =
            sizes.map(|size| self.through(&quickest(flights, size), &quickest(opposite, size)));
        bounds.fold(f64::INFINITY, f64::min).max(0.0) + 2.0 * missed
    }

    fn through(&self, anchors: &[Flight], opposite: &[Flight]) -> f64 {
        let (Some(&first), Some(&last)) = (anchors.first(), anchors.last()) else {
            return f64::INFINITY;
        };
        let between = anchors.windows(2).map(|two| {
            let gap = two[1].0 - two[0].0;
            two[0].1.max(two[1].1) + self.bend(two[0].0, gap) * gap / 2.0
        });
        let ends = [
            self.beyond(first, self.span.0.min(first.0), opposite),
            self.beyond(last, self.span.1.max(last.0), opposite),
        ];
        between.chain(ends).fold(f64::NEG_INFINITY, f64::max)
    }

    /// From the outermost anchor to `end`. The error may be growing there, as steeply as a message
    /// the other way, further in, allows.
    fn beyond(&self, (time, took): Flight, end: f64, opposite: &[Flight]) -> f64 {
        let distance = (end - time).abs();
        let further_in = opposite.iter().filter(|flight| (flight.0 - time) * (end - time) < 0.0);
        let slopes = further_in.filter(|flight| (flight.0 - time).abs() <= 16.0 * distance).map(
            |&(then, back)| {
                let gap = (then - time).abs();
                (took + back).max(0.0) / gap + self.bend(time.min(then), gap)
            },
        );
        took + slopes.fold(2.0 * MOST_DRIFT, f64::min) * distance
    }

    /// How much the pair's drift changes in and around the `gap` that begins at `time`.
    fn bend(&self, time: f64, gap: f64) -> f64 {
        let offset = |step: i32| {
            let world = (time + gap * f64::from(step)).min(self.span.1).max(self.span.0);
            let [a, b] =
                self.clocks.map(|clock| clock.shift(world - clock.shift(world - clock.0[0].1)));
            (world, a - b)
        };
        let offsets = [-2, -1, 0, 1, 2, 3].map(offset);
        let steps = offsets.windows(2).filter(|two| two[1].0 - two[0].0 > gap / 4.0);
        let drifts = steps.map(|two| (two[1].1 - two[0].1) / (two[1].0 - two[0].0));
        let (least, most) = drifts
            .fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), drift| {
                (least.min(drift), most.max(drift))
            });
        (most - least).max(0.0) + WANDER
    }
}

/// The quickest of every `size` flights.
fn quickest(flights: &[Flight], size: usize) -> Vec<Flight> {
    let (whole, rest) = flights.split_at((flights.len() / size).saturating_sub(1) * size);
    let chunks = whole.chunks(size).chain([rest]);
    chunks.filter_map(|chunk| chunk.iter().copied().min_by(|a, b| a.1.total_cmp(&b.1))).collect()
}
