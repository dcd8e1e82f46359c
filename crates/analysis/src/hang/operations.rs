//! Whom an operation on a GPU waits for, while its process has moved on.

use super::graph::{NodeId, Requires};
use super::job::CommView;
use super::mismatch::Numbering;
use super::process::Process;
use super::wait_for_graph::{Dependency, WaitForGraph};
use super::{Awaited, OtherEnd};
use rankscope_format::event::NameId;
use rankscope_format::functions::Role;
use rankscope_ledger::{Direction, Operation, Transfer};
use rankscope_model::Member;

/// PyTorch's collectives that it may hand to NCCL as sends and receives.
const MADE_OF_MESSAGES: [&str; 4] = ["all_to_all", "all_to_all_single", "gather", "scatter"];

impl<'a> WaitForGraph<'a> {
    /// `index` is that of its wait, and `count` is how many are in flight to or from its peer. None
    /// if it waits for work on its own GPU that is not NCCL's.
    pub fn on_operation(
        &mut self,
        process: &Process<'a>,
        index: usize,
        operation: &Operation,
        count: u64,
    ) -> Option<Dependency<'a>> {
        let (job, what) = (self.job, &operation.what);
        let (view, function) = (job.view(process, what.comm)?, what.function.function());
        let called = Numbering::Calls.number_of(operation);
        let direction =
            if function.role == Role::Send { Direction::Sent } else { Direction::Received };
        let other = operation.sequence.is_none().then(|| job.peer(&view, what.peer));
        let number = called.or(operation.sequence);
        let peer = other.map(|other| OtherEnd { direction, rank: other.rank, is_any: false });
        let name = (operation.name != NameId::default()).then_some((process.rank, operation.name));
        // PyTorch counts its plain sends and receives apart.
        let is_counted = function.is_collective()
            || MADE_OF_MESSAGES.contains(&process.ledger.definitions.name(operation.name));
        let seq_num = operation.seq_num.filter(|_| is_counted);
        let awaited = Awaited { number, peer, name, seq_num, ..Awaited::new(function, Some(view)) };
        if let Some(ahead) = wait_ahead_of(process, index, operation) {
            let nodes = vec![(None, self.wait_node(process, ahead))];
            return Some(Dependency::new(self.blocked_by(Requires::All, nodes), awaited));
        }
        let blockers = match operation.sequence {
            Some(_) if view.shared.has_lost_events => self.unnumbered(process, view, function),
            Some(number) if operation.start.is_some() => {
                self.collective(view, function, what.peer, Numbering::Gpu, number)
            }
            // It is not waiting for its peers yet, but it will if they have not even issued it.
            Some(number) if operation.is_replay => self.replay_blockers(view, number)?,
            Some(_) => {
                let blockers =
                    self.collective(view, function, what.peer, Numbering::Calls, called?);
                (!blockers.is_stalled).then_some(blockers)?
            }
            None => {
                let other = other.filter(|_| operation.start.is_some())?;
                let is_answer = |answer: &Operation| {
                    answer.sequence.is_none()
                        && answer.what.function != what.function
                        && answer.what.peer == view.own.rank
                };
                let is_unanswered = operation.is_replay
                    || self.messages.unanswered(view, other, direction) >= count.into();
                match self.oldest(view, other, is_answer) {
                    Some((node, answer)) if answer.start.is_none() => {
                        self.blocked_by(Requires::All, vec![(other.rank, node)])
                    }
                    Some(_) => self.stalled([]),
                    None if is_unanswered || job.process(other.rank).is_none() => {
                        self.blocked_by_calls(Requires::All, [other], view.shared.key, false)
                    }
                    None => self.stalled([process.rank]),
                }
            }
        };
        let position = |it: Numbering| Some((view, it, it.number_of(operation)?));
        let collective = [Numbering::Calls, Numbering::Gpu].map(position);
        Some(Dependency { blockers, awaited, collective })
    }

    pub fn oldest_collective(
        &self,
        view: CommView,
        member: Member,
    ) -> Option<(NodeId, &'a Operation)> {
        self.oldest(view, member, |operation| operation.sequence.is_some())
    }

    fn oldest(
        &self,
        view: CommView,
        member: Member,
        is_wanted: impl Fn(&Operation) -> bool,
    ) -> Option<(NodeId, &'a Operation)> {
        let process = self.job.process(member.rank)?;
        let mut operations = self.job.operations_on(process, view.shared, member);
        let (index, operation) = operations.find(|(_, operation)| is_wanted(operation))?;
        Some((self.wait_node(process, index), operation))
    }

    /// For a call that blocks: the operations that are ahead of it on its communicator or, if it
    /// lacks no peer, on any.
    pub fn on_own_gpu(
        &mut self,
        process: &Process<'a>,
        call: &Transfer,
        lacks_no_peer: bool,
    ) -> Option<Dependency<'a>> {
        let (job, comm) = (self.job, self.job.key_of(process, call.comm));
        let ahead = process.operations();
        let ahead =
            ahead.filter(|(_, it)| lacks_no_peer || job.key_of(process, it.what.comm) == comm);
        let nodes = Vec::from_iter(ahead.map(|(index, _)| (None, self.wait_node(process, index))));
        let blockers = (!nodes.is_empty()).then(|| self.blocked_by(Requires::All, nodes))?;
        let awaited = Awaited::new(call.function.function(), job.view(process, call.comm));
        Some(Dependency::new(blockers, Awaited { number: call.collective, ..awaited }))
    }
}

/// The index of the wait whose operation keeps this one, which has `index`, from starting.
fn wait_ahead_of(process: &Process, index: usize, operation: &Operation) -> Option<usize> {
    let device = |of: &Operation| process.ledger.definitions.device_of(of.what.comm);
    let earlier = process.operations().take_while(|&(at, _)| at < index);
    let on_same_gpu = earlier.filter(|(_, other)| device(other) == device(operation));
    // Another stream's may be in its way too, through an event or for want of room.
    let is_in_line = |other: &Operation| {
        other.stream == operation.stream || other.what.comm == operation.what.comm
    };
    let nearest = on_same_gpu.min_by_key(|(at, other)| (!is_in_line(other), *at));
    nearest.filter(|_| operation.start.is_none()).map(|(at, _)| at)
}
