//! The offset between two clocks that have exchanged messages, over time.
//!
//! Messages one way put a ceiling on it, and messages the other way a floor. The run is cut into
//! pieces, and in each the offset is the straight line with the most room between the two.

use super::precedence::Precedence;
use super::{MOST_DRIFT, curve};
use std::collections::BTreeMap;

/// A piece has at least this many bounds on each side, unless no straight line fits between them.
const FEWEST_IN_PIECE: usize = 16;
/// A receive that is shorter than this found its message there.
const NO_WAIT: f64 = 5_000.0;
/// A slope must gain this share of what it moves a piece's ends, or the evidence for it is noise.
const RELUCTANCE: f64 = 0.02;
/// One side is taken for the tight one if the other scatters this many times as widely.
const TIGHTER: f64 = 16.0;
/// At least this many of a side's bounds show its scatter. The line itself rests on two.
const FEWEST_FOR_SCATTER: usize = 6;
/// A clock's own jitter. Less scatter than this says nothing.
const LEAST_SCATTER: f64 = 50.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Sides {
    Both,
    Ceiling,
    Floor,
}

pub struct Link {
    pub lower: usize,
    pub higher: usize,
    /// With one side only, the offset runs along that side.
    pub sides: Sides,
    /// About how wrong the offset may be, to choose between links.
    pub doubt: f64,
    /// The lower clock's time, and the offset.
    knots: Vec<(f64, f64)>,
}

struct Piece {
    ends: [(f64, f64); 2],
    /// Between floor and ceiling. Infinite if one is missing.
    room: f64,
    /// Less than the room, where that is partly uncertainty, or one side is known to be the tight one.
    doubt: f64,
}

impl Link {
    /// `bounds` are all of one pair, in order. `span` is how long their clocks were recorded.
    pub fn fit(bounds: &[Precedence], span: f64) -> Self {
        let (sides, mut pieces) = (sides_of(bounds), Vec::new());
        cut(bounds, sides, FEWEST_IN_PIECE.max((bounds.len() / 2).isqrt()), &mut pieces);
        let (lower, higher) = bounds[0].pair();
        let room = pieces.iter().map(|piece| piece.doubt.abs()).sum::<f64>() / pieces.len() as f64;
        let pauses = bounds.windows(2).map(|two| two[1].time() - two[0].time());
        let unseen =
            pauses.fold(span - (bounds[bounds.len() - 1].time() - bounds[0].time()), f64::max);
        // Running along one side is right only if the receiver is there first, and waits.
        let waits = bounds.iter().filter(|bound| f64::from(bound.waited) > NO_WAIT).count();
        let one_sided = if 2 * waits > bounds.len() { 1e11 } else { 1e16 };
        let doubt = room.min(one_sided) + unseen * MOST_DRIFT / 100.0;
        let knots = join(pieces, sides);
        Self { lower: lower as usize, higher: higher as usize, sides, doubt, knots }
    }

    /// The other clock's time when `clock` shows `time`.
    pub fn across(&self, clock: usize, time: f64) -> f64 {
        if clock == self.lower {
            return time + self.offset(time);
        }
        (0..4).fold(time - self.knots[0].1, |lower, _| time - self.offset(lower))
    }

    /// Beyond the last knot, it changes as it did over an equal stretch before. The first likewise.
    fn offset(&self, time: f64) -> f64 {
        let nearest = time.clamp(self.knots[0].0, self.knots[self.knots.len() - 1].0);
        let within = curve::at(&self.knots, nearest);
        if nearest == time {
            within
        } else {
            2.0 * within - curve::at(&self.knots, 2.0 * nearest - time)
        }
    }
}

fn counts(bounds: &[Precedence]) -> [usize; 2] {
    let ceilings = bounds.iter().filter(|bound| bound.is_ceiling()).count();
    [ceilings, bounds.len() - ceilings]
}

fn sides_of(bounds: &[Precedence]) -> Sides {
    match counts(bounds) {
        [_, 0] => Sides::Ceiling,
        [0, _] => Sides::Floor,
        _ => Sides::Both,
    }
}

/// A stretch of a two-sided link that has one side only gets no piece.
fn cut(bounds: &[Precedence], sides: Sides, fewest: usize, pieces: &mut Vec<Piece>) {
    let halves = <[_; 2]>::from(bounds.split_at(bounds.len() / 2));
    let is_plenty = |half: &&[Precedence]| match sides {
        Sides::Both => counts(half).iter().all(|&count| count >= fewest),
        _ => half.len() >= fewest,
    };
    if !halves.iter().all(is_plenty) {
        let piece = Piece::fit(bounds);
        if piece.room >= 0.0 || halves.iter().all(|half| sides_of(half) != sides) {
            return pieces.push(piece);
        }
    }
    for half in halves.into_iter().filter(|half| sides_of(half) == sides) {
        cut(half, sides, fewest, pieces);
    }
}

