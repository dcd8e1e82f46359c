//! Replays the job's MPI calls without buffering, to find an exchange that only buffering has let end.
//!
//! A standard send may wait for its receive, and any collective for all members. So each rank takes its
//! recorded steps in order, but stops at the end of such a call until its partners have got that far.
//! Ranks that then stop each other in a cycle would deadlock with larger messages, or on another MPI.
//!
//! A rank whose next call depends on which message comes first might have acted otherwise in that
//! replay. It never stops, until a collective has brought all ranks together again.

use crate::units::counted;
use rankscope_format::event::ANY_TAG;
use rankscope_format::functions::{self, Api, Completes, Mode, Role, SendMode};
use rankscope_format::rank::CommRank;
use rankscope_model::matching::Envelope;
use rankscope_model::stream::{
    Dependency, Event, EventKind, Exchange, GlobalDefs, GroupIndex, Part, SiteIndex,
};
use rankscope_model::{Model, Rank};
use rankscope_trace::End;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// With more steps than this held back, and no cycle, all are let through.
const MOST_HELD: usize = 1 << 20;
const FEWEST_SWEPT: usize = 1 << 12;
const MOST_TOLD: usize = 3;

pub struct UnbufferedReplay<'a> {
    defs: &'a GlobalDefs,
    groups: Vec<Group>,
    /// By site: it ends whichever request is ready.
    is_choosing: Vec<bool>,
    meetings: FxHashMap<Meeting, Progress>,
    swept_to: usize,
    held: usize,
    runnable: Vec<GroupIndex>,
    cycle: Option<Vec<(GroupIndex, SiteIndex)>>,
}

