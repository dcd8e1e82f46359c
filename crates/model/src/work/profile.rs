//! The pieces of all ranks' work, in terms on which all agree.

use super::cutter::PollsEnd;
use super::{Histogram, LocalPiece, SHORTEST_NS};
use crate::stream::{GroupIndex, SiteIndex};
use crate::{Model, Rank, RunningClock};
use rankscope_format::functions::Mode;
use rankscope_trace::{Gap, kernel_name};
use rustc_hash::{FxHashMap, FxHashSet};

/// A piece is followed if some group spends this share of the run in it.
const NOTABLE: f64 = 0.0002;
/// A loop that waits ends only when a poll finds something. Where this share of a site's runs of
/// polls end otherwise, or have compute between their polls, the program polls in passing, between stretches of work.
const ENDING_UNFINISHED: f64 = 0.1;

/// It indexes [`WorkProfile::pieces`].
pub type PieceIndex = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    /// From the end of one call to the next call.
    Host {
        from: SiteIndex,
        to: SiteIndex,
    },
    BetweenPolls(SiteIndex),
    /// From when an operation could have started on its GPU, until it did.
    Gpu {
        from: SiteIndex,
        to: SiteIndex,
    },
    Kernel(String),
}

/// One group's instances of one piece.
#[derive(Clone, Debug)]
pub struct Row {
    pub piece: PieceIndex,
    pub times: Histogram,
}

/// For one rank: each piece's place among its group's rows.
#[derive(Default)]
pub struct LocalRows {
    pub all: FxHashMap<LocalPiece, u32>,
    /// Those whose shortest instances count too.
    pub with_shortest: FxHashMap<LocalPiece, u32>,
}

pub struct WorkProfile {
    pub pieces: Vec<Piece>,
    /// By the group's index, and in the order of the pieces.
    pub groups: Vec<Vec<Row>>,
    /// The length of the run that the rows cover.
    pub run_ns: f64,
    /// The ranks' logs cover different parts of the run, so their rows are scaled to the whole.
    pub is_scaled: bool,
    /// The polls that the program makes in passing, and does not wait in.
    pub overlapped_polls: FxHashSet<SiteIndex>,
    /// Some rank takes messages as they come, so work may go to whoever is free.
    pub has_wildcards: bool,
    pub(crate) local_rows: Vec<LocalRows>,
}

impl Piece {
    /// The call sites at its ends.
    pub fn sites(&self) -> Option<[SiteIndex; 2]> {
        match *self {
            Self::Host { from, to } | Self::Gpu { from, to } => Some([from, to]),
            Self::BetweenPolls(site) => Some([site, site]),
            Self::Kernel(_) => None,
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        matches!(self, Self::Gpu { .. } | Self::Kernel(_))
    }
}

impl WorkProfile {
    pub(crate) fn of(model: &Model) -> Self {
        let defs = model.global_defs();
        let is_scaled = model.ranks.iter().any(lacks_events);
        let length = |rank| covered_ns(model, rank) as f64 * weight(rank);
        let run_ns = model.ranks.iter().map(length).fold(0.0, f64::max);
        let overlapped_polls = overlapped_polls(model);

        let mut indices = FxHashMap::<Piece, PieceIndex>::default();
        let mut groups = vec![FxHashMap::<PieceIndex, Histogram>::default(); defs.groups.len()];
        let mut local_pieces = Vec::new();
        for (index, rank) in model.ranks.iter().enumerate() {
            let (weight, mut own) = (weight(rank), Vec::new());
            let mut add = |local: LocalPiece, times: &Histogram| {
                let Some(piece) = global(model, index, local, &overlapped_polls) else { return };
                let next = indices.len() as PieceIndex;
                let piece = *indices.entry(piece).or_insert(next);
                let group = defs.group_of(index, local.device());
                groups[group as usize].entry(piece).or_default().merge(times, weight);
                own.push((local, group, piece));
            };
            rank.notes.work.pieces.entries().iter().for_each(|(local, times)| add(*local, times));
            let clock = RunningClock { rank, suspensions: &model.suspensions };
            for (local, instance) in &rank.notes.work.long {
                let mut times = Histogram::default();
                let suspended = clock.suspended(instance.start, instance.end);
                times.add(instance.duration.saturating_sub(suspended));
                add(*local, &times);
            }
            local_pieces.push(own);
        }

        // Most of a busy job's instances lie between calls that follow each other at once. Of a
        // piece that is brief on all ranks only the long ones are followed, which saves much time.
        let is_long = |times: &Histogram| times.mean_ns() >= SHORTEST_NS as f64;
        let long = groups.iter().flatten().filter(|(_, times)| is_long(times));
        let long = FxHashSet::from_iter(long.map(|(&piece, _)| piece));
        for (_, times) in groups.iter_mut().flatten().filter(|(piece, _)| !long.contains(piece)) {
            times.drop_shortest();
        }
        let is_notable = |times: &Histogram| times.measurable_ns() > NOTABLE * run_ns;
        let notable = groups.iter().flatten().filter(|(_, times)| is_notable(times));
        let notable = FxHashSet::from_iter(notable.map(|(&piece, _)| piece));
        let groups = Vec::from_iter(groups.into_iter().map(|rows| {
            let rows = rows
                .into_iter()
                .filter(|(piece, times)| notable.contains(piece) && times.count() > 0.0);
            let mut rows = Vec::from_iter(rows.map(|(piece, times)| Row { piece, times }));
            rows.sort_by_key(|row| row.piece);
            rows
        }));
        let rows_of = |own: Vec<(LocalPiece, GroupIndex, PieceIndex)>| {
            let mut rows = LocalRows::default();
            for (local, group, piece) in own {
                if let Ok(row) = groups[group as usize].binary_search_by_key(&piece, |it| it.piece)
                {
                    rows.all.insert(local, row as u32);
                    rows.with_shortest.extend(long.contains(&piece).then_some((local, row as u32)));
                }
            }
            rows
        };
        let local_rows = local_pieces.into_iter().map(rows_of).collect();

        let mut pieces = Vec::from_iter(indices);
        pieces.sort_by_key(|&(_, index)| index);
        let pieces = pieces.into_iter().map(|(piece, _)| piece).collect();
        let has_wildcards = model.ranks.iter().any(|rank| rank.notes.log_traits.takes_any);
        Self { pieces, groups, run_ns, is_scaled, overlapped_polls, has_wildcards, local_rows }
    }

