//! Whom a call or a request waits for, by each function's semantics.

use super::agreement::Track;
use super::directory::{Member, View};
use super::graph::Needs;
use super::subject::Subject;
use super::web::{Lack, Meeting, Need, Web};
use super::{Peer, Sought};
use rankscope_format::definition::CommKind;
use rankscope_format::event::{ANY_PEER, NO_PEER, ROOT_PEER};
use rankscope_format::functions::{Api, Function, Lineage, Pattern, Role};
use rankscope_format::ledger::{Direction, Envelope, Transfer};
use rankscope_format::process::RankSource;

/// Up to this size, an MPI may complete a send that no receive has matched.
const LARGEST_EAGER_SEND: u64 = 64 << 10;

impl<'a> Web<'a> {
    pub(super) fn needs_of_transfers(&mut self, index: usize, all: &[Transfer]) -> Vec<Need<'a>> {
        let (mut needs, mut doubtful) = (Vec::new(), Vec::new());
        for transfer in all {
            let function = transfer.function.function();
            if (transfer.to.peer, transfer.from.peer) == (NO_PEER, NO_PEER) {
                needs.extend(self.need_of_meeting(index, transfer));
                continue;
            }
            needs.extend(self.need_of_message(index, transfer, Direction::Received));
            let name = function.name.to_lowercase();
            let may_be_done = function.api == Api::Mpi
                && !name.contains("ssend")
                && (transfer.sent <= LARGEST_EAGER_SEND || name.contains("bsend"));
            let send = self.need_of_message(index, transfer, Direction::Sent);
            if may_be_done { &mut doubtful } else { &mut needs }.extend(send);
        }
        // A send that was over long ago must not close a cycle.
        if needs.iter().all(|need| need.lack.is_stalled) {
            needs.extend(doubtful);
        }
        // NCCL blocks its caller while it connects peers, and once the GPU's queue is full.
        let own = all.iter().find(|transfer| transfer.function.function().api == Api::Ccl);
        let is_met = needs.iter().all(|need| need.lack.is_stalled);
        match own.and_then(|transfer| self.need_of_own_gpu(index, transfer, is_met)) {
            Some(need) => vec![need],
            None => needs,
        }
    }

    fn need_of_message(
        &mut self,
        index: usize,
        transfer: &Transfer,
        direction: Direction,
    ) -> Option<Need<'a>> {
        let (directory, function) = (self.directory, transfer.function.function());
        let is_send = direction == Direction::Sent;
        let Envelope { peer, tag } = if is_send { transfer.to } else { transfer.from };
        let view = directory.view(&directory.subjects[index], transfer.comm);
        let view = view.filter(|_| peer != NO_PEER)?;
        let (key, me) = (view.shared.key, view.me);
        let other = (peer != ANY_PEER).then(|| directory.peer(&view, peer));
        let lacks_partner = match (function.role, other) {
            (Role::Probe | Role::MatchedProbe, _) => !self.mail.has_message(key, me, other, tag),
            (_, Some(other)) if function.api == Api::Ccl => self.lead(view, other, direction) > 0,
            _ => self.mail.lacks_partner((index, transfer.order), direction),
        };
        let lack = match other {
            Some(other) if lacks_partner || directory.find(other.rank).is_none() => {
                self.lack_of_calls(Needs::All, [other], key, false)
            }
            None if lacks_partner => self.anybody(view),
            _ => self.stalled(
                me.rank.filter(|_| other.is_some_and(|other| !self.mail.is_open(key, other, me))),
            ),
        };
        let peer =
            Peer { direction, rank: other.and_then(|other| other.rank), is_any: other.is_none() };
        let tag = (function.api == Api::Mpi).then_some(tag);
        let sought = Sought { peer: Some(peer), tag, ..Sought::new(function, Some(view)) };
        Some(Need { lack, sought, points: [None; 2] })
    }

    /// How many more of its sends, or receives, a member has issued than `other` has answered.
    pub(super) fn lead(&self, view: View, other: Member, direction: Direction) -> i64 {
        match direction {
            Direction::Sent => self.mail.surplus(view.shared.key, view.me, other),
            Direction::Received => {
                self.mail.surplus(view.shared.key, other, view.me).wrapping_neg()
            }
        }
    }

    /// Any member that can still send.
    fn anybody(&mut self, view: View) -> Lack {
        let (directory, key) = (self.directory, view.shared.key);
        let peers = if view.own.remote.is_empty() { &view.own.members } else { &view.own.remote };
        let side = key ^ u64::from(view.own.remote < view.own.members);
        self.shared(Meeting::Anybody(side), |web| {
            let all = (0..peers.len()).map(|at| Member { rank: peers.get(at), seat: 0 });
            let has_retired = |rank| directory.subject(rank).is_some_and(Subject::has_retired);
            let active = Vec::from_iter(all.clone().filter(|member| !has_retired(member.rank)));
            match active.len() > usize::from(view.own.remote.is_empty()) {
                true => web.lack_of_calls(Needs::Any, active, key, false),
                false => web.lack_of_calls(Needs::Any, all, key, false),
            }
        })
    }

    /// For anything but a message. None if it is a local matter.
    fn need_of_meeting(&mut self, index: usize, transfer: &Transfer) -> Option<Need<'a>> {
        let (directory, function) = (self.directory, transfer.function.function());
        let subject = &directory.subjects[index];
        let view = directory.view(subject, transfer.comm);
        let need = |lack| Need { lack, sought: Sought::new(function, view), points: [None; 2] };
        if matches!(function.role, Role::Init | Role::Finalize) {
            return Some(need(self.whole_world(function)));
        }
        let view = view.filter(|view| view.own.size > 1 || !view.own.remote.is_empty())?;
        let key = view.shared.key;
        let lack = match (function.role, transfer.collective) {
            (_, Some(number)) if !view.shared.is_lossy => {
                let lack = self.collective(view, function, transfer.root, Track::Calls, number);
                let mut need = need(lack);
                (need.sought.number, need.points[0]) =
                    (Some(number), Some((view, Track::Calls, number)));
                return Some(need);
            }
            (Role::Create(Lineage::Orphan), _) if function.api == Api::Ccl => {
                let members = directory.members(view.shared).iter().copied();
                let missing = members.filter(|member| !view.shared.seats.contains_key(member));
                self.shared(Meeting::Calls(key, function.id, 0), |web| {
                    web.lack_of_calls(Needs::All, missing, key, true)
                })
            }
            _ if is_made_by_all(function) => self.unnumbered(subject, view, function),
            _ if view.own.kind != CommKind::Window => return None,
            _ if transfer.root >= 0 => {
                let target = directory.peer(&view, transfer.root);
                self.lack_of_calls(Needs::All, [target], key, false)
            }
            _ => self.anybody(view),
        };
        Some(need(lack))
    }

    pub(super) fn collective(
        &mut self,
        view: View,
        function: &Function,
        root: i32,
        track: Track,
        number: u64,
    ) -> Lack {
        use Pattern::*;
        let (directory, key) = (self.directory, view.shared.key);
        let is_root =
            root == ROOT_PEER || (view.own.remote.is_empty() && root == view.own.rank as i32);
        // Where the result needs only some members, the library's tree may still go through any.
        let needs = match function.role {
            Role::Collective(Broadcast | Scatter) if !is_root && root >= 0 => {
                let root = directory.peer(&view, root);
                if let Some(node) = self.arrival(view, root, track, number) {
                    return self.lack(Needs::All, vec![(root.rank, node)]);
                }
                Needs::Any
            }
            Role::Collective(Gather | Reduce) if is_root => Needs::All,
            Role::Collective(Barrier | AllGather | AllToAll | AllReduce | ReduceScatter) => {
                Needs::All
            }
            Role::Collective(_) => Needs::Any,
            _ => Needs::All,
        };
        self.shared(Meeting::Collective(key, track, number, needs), |web| {
            let members = directory.members(view.shared);
            let missing = |&one: &Member| Some((one.rank, web.arrival(view, one, track, number)?));
            let missing = Vec::from_iter(members.iter().filter_map(missing));
            if !missing.is_empty() {
                return web.lack(needs, missing);
            }
            let holds = |member: &&Member| match track {
                Track::Calls => {
                    member.rank.is_some_and(|r| web.entered.contains(&(key, number, r)))
                }
                Track::Gpu => web
                    .oldest_collective(view, **member)
                    .is_some_and(|(_, op)| op.sequence == Some(number)),
            };
            let holders = Vec::from_iter(members.iter().filter(holds).filter_map(|one| one.rank));
            let is_complete_elsewhere = holders.len() < members.len();
            web.stalled(holders.into_iter().filter(|_| is_complete_elsewhere))
        })
    }

    /// What must move for a member to get to a collective. None if it has got there.
    fn arrival(&mut self, view: View, member: Member, track: Track, number: u64) -> Option<usize> {
        let seat = view.shared.seats.get(&member);
        if track == Track::Gpu
            && let Some((node, operation)) = self.oldest_collective(view, member)
            && (operation.sequence, operation.start.is_some()) < (Some(number), true)
        {
            return Some(node);
        }
        let count = seat.map_or(0, |seat| match track {
            Track::Calls => seat.called.collectives,
            Track::Gpu => seat.on_gpu.enqueued,
        });
        (count <= number).then(|| self.next_call(member.rank, view.shared.key, true))
    }

    /// Without numbers, a member is missing if it has called the function less often.
    pub(super) fn unnumbered(
        &mut self,
        subject: &Subject,
        view: View,
        function: &Function,
    ) -> Lack {
        let (directory, key, calls) =
            (self.directory, view.shared.key, subject.calls_of(function.id));
        let is_missing = |member: &Member| {
            directory.subject(member.rank).is_none_or(|other| {
                let is_it = |open: Transfer| {
                    open.function == function.id
                        && other.comm(open.comm).is_some_and(|comm| directory.key(comm) == key)
                };
                other.calls_of(function.id) < calls && !other.open_transfers().any(is_it)
            })
        };
        self.shared(Meeting::Calls(key, function.id, calls), |web| {
            let members = directory.members(view.shared).iter().copied();
            let missing = Vec::from_iter(members.filter(is_missing));
            match function.role {
                // The other group of an intercommunicator is not known until it exists.
                Role::Create(Lineage::Orphan) if missing.is_empty() => {
                    let world =
                        directory.ranks.iter().map(|&rank| Member { rank: Some(rank), seat: 0 });
                    web.lack_of_calls(Needs::Any, world.filter(is_missing), key, true)
                }
                Role::Create(Lineage::Subgroup) => {
                    web.lack_of_calls(Needs::Any, missing, key, true)
                }
                _ => web.lack_of_calls(Needs::All, missing, key, true),
            }
        })
    }

    fn whole_world(&mut self, function: &Function) -> Lack {
        let directory = self.directory;
        let has_come = |subject: &Subject| match function.role {
            Role::Init => subject.glimpse.standing.source >= RankSource::MpiPending,
            _ => subject.has_retired(),
        };
        self.shared(Meeting::World(function.id), |web| {
            let all = directory.ranks.iter().map(|&rank| Member { rank: Some(rank), seat: 0 });
            let missing =
                all.filter(|member| !directory.subject(member.rank).is_some_and(has_come));
            web.lack_of_calls(Needs::All, missing, 0, true)
        })
    }
}

/// Whether all members make this call, counted as a collective or not.
fn is_made_by_all(function: &Function) -> bool {
    const OTHERS: [&str; 9] = [
        "_all",
        "_ordered",
        "File_sync",
        "File_set_",
        "File_preallocate",
        "File_seek_shared",
        "_set_info",
        "ncclCommFinalize",
        "ncclCommWindowRegister",
    ];
    let Function { role, name, .. } = function;
    matches!(role, Role::Collective(_) | Role::Create(_) | Role::Free) && name != "ncclCommAbort"
        || !name.starts_with("MPI_Win_") && OTHERS.iter().any(|part| name.contains(part))
}
