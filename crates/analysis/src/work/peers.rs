//! How much more a group works than its peers, and the changes that take that away.
//!
//! Where peers run a piece as often as the group does, its instances are held against those of
//! the median peer: the shortest against the shortest, and so on up. That finds a rank that is slow
//! throughout, one that is slow for a while and one that stalls, and leaves alone the steps that are
//! long on all ranks. The pieces that most peers lack are then compared as a sum, too.

use super::chance::{variance_between, variance_by_length};
use super::on_demand;
use crate::replay::{Change, Changes};
use rankscope_model::stream::GroupIndex;
use rankscope_model::work::{Histogram, Piece, PieceIndex, Row, WorkProfile};
use rankscope_model::{Model, median};
use rustc_hash::FxHashSet;

/// Counts that differ by this share, and one, are the same. Scaled ones are less exact.
const SAME_COUNT: f64 = 0.02;
const SAME_SCALED_COUNT: f64 = 0.15;
/// An operation that follows the one before this closely was ready while that one ran. How long it
/// took to get ready cannot be seen.
const QUEUED_NS: f64 = 100_000.0;
/// Of the run.
const NEGLIGIBLE: f64 = 0.01;
/// Of a sum, and of Kolmogorov and Smirnov's distance. Chance passes either about once in 10,000 times.
const DEVIATIONS: f64 = 3.7;
const DISTANCE: f64 = 2.2;
const RECURRING: f64 = 3.0;
const SHORTEST_SHIFT_NS: f64 = 1000.0;
/// The sums are compared with those of this many peers at most.
const SAMPLED_PEERS: usize = 31;

pub struct Peers<'a> {
    work: &'a WorkProfile,
    is_window: bool,
    /// Those that have threads, and those that have a GPU.
    sides: [Vec<GroupIndex>; 2],
    /// By piece. None if none of them has it, or if its instances cannot be compared.
    usual: Vec<Option<Usual<'a>>>,
    /// The pieces that go to whoever is free, each with the usual length of an instance.
    on_demand: Vec<(PieceIndex, f64)>,
}

/// Of the peers that run a piece equally often.
#[derive(Clone, Copy)]
struct Usual<'a> {
    /// The median one's.
    times: &'a Histogram,
    /// Of one instance, by chance.
    variance: f64,
    holders: usize,
    /// Most of the peers are among them.
    is_common: bool,
}

/// A group's work beyond its peers'.
#[derive(Clone, Default)]
pub struct Excess {
    pub total_ns: f64,
    /// The part in pieces that the peers have too.
    pub shared_ns: f64,
    /// The pieces that no other group has, and its time in them.
    pub own_pieces: Vec<PieceIndex>,
    pub own_ns: f64,
    /// The part in pieces that ran only once or twice.
    pub once_ns: f64,
    /// The part in pieces whose instances are longer throughout, and not only at the top.
    shifted_ns: f64,
    /// That of the total, by chance alone.
    variance: f64,
    changes: Vec<(PieceIndex, Change)>,
}

impl Excess {
    /// The part in kernels and between operations. `group` is the one whose excess this is.
    pub fn on_gpu_ns(&self, work: &WorkProfile, group: GroupIndex) -> f64 {
        let saved = |(piece, change): &(PieceIndex, Change)| {
            let times = &work.row(group, *piece).filter(|row| work.piece(row).is_on_gpu())?.times;
            Some(times.total_ns() - Change::total_ns(std::slice::from_ref(change), times))
        };
        self.changes.iter().filter_map(saved).sum()
    }

    /// Some rank is always the unluckiest. Either test alone may miss a real excess: the first where the
    /// peers' instances vary widely, as after a slow first step, and the second where only some are long.
    pub fn is_beyond_chance(&self) -> bool {
        // The peer that it is held against has its own luck.
        self.total_ns >= DEVIATIONS * (2.0 * self.variance).sqrt()
            || self.shifted_ns >= self.total_ns / 2.0
    }
}