    pub fn piece(&self, row: &Row) -> &Piece {
        &self.pieces[row.piece as usize]
    }

    pub fn row(&self, group: GroupIndex, piece: PieceIndex) -> Option<&Row> {
        let rows = &self.groups[group as usize];
        rows.binary_search_by_key(&piece, |row| row.piece).ok().map(|place| &rows[place])
    }

    pub fn total_ns(&self, group: GroupIndex) -> f64 {
        self.groups[group as usize].iter().map(|row| row.times.total_ns()).sum()
    }
}

fn lacks_events(rank: &Rank) -> bool {
    rank.has_lost_events() || rank.gaps.iter().any(|gap| matches!(gap, Gap::Trimmed { .. }))
}

/// For how many of the whole run's calls each one in the rank's log stands.
fn weight(rank: &Rank) -> f64 {
    let sites = rank.ledger.all_sites().filter(|site| site.function.mode != Mode::Poll);
    let all: f64 = sites.map(|site| site.calls as f64).sum();
    if lacks_events(rank) {
        (all / rank.notes.log_traits.calls.max(1) as f64).max(1.0)
    } else {
        1.0
    }
}

/// For how long the rank's log has its work.
fn covered_ns(model: &Model, rank: &Rank) -> u64 {
    let clock = RunningClock { rank, suspensions: &model.suspensions };
    let span = rank.notes.work.span.clone().unwrap_or_default();
    let untraced = rank.notes.untraced.iter();
    let untraced = untraced.map(|it| clock.between(it.start.max(span.start), it.end.min(span.end)));
    untraced.fold(clock.between(span.start, span.end), u64::saturating_sub)
}

fn overlapped_polls(model: &Model) -> FxHashSet<SiteIndex> {
    // For each site: how many runs of polls were left unfinished or had compute in them, and how many not.
    let mut sites = FxHashMap::<SiteIndex, [f64; 2]>::default();
    for (index, rank) in model.ranks.iter().enumerate() {
        let notes = &rank.notes.work;
        let short = notes.pieces.entries().iter().map(|(piece, times)| (*piece, times.count()));
        for (piece, runs) in short.chain(notes.long.iter().map(|&(piece, _)| (piece, 1.0))) {
            if let LocalPiece::BetweenPolls { site, end } = piece {
                let site = model.global_defs().local_ids(index).site(site.0, site.1);
                sites.entry(site).or_default()[usize::from(end != PollsEnd::Unfinished)] += runs;
            }
        }
        for (&(site, function), &runs) in &notes.polls_amid_work {
            let site = model.global_defs().local_ids(index).site(site, function);
            let [in_passing, awaited] = sites.entry(site).or_default();
            (*in_passing, *awaited) = (*in_passing + runs as f64, *awaited - runs as f64);
        }
    }
    sites
        .retain(|_, [unfinished, found]| *unfinished >= ENDING_UNFINISHED * (*unfinished + *found));
    sites.into_keys().collect()
}

/// None if it is a wait, or leads to an idle one.
fn global(
    model: &Model,
    rank_index: usize,
    piece: LocalPiece,
    overlapped_polls: &FxHashSet<SiteIndex>,
) -> Option<Piece> {
    let ids = model.global_defs().local_ids(rank_index);
    let index = |(site, function)| ids.site(site, function);
    Some(match piece {
        LocalPiece::Host { to, .. } | LocalPiece::Gpu { to, .. }
            if ids.idle_sites.contains(&index(to)) =>
        {
            return None;
        }
        LocalPiece::Host { from, to } => Piece::Host { from: index(from), to: index(to) },
        LocalPiece::Gpu { from, to, .. } => Piece::Gpu { from: index(from), to: index(to) },
        LocalPiece::BetweenPolls { site, end } => {
            let is_work = end != PollsEnd::Found || overlapped_polls.contains(&index(site));
            is_work.then(|| Piece::BetweenPolls(index(site)))?
        }
        LocalPiece::Kernel { name, .. } => {
            Piece::Kernel(kernel_name(model.ranks[rank_index].definitions().name(name)))
        }
    })
}
