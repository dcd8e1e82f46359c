//! Puts a group's collectives back in line with its peers', after it has lost some.
//!
//! A rank numbers a communicator's collectives by counting them, so after a gap its numbers are too
//! low. But nobody can have left a collective that depends on everyone before it came. So its next one is
//! later than the last of those that anybody has left.

use crate::stream::{GroupIndex, Series};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Numbering {
    /// By communicator and series: the lowest number that can still be entered.
    lowest: FxHashMap<(u64, u64), u64>,
    shifts: FxHashMap<(GroupIndex, u64, u64), Shift>,
}

#[derive(Default)]
struct Shift {
    next_own: u64,
    by: u64,
}

impl Numbering {
    /// Some member has left this one, which depends on everyone.
    pub fn pass(&mut self, comm: u64, number: u64) {
        let lowest = self.lowest.entry((comm, Series::of(number))).or_default();
        *lowest = number.saturating_add(1).max(*lowest);
    }

    /// The number by which the others know the collective that `group` is entering.
    pub fn enter(&mut self, group: GroupIndex, comm: u64, own: u64) -> u64 {
        let lowest = self.lowest.get(&(comm, Series::of(own))).copied().unwrap_or(0);
        let shift = self.shifts.entry((group, comm, Series::of(own))).or_default();
        // Its count jumps where a checkpoint has put it right.
        let known = if own == shift.next_own { shift.by } else { 0 };
        *shift = Shift { next_own: own.wrapping_add(1), by: known.max(lowest.saturating_sub(own)) };
        own.saturating_add(shift.by)
    }

    /// The same for one that it has entered.
    pub fn entered(&self, group: GroupIndex, comm: u64, own: u64) -> u64 {
        let shift = self.shifts.get(&(group, comm, Series::of(own)));
        own.saturating_add(shift.map_or(0, |shift| shift.by))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_catches_up_until_a_checkpoint_does_that_for_it() {
        let mut numbering = Numbering::default();
        numbering.pass(7, 19);
        assert_eq!([5, 6].map(|own| numbering.enter(1, 7, own)), [20, 21]);
        assert_eq!((numbering.entered(1, 7, 6), numbering.enter(1, 8, 6)), (21, 6));
        assert_eq!(numbering.enter(1, 7, 22), 22);
    }
}
