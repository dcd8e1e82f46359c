//! Whom an operation on a GPU waits for, while its host has moved on.

use super::agreement::Track;
use super::directory::{Member, View};
use super::graph::{Id, Needs};
use super::subject::{On, Subject};
use super::web::{Need, Web};
use super::{Peer, Sought};
use rankscope_format::functions::Role;
use rankscope_format::ledger::{Direction, Operation, Transfer};

impl<'a> Web<'a> {
    /// `count` is how many are in flight to or from its peer. None if it waits for work on its own
    /// GPU that is not NCCL's.
    pub(super) fn need_of_operation(
        &mut self,
        index: usize,
        place: usize,
        operation: &Operation,
        count: u64,
    ) -> Option<Need<'a>> {
        let (directory, what) = (self.directory, &operation.what);
        let (subject, function) = (&directory.subjects[index], what.function.function());
        let view = directory.view(subject, what.comm)?;
        let called = Track::Calls.number_of(operation);
        let points = [(Track::Calls, called), (Track::Gpu, operation.sequence)];
        let points = points.map(|(track, number)| Some((view, track, number?)));
        let mut sought =
            Sought { number: called.or(operation.sequence), ..Sought::new(function, Some(view)) };
        let direction =
            if function.role == Role::Send { Direction::Sent } else { Direction::Received };
        let other = operation.sequence.is_none().then(|| directory.peer(&view, what.peer));
        sought.peer = other.map(|other| Peer { direction, rank: other.rank, is_any: false });

        if let Some(ahead) = self.ahead_of(subject, place, operation) {
            let lack = self.lack(Needs::All, vec![(None, self.wait_node(index, ahead))]);
            return Some(Need { lack, sought, points: [None; 2] });
        }
        let key = view.shared.key;
        let lack = match (operation.sequence, other) {
            (Some(_), _) if view.shared.is_lossy => self.unnumbered(subject, view, function),
            (Some(number), _) if operation.start.is_some() => {
                self.collective(view, function, what.peer, Track::Gpu, number)
            }
            // It is not waiting for its peers yet, but it will if they have not even issued it.
            (Some(number), _) if operation.is_replay => self.lack_of_replay(view, number)?,
            (Some(_), _) => {
                let lack = self.collective(view, function, what.peer, Track::Calls, called?);
                Some(lack).filter(|lack| !lack.is_stalled)?
            }
            (None, other) => {
                let other = other.filter(|_| operation.start.is_some())?;
                let is_answer = |answer: &Operation| {
                    answer.sequence.is_none()
                        && answer.what.function != what.function
                        && answer.what.peer == view.own.rank as i32
                };
                let is_unanswered =
                    operation.is_replay || self.lead(view, other, direction) >= count as i64;
                match self.oldest(view, other, is_answer) {
                    Some((node, answer)) if answer.start.is_none() => {
                        self.lack(Needs::All, vec![(other.rank, node)])
                    }
                    Some(_) => self.stalled([]),
                    None if is_unanswered || directory.find(other.rank).is_none() => {
                        self.lack_of_calls(Needs::All, [other], key, false)
                    }
                    None => self.stalled(view.me.rank),
                }
            }
        };
        Some(Need { lack, sought, points })
    }

    /// The wait of the operation that keeps this one from starting.
    fn ahead_of(&self, subject: &Subject, place: usize, operation: &Operation) -> Option<usize> {
        let device = |of: &Operation| subject.ledger.definitions.device_of(of.what.comm);
        let earlier =
            subject.waits[..place].iter().enumerate().filter_map(|(at, wait)| match wait.on {
                On::Operation(other, _) if device(other) == device(operation) => Some((at, other)),
                _ => None,
            });
        // Another stream's may be in its way too, through an event or for want of room.
        let is_in_line = |other: &Operation| {
            other.stream == operation.stream || other.what.comm == operation.what.comm
        };
        let nearest = earlier.min_by_key(|(at, other)| (!is_in_line(other), *at));
        nearest.filter(|_| operation.start.is_none()).map(|(at, _)| at)
    }

    pub(super) fn oldest_collective(
        &self,
        view: View,
        member: Member,
    ) -> Option<(Id, &'a Operation)> {
        self.oldest(view, member, |operation| operation.sequence.is_some())
    }

    fn oldest(
        &self,
        view: View,
        member: Member,
        is_wanted: impl Fn(&Operation) -> bool,
    ) -> Option<(Id, &'a Operation)> {
        let index = self.directory.find(member.rank)?;
        let subject = &self.directory.subjects[index];
        subject.waits.iter().enumerate().find_map(|(at, wait)| match wait.on {
            On::Operation(operation, _) if is_wanted(operation) => {
                let theirs = self.directory.view(subject, operation.what.comm)?;
                let is_here = (theirs.shared.key, theirs.me) == (view.shared.key, member);
                is_here.then(|| (self.wait_node(index, at), operation))
            }
            _ => None,
        })
    }

    /// For a call that blocks: the operations that are ahead of it on its communicator or, if it
    /// lacks no peer, on any.
    pub(super) fn need_of_own_gpu(
        &mut self,
        index: usize,
        transfer: &Transfer,
        lacks_no_peer: bool,
    ) -> Option<Need<'a>> {
        let (directory, subject) = (self.directory, &self.directory.subjects[index]);
        let view = directory.view(subject, transfer.comm);
        let key_of = |comm| subject.comm(comm).map(|comm| directory.key(comm));
        let ahead = subject.waits.iter().enumerate().filter(|(_, wait)| match wait.on {
            On::Operation(operation, _) => {
                lacks_no_peer || key_of(operation.what.comm) == key_of(transfer.comm)
            }
            _ => false,
        });
        let nodes = Vec::from_iter(ahead.map(|(at, _)| (None, self.wait_node(index, at))));
        let lack = (!nodes.is_empty()).then(|| self.lack(Needs::All, nodes))?;
        let sought = Sought {
            number: transfer.collective,
            ..Sought::new(transfer.function.function(), view)
        };
        Some(Need { lack, sought, points: [None; 2] })
    }
}
