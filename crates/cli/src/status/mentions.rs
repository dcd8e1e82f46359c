//! The calls and communicators that a diagnosis speaks of. Looking up symbols is slow, so only theirs are.

use std::collections::HashMap;

use rankscope_analysis::hang::{
    BlockMismatch, Caller, CommName, Diagnosis, Difference, Divergence, Explanation, Fact, Mismatch,
};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Definitions;
use rankscope_model::Snapshot;
use rayon::prelude::*;

use super::prose::MOST_LISTED;

#[derive(Default)]
pub struct Mentions {
    callers: Vec<Caller>,
    /// Each once, in the order of the text.
    pub comms: Vec<CommName>,
}

impl Mentions {
    pub fn of(diagnosis: &Diagnosis) -> Self {
        let mut all = Self::default();
        match &diagnosis.explanation {
            Explanation::Absent(Some((awaited, _)))
            | Explanation::OddOnes(awaited, _)
            | Explanation::Unanswered(awaited, _)
            | Explanation::Stalled(awaited)
            | Explanation::Behind(_, Some(awaited))
            | Explanation::Unseen(_, Some(awaited)) => all.add_comm(awaited.comm),
            Explanation::Cycle(links, _) => {
                links.iter().take(MOST_LISTED).for_each(|it| all.add_comm(it.awaited.comm))
            }
            Explanation::Mismatch(mismatch) => all.add_mismatch(mismatch),
            Explanation::Divergence(divergence) => all.add_divergence(divergence),
            Explanation::Livelock(_, spinners) => {
                all.callers.extend(spinners.iter().map(|it| it.caller));
                spinners.iter().take(MOST_LISTED).for_each(|it| all.add_comm(it.comm));
            }
            _ => {}
        }
        for fact in &diagnosis.facts {
            match fact {
                Fact::NearMiss(miss) => {
                    all.callers.extend(miss.send);
                    all.add_comm(Some(miss.comm));
                }
                Fact::Lock(_, window, lock) => {
                    all.callers.push(lock.holder);
                    all.add_comm(*window);
                }
                Fact::Mismatch(mismatch) => all.add_mismatch(mismatch),
                Fact::Divergence(divergence) => all.add_divergence(divergence),
                Fact::Unbuffered(..) | Fact::Connection(_) => {}
            }
        }
        all
    }

    fn add_comm(&mut self, comm: Option<CommName>) {
        self.comms.extend(comm.filter(|new| self.comms.iter().all(|known| known.key != new.key)));
    }

    fn add_mismatch(&mut self, Mismatch { comm, difference, .. }: &Mismatch) {
        self.add_comm(Some(*comm));
        match difference {
            Difference::Calls(variants) => self.callers.extend(variants.iter().map(|it| it.caller)),
            Difference::Blocks(BlockMismatch::Pairs(pairs)) => {
                self.callers.extend(pairs.iter().flat_map(|it| [it.sender, it.receiver]))
            }
            Difference::Blocks(BlockMismatch::Totals { caller, .. }) => self.callers.push(*caller),
            Difference::Trimmed(_) => {}
        }
    }

    fn add_divergence(&mut self, Divergence { comm, minority, majority, .. }: &Divergence) {
        self.add_comm(Some(*comm));
        self.callers.extend(
            [minority, majority].into_iter().filter_map(|side| Some(side.call.as_ref()?.caller)),
        );
    }

    /// Each rank's share of them, and of what its state shows.
    pub fn excerpts(self, snapshot: &Snapshot, diagnosis: &Diagnosis) -> Vec<Definitions> {
        let mut by_rank = HashMap::<WorldRank, Vec<_>>::new();
        for Caller { rank, site, path, .. } in self.callers {
            by_rank.entry(rank).or_default().push((site, path));
        }
        for (rank, id) in self.comms.iter().map(|comm| comm.definition) {
            let origin = snapshot.rank(rank).and_then(|it| {
                let definitions = &it.state.summary.ledger.definitions;
                let call = definitions.comms.get(&id)?.made_by?.call;
                Some((call.site, definitions.context(call.context).path))
            });
            by_rank.entry(rank).or_default().extend(origin);
        }
        let excerpts = snapshot.ranks.par_iter().filter_map(|rank| {
            let (state, definitions) =
                (diagnosis.rank(rank.log.rank)?, &rank.state.summary.ledger.definitions);
            let mentioned = by_rank.get(&rank.log.rank).into_iter().flatten();
            let sites = [state.call, state.left].into_iter().flatten().map(|(_, site)| site);
            let stacks = state.stack.into_iter().chain(state.saved.as_ref().map(|it| it.innermost));
            let mut excerpt = definitions.excerpt(
                sites.chain(mentioned.clone().map(|it| it.0)),
                stacks.chain(mentioned.map(|it| it.1)),
            );
            let region = state
                .region
                .and_then(|id| Some((id, definitions.function_names.get(&id)?.clone())));
            excerpt.function_names.extend(region);
            Some(excerpt)
        });
        excerpts.collect()
    }
}
