//! Matches collectives across ranks, by their number on their communicator.

use super::{Dropped, Posting, caps};
use crate::median;
use crate::stream::{Dependency, GroupIndex};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Collectives that some member never leaves, as when its events were lost, must not use up memory.
const MOST_OPEN: usize = if cfg!(test) { 16 } else { 1 << 20 };
/// Each of a group's waits looks at all of its open collectives, up to this many.
const MOST_RESUMED: usize = 1024;

pub struct CollectiveMatcher<'a, M, S = ()> {
    recorded_members: &'a FxHashMap<u64, u32>,
    /// By communicator and number.
    open: FxHashMap<(u64, u64), Collective<M, S>>,
    /// For each group: those of its threads that its members do not leave together.
    resumable: Vec<VecDeque<(u64, u64)>>,
    pub dropped: Dropped,
}

/// The members that another can have waited for.
pub struct Collective<M, S> {
    /// Of those that have entered it so far.
    pub last: Posting<M>,
    /// That of a broadcast or a scatter.
    pub root: Option<Posting<M>>,
    /// The last that has come back to it after other work, from when it did so.
    pub resumed: Option<Posting<M>>,
    /// The consumer's own, of all that have entered it.
    pub summary: S,
    /// How many members have a recording.
    pub expected: u32,
    joined: u32,
    left: u32,
}

impl<M, S> Collective<M, S> {
    pub(super) fn is_ready(&self, dependency: Dependency) -> bool {
        match dependency {
            Dependency::Nobody | Dependency::NobodyAsRoot => true,
            Dependency::Root if self.root.is_some() => true,
            _ => self.joined >= self.expected,
        }
    }
}

impl<'a, M: Clone, S: Default> CollectiveMatcher<'a, M, S> {
    pub fn new(recorded_members: &'a FxHashMap<u64, u32>, groups: usize) -> Self {
        let resumable = vec![VecDeque::new(); groups];
        let open = FxHashMap::default();
        Self { recorded_members, open, resumable, dropped: Dropped::default() }
    }

    /// At least `members` are expected.
    pub fn join(
        &mut self,
        comm: u64,
        number: u64,
        dependency: Dependency,
        members: u32,
        member: Posting<M>,
    ) -> &mut S {
        if self.open.len() > MOST_OPEN {
            self.make_room();
        }
        if dependency != Dependency::Mutual && !member.is_on_gpu {
            let resumable = &mut self.resumable[member.group as usize];
            resumable.push_back((comm, number));
            if resumable.len() > MOST_RESUMED {
                resumable.pop_front();
                self.dropped.resumptions += 1;
            }
        }
        let collective = self.open.entry((comm, number)).or_insert_with(|| Collective {
            last: member.clone(),
            root: None,
            resumed: None,
            summary: S::default(),
            expected: self.recorded_members.get(&comm).copied().unwrap_or(1),
            joined: 0,
            left: 0,
        });
        collective.expected = collective.expected.max(members);
        collective.joined += 1;
        if dependency == Dependency::NobodyAsRoot {
            collective.root = Some(member.clone());
        }
        if member.time >= collective.last.time {
            collective.last = member;
        }
        &mut collective.summary
    }

    /// Old ones in which nobody waits go first. A member that comes yet cannot wait for the others.
    #[cold]
    fn make_room(&mut self) {
        let before = self.open.len();
        let cutoff = median(self.open.values().map(|it| it.last.time)).unwrap_or_default();
        self.open.retain(|_, it| it.joined > it.left || it.last.time > cutoff);
        if self.open.len() > MOST_OPEN / 4 * 3 {
            caps::drop_older_half(&mut self.open, |it| it.last.time);
        }
        self.dropped.collectives += (before - self.open.len()) as u64;
    }

    pub fn resume(&mut self, member: Posting<M>) {
        for key in &self.resumable[member.group as usize] {
            if let Some(collective) = self.open.get_mut(key) {
                collective.resumed = Some(member.clone());
            }
        }
    }

    /// The group's requests were given up at a gap.
    pub fn forget_open(&mut self, group: GroupIndex) {
        self.resumable[group as usize].clear();
    }

    /// Whether all that a member depends on have come.
    pub fn is_ready(&self, comm: u64, number: u64, dependency: Dependency) -> bool {
        self.open.get(&(comm, number)).is_none_or(|collective| collective.is_ready(dependency))
    }

    #[inline]
    pub fn leave(
        &mut self,
        group: GroupIndex,
        comm: u64,
        number: u64,
        show: impl FnOnce(&Collective<M, S>),
    ) {
        self.resumable[group as usize].retain(|&key| key != (comm, number));
        let Some(collective) = self.open.get_mut(&(comm, number)) else { return };
        show(collective);
        collective.left += 1;
        if collective.left >= collective.expected {
            self.open.remove(&(comm, number));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_outlasts_the_collectives_that_a_member_never_entered() {
        let members = FxHashMap::from_iter([(1, 2), (2, 2)]);
        let mut matcher = CollectiveMatcher::<_>::new(&members, 3);
        matcher.join(1, 0, Dependency::Mutual, 0, Posting::at(0, 0));
        for number in 1..=100 {
            matcher.join(2, number, Dependency::Mutual, 0, Posting::at(2, number));
            matcher.leave(2, 2, number, |_| {});
        }
        assert!(!matcher.is_ready(1, 0, Dependency::Mutual));
        matcher.join(1, 0, Dependency::Mutual, 0, Posting::at(1, 200));
        assert!(matcher.is_ready(1, 0, Dependency::Mutual));
        assert_eq!(matcher.dropped.collectives + matcher.open.len() as u64, 101);
        assert!(matcher.open.len() <= MOST_OPEN + 1);
    }
}
