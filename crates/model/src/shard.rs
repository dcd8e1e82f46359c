//! A model for one share of a world's ranks, with the ids and clocks that the whole world gives it.
//!
//! Those take a digest of every rank. Each shard publishes its own ranks' and reads the others'. One
//! that is missing it makes itself, so no shard ever waits, and they may as well run one by one.

use crate::clocks::ClockSamples;
use crate::first_pass::{self, FirstPass};
use crate::steps::Repetition;
use crate::{Model, RankSet};
use rankscope_format::event::CommId;
use rankscope_ledger::CommEntry;
use rankscope_trace::World;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::io;
use std::ops::Range;

/// All that it takes to number a rank's communicators, to align its clock, and to agree on steps.
#[derive(Serialize, Deserialize)]
pub struct Digest {
    wall_ns: u64,
    comms: FxHashMap<CommId, CommEntry>,
    clock_samples: ClockSamples,
    repetition: Repetition,
    has_gaps: bool,
}

/// Where shards leave their digests for each other.
pub trait DigestStore {
    fn load(&self, shard: usize) -> Option<Vec<Digest>>;
    fn save(&self, shard: usize, digests: &[Digest]) -> io::Result<()>;
}

/// The indices of a shard's ranks, among `ranks` in all.
pub fn share(shard: usize, shards: usize, ranks: usize) -> Range<usize> {
    shard * ranks / shards..(shard + 1) * ranks / shards
}

/// Only the ranks of shard `own` have their totals in the model, and it has no traffic.
pub fn model(
    world: World,
    own: usize,
    shards: usize,
    store: &impl DigestStore,
) -> io::Result<Model> {
    let share = |shard| share(shard, shards, world.ranks.len());
    let mut passes = Vec::new();
    // It goes round from its own share, so shards that start together make different digests.
    for shard in (own..shards).chain(0..own).filter(|&shard| !share(shard).is_empty()) {
        if let Some(digests) = (shard != own).then(|| store.load(shard)).flatten() {
            passes.extend(digests.into_iter().map(Digest::into_stand_in));
        } else {
            let (read, _) = first_pass::read(&world, &world.ranks[share(shard)]);
            store.save(shard, &Vec::from_iter(read.iter().map(Digest::of)))?;
            passes.extend(read);
        }
    }
    let own = share(own);
    passes.rotate_right(own.start);

    let mut model = Model::assemble(world, passes, own.clone());
    let with_gaps = model.ranks[own].iter().filter(|rank| !rank.gaps.is_empty());
    let with_gaps = RankSet::from_iter(with_gaps.map(|rank| rank.id));
    model.warnings = model.world.warnings.clone();
    if !with_gaps.is_empty() {
        let ranks = with_gaps.describe();
        model.warnings.push(format!("the logs of {ranks} have gaps; rankscope report says which"));
    }
    model.warnings.extend(model.symbols.warnings.iter().cloned());
    Ok(model)
}

impl Digest {
    fn of(pass: &FirstPass) -> Self {
        let comms = pass.ledger.definitions.comms.clone();
        Self {
            wall_ns: pass.wall_ns,
            comms,
            clock_samples: pass.notes.clock_samples.clone(),
            repetition: pass.notes.repetition,
            has_gaps: pass.notes.has_gaps,
        }
    }

    fn into_stand_in(self) -> FirstPass {
        let mut pass = FirstPass { wall_ns: self.wall_ns, ..FirstPass::default() };
        pass.ledger.definitions.comms = self.comms;
        pass.notes.clock_samples = self.clock_samples;
        pass.notes.repetition = self.repetition;
        pass.notes.has_gaps = self.has_gaps;
        pass
    }
}
