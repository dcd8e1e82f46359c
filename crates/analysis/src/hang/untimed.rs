//! Whom NCCL's operations wait for when they have no GPU times. Only their counts are known, but
//! what a peer has not issued cannot have ended.

use super::graph::Requires;
use super::job::CommView;
use super::process::Process;
use super::wait_for_graph::{Blockers, CacheKey, Dependency, WaitForGraph};
use super::{Awaited, OtherEnd};
use rankscope_format::event::CommId;
use rankscope_format::functions::{Function, FunctionId};
use rankscope_ledger::{CommEntry, Direction};
use rankscope_model::Member;

const RECV: FunctionId = FunctionId::of(b"ncclRecv");

impl<'a> WaitForGraph<'a> {
    pub fn on_untimed(&mut self, process: &Process<'a>, comm: CommId) -> Vec<Dependency<'a>> {
        let view = self.job.view(process, comm).filter(|view| !view.shared.has_lost_events);
        let Some(view) = view else { return Vec::new() };
        let own = process.ledger.definitions.comms.get(&comm);
        let called = own.and_then(|own| self.on_untimed_calls(view, own));
        let mut dependencies = Vec::from_iter(called.or_else(|| self.on_replays(process, view)));
        let balances = self.messages.counts.on_route(view.route_from(None));
        for sender in balances.iter().filter(|it| it.surplus < 0).map(|it| it.from) {
            let blockers = self.blocked_by_calls(Requires::All, [sender], view.shared.key, false);
            let peer =
                OtherEnd { direction: Direction::Received, rank: sender.rank, is_any: false };
            let awaited = Awaited { peer: Some(peer), ..Awaited::new(RECV.function(), Some(view)) };
            dependencies.push(Dependency::new(blockers, awaited));
        }
        dependencies
    }

    /// The first collective that this member has called, and some other has not.
    fn on_untimed_calls(&mut self, view: CommView<'a>, own: &CommEntry) -> Option<Dependency<'a>> {
        let number = view.shared.fewest_begun();
        let (_, first) = own.last_begun.runs().find(|(numbers, _)| numbers.end > number)?;
        if own.collectives.saturating_sub(number) > 1 {
            self.ahead_of_gpu.extend(view.me.rank);
        }
        Some(self.on_called_collective(view, first.function.function(), first.root, number))
    }

    /// A graph's replays make no calls, but NCCL tells of each operation that they enqueue.
    fn on_replays(&mut self, process: &Process, view: CommView<'a>) -> Option<Dependency<'a>> {
        let number = view.shared.fewest_enqueued();
        view.shared.recorded.get(&view.me).filter(|own| own.on_gpu.enqueued > number)?;
        let function = replayed_collective(process)?;
        let awaited = Awaited { number: Some(number), ..Awaited::new(function, Some(view)) };
        Some(Dependency::new(self.replay_blockers(view, number)?, awaited))
    }

    /// The members that have not enqueued the collective with this number, if any.
    pub fn replay_blockers(&mut self, view: CommView, number: u64) -> Option<Blockers> {
        let (comm, members) = (view.shared.key, self.job.members(view.shared));
        // One that has enqueued nothing at all may be without the plugin.
        let is_behind = |member: &Member| {
            let entries = view.shared.recorded.get(member);
            entries.is_some_and(|it| (1..=number).contains(&it.on_gpu.enqueued))
        };
        let behind = members.iter().copied().filter(is_behind);
        let blockers = self.cached(CacheKey::Replay { comm, number }, |graph| {
            graph.blocked_by_calls(Requires::All, behind, comm, true)
        });
        (!blockers.is_stalled).then_some(blockers)
    }
}

/// None if the rank has replayed no collective. Of several, the counts do not tell which is next.
fn replayed_collective(process: &Process) -> Option<&'static Function> {
    let kinds = process.ledger.activities.operations.totals.iter();
    let replayed = kinds.filter(|(_, totals)| totals.replays > 0).map(|(kind, _)| kind.function);
    let collectives = replayed.filter(|id| id.function().is_collective());
    let only = collectives.reduce(|a, b| if a == b { a } else { FunctionId::UNNAMED_COLLECTIVE });
    only.map(FunctionId::function)
}
