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
}

impl Link {
    /// `bounds` are all of one pair, in order. `life` is how long their clocks were recorded.
    pub fn fit(bounds: &[Precedence], life: f64) -> Self {
        let (sides, mut pieces) = (sides_of(bounds), Vec::new());
        cut(bounds, sides, FEWEST_IN_PIECE.max((bounds.len() / 2).isqrt()), &mut pieces);
        let (lower, higher) = bounds[0].pair();
        let room = pieces.iter().map(|piece| piece.room.abs()).sum::<f64>() / pieces.len() as f64;
        let pauses = bounds.windows(2).map(|two| two[1].time() - two[0].time());
        let unseen =
            pauses.fold(life - (bounds[bounds.len() - 1].time() - bounds[0].time()), f64::max);
        // Running along one side is right only if the receiver is there first, and waits.
        let waits = bounds.iter().filter(|bound| f64::from(bound.waited) > NO_WAIT).count();
        let one_sided = if 2 * waits > bounds.len() { 1e11 } else { 1e16 };
        let doubt = room.min(one_sided) + unseen * MOST_DRIFT / 100.0;
        Self {
            lower: lower as usize,
            higher: higher as usize,
            sides,
            doubt,
            knots: join(pieces, sides),
        }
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
    /// partner waits for arrive at once. Each side pulls by the shortest wait that it has seen.
    fn fit(bounds: &[Precedence]) -> Self {
        let even = Self::pulled(bounds, 0.5);
        let pull = |is_ceiling| {
            let side = bounds.iter().filter(|bound| bound.is_ceiling() == is_ceiling);
            side.map(|bound| f64::from(bound.waited)).fold(even.room, f64::min).max(NO_WAIT)
        };
        if even.room <= NO_WAIT || even.room.is_infinite() {
            return even;
        }
        let uneven = Self::pulled(bounds, pull(true) / (pull(true) + pull(false)));
        if uneven.room >= 0.0 { uneven } else { even }
    }

    /// `share` of the pull is the ceiling's.
    fn pulled(bounds: &[Precedence], share: f64) -> Self {
        let (first, last) = (bounds[0].time(), bounds[bounds.len() - 1].time());
        let middle = (first + last) / 2.0;
        let share = match sides_of(bounds) {
            Sides::Both => share,
            one => f64::from(one == Sides::Ceiling),
        };
        // The lowest ceiling and the highest floor along a slope: their heights at the middle, and
        // how far from there they are.
        let tightest = |slope: f64| {
            let (mut ceiling, mut floor) = ((f64::INFINITY, 0.0), (f64::NEG_INFINITY, 0.0));
            for bound in bounds {
                let lever = bound.time() - middle;
                let height = bound.offset() - slope * lever;
                match bound.is_ceiling() {
                    true if height < ceiling.0 => ceiling = (height, lever),
                    false if height > floor.0 => floor = (height, lever),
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
        let ((ceiling, _), (floor, _)) = tightest(slope);
        let room = ceiling - floor;
        let height = match sides_of(bounds) {
            Sides::Both => floor + share * room,
            Sides::Ceiling => ceiling,
            Sides::Floor => floor,
        };
        Self { ends: [first, last].map(|time| (time, height + slope * (time - middle))), room }
    }
}

/// The surest pieces are placed first, and the others as near to their own place as a clock can
/// drift from those. Or a loose piece would stretch the durations around it.
fn join(pieces: Vec<Piece>, sides: Sides) -> Vec<(f64, f64)> {
    let mut ends = Vec::from_iter(pieces.iter().flat_map(|piece| {
        piece.ends.map(|(time, offset)| match sides {
            Sides::Both => (piece.room, time, offset),
            Sides::Ceiling => (offset, time, offset),
            Sides::Floor => (-offset, time, offset),
        })
    }));
    ends.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut placed = BTreeMap::<i64, f64>::new();
    for (_, time, offset) in ends {
        let time = time as i64;
        let neighbours =
            placed.range(..=time).next_back().into_iter().chain(placed.range(time..).next());
        let offset = neighbours.fold(offset, |offset, (&then, &there)| {
            let reach = MOST_DRIFT * time.abs_diff(then) as f64;
            offset.clamp(there - reach, there + reach)
        });
        placed.insert(time, offset);
    }
    placed.into_iter().map(|(time, offset)| (time as f64, offset)).collect()
}