impl Piece {
    /// The middle of the room is the best guess only if both sides are equally tight. A rank that
    /// is always late finds its messages waiting, so those say little, while the messages that its
    /// partner waits for arrive at once. So each side pulls by the shortest wait that it has seen.
    ///
    /// Further from a late rank both ends wait, but one of them for a third. Its bounds then scatter
    /// as the ranks' work does, and the other's only as the network does.
    fn fit(bounds: &[Precedence]) -> Self {
        let even = Self::pulled(bounds, 0.5);
        let room = even.doubt;
        if room <= NO_WAIT || room.is_infinite() {
            return even;
        }
        let sides =
            <[Vec<Precedence>; 2]>::from(bounds.iter().partition(|bound| bound.is_ceiling()));
        let [ceiling, floor] = sides.each_ref().map(|side| {
            side.iter().map(|bound| f64::from(bound.waited)).fold(room, f64::min).max(NO_WAIT)
        });
        let is_even = ceiling.max(floor) < 4.0 * ceiling.min(floor);
        let (latency, sure) = (NO_WAIT / 2.0 / room, room / TIGHTER);
        let (share, doubt) = match sides.each_ref().map(|side| scatter(side).filter(|_| is_even)) {
            [Some(above), Some(below)] if above * TIGHTER < below => (1.0 - latency, sure),
            [Some(above), Some(below)] if below * TIGHTER < above => (latency, sure),
            _ => (ceiling / (ceiling + floor), room),
        };
        let uneven = Self::pulled(bounds, share);
        if uneven.room >= 0.0 { Self { doubt, ..uneven } } else { even }
    }

    /// `share` of the pull is the ceiling's.
    fn pulled(bounds: &[Precedence], share: f64) -> Self {
        let (first, last) = (bounds[0].time(), bounds[bounds.len() - 1].time());
        let middle = (first + last) / 2.0;
        let share = match sides_of(bounds) {
            Sides::Both => share,
            one => f64::from(one == Sides::Ceiling),
        };
        // The lowest ceiling and the highest floor along a slope: their heights at the middle,
        // how far from there they are, and their uncertainty.
        let tightest = |slope: f64| {
            let (mut ceiling, mut floor) =
                ((f64::INFINITY, 0.0, 0.0), (f64::NEG_INFINITY, 0.0, 0.0));
            for bound in bounds {
                let lever = bound.time() - middle;
                let height = bound.offset() - slope * lever;
                match bound.is_ceiling() {
                    true if height < ceiling.0 => ceiling = (height, lever, bound.uncertainty),
                    false if height > floor.0 => floor = (height, lever, bound.uncertainty),
                    _ => {}
                }
            }
            (ceiling, floor)
        };
        // The room is concave in the slope, so bisection finds its peak.
        let (mut slope, mut step) = (0.0f64, MOST_DRIFT / 2.0);
        while step * (last - first) > 1.0 {
            let (ceiling, floor) = tightest(slope);
            let gain = (1.0 - share) * floor.1 - share * ceiling.1;
            slope += step.copysign(gain - (RELUCTANCE * (last - first)).copysign(slope));
            step /= 2.0;
        }
        let ((ceiling, _, above), (floor, _, below)) = tightest(slope);
        let (likely_ceiling, likely_floor) = (ceiling - f64::from(above), floor + f64::from(below));
        let (room, likely_room) = (ceiling - floor, likely_ceiling - likely_floor);
        let height = match sides_of(bounds) {
            Sides::Both if room < 0.0 => floor + share * room,
            Sides::Both => (likely_floor + share * likely_room).max(floor).min(ceiling),
            Sides::Ceiling => likely_ceiling,
            Sides::Floor => likely_floor,
        };
        let ends = [first, last].map(|time| (time, height + slope * (time - middle)));
        Self { ends, room, doubt: likely_room }
    }
}

/// How widely one side's bounds spread from the line that they rest on, going by the nearest.
fn scatter(side: &[Precedence]) -> Option<f64> {
    side.get(2 * FEWEST_FOR_SCATTER)?;
    let line = Piece::pulled(side, 0.5).ends;
    let distance = |bound: &Precedence| (bound.offset() - curve::at(&line, bound.time())).abs();
    let mut distances = Vec::from_iter(side.iter().map(distance));
    let counted = FEWEST_FOR_SCATTER.max(side.len() / 3);
    let nearest = *distances.select_nth_unstable_by(counted - 1, f64::total_cmp).1;
    Some((nearest * side.len() as f64 / counted as f64).max(LEAST_SCATTER))
}

/// The surest pieces are fixed first, and the others as near to their own place as a clock can
/// drift from those. Or a loose piece would stretch the durations around it.
fn join(pieces: Vec<Piece>, sides: Sides) -> Vec<(f64, f64)> {
    let mut ends = Vec::from_iter(pieces.iter().flat_map(|piece| {
        piece.ends.map(|(time, offset)| match sides {
            Sides::Both => (piece.doubt, time, offset),
            Sides::Ceiling => (offset, time, offset),
            Sides::Floor => (-offset, time, offset),
        })
    }));
    ends.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut knots = BTreeMap::<i64, f64>::new();
    for (_, time, offset) in ends {
        let time = time as i64;
        let neighbours =
            knots.range(..=time).next_back().into_iter().chain(knots.range(time..).next());
        let offset = neighbours.fold(offset, |offset, (&then, &there)| {
            let reach = MOST_DRIFT * time.abs_diff(then) as f64;
            offset.clamp(there - reach, there + reach)
        });
        knots.insert(time, offset);
    }
    knots.into_iter().map(|(time, offset)| (time as f64, offset)).collect()
}
