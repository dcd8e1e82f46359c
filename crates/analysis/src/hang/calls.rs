//! Whom a call or a request waits for, by each function's semantics.

use super::graph::{NodeId, Requires};
use super::job::CommView;
use super::mismatch::Numbering;
use super::process::{Process, Wait};
use super::wait_for_graph::{Blockers, CacheKey, Dependency, WaitForGraph};
use super::{Awaited, OtherEnd};
use rankscope_format::definition::CommKind;
use rankscope_format::event::known_size;
use rankscope_format::functions::{Flow, Function, Lineage, Mode, Role, SendMode};
use rankscope_format::process::RankSource;
use rankscope_format::rank::CommRank;
use rankscope_ledger::{Direction, Peer, Transfer};
use rankscope_model::Member;

/// Up to this size, an MPI may complete a send that no receive has matched.
const LARGEST_EAGER_SEND: u64 = 64 << 10;

impl<'a> WaitForGraph<'a> {
    /// What a wait for `all` of these transfers depends on.
    pub fn on_transfers(&mut self, process: &Process<'a>, all: &[Transfer]) -> Vec<Dependency<'a>> {
        let (mut dependencies, mut eager_sends) = (Vec::new(), Vec::new());
        for transfer in all {
            let function = transfer.function.function();
            if (transfer.to.rank, transfer.from.rank) == (CommRank::NONE, CommRank::NONE) {
                dependencies.extend(self.on_other_call(process, transfer));
                continue;
            }
            dependencies.extend(self.on_message(process, transfer, Direction::Received));
            let may_be_done = match function.send_mode() {
                Some(SendMode::Standard) => transfer.sent <= LARGEST_EAGER_SEND,
                mode => mode == Some(SendMode::Buffered),
            };
            let send = self.on_message(process, transfer, Direction::Sent);
            if may_be_done { &mut eager_sends } else { &mut dependencies }.extend(send);
        }
        // A send that was over long ago must not close a cycle.
        if dependencies.iter().all(Dependency::is_stalled) {
            dependencies.extend(eager_sends);
        }
        // NCCL blocks its caller while it connects peers, and once the GPU's queue is full.
        let for_gpu = all.iter().find(|transfer| transfer.function.function().api.runs_on_gpu());
        let lacks_no_peer = dependencies.iter().all(Dependency::is_stalled);
        let own_gpu = for_gpu.and_then(|it| self.on_own_gpu(process, it, lacks_no_peer));
        own_gpu.map_or(dependencies, |dependency| vec![dependency])
    }

    fn on_message(
        &mut self,
        process: &Process<'a>,
        transfer: &Transfer,
        direction: Direction,
    ) -> Option<Dependency<'a>> {
        let (job, messages, function) = (self.job, self.messages, transfer.function.function());
        let is_send = direction == Direction::Sent;
        let Peer { rank: peer, tag } = if is_send { transfer.to } else { transfer.from };
        let view = job.view(process, transfer.comm).filter(|_| peer != CommRank::NONE)?;
        let other = (peer != CommRank::ANY).then(|| job.peer(&view, peer));
        let is_unmatched = match (function.role, other) {
            (Role::Probe | Role::MatchedProbe, _) => {
                !messages.counts.has_message(view.route_from(other), tag)
            }
            (_, Some(other)) if function.api.runs_on_gpu() => {
                messages.unanswered(view, other, direction) > 0
            }
            _ => messages.is_unmatched((process.rank, transfer.order), direction),
        };
        let blockers = match other {
            Some(other) if is_unmatched || job.process(other.rank).is_none() => {
                self.blocked_by_calls(Requires::All, [other], view.shared.key, false)
            }
            Some(other) if !messages.is_open_at(view, other) => self.stalled([process.rank]),
            None if is_unmatched => self.any_source(view),
            _ => self.stalled([]),
        };
        let rank = other.and_then(|other| other.rank);
        let peer = Some(OtherEnd { direction, rank, is_any: other.is_none() });
        let tag = function.api.properties().has_tags.then_some(tag);
        let is_unbuffered =
            is_send && is_unmatched && function.send_mode() == Some(SendMode::Standard);
        let unbuffered_bytes = is_unbuffered.then_some(transfer.sent).and_then(known_size);
        let awaited = Awaited { peer, tag, unbuffered_bytes, ..Awaited::new(function, Some(view)) };
        Some(Dependency::new(blockers, awaited))
    }

    /// Any member that can still send.
    fn any_source(&mut self, CommView { shared, own, .. }: CommView) -> Blockers {
        let comm = shared.key;
        let key = CacheKey::AnySource { comm, is_second_group: own.remote < own.members };
        let all = || own.peers().iter().map(Member::process);
        // Within one group, the receiver itself is among them.
        self.cached(key, |graph| graph.any_active(all, usize::from(!own.is_inter()), comm))
    }