/// Makes `groups` as fast as all the others.
pub fn mend(model: &Model, groups: &[GroupIndex]) -> Changes {
    let mended = FxHashSet::from_iter(groups.iter().copied());
    let peers = Peers::of(model, |group| !mended.contains(&group));
    let mut changes = Changes::default();
    for &group in groups {
        for (piece, change) in peers.excess(group).changes {
            changes.entry((group, piece)).or_default().push(change);
        }
    }
    for &(piece, usual_ns) in &peers.on_demand {
        changes.extend(on_demand::mend(peers.work, piece, usual_ns, &mended));
    }
    changes
}

impl<'a> Peers<'a> {
    pub fn of(model: &'a Model, is_peer: impl Fn(GroupIndex) -> bool) -> Self {
        let work = model.work();
        let members =
            Vec::from_iter((0..work.groups.len() as GroupIndex).filter(|&it| is_peer(it)));
        let mut holders = vec![Vec::new(); work.pieces.len()];
        for row in members.iter().flat_map(|&group| &work.groups[group as usize]) {
            holders[row.piece as usize].push(&row.times);
        }
        let on_demand = on_demand::pieces(work).into_iter().filter_map(|piece| {
            let means = holders[piece as usize].iter().map(|times| times.mean_ns() as u64);
            Some((piece, median(means)? as f64))
        });
        let on_demand = on_demand.collect();
        let has_threads = |&it: &GroupIndex| model.global_defs().groups_beside(it).start == it;
        let has_gpu = |&it: &GroupIndex| {
            work.groups[it as usize].iter().any(|row| work.piece(row).is_on_gpu())
        };
        let all = || members.iter().copied();
        let sides = [all().filter(has_threads).collect(), all().filter(has_gpu).collect()];
        let is_window = model.world.window.is_some();
        let mut peers = Self { work, is_window, sides, usual: Vec::new(), on_demand };

        for (piece, mut alike) in work.pieces.iter().zip(holders) {
            let holders = alike.len();
            let count = median(alike.iter().map(|times| times.count().round() as u64));
            alike.retain(|times| peers.is_same_count(times.count(), count.unwrap_or(0) as f64));
            alike.sort_by(|a, b| a.mean_ns().total_cmp(&b.mean_ns()));
            let is_common = 2 * alike.len() > peers.sides[usize::from(piece.is_on_gpu())].len();
            let variance = median(alike.iter().map(|times| times.variance() as u128));
            let usual = variance.filter(|_| !is_cut_by_chance(work, piece)).map(|variance| {
                let times = alike[(alike.len() - 1) / 2];
                let variance = (variance as f64).min(variance_between(&alike));
                Usual { times, variance, holders, is_common }
            });
            peers.usual.push(usual);
        }
        peers
    }

    fn is_same_count(&self, a: f64, b: f64) -> bool {
        let tolerance = if self.work.is_scaled { SAME_SCALED_COUNT } else { SAME_COUNT };
        (a - b).abs() <= 1.0 + tolerance * a.max(b)
    }

    /// Whether most of them run the same code.
    pub fn have_common_work(&self) -> bool {
        let common =
            self.usual.iter().flatten().filter(|it| it.is_common).map(|it| it.times.total_ns());
        common.sum::<f64>() >= NEGLIGIBLE * self.work.run_ns
    }

    pub fn excess(&self, group: GroupIndex) -> Excess {
        // A late rank's operations never queue up, so it alone shows the work between them. That
        // is no excess, unless nothing else explains why it is late.
        let evident = self.excess_with(group, false);
        match evident.total_ns >= NEGLIGIBLE * self.work.run_ns {
            true => evident,
            false => self.excess_with(group, true),
        }
    }

