//! From the ends of exchanges to what is known of each pair of clocks.

use super::MOST_DRIFT;
use super::sampler::ClockSample;
use rayon::prelude::*;

/// A moment on one clock that came before a moment on another.
#[derive(Clone, Copy)]
pub struct Precedence {
    pub from: u32,
    pub to: u32,
    pub before: f64,
    pub after: f64,
    /// How long the later rank had been in its call. Of several on one clock, the shortest.
    pub waited: f32,
    /// How much later than `before` that moment most likely was.
    pub uncertainty: f32,
    /// It is there to be obeyed, and is too lonely to tell how its two clocks run.
    pub is_stray: bool,
}

impl Precedence {
    /// Its two clocks, the lower first.
    pub fn pair(&self) -> (u32, u32) {
        (self.from.min(self.to), self.from.max(self.to))
    }

    /// Whether it says that the higher clock's offset is at most [`Self::offset`], or at least.
    pub fn is_ceiling(&self) -> bool {
        self.from < self.to
    }

    /// On the lower clock.
    pub fn time(&self) -> f64 {
        if self.is_ceiling() { self.before } else { self.after }
    }

    /// The higher clock's time less the lower's.
    pub fn offset(&self) -> f64 {
        if self.is_ceiling() { self.after - self.before } else { self.before - self.after }
    }

    fn contradicts(&self, opposite: &Self) -> bool {
        let round_trip = (self.after - self.before) + (opposite.after - opposite.before);
        round_trip < -MOST_DRIFT * (self.time() - opposite.time()).abs()
    }
}

/// Sorted by whether they are stray, by pair, and by time.
pub fn of(mut samples: Vec<ClockSample>) -> Vec<Precedence> {
    samples.par_sort_unstable_by_key(|sample| (sample.key, sample.clock));
    let mut all = Vec::new();
    samples.chunk_by(|a, b| a.key == b.key).for_each(|exchange| add(exchange, &mut all));
    drop(samples);
    let link = |one: &Precedence| (one.is_stray, one.pair());
    let by_time = |a: &Precedence, b: &Precedence| a.time().total_cmp(&b.time());
    all.par_sort_unstable_by(|a, b| link(a).cmp(&link(b)).then_with(|| by_time(a, b)));
    drop_impossible(&mut all);
    all
}

/// All pairs of a collective's clocks would be too many. Each is paired with the first, which is
/// the same from one collective to the next, and with the one that came last, which binds most.
fn add(exchange: &[ClockSample], all: &mut Vec<Precedence>) {
    let clocks = || exchange.chunk_by(|a, b| a.clock == b.clock).map(tightest_ends);
    let mut link = |from: Option<&ClockSample>, to: Option<Departure>, is_stray| {
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from.clock != to.clock) {
            all.push(Precedence {
                from: from.clock,
                to: to.clock,
                before: from.entered,
                after: to.left,
                waited: to.waited as f32,
                uncertainty: from.uncertainty,
                is_stray,
            });
        }
    };
    let first_contributor = clocks().find_map(|(contributor, _)| contributor);
    let first_dependent = clocks().find_map(|(_, dependent)| dependent);
    let stay = |end: &&ClockSample| (end.left - end.came()) as i64;
    let is_first =
        |end: &ClockSample| first_contributor.is_some_and(|first| first.clock == end.clock);
    let last_contributor = clocks().filter_map(|(contributor, _)| contributor).min_by_key(stay);
    for (contributor, dependent) in clocks() {
        link(first_contributor, dependent, false);
        link(contributor.filter(|end| !is_first(end)), first_dependent, false);
        link(last_contributor.filter(|end| !is_first(end)), dependent, true);
    }
}

/// When the first of one clock's dependent ends left, and the shortest stay of any. Which of them leaves
/// first is chance, so its own stay would not show that another came late.
#[derive(Clone, Copy)]
struct Departure {
    clock: u32,
    left: f64,
    waited: f64,
}

/// Of one clock's ends: the last to contribute, and the departure.
fn tightest_ends(ends: &[ClockSample]) -> (Option<&ClockSample>, Option<Departure>) {
    let contributors = ends.iter().filter(|end| end.contributes);
    let dependents = ends.iter().filter(|end| end.depends);
    let last = contributors.max_by(|a, b| a.came().total_cmp(&b.came()));
    let waited = dependents.clone().map(|end| end.left - end.came()).fold(f64::INFINITY, f64::min);
    let first = dependents.min_by(|a, b| a.left.total_cmp(&b.left));
    (last, first.map(|first| Departure { clock: first.clock, left: first.left, waited }))
}

/// A damaged time contradicts all of its neighbours in the other direction, and each of those
/// contradicts only it.
fn drop_impossible(all: &mut Vec<Precedence>) {
    let mut is_possible = Vec::with_capacity(all.len());
    for link in all.chunk_by(|a, b| (a.is_stray, a.pair()) == (b.is_stray, b.pair())) {
        let (ceilings, floors): (Vec<_>, Vec<_>) = link.iter().partition(|one| one.is_ceiling());
        let mut passed = [0usize; 2];
        for one in link {
            let side = usize::from(one.is_ceiling());
            let (opposite, at): (&[&Precedence], _) =
                ([&ceilings, &floors][side], passed[1 - side]);
            let near = &opposite[at.saturating_sub(3)..opposite.len().min(at + 3)];
            let against = near.iter().filter(|other| one.contradicts(other)).count();
            is_possible.push(2 * against <= near.len());
            passed[side] += 1;
        }
    }
    let mut is_possible = is_possible.into_iter();
    all.retain(|_| is_possible.next() == Some(true));
}