    /// Any that can still write to a flag, or give up a lock.
    fn any_member(&mut self, view: CommView) -> Blockers {
        let (job, comm) = (self.job, view.shared.key);
        self.cached(CacheKey::AnySource { comm, is_second_group: false }, |graph| {
            let all = || job.members(view.shared).iter().copied();
            graph.any_active(all, 1, comm)
        })
    }

    /// Those that are not done, unless there are no more of them than the `waiters` that are among `all`.
    fn any_active<I: Iterator<Item = Member>>(
        &mut self,
        all: impl Fn() -> I,
        waiters: usize,
        comm: u64,
    ) -> Blockers {
        let is_done = |rank| self.job.process(rank).is_some_and(Process::is_done_sending);
        let active = Vec::from_iter(all().filter(|member| !is_done(member.rank)));
        match active.len() > waiters {
            true => self.blocked_by_calls(Requires::Any, active, comm, false),
            false => self.blocked_by_calls(Requires::Any, all(), comm, false),
        }
    }

    /// Those that may yet set a key. Nothing says whose task that is, but a rank that waits itself is no
    /// likelier to be at fault than the one that asks. None if all do.
    fn setters(&mut self) -> Option<Blockers> {
        let job = self.job;
        let is_free = |member: &Member| {
            job.process(member.rank)
                .is_none_or(|it| !it.is_finished && it.foreground_waits().all(Wait::is_untimed))
        };
        let blockers = self.cached(CacheKey::Setters, |graph| {
            graph.blocked_by_calls(Requires::Any, job.everybody().filter(is_free), 0, false)
        });
        (!blockers.is_stalled).then_some(blockers)
    }

    /// For anything but a message. None if it is a local matter.
    fn on_other_call(&mut self, process: &Process<'a>, call: &Transfer) -> Option<Dependency<'a>> {
        let (job, function) = (self.job, call.function.function());
        let view = job.view(process, call.comm);
        let awaited = Awaited::new(function, view);
        if matches!(function.role, Role::Init | Role::Finalize) {
            return Some(Dependency::new(self.whole_world(process, function), awaited));
        }
        if function.role == Role::AwaitKey {
            return self.setters().map(|blockers| Dependency::new(blockers, awaited));
        }
        let view = view.filter(|view| view.own.size > 1 || view.own.is_inter())?;
        let comm = view.shared.key;
        let blockers = match (function.role, Numbering::of_transfer(call)) {
            (_, Some((Numbering::Starts(request), start))) if !view.shared.has_lost_events => {
                let numbering = Numbering::Starts(request);
                return Some(Dependency {
                    blockers: self.collective(view, function, call.root, numbering, start),
                    awaited: Awaited { number: Some(request), start: Some(start), ..awaited },
                    // Members can differ only in how they made their requests.
                    collective: [Some((view, Numbering::Calls, request)), None],
                });
            }
            (_, Some((_, number))) if !view.shared.has_lost_events => {
                return Some(self.on_called_collective(view, function, call.root, number));
            }
            // Each member defines such a communicator as it enters the call that makes it.
            (Role::Create(Lineage::Orphan), _) if !function.api.properties().lists_members => {
                let members = job.members(view.shared).iter().copied();
                let missing = members.filter(|member| !view.shared.recorded.contains_key(member));
                let key = CacheKey::Unnumbered { comm, function: function.id, calls: 0 };
                self.cached(key, |graph| graph.blocked_by_calls(Requires::All, missing, comm, true))
            }
            (Role::AwaitFlag, _) => self.any_member(view),
            _ if is_made_by_all(function) => self.unnumbered(process, view, function),
            _ if view.own.kind != CommKind::Window => return None,
            _ if let Some(waiting) = self.on_lock(process, view, call) => return Some(waiting),
            _ if call.root.position().is_some() => {
                self.blocked_by_calls(Requires::All, [job.peer(&view, call.root)], comm, false)
            }
            _ => self.any_source(view),
        };
        Some(Dependency::new(blockers, awaited))
    }

    pub fn on_called_collective(
        &mut self,
        view: CommView<'a>,
        function: &'static Function,
        root: CommRank,
        number: u64,
    ) -> Dependency<'a> {
        let blockers = self.collective(view, function, root, Numbering::Calls, number);
        let awaited = Awaited { number: Some(number), ..Awaited::new(function, Some(view)) };
        Dependency { blockers, awaited, collective: [Some((view, Numbering::Calls, number)), None] }
    }

