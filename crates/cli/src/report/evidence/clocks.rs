//! How well the hosts' clocks are aligned.

use rankscope_model::RankSet;
use rankscope_model::clocks::{Bound, ClockRow};

use super::Evidence;
use crate::text::duration;

impl Evidence<'_> {
    pub(super) fn clocks(self) -> Option<String> {
        let [reference, others @ ..] = self.report.clocks else { return None };
        let fitted = others.iter().filter_map(|clock| clock.error_ns).max().map(|error| {
            let offsets = others.iter().filter(|clock| clock.bound == Bound::Both);
            let offset = offsets.map(|clock| clock.offset_ns.unsigned_abs()).max().unwrap_or(0);
            format!(
                "aligned with rank {}'s to within {}, after moving by up to {}",
                reference.ranks[0],
                duration(error),
                duration(offset),
            )
        });
        let unaligned = |which: fn(&ClockRow) -> bool, lack: &str| {
            let clocks = others.iter().filter(|clock| which(clock));
            let ranks = RankSet::from_iter(clocks.flat_map(|clock| clock.ranks.iter().copied()));
            (!ranks.is_empty()).then(|| format!("real time for {}, with {lack}", ranks.describe()))
        };
        let is_one_sided = |it: &ClockRow| matches!(it.bound, Bound::NotAhead | Bound::NotBehind);
        let one_sided = unaligned(is_one_sided, "a bound on one side only");
        let parts = [fitted, one_sided, unaligned(|it| it.bound == Bound::Neither, "no bound")];
        let parts = Vec::from_iter(parts.into_iter().flatten()).join("; ");
        (!parts.is_empty() && !self.model.world.is_dump())
            .then(|| format!("{} clocks: {parts}.", others.len() + 1))
    }
}
