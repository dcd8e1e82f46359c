//! What a collective proves about the order of its ranks' entries and exits.

use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_format::functions::{Function, Pattern, Role, Slot};

/// Whether a rank speaks, and whether it hears. None that hears can leave before all that speak
/// have entered, since its result depends on them. A call without data need not wait for anybody.
pub fn part_in(pattern: Pattern, is_root: bool, sent: u64, received: u64) -> (bool, bool) {
    use Pattern::*;
    let [sends, receives] = [sent, received].map(|bytes| bytes != 0 && bytes != UNKNOWN_SIZE);
    match pattern {
        Barrier => (true, true),
        AllReduce | AllGather | AllToAll | ReduceScatter => (sends, receives),
        Broadcast | Scatter => (is_root && sends, !is_root && receives),
        Reduce | Gather => (!is_root && sends, is_root && receives),
        Scan | ExclusiveScan | NeighborAllGather | NeighborAllToAll | Custom => (false, false),
    }
}

/// An all-to-all with a count for each pair, some of which may be 0.
pub fn is_uneven(function: &Function) -> bool {
    function.role == Role::Collective(Pattern::AllToAll)
        && function.parameters().any(|parameter| parameter.slot == Some(Slot::SendCounts))
}
