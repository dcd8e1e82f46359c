//! The definitions that are in force.

use crate::{
    CollectiveSignature, CollectiveSums, IssuingCall, Locks, Operation, RecentCollectives, Starts,
    Transfer,
};
use rankscope_format::activity::{Enqueued, GpuTime};
use rankscope_format::capture::{self, Capture};
use rankscope_format::definition::{
    CodeLocation, Comm, CommKind, CommOrigin, Context, Definition, Device, Frame, Module,
    Placement, Raised, Sampling, SavedStacks,
};
use rankscope_format::event::{CommId, ContextId, Enter, FrameId, ModuleId, NameId, SiteId};
use rankscope_format::functions::WindowSync;
use rankscope_format::time::LocalTime;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};

/// How many of a communicator's `v` collectives keep their lists of sizes.
const MOST_BLOCK_LISTS: usize = 4;
const MOST_CAPTURES: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definitions {
    pub modules: FxHashMap<ModuleId, Module>,
    pub sites: FxHashMap<SiteId, CodeLocation>,
    pub comms: FxHashMap<CommId, CommEntry>,
    pub notes: BTreeSet<String>,
    pub names: FxHashMap<NameId, String>,
    pub devices: FxHashMap<u32, Device>,
    pub gpu_tracer: Option<String>,
    pub frames: FxHashMap<FrameId, Frame>,
    /// The communicators that the process has freed or aborted, and that are still defined.
    pub freed: Vec<CommId>,
    pub placement: Option<Placement>,
    /// The regions that are functions of the program's.
    pub function_names: FxHashMap<NameId, CodeLocation>,
    /// None in a recording of version 1, whose samples were all asked for.
    pub sampling: Option<Sampling>,
    pub contexts: FxHashMap<ContextId, Context>,
    pub saved_stacks: Option<SavedStacks>,
    pub idle_at: String,
    pub raised: Option<Raised>,
    /// The last ones, in order.
    pub captures: Vec<Capture>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MadeBy {
    pub call: CommOrigin,
    /// That call's number among the parent's collectives, and when it ended.
    pub number: u64,
    pub time: LocalTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommEntry {
    pub comm: Comm,
    /// How many collectives this process has begun on it. A persistent one counts once, when it is
    /// made.
    pub collectives: u64,
    pub starts: Starts,
    /// Its count is not comparable with its other members', so its collectives get no numbers.
    pub is_miscounted: bool,
    /// How many it has enqueued on a GPU, replays included.
    pub enqueued: u64,
    pub last_begun: RecentCollectives,
    /// Of all before those. Use [`Definitions::collective_sums`].
    pub(crate) earlier: CollectiveSums,
    /// The number and the arguments of the last few that [list their
    /// blocks](rankscope_format::functions::MOST_LISTED_BLOCKS).
    pub last_blocks: VecDeque<(u64, Vec<u64>)>,
    /// By [`Operation::sequence`]. The host may be far ahead of these.
    pub last_finished: RecentCollectives,
    /// When an operation on it was last seen to end. 0 if none was.
    pub finished_at: LocalTime,
    /// Whether the end of the operation that was enqueued last will be seen.
    pub is_timed: bool,
    /// The one that the program has given it.
    pub name: Option<String>,
    pub made_by: Option<MadeBy>,
    pub locks: Locks,
    /// A collective's number and PyTorch's for it. The two have kept in step since.
    pub(crate) seq_nums: Option<(u64, u64)>,
    /// Where only its kernels' times can tell its members: the start and the end of its first collective,
    /// its second, its fourth, and so on.
    pub sampled_spans: Vec<(GpuTime, GpuTime)>,
}

impl CommEntry {
    fn new(comm: Comm) -> Self {
        Self {
            comm,
            collectives: 0,
            starts: Starts::default(),
            is_miscounted: false,
            enqueued: 0,
            last_begun: RecentCollectives::default(),
            last_finished: RecentCollectives::default(),
            finished_at: LocalTime::ZERO,
            is_timed: false,
            earlier: CollectiveSums::default(),
            last_blocks: VecDeque::new(),
            name: None,
            made_by: None,
            locks: Locks::default(),
            seq_nums: None,
            sampled_spans: Vec::new(),
        }
    }

    /// PyTorch's `SeqNum` of the collective with this number. A graph's replays put the two out of step.
    pub fn seq_num(&self, number: u64) -> Option<u64> {
        let (known, seq_num) = self.seq_nums.filter(|_| self.enqueued <= self.collectives)?;
        seq_num.checked_add(number.checked_sub(known)?)
    }
}

impl Definitions {
    /// Those that were not declined.
    pub fn captures_of(&self, kind: capture::Kind) -> impl Iterator<Item = &Capture> {
        self.captures.iter().filter(move |it| it.kind == kind && !it.is_declined())
    }

    /// Whether more kernels are to come.
    pub fn is_tracing_gpu(&self) -> bool {
        let last = self.captures_of(capture::Kind::Gpu).last();
        self.gpu_tracer.is_some() && last.is_none_or(|capture| capture.until.is_none())
    }

    pub(crate) fn add(&mut self, definition: &Definition, time: LocalTime) {
        match definition.clone() {
            Definition::Module(id, module) => drop(self.modules.insert(id, module)),
            Definition::Site(id, location) => drop(self.sites.insert(id, location)),
            Definition::Comm(id, comm) => {
                let entry = self.comms.entry(id).or_insert_with(|| CommEntry::new(comm.clone()));
                entry.comm = comm;
            }
            Definition::CommFreed(id) => self.freed.push(id),
            Definition::Note(note) => drop(self.notes.insert(note)),
            Definition::Name(id, name) => drop(self.names.insert(id, name)),
            Definition::Device(number, device) => drop(self.devices.insert(number, device)),
            Definition::GpuTracer(tracer) => self.gpu_tracer = Some(tracer),
            Definition::Frame(id, frame) => drop(self.frames.insert(id, frame)),
            Definition::NextCollective(id, number) => {
                if let Some(entry) = self.comms.get_mut(&id) {
                    (entry.collectives, entry.enqueued) = (number, number);
                }
            }
            Definition::Placement(placement) => self.placement = Some(placement),
            Definition::FunctionName(id, location) => {
                drop(self.function_names.insert(id, location))
            }
            Definition::Sampling(sampling) => self.sampling = Some(sampling),
            Definition::Context(id, context) => drop(self.contexts.insert(id, context)),
            Definition::CommOrigin(id, call) => {
                let begun = self.comms.get(&call.parent).map_or(0, |parent| parent.collectives);
                let made_by = MadeBy { call, number: begun.saturating_sub(1), time };
                self.comms.entry(id).and_modify(|entry| entry.made_by = Some(made_by));
            }
            Definition::CommName(id, name) => {
                let name = Some(name).filter(|name| !name.is_empty());
                self.comms.entry(id).and_modify(|entry| entry.name = name);
            }
            Definition::SavedStacks(stacks) => {
                self.saved_stacks = Some(stacks);
                self.raised.take_if(|raised| !raised.is_uncaught);
            }
            Definition::Capture(new) => {
                self.captures.retain(|it| (it.request, it.kind) != (new.request, new.kind));
                self.captures.drain(..self.captures.len().saturating_sub(MOST_CAPTURES - 1));
                self.captures.push(new);
            }
            Definition::IdleAt(globs) => self.idle_at = globs,
            Definition::Raised(raised) => {
                self.raised = self.raised.take().filter(|it| it.is_uncaught).or(Some(raised))
            }
            Definition::Thread(_) | Definition::NextStep(_) => {}
        }
    }

    /// Empty for no name, and for one whose definition was lost.
    pub fn name(&self, id: NameId) -> &str {
        self.names.get(&id).map_or("", String::as_str)
    }

    /// Innermost first, as far as they are defined.
    pub fn stack(&self, innermost: FrameId) -> impl Iterator<Item = (FrameId, &Frame)> {
        let defined = |id| Some((id, self.frames.get(&id)?));
        std::iter::successors(defined(innermost), move |&(id, frame)| {
            defined(frame.caller().filter(|&caller| caller < id)?)
        })
    }

    /// Only these sites and stacks, for looking up their symbols, which is slow.
    pub fn excerpt(
        &self,
        sites: impl IntoIterator<Item = SiteId>,
        stacks: impl IntoIterator<Item = FrameId>,
    ) -> Self {
        let frames = stacks.into_iter().flat_map(|innermost| self.stack(innermost));
        Self {
            modules: self.modules.clone(),
            sites: sites
                .into_iter()
                .filter_map(|id| Some((id, self.sites.get(&id)?.clone())))
                .collect(),
            frames: frames.map(|(id, frame)| (id, frame.clone())).collect(),
            ..Self::default()
        }
    }

    pub fn comm(&self, id: CommId) -> Option<&Comm> {
        self.comms.get(&id).map(|entry| &entry.comm)
    }

    pub fn device_of(&self, comm: CommId) -> u32 {
        self.comm(comm).and_then(|comm| comm.device).unwrap_or(0)
    }

    /// Counts an operation. Returns its communicator's size, and a collective's number from 0.
    ///
    /// In version 1, a communicator has one definition from NCCL's plugin and one from the
    /// calls. An operation that has both makes them agree.
    pub(crate) fn enqueue(
        &mut self,
        what: &Enqueued,
        of_call: Option<CommId>,
        is_collective: bool,
    ) -> (u32, Option<u64>) {
        let of_call = of_call.and_then(|id| self.comms.get(&id));
        let of_call = of_call.map(|entry| (entry.comm.key, entry.comm.device));
        let Some(CommEntry { comm, enqueued, is_timed, .. }) = self.comms.get_mut(&what.comm)
        else {
            return (0, None);
        };
        // In version 1 a message to oneself is never timed, and says nothing of those beside it.
        if is_collective || what.peer != comm.rank {
            *is_timed = what.is_timed;
        }
        if let Some((key, device)) = of_call.filter(|&(key, _)| key != comm.key) {
            (comm.alias, comm.key, comm.device) = (Some(comm.key), key, comm.device.or(device));
        }
        let sequence = is_collective.then_some(*enqueued);
        *enqueued = enqueued.wrapping_add(is_collective.into());
        (comm.size, sequence)
    }

    pub(crate) fn finish(&mut self, operation: &Operation, time: LocalTime) {
        let Some(entry) = self.comms.get_mut(&operation.what.comm) else { return };
        entry.finished_at = time;
        if let Some(sequence) = operation.sequence {
            entry.last_finished.add(sequence, operation.signature());
            let is_due =
                1u64.unbounded_shl(entry.sampled_spans.len() as u32).wrapping_sub(1) == sequence;
            if is_due && entry.comm.kind == CommKind::Kernels {
                let span = operation.start.zip(operation.end);
                entry.sampled_spans.extend(span.map(|(start, end)| (start.gpu, end.gpu)));
            }
        }
    }

    pub(crate) fn number_as_pytorch_does(&mut self, call: IssuingCall, seq_num: u64) {
        if let (Some(entry), Some(number)) = (self.comms.get_mut(&call.comm), call.collective) {
            let is_in_step = |&(known, its): &(u64, u64)| {
                number.wrapping_sub(known) == seq_num.wrapping_sub(its)
            };
            entry.seq_nums = entry.seq_nums.filter(is_in_step).or(Some((number, seq_num)));
        }
    }

    /// Counts a collective on its communicator, and returns its number, from 0.
    #[inline]
    pub(crate) fn begin_collective(&mut self, enter: &Enter) -> Option<u64> {
        let entry = self.comms.get_mut(&enter.comm).filter(|entry| !entry.is_miscounted)?;
        let number = entry.collectives;
        entry.collectives = number.wrapping_add(1);
        if let Some(oldest) = entry.last_begun.add(number, CollectiveSignature::of(enter)) {
            let context = self.contexts.get(&oldest.1.context).copied().unwrap_or_default();
            entry.earlier.add(&oldest, context, entry.comm.is_inter());
        }
        Some(number)
    }

    /// Takes a call on a window that has succeeded.
    pub(crate) fn synchronise(&mut self, sync: WindowSync, enter: &Enter) {
        if let Some(window) = self.comms.get_mut(&enter.comm) {
            window.locks.apply(sync, enter);
        }
    }

    pub(crate) fn list_blocks(&mut self, comm: CommId, number: u64, blocks: &[u64]) {
        let Some(CommEntry { last_blocks, .. }) = self.comms.get_mut(&comm) else { return };
        let oldest =
            (last_blocks.len() >= MOST_BLOCK_LISTS).then(|| last_blocks.pop_front()).flatten();
        let (_, mut list) = oldest.unwrap_or_default();
        blocks.clone_into(&mut list);
        last_blocks.push_back((number, list));
    }

    /// The default for a call that has none.
    pub fn context(&self, id: ContextId) -> Context {
        self.contexts.get(&id).copied().unwrap_or_default()
    }

    /// Of a communicator's collectives before number `end`, or before its recent ones if those begin
    /// later. None if its first collectives were never seen.
    pub fn collective_sums(&self, entry: &CommEntry, end: u64) -> Option<CollectiveSums> {
        let mut sums = entry.earlier.clone();
        for (numbers, entered) in entry.last_begun.runs().take_while(|run| run.0.start < end) {
            (sums.count == numbers.start).then_some(())?;
            let run = (numbers.start..numbers.end.min(end), *entered);
            sums.add(&run, self.context(entered.context), entry.comm.is_inter());
        }
        Some(sums)
    }

    /// Those of the communicator, with the request's number, if it is a persistent collective's.
    pub(crate) fn starts_of(&mut self, request: &Transfer) -> Option<(&mut Starts, u64)> {
        let number = request.collective?;
        Some((&mut self.comms.get_mut(&request.comm)?.starts, number))
    }

    /// Takes back the communicators that a later checkpoint has retired.
    pub fn recall(&mut self, earlier: Self) {
        for (id, entry) in earlier.comms {
            self.comms.entry(id).or_insert(entry);
        }
    }

    /// One that does not list its members is never retired: they are known only by their definitions.
    pub(crate) fn retire_freed(&mut self, in_use: &FxHashSet<CommId>) -> FxHashMap<CommId, Comm> {
        let idle = self.freed.extract_if(.., |id| !in_use.contains(id));
        let retire = |id| {
            let lists_members = self.comms.get(&id)?.comm.kind.api().properties().lists_members;
            lists_members.then(|| self.comms.remove(&id))?.map(|entry| (id, entry.comm))
        };
        idle.filter_map(retire).collect()
    }
}
