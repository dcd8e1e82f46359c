//! The parts that one rank's one-sided calls play.
//!
//! The log does not have the groups of `MPI_Win_post` and `MPI_Win_start`, so an epoch's targets are
//! those that it accessed. Until it has accessed any, they are taken to be the last epoch's.

use super::event::WindowStep;
use rankscope_format::event::{CommId, Enter};
use rankscope_format::functions::{Function, Role, WindowSync};
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;

/// An epoch that accesses more is taken to depend on the first of them.
const MOST_TARGETS: usize = 32;

#[derive(Default)]
pub struct Epochs(FxHashMap<CommId, Epoch>);

#[derive(Default)]
struct Epoch {
    /// Between `MPI_Win_start` and `MPI_Win_complete`.
    is_active: bool,
    targets: Vec<CommRank>,
    /// `targets` are still those of the epoch before.
    is_new: bool,
}

pub type Steps = Vec<(WindowStep, CommRank)>;

pub fn is_one_sided(function: &Function) -> bool {
    is_access(function) || matches!(function.role, Role::Window(_))
}

fn is_access(function: &Function) -> bool {
    matches!(function.role, Role::Put | Role::Get | Role::GetAccumulate)
}

impl Epochs {
    /// What a call's entry lets others go on with. `own` is the caller's rank in the window.
    pub fn at_entry(&mut self, function: &Function, enter: &Enter, own: CommRank) -> Steps {
        let epoch = self.0.entry(enter.comm).or_default();
        match function.role {
            Role::Window(WindowSync::Post) => return vec![(WindowStep::Post, own)],
            Role::Window(WindowSync::Complete) => return epoch.for_targets(WindowStep::Complete),
            Role::Window(WindowSync::Unlock) => return vec![(WindowStep::Unlock, enter.peer)],
            Role::Window(WindowSync::UnlockAll) => return epoch.for_targets(WindowStep::Unlock),
            Role::Window(WindowSync::Start) => (epoch.is_active, epoch.is_new) = (true, true),
            Role::Window(WindowSync::LockAll) => epoch.is_new = true,
            _ if is_access(function) => epoch.access(enter.peer),
            _ => {}
        }
        Steps::new()
    }

    /// What a call may have waited for. One that was not `slow` has waited for no passive target.
    pub fn at_exit(
        &mut self,
        function: &Function,
        enter: &Enter,
        own: CommRank,
        slow: bool,
    ) -> Steps {
        let epoch = self.0.entry(enter.comm).or_default();
        match function.role {
            Role::Window(WindowSync::Wait) => vec![(WindowStep::AwaitCompletes, own)],
            Role::Window(WindowSync::Complete) => {
                epoch.is_active = false;
                epoch.for_targets(WindowStep::AwaitPost)
            }
            _ if !slow => Steps::new(),
            _ if epoch.is_active => epoch.for_targets(WindowStep::AwaitPost),
            _ if enter.peer.position().is_some() => vec![(WindowStep::AwaitTarget, enter.peer)],
            _ => epoch.for_targets(WindowStep::AwaitTarget),
        }
    }

    pub fn free(&mut self, window: CommId) {
        self.0.remove(&window);
    }
}

impl Epoch {
    fn access(&mut self, target: CommRank) {
        if std::mem::take(&mut self.is_new) {
            self.targets.clear();
        }
        let has_room = self.targets.len() < MOST_TARGETS;
        if has_room && target.position().is_some() && !self.targets.contains(&target) {
            self.targets.push(target);
        }
    }

    /// An epoch that accesses nobody may have any target.
    fn for_targets(&self, step: WindowStep) -> Steps {
        match &self.targets[..] {
            [] => vec![(step, CommRank::ANY)],
            targets => targets.iter().map(|&target| (step, target)).collect(),
        }
    }
}