    pub fn collective(
        &mut self,
        view: CommView,
        function: &Function,
        root: CommRank,
        numbering: Numbering,
        number: u64,
    ) -> Blockers {
        let (job, comm, is_root) = (self.job, view.shared.key, view.own.is_root(root));
        // Where the result needs only some members, the library's tree may still go through any.
        let requires = match function.flow() {
            Some(Flow::RootToAll) if !is_root && root.position().is_some() => {
                let root = job.peer(&view, root);
                if let Some(node) = self.arrival(view, root, numbering, number) {
                    return self.blocked_by(Requires::All, vec![(root.rank, node)]);
                }
                Requires::Any
            }
            Some(Flow::AllToRoot) if is_root => Requires::All,
            Some(Flow::AllToAll) | None => Requires::All,
            Some(_) => Requires::Any,
        };
        self.cached(CacheKey::Collective { comm, numbering, number, requires }, |graph| {
            let members = job.members(view.shared);
            let missing = members.iter().filter_map(|&member| {
                Some((member.rank, graph.arrival(view, member, numbering, number)?))
            });
            let missing = Vec::from_iter(missing);
            if !missing.is_empty() {
                return graph.blocked_by(requires, missing);
            }
            let has_it_open =
                |rank| graph.open_collectives.contains(&(comm, numbering, number, rank));
            let is_still_in = |member: &&Member| match numbering {
                Numbering::Calls | Numbering::Starts(_) => member.rank.is_some_and(has_it_open),
                Numbering::Gpu => graph
                    .oldest_collective(view, **member)
                    .is_some_and(|(_, operation)| operation.sequence == Some(number)),
            };
            let holders =
                Vec::from_iter(members.iter().filter(is_still_in).filter_map(|it| it.rank));
            let is_complete_elsewhere = holders.len() < members.len();
            graph.stalled(holders.into_iter().filter(|_| is_complete_elsewhere))
        })
    }

    /// What must move for a member to get to a collective. None if it has got there.
    fn arrival(
        &mut self,
        view: CommView,
        member: Member,
        numbering: Numbering,
        number: u64,
    ) -> Option<NodeId> {
        if numbering == Numbering::Gpu
            && let Some((node, operation)) = self.oldest_collective(view, member)
            && (operation.sequence, operation.start.is_some()) < (Some(number), true)
        {
            return Some(node);
        }
        let count = view.shared.recorded.get(&member).map_or(0, |entries| match numbering {
            Numbering::Calls => entries.called.collectives,
            Numbering::Gpu => entries.on_gpu.enqueued,
            Numbering::Starts(request) if entries.called.collectives <= request => 0,
            // Without a count, nothing says that it is missing.
            Numbering::Starts(request) => entries.called.starts.of(request).unwrap_or(u64::MAX),
        });
        (count <= number).then(|| self.next_call(member.rank, view.shared.key, true))
    }

    /// Without numbers, a member is missing if it has called the function less often.
    pub fn unnumbered(
        &mut self,
        process: &Process,
        view: CommView,
        function: &Function,
    ) -> Blockers {
        let (job, comm, calls) = (self.job, view.shared.key, process.calls_of(function.id));
        // Starts are no calls of it. But nobody can have left such a one while a member is missing.
        let holds_all = function.mode == Mode::Persistent
            && function.flow() == Some(Flow::AllToAll)
            && !process.open_calls().any(|call| call.function.id == function.id);
        let is_missing = |member: &Member| {
            job.process(member.rank).is_none_or(|other| {
                let is_it = |open: Transfer| {
                    open.function == function.id && job.key_of(other, open.comm) == Some(comm)
                };
                (holds_all || other.calls_of(function.id) < calls)
                    && !other.ledger.open_transfers().any(is_it)
            })
        };
        self.cached(CacheKey::Unnumbered { comm, function: function.id, calls }, |graph| {
            let missing =
                Vec::from_iter(job.members(view.shared).iter().copied().filter(is_missing));
            let (requires, missing) = match function.role {
                // The other group of an intercommunicator is not known until it exists.
                Role::Create(Lineage::Orphan) if missing.is_empty() => {
                    (Requires::Any, job.everybody().filter(is_missing).collect())
                }
                Role::Create(Lineage::Subgroup) => (Requires::Any, missing),
                _ => (Requires::All, missing),
            };
            graph.blocked_by_calls(requires, missing, comm, true)
        })
    }

    /// For `MPI_Init` and `MPI_Finalize`. Connected worlds count once all of the caller's own have come.
    fn whole_world(&mut self, caller: &Process, function: &Function) -> Blockers {
        let (job, world) = (self.job, self.job.world_of(caller.rank));
        let has_come = |process: &Process| match function.role {
            Role::Init => process.state.rank_info.source >= RankSource::MpiPending,
            _ => process.is_done_sending(),
        };
        let missing = job.everybody().filter(|it| !job.process(it.rank).is_some_and(has_come));
        self.cached(CacheKey::World(world, function.id), |graph| {
            let (own, others): (Vec<_>, _) =
                missing.partition(|it| it.rank.map(|rank| job.world_of(rank)) == Some(world));
            graph.blocked_by_calls(
                Requires::All,
                if own.is_empty() { others } else { own },
                0,
                true,
            )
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
        || !name.starts_with("MPI_Win_")
            && !name.ends_with("_on_stream")
            && OTHERS.iter().any(|part| name.contains(part))
}
