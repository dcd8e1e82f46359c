//! Time in the spans that kernels mark.

use crate::Times;
use crate::annotations::name;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::ProbeTotals;
use rankscope_model::Rank;
use serde::Serialize;
use std::collections::BTreeMap;

/// Summed over blocks and groups.
#[derive(Debug, Serialize)]
pub struct ProbeRow {
    pub rank: WorldRank,
    pub device: u32,
    pub kernel: String,
    /// None for the groups' whole runs of the kernel.
    pub name: Option<String>,
    #[serde(flatten)]
    pub sums: ProbeSums,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ProbeSums {
    #[serde(flatten)]
    pub times: Times,
    pub size: u128,
    pub value: u128,
}

impl ProbeSums {
    pub fn add(&mut self, other: Self) {
        self.times.add(other.times);
        self.size = self.size.saturating_add(other.size);
        self.value = self.value.saturating_add(other.value);
    }
}

pub(super) fn rows(rank: &Rank) -> impl Iterator<Item = ProbeRow> {
    let mut sums = BTreeMap::<_, ProbeSums>::new();
    for (&(device, kernel, span), totals) in &rank.ledger.activities.probes {
        let ProbeTotals { durations, size, value } = *totals;
        let name = |id| name(rank.definitions(), id);
        let more = ProbeSums { times: durations.into(), size, value };
        sums.entry((device, name(kernel), span.map(name))).or_default().add(more);
    }
    sums.into_iter().map(|((device, kernel, name), sums)| ProbeRow {
        rank: rank.id,
        device,
        kernel: kernel.into(),
        name: name.map(Into::into),
        sums,
    })
}