    fn excess_with(&self, group: GroupIndex, trusts_queued: bool) -> Excess {
        let (mut excess, mut rest, mut rest_ns) = (Excess::default(), Vec::new(), 0.0);
        for row @ Row { piece, times } in &self.work.groups[group as usize] {
            let usual = self.usual[*piece as usize];
            if let Some(&(_, usual_ns)) = self.on_demand.iter().find(|it| it.0 == *piece) {
                excess.total_ns += (times.total_ns() - times.count() * usual_ns).max(0.0);
                excess.variance += times.count() * times.variance();
                continue;
            }
            if usual.is_some_and(|it| it.holders == 1 && std::ptr::eq(it.times, times)) {
                excess.own_pieces.push(*piece);
                excess.own_ns += times.total_ns();
            }
            let usual = usual.filter(|it| self.is_same_count(it.times.count(), times.count()));
            let may_queue = matches!(self.work.piece(row), Piece::Gpu { .. }) && !trusts_queued;
            let extra_ns = usual.map_or(0.0, |usual| compare(&mut excess, row, usual, may_queue));
            if usual.is_none_or(|it| !it.is_common) {
                rest.push(row);
                rest_ns += times.total_ns() - extra_ns;
            }
            // Its first or last instance may lie between other calls than its peers' does.
            if let Some(usual) = usual.filter(|_| !self.work.is_scaled) {
                rest_ns -= (usual.times.count() - times.count()).max(0.0) * usual.times.mean_ns();
            }
        }
        excess.shared_ns = excess.total_ns;

        if rest_ns >= NEGLIGIBLE * self.work.run_ns
            && let Some(usual) = self.usual_rest(group, &rest)
            && let usual_ns = self.in_as_many_steps(usual, &rest)
            && usual_ns < rest_ns
        {
            let once = rest.iter().filter(|row| row.times.count() < RECURRING);
            excess.once_ns +=
                once.map(|row| row.times.total_ns()).sum::<f64>().min(rest_ns - usual_ns);
            excess.total_ns += rest_ns - usual_ns;
            excess.variance += usual.variance.midpoint(Sum::of(&rest).variance) as f64;
            let change =
                match rest.iter().any(|row| is_cut_by_chance(self.work, self.work.piece(row))) {
                    true => Change::Scale(usual_ns / rest_ns),
                    false => Change::AtMost(cap(&rest, &excess.changes, rest_ns - usual_ns)),
                };
            excess.changes.extend(rest.iter().map(|row| (row.piece, change.clone())));
        }
        excess
    }

    /// A window's edges may leave a group one instance more than its peers.
    fn in_as_many_steps(&self, usual: Sum, own: &[&Row]) -> f64 {
        let recurring =
            Vec::from_iter(own.iter().copied().filter(|row| row.times.count() >= RECURRING));
        let has_one_more = self.is_window && Sum::of(&recurring).instances == usual.instances + 1;
        usual.total_ns as f64 * if has_one_more { 1.0 + 1.0 / usual.instances as f64 } else { 1.0 }
    }

    /// The median peer's sum of what it does in place of the group's `own` rows.
    fn usual_rest(&self, group: GroupIndex, own: &[&Row]) -> Option<Sum> {
        let work = self.work;
        let sites = own.iter().filter_map(|it| work.piece(it).sites());
        let sites = FxHashSet::from_iter(sites.flatten());
        let is_rest = |row: &&Row| {
            work.row(group, row.piece).is_none() || own.iter().any(|it| it.piece == row.piece)
        };
        let is_near = |row: &Row| {
            work.piece(row).sites().is_none_or(|ends| ends.iter().any(|end| sites.contains(end)))
        };
        let (is_on_gpu, instances) =
            (own.iter().all(|it| work.piece(it).is_on_gpu()), Sum::of(own).instances);
        let peers = &self.sides[usize::from(is_on_gpu)];
        let sampled = peers.iter().step_by(peers.len() / SAMPLED_PEERS + 1);
        let sampled = sampled.filter(|&&peer| peer != group).map(|&peer| {
            let mut rest = Vec::from_iter(work.groups[peer as usize].iter().filter(is_rest));
            let all = Sum::of(&rest);
            rest.retain(|row| is_near(row));
            // The group may sit out a phase, which then says nothing of its work in another.
            let near = Sum::of(&rest);
            let sits_out =
                near.instances.abs_diff(instances) < all.instances.abs_diff(instances) / 2;
            if sits_out && near.total_ns >= all.total_ns / 4 { near } else { all }
        });
        median(sampled)
    }
}

