//! What a collective proves about the order of its ranks' entries and exits.

use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_format::functions::{Flow, Function, Pattern, Role};

/// Whether a rank contributes to the collective, and whether it depends on the contributions. None
/// that depends can leave before all that contribute have entered. A call without data does neither.
pub fn part_in(pattern: Pattern, is_root: bool, sent: u64, received: u64) -> (bool, bool) {
    let [sends, receives] = [sent, received].map(|bytes| bytes != 0 && bytes != UNKNOWN_SIZE);
    match pattern.flow() {
        _ if pattern == Pattern::Barrier => (true, true),
        Flow::AllToAll => (sends, receives),
        Flow::RootToAll => (is_root && sends, !is_root && receives),
        Flow::AllToRoot => (!is_root && sends, is_root && receives),
        Flow::SomeToSome | Flow::Unknown => (false, false),
    }
}

/// An all-to-all with a count for each pair, some of which may be 0.
pub fn is_uneven(function: &Function) -> bool {
    function.role == Role::Collective(Pattern::AllToAll) && function.has_count_for_each
}