#[derive(Default)]
struct Group {
    /// The first is the one at which it has stopped.
    steps: VecDeque<Step>,
    /// Its open receives that have wildcards. What they take is known only when they end.
    wildcards: FxHashSet<u64>,
    is_adaptive: bool,
    has_threads: bool,
    buffers_sends: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Meeting {
    Channel(u64, Envelope),
    /// With its number, and how many members it has.
    Collective(u64, u64, u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Sender,
    Receiver,
    Member,
}

#[derive(Clone, Copy)]
enum Step {
    Post(Meeting, Side),
    /// That of the receive with this id, which has wildcards.
    PostUnknown(u64),
    End {
        meeting: Meeting,
        side: Side,
        site: SiteIndex,
        waits: bool,
    },
}

#[derive(Default)]
struct Progress {
    /// By side. The nth send can end once n receives have been posted, and the other way round.
    posted: [u64; 3],
    ended: [u64; 3],
    stopped: Vec<GroupIndex>,
}

impl Side {
    fn partner(self) -> Self {
        match self {
            Self::Sender => Self::Receiver,
            Self::Receiver => Self::Sender,
            Self::Member => Self::Member,
        }
    }
}

impl Progress {
    fn may_end(&self, meeting: Meeting, side: Side) -> bool {
        let posted = self.posted[side.partner() as usize];
        match meeting {
            Meeting::Channel(..) => posted > self.ended[side as usize],
            Meeting::Collective(.., members) => posted >= members.into(),
        }
    }

    fn is_over(&self, meeting: Meeting) -> bool {
        match meeting {
            Meeting::Channel(..) => {
                self.stopped.is_empty()
                    && self.posted == self.ended
                    && self.posted[0] == self.posted[1]
            }
            Meeting::Collective(.., members) => self.ended[Side::Member as usize] >= members.into(),
        }
    }
}

impl<'a> UnbufferedReplay<'a> {
    /// None unless the job has finished, and its logs have all of its MPI calls.
    pub fn new(model: &'a Model, is_trimmed: bool) -> Option<Self> {
        let is_whole = |rank: &Rank| {
            rank.log.end == End::Finished
                && !rank.has_lost_events()
                && !rank.is_filtered(Api::Mpi, |_| true)
        };
        let is_recorded = model.world.import.is_none() && !model.lacks_ranks() && !is_trimmed;
        (is_recorded
            && model.ranks.iter().all(is_whole)
            && model.ranks.iter().any(|it| it.uses(Api::Mpi)))
        .then_some(())?;
        let defs = model.global_defs();
        let groups = defs.groups.iter().map(|group| {
            let ledger = &model.ranks[group.rank_index].ledger;
            let buffers_sends =
                ledger.all_sites().any(|it| it.function.send_mode() == Some(SendMode::Buffered));
            Group { has_threads: ledger.threads().count() > 1, buffers_sends, ..Group::default() }
        });
        let is_choosing = defs.sites.iter().map(|site| {
            functions::named(site.name).is_some_and(|it| {
                it.mode == Mode::Poll
                    || matches!(
                        it.role,
                        Role::Complete(Completes::Any | Completes::Some) | Role::FreeRequest
                    )
            })
        });
        Some(Self {
            defs,
            groups: groups.collect(),
            is_choosing: is_choosing.collect(),
            meetings: FxHashMap::default(),
            swept_to: FEWEST_SWEPT,
            held: 0,
            runnable: Vec::new(),
            cycle: None,
        })
    }

    #[inline]
    pub fn take(&mut self, event: &Event) {
        if self.cycle.is_some() || event.is_on_gpu() {
            return;
        }
        match event.kind {
            EventKind::Post(exchange) => self.post(event.group, exchange),
            EventKind::Done(exchange) => self.end(event, exchange),
            EventKind::ImmediateSend(exchange) => {
                self.post(event.group, exchange);
                self.end(event, exchange);
            }
            EventKind::Cancel(exchange) => {
                let group = &mut self.groups[event.group as usize];
                group.wildcards.remove(&exchange.id);
                group.is_adaptive = true;
            }
            _ => {}
        }
    }

    #[inline]
    fn meeting(&self, Exchange { comm, part, .. }: Exchange) -> Option<(Meeting, Side)> {
        match part {
            Part::Send(envelope, ..) => Some((Meeting::Channel(comm, envelope), Side::Sender)),
            Part::Receive(envelope, ..) => Some((Meeting::Channel(comm, envelope), Side::Receiver)),
            Part::Collective { number, members: 0, .. } => {
                Some((Meeting::Collective(comm, number, self.defs.members(comm)), Side::Member))
            }
            Part::Collective { number, members, .. } => {
                Some((Meeting::Collective(comm, number, members), Side::Member))
            }
            Part::Probe(..) | Part::Unmatched | Part::Window(..) | Part::Key => None,
        }
    }

    #[inline]
    fn post(&mut self, index: GroupIndex, exchange: Exchange) {
        let group = &mut self.groups[index as usize];
        match exchange.part {
            Part::Receive(Envelope { from, tag, .. }, ..)
                if from == CommRank::ANY || tag == ANY_TAG =>
            {
                group.wildcards.insert(exchange.id);
                group.is_adaptive |= from == CommRank::ANY;
                self.push(index, Step::PostUnknown(exchange.id));
            }
            _ => self
                .meeting(exchange)
                .into_iter()
                .for_each(|(meeting, side)| self.push(index, Step::Post(meeting, side))),
        }
    }

    #[inline]
    fn end(&mut self, &Event { group: index, site, .. }: &Event, exchange: Exchange) {
        let (found, group) = (self.meeting(exchange), &mut self.groups[index as usize]);
        group.is_adaptive |= self.is_choosing[site as usize]
            || matches!(exchange.part, Part::Probe(_, true) | Part::Window(..) | Part::Key);
        let Some((meeting, side)) = found else { return };
        let waits = !group.has_threads
            && match exchange.part {
                Part::Collective { dependency: Dependency::Mutual, .. } => {
                    group.is_adaptive = !group.wildcards.is_empty();
                    true
                }
                Part::Collective { dependency: Dependency::Nobody, .. } => false,
                Part::Send(..) if group.buffers_sends => false,
                _ => !group.is_adaptive,
            };
        if side == Side::Receiver
            && !group.wildcards.is_empty()
            && group.wildcards.remove(&exchange.id)
        {
            match group
                .steps
                .iter_mut()
                .rfind(|step| matches!(step, Step::PostUnknown(id) if *id == exchange.id))
            {
                Some(held) => *held = Step::Post(meeting, side),
                None => _ = self.attempt(index, Step::Post(meeting, side)),
            }
        }
        self.push(index, Step::End { meeting, side, site, waits });
    }

    #[inline]
    fn push(&mut self, index: GroupIndex, step: Step) {
        if !self.groups[index as usize].steps.is_empty() || !self.attempt(index, step) {
            self.groups[index as usize].steps.push_back(step);
            self.held += 1;
        }
        while let Some(index) = self.runnable.pop() {
            while let Some(&step) = self.groups[index as usize].steps.front()
                && self.attempt(index, step)
            {
                self.groups[index as usize].steps.pop_front();
                self.held -= 1;
            }
        }
        if self.held > MOST_HELD || self.meetings.len() > 2 * self.swept_to {
            self.make_room();
        }
    }

    /// Returns false if the group must stop at this step. It is made runnable when that may have changed.
    #[inline]
    fn attempt(&mut self, index: GroupIndex, step: Step) -> bool {
        match step {
            Step::Post(meeting, side) => {
                let progress = self.meetings.entry(meeting).or_default();
                progress.posted[side as usize] += 1;
                if side != Side::Member || progress.may_end(meeting, side) {
                    self.runnable.append(&mut progress.stopped);
                }
            }
            Step::PostUnknown(_) => {}
            Step::End { meeting, side, waits, .. } => {
                let progress = self.meetings.entry(meeting).or_default();
                if waits && !progress.may_end(meeting, side) {
                    progress.stopped.push(index);
                    return false;
                }
                progress.ended[side as usize] += 1;
            }
        }
        true
    }

    #[cold]
    fn make_room(&mut self) {
        if self.held > MOST_HELD {
            self.cycle = self.find_cycle();
            self.held = 0;
            for index in 0..self.groups.len() {
                for mut step in std::mem::take(&mut self.groups[index].steps) {
                    if let Step::End { waits, .. } = &mut step {
                        *waits = false;
                    }
                    self.attempt(index as GroupIndex, step);
                }
            }
            self.runnable.clear();
        }
        self.meetings.retain(|&meeting, progress| !progress.is_over(meeting));
        self.swept_to = self.meetings.len().max(FEWEST_SWEPT);
    }

    /// Each group on it, with the call at which it has stopped.
    fn find_cycle(&self) -> Option<Vec<(GroupIndex, SiteIndex)>> {
        let mut holders = FxHashMap::default();
        // An open receive with wildcards may be what a sender waits for.
        for (index, group) in (0..).zip(&self.groups).filter(|(_, it)| it.wildcards.is_empty()) {
            for step in &group.steps {
                if let Step::Post(meeting, side) = *step {
                    holders.entry((meeting, side)).or_insert(index);
                }
            }
        }
        let stop = |index: GroupIndex| match *self.groups[index as usize].steps.front()? {
            Step::End { meeting, side, site, .. } => {
                Some((site, *holders.get(&(meeting, side.partner()))?))
            }
            _ => None,
        };
        let mut is_seen = vec![false; self.groups.len()];
        (0..self.groups.len() as GroupIndex).find_map(|mut index| {
            let mut path = Vec::new();
            while !std::mem::replace(&mut is_seen[index as usize], true) {
                let (site, next) = stop(index)?;
                path.push((index, site));
                index = next;
            }
            let first = path.iter().position(|&(on_path, _)| on_path == index)?;
            Some(path.split_off(first))
        })
    }

    /// The warning, if there is a cycle.
    pub fn finish(mut self) -> Option<String> {
        let cycle = self.cycle.take().or_else(|| self.find_cycle())?;
        let rank = |at: usize| self.defs.groups[cycle[at % cycle.len()].0 as usize].rank;
        let links = cycle.iter().enumerate().take(MOST_TOLD).map(|(at, &(_, site))| {
            let site = &self.defs.sites[site as usize];
            format!(
                "rank {} would wait in {} at {} for rank {}",
                rank(at),
                site.name,
                site.place,
                rank(at + 1)
            )
        });
        let more = cycle.len().saturating_sub(MOST_TOLD);
        let more =
            (more > 0).then(|| format!("and so on through {}", counted(more as u64, "more rank")));
        Some(format!(
            "the job relies on MPI's buffering, and may deadlock with larger messages or another MPI: {}. \
             Post the receive first with MPI_Irecv, or send with MPI_Isend or MPI_Sendrecv",
            Vec::from_iter(links.chain(more)).join(", ")
        ))
    }
}
