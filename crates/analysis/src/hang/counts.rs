//! Where NCCL's work is not seen on the GPU, only the counts speak: what a peer has not issued
//! cannot have ended.

use super::agreement::Track;
use super::directory::{Member, View};
use super::graph::Needs;
use super::subject::Subject;
use super::web::{Lack, Meeting, Need, Web};
use super::{Peer, Sought};
use rankscope_format::event::CommId;
use rankscope_format::functions::{Function, FunctionId};
use rankscope_format::ledger::{CommEntry, Direction};

const RECV: FunctionId = FunctionId::of(b"ncclRecv");

impl<'a> Web<'a> {
    pub(super) fn needs_of_untimed(&mut self, index: usize, comm: CommId) -> Vec<Need<'a>> {
        let subject = &self.directory.subjects[index];
        let view = self.directory.view(subject, comm).filter(|view| !view.shared.is_lossy);
        let Some((view, entry)) = view.zip(subject.ledger.definitions.comms.get(&comm)) else {
            return Vec::new();
        };
        let collective = self.need_of_calls(index, view, entry);
        let mut needs = Vec::from_iter(collective.or_else(|| self.need_of_replays(subject, view)));
        for other in self.mail.debtors(view.shared.key, view.me) {
            let lack = self.lack_of_calls(Needs::All, [other], view.shared.key, false);
            let peer = Peer { direction: Direction::Received, rank: other.rank, is_any: false };
            let sought = Sought { peer: Some(peer), ..Sought::new(RECV.function(), Some(view)) };
            needs.push(Need { lack, sought, points: [None; 2] });
        }
        needs
    }

    fn need_of_calls(&mut self, index: usize, view: View<'a>, own: &CommEntry) -> Option<Need<'a>> {
        let number = view.shared.fewest_begun();
        let (_, first) = own.last_begun.runs().find(|run| run.0.end > number)?;
        let function = first.function.function();
        if own.collectives.saturating_sub(number) > 1 {
            self.ahead_of_gpu.insert(index);
        }
        let lack = self.collective(view, function, first.root, Track::Calls, number);
        let sought = Sought { number: Some(number), ..Sought::new(function, Some(view)) };
        Some(Need { lack, sought, points: [Some((view, Track::Calls, number)), None] })
    }

    /// A graph's replays make no calls, but NCCL tells of each operation that they enqueue.
    fn need_of_replays(&mut self, subject: &Subject, view: View<'a>) -> Option<Need<'a>> {
        let number = view.shared.fewest_enqueued();
        (view.shared.seats.get(&view.me)?.on_gpu.enqueued > number).then_some(())?;
        let function = replayed_collective(subject)?;
        let sought = Sought { number: Some(number), ..Sought::new(function, Some(view)) };
        Some(Need { lack: self.lack_of_replay(view, number)?, sought, points: [None; 2] })
    }

    /// The members that have not enqueued the collective with this number, if any.
    pub(super) fn lack_of_replay(&mut self, view: View, number: u64) -> Option<Lack> {
        let (shared, members) = (view.shared, self.directory.members(view.shared));
        // One that has enqueued nothing at all may be without the plugin.
        let is_behind = |member: &&Member| {
            shared
                .seats
                .get(member)
                .is_some_and(|seat| (1..=number).contains(&seat.on_gpu.enqueued))
        };
        let lack = self.shared(Meeting::Replay(shared.key, number), |web| {
            let behind = members.iter().filter(is_behind).copied();
            web.lack_of_calls(Needs::All, behind, shared.key, true)
        });
        Some(lack).filter(|lack| !lack.is_stalled)
    }
}

/// None if the rank has replayed no collective. Of several kinds, the counts do not tell which is next.
fn replayed_collective(subject: &Subject) -> Option<&'static Function> {
    let kinds = subject.ledger.activities.operations.totals.iter();
    let replayed = kinds.filter(|(_, totals)| totals.replays > 0).map(|(kind, _)| kind.function);
    let collectives = replayed.filter(|id| id.function().is_collective());
    let only = collectives.reduce(|a, b| if a == b { a } else { FunctionId::UNNAMED_COLLECTIVE });
    only.map(FunctionId::function)
}
