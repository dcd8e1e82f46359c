//! Finds which ranks launch another library's collective kernels together.
//!
//! Nothing tells the recorder, and one job may hold many such groups, as a server's replicas do. But
//! the members of one group are in each of its kernels at the same time, and those of two are not.

use rankscope_format::activity::GpuTime;
use rankscope_format::definition::CommKind;
use rankscope_format::rank::CommRank;
use rankscope_ledger::{CommEntry, Definitions};
use std::collections::BTreeMap;

/// Some kernels only send, and so can end before a peer has started its own.
const SLACK_NS: i128 = 1_000_000;
/// Two GPUs' timers drift apart by less than one part in so many.
const DRIFT: i128 = 5_000;

/// Takes the ranks in order, and gives their [`CommKind::Kernels`] keys, ranks and sizes. If any rank
/// of a library fits no other, that library's are left as they are: it might be the one to blame.
pub fn form<'a>(ranks: impl Iterator<Item = &'a mut Definitions>) {
    let mut by_library = BTreeMap::<_, Vec<Vec<&mut CommEntry>>>::new();
    for definitions in ranks {
        let entries = definitions.comms.values_mut();
        let mut entries = Vec::from_iter(entries.filter(|it| it.comm.kind == CommKind::Kernels));
        entries.sort_by_key(|entry| entry.comm.device);
        for entry in entries {
            let groups = by_library.entry(entry.name.clone()).or_default();
            // Neighbours are the likeliest.
            match groups
                .iter_mut()
                .rev()
                .find(|it| run_together(&it[0].sampled_spans, &entry.sampled_spans))
            {
                Some(group) => group.push(entry),
                None => groups.push(vec![entry]),
            }
        }
    }
    let clear = by_library.into_values().filter(|groups| groups.iter().all(|it| it.len() > 1));
    for group in clear.flatten() {
        let (key, size) = (group[0].comm.key, group.len() as u32);
        for (rank, CommEntry { comm, .. }) in (0..).zip(group) {
            (comm.key, comm.rank, comm.size) = (key, CommRank(rank), size);
        }
    }
}

/// The two timers have origins of their own. Each pair of spans allows a range of offsets between
/// them, and each range must meet the next.
fn run_together(one: &[(GpuTime, GpuTime)], other: &[(GpuTime, GpuTime)]) -> bool {
    let between = |a: GpuTime, b: GpuTime| i128::from(a.0) - i128::from(b.0);
    let offsets = one.iter().zip(other).map(|(a, b)| (a.1, between(a.0, b.1), between(a.1, b.0)));
    let meet =
        |((then, low, high), (now, next_low, next_high)): ((_, i128, i128), (_, i128, i128))| {
            low.max(next_low) - high.min(next_high) <= SLACK_NS + between(now, then).abs() / DRIFT
        };
    one.len().min(other.len()) > 1 && offsets.clone().zip(offsets.skip(1)).all(meet)
}