/// Of several rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sum {
    total_ns: u64,
    variance: u128,
    /// Of those rows that hold a good part of it.
    instances: u64,
}

impl Sum {
    fn of(rows: &[&Row]) -> Self {
        let times = || rows.iter().map(|row| &row.times);
        let total_ns: f64 = times().map(Histogram::total_ns).sum();
        let variance: f64 = times().map(|it| it.variance() * it.count()).sum();
        let large = times().filter(|it| it.total_ns() >= total_ns / 20.0);
        let instances: f64 = large.map(Histogram::count).sum();
        Self { total_ns: total_ns as u64, variance: variance as u128, instances: instances as u64 }
    }
}

/// Whether one of its ends is a poll that is made in passing, and succeeds whenever a message comes.
pub fn is_cut_by_chance(work: &WorkProfile, piece: &Piece) -> bool {
    piece.sites().into_iter().flatten().any(|site| work.overlapped_polls.contains(&site))
}

/// The length to which the longest instances of `rows` must be cut, after `changes`, to save so much.
fn cap(rows: &[&Row], changes: &[(PieceIndex, Change)], saving_ns: f64) -> f64 {
    let mut instances = Vec::new();
    for Row { piece, times } in rows {
        let change = changes.iter().find(|it| it.0 == *piece);
        let length = |mean| change.map_or(mean, |(_, change)| change.apply(mean));
        instances.extend(times.buckets().iter().map(|it| (length(it.mean_ns()), it.count)));
    }
    instances.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut count, mut total, mut cap) = (0.0, 0.0, 0.0);
    for (length, more) in instances {
        if count > 0.0 && cap >= length {
            break;
        }
        (count, total) = (count + more, total + more * length);
        cap = (total - saving_ns) / count;
    }
    cap.max(0.0)
}

/// Adds a piece's excess, and returns it.
fn compare(excess: &mut Excess, Row { piece, times }: &Row, usual: Usual, may_queue: bool) -> f64 {
    if times.mean_ns() <= usual.times.mean_ns() {
        return 0.0;
    }
    let (count, mut below, mut extra_ns, mut factors) = (times.count(), 0.0, 0.0, Vec::new());
    for bucket in times.buckets() {
        let (own, above) = (bucket.mean_ns(), below + bucket.count / count);
        let theirs = usual.times.mean_between(below, above);
        let target = if may_queue && theirs < QUEUED_NS { own } else { theirs.min(own) };
        extra_ns += bucket.count * (own - target);
        factors.push((bucket.number, if own > 0.0 { target / own } else { 1.0 }));
        below = above;
    }
    excess.total_ns += extra_ns;
    excess.once_ns += if count < RECURRING { extra_ns } else { 0.0 };
    excess.variance +=
        (count * usual.variance).min(variance_by_length(times.buckets(), usual.times.buckets()));
    excess.shifted_ns += if is_shifted(times, usual.times) { extra_ns } else { 0.0 };
    excess.changes.push((*piece, Change::ByLength(factors)));
    extra_ns
}

/// Whether some tenth of `own` is longer than a tenth of `usual` that lies far higher up.
fn is_shifted(own: &Histogram, usual: &Histogram) -> bool {
    let count = own.count().min(usual.count());
    let further = (DISTANCE * (2.0 / count).sqrt()).min(0.6);
    // The buckets blur small differences, and few instances prove only a large one.
    let margin = 1.02 + 2.0 / count;
    let tenths = (0..10).map(|tenth| f64::from(tenth) / 10.0).filter(|from| from + further <= 0.9);
    tenths.into_iter().any(|from| {
        let theirs = usual.mean_between(from + further, from + further + 0.1);
        own.mean_between(from, from + 0.1) > margin * theirs + SHORTEST_SHIFT_NS
    })
}
