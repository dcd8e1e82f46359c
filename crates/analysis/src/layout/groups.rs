//! Finds the tensor- and data-parallel groups among NCCL's communicators.
//!
//! A tensor-parallel group all-reduces activations of one size, after every layer. A data-parallel
//! group reduces gradients, and does so less often. One group alone could be either, so each needs a
//! pipeline or the other kind to be compared with.

use super::pipeline::Pipeline;
use rankscope_format::functions::{Pattern, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::CommEntry;
use rankscope_model::{Model, RankSet};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

/// How many times as often a tensor-parallel group all-reduces, at least, as what it is compared with.
const MORE_OFTEN: u64 = 2;

#[derive(Default)]
pub struct Groups {
    pub tensor: BTreeSet<RankSet>,
    pub data: BTreeSet<RankSet>,
}

/// Ranks that reduce together, as their busiest communicator shows them.
struct Group {
    ranks: Vec<WorldRank>,
    collectives: u64,
    /// The size of its all-reduces, if most of its latest collectives are such, and of one size.
    usual_bytes: Option<u64>,
}

impl Groups {
    pub fn of(model: &Model, pipeline: Option<&Pipeline>) -> Self {
        let mut found = Self::default();
        if model.lacks_ranks() {
            return found;
        }
        // Without a pipeline, the job is one stage.
        let mut stage_of = FxHashMap::<WorldRank, usize>::default();
        for chain in pipeline.iter().flat_map(|pipeline| &pipeline.chains) {
            stage_of.extend(chain.iter().copied().zip(0..));
        }
        let mut by_stage = BTreeMap::<_, Vec<Group>>::new();
        for group in reducing_groups(model) {
            let stage = stage_of.get(&group.ranks[0]);
            if group.ranks.iter().all(|rank| stage_of.get(rank) == stage) {
                by_stage.entry(stage).or_default().push(group);
            }
        }
        let width = pipeline.map_or(model.ranks.len(), |pipeline| pipeline.chains.len());
        for groups in by_stage.values() {
            if !found.add_grid(groups, width)
                && let (Some(pipeline), [only]) = (pipeline, &groups[..])
                && only.ranks.len() == width
            {
                found.add_whole_stage(only, pipeline);
            }
        }
        found
    }

    /// Where `width` ranks form rows of neighbours, and columns across them. Returns whether they do.
    fn add_grid(&mut self, groups: &[Group], width: usize) -> bool {
        let parts = groups.iter().filter(|group| group.ranks.len() < width);
        let (rows, columns): (Vec<_>, Vec<_>) = parts.partition(|group| group.is_contiguous());
        let mut row_of = FxHashMap::<WorldRank, usize>::default();
        for (at, row) in rows.iter().enumerate() {
            row_of.extend(row.ranks.iter().map(|&rank| (rank, at)));
        }
        let crosses_each_row = |column: &&Group| {
            let crossed = FxHashSet::from_iter(column.ranks.iter().filter_map(|it| row_of.get(it)));
            crossed.len() == rows.len() && column.ranks.len() == rows.len()
        };
        let most_across = columns.iter().map(|column| column.collectives).max().unwrap_or(0);
        let is_tensor_parallel = |row: &&Group| {
            row.ranks.len() == columns.len()
                && row.usual_bytes.is_some()
                && row.collectives / MORE_OFTEN >= most_across
        };
        let is_grid = rows.len() * columns.len() == width
            && columns.iter().all(crosses_each_row)
            && rows.iter().all(is_tensor_parallel);
        if is_grid {
            self.tensor.extend(rows.iter().map(|row| row.set()));
            self.data.extend(columns.iter().map(|column| column.set()));
        }
        is_grid
    }

    fn add_whole_stage(&mut self, stage: &Group, pipeline: &Pipeline) {
        // Each rank may pass on all of an activation, or only its own share.
        let sizes = [1, stage.ranks.len() as u64].map(|it| pipeline.item_bytes.saturating_mul(it));
        if stage.collectives < pipeline.items {
            self.data.insert(stage.set());
        } else if stage.collectives / MORE_OFTEN >= pipeline.items
            && stage.usual_bytes.is_some_and(|bytes| sizes.contains(&bytes))
        {
            self.tensor.insert(stage.set());
        }
    }
}

impl Group {
    fn set(&self) -> RankSet {
        self.ranks.iter().copied().collect()
    }

    fn is_contiguous(&self) -> bool {
        self.ranks.windows(2).all(|pair| pair[1].0 - pair[0].0 == 1)
    }
}

fn reducing_groups(model: &Model) -> Vec<Group> {
    let mut busiest = FxHashMap::<u64, &CommEntry>::default();
    let entries = model.ranks.iter().flat_map(|rank| rank.definitions().comms.values());
    for entry in entries.filter(|entry| entry.comm.runs_on_gpu() && reduces(entry)) {
        let known = busiest.entry(model.communicators.key(&entry.comm)).or_insert(entry);
        if entry.collectives > known.collectives {
            *known = entry;
        }
    }
    let group = |entry: &CommEntry| Group {
        ranks: model.communicators.ranks(&entry.comm),
        // A graph's replays are enqueued without a call.
        collectives: entry.collectives.max(entry.enqueued),
        usual_bytes: usual_bytes(entry),
    };
    let mut groups = Vec::from_iter(busiest.into_values().map(group));
    groups.retain(|group| group.ranks.len() > 1);
    groups.sort_by(|a, b| {
        (&a.ranks, b.collectives, b.usual_bytes).cmp(&(&b.ranks, a.collectives, a.usual_bytes))
    });
    groups.dedup_by(|later, first| later.ranks == first.ranks);
    groups
}

fn reduces(entry: &CommEntry) -> bool {
    use Pattern::{AllReduce, ReduceScatter};
    let mut roles = entry.last_begun.runs().map(|(_, it)| it.function.function().role);
    roles.any(|role| matches!(role, Role::Collective(AllReduce | ReduceScatter)))
}

fn usual_bytes(entry: &CommEntry) -> Option<u64> {
    let (mut all, mut by_size) = (0u128, BTreeMap::<u64, u128>::new());
    for (numbers, signature) in entry.last_begun.runs() {
        let count = u128::from(numbers.end.saturating_sub(numbers.start));
        all += count;
        if signature.function.function().role == Role::Collective(Pattern::AllReduce) {
            *by_size.entry(signature.sent).or_default() += count;
        }
    }
    by_size.into_iter().find(|&(_, count)| 2 * count > all).map(|(bytes, _)| bytes)
}
