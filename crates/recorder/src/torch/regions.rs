//! Marks the steps of a training loop and their parts, with no change to the script.
//!
//! All is learnt from native functions that PyTorch calls anyway. Nothing in Python is replaced or
//! hooked, so `torch.compile` and `pickle` have nothing to notice.

use crate::annotations;
use crate::process::Process;
use crate::thread;
use rankscope_format::definition::Definition;
use rankscope_format::{DATA_LOADER_REGION, settings};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// A `RecordFunction` lies this near the start of the object that Python holds it by.
const RECORD_WITHIN: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    DataLoader,
    Forward,
    Backward,
    Optimizer,
    Checkpoint,
}

/// By the start of their names.
const RECORDS: [(&str, Part); 4] = [
    ("enumerate(DataLoader)#", Part::DataLoader),
    ("DistributedDataParallel.forward", Part::Forward),
    ("FullyShardedDataParallel.forward", Part::Forward),
    ("Optimizer.step#", Part::Optimizer),
];

#[derive(Default)]
pub struct Shared {
    is_wanted: OnceLock<bool>,
    /// The program marks these itself.
    has_own_parts: AtomicBool,
    has_own_steps: AtomicBool,
    has_marked_a_step: AtomicBool,
    /// Each GPU has a thread for backward passes, on which others may be nested.
    backward_passes: AtomicU32,
}

/// One thread's.
#[derive(Default)]
pub struct Regions {
    /// Each with the object whose end ends it, and whether it is recorded.
    open: Vec<(Part, usize, bool)>,
    /// FSDP2 marks only what it does before and after each module. So many of those are running.
    sharded_modules: u32,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    BeforeBackward,
    HasGradients,
    /// The next part begins a step. A further optimizer belongs to the same.
    Optimized,
}

/// Stands for the object of a part that has none.
const SHARDED_FORWARD: usize = 1;

impl Part {
    const ALL: [Self; 5] =
        [Self::DataLoader, Self::Forward, Self::Backward, Self::Optimizer, Self::Checkpoint];

    fn name(self) -> &'static [u8] {
        match self {
            Self::DataLoader => DATA_LOADER_REGION.as_bytes(),
            Self::Forward => b"forward",
            Self::Backward => b"backward",
            Self::Optimizer => b"optimizer",
            Self::Checkpoint => b"checkpoint",
        }
    }
}

impl Shared {
    /// Call it for each region of the program's.
    pub fn note_own_region(&self, name: &[u8]) {
        let is_of_a_step = |part: &Part| *part != Part::Checkpoint && part.name() == name;
        if Part::ALL.iter().any(is_of_a_step) {
            self.has_own_parts.store(true, Relaxed);
        }
    }

    pub fn note_own_step(&self) {
        self.has_own_steps.store(true, Relaxed);
    }
}

/// Does nothing unless the process is a rank, as a data loader's worker is not.
pub fn with(work: impl FnOnce(&mut Regions, &Shared)) {
    let Some(process) = Process::current().filter(|process| process.is_rank()) else { return };
    let shared = &process.torch.regions;
    let is_wanted = || std::env::var_os(settings::NO_TORCH_REGIONS).is_none();
    if *shared.is_wanted.get_or_init(is_wanted) {
        // SAFETY: the reference ends here.
        let own = &unsafe { thread::Thread::current() }.torch_regions;
        own.try_borrow_mut().map(|mut regions| work(&mut regions, shared)).ok();
    }
}

/// Whether the calling thread is in a part that the end of a record can end.
#[inline]
pub fn has_open() -> bool {
    // SAFETY: the reference ends here.
    let regions = unsafe { thread::Thread::existing() }.map(|it| it.torch_regions.try_borrow());
    matches!(regions, Some(Ok(it)) if it.open.last().is_some_and(|open| open.0 != Part::Backward))
}

impl Regions {
    pub fn begin_record(&mut self, shared: &Shared, name: &[u8], object: usize) {
        let is = |start: &str| name.starts_with(start.as_bytes());
        if let Some(&(_, part)) = RECORDS.iter().find(|(start, _)| is(start)) {
            self.begin(shared, part, object);
        } else if is("FSDP::root_pre_forward") {
            self.end_sharded_forward(shared);
        } else if is("FSDP::pre_forward") {
            if self.sharded_modules == 0 {
                self.begin(shared, Part::Forward, SHARDED_FORWARD);
            }
            self.sharded_modules += 1;
        } else if is("FSDP::post_forward") {
            self.sharded_modules = self.sharded_modules.saturating_sub(1);
            if self.sharded_modules == 0 {
                self.end_sharded_forward(shared);
            }
        }
    }

    pub fn end_record(&mut self, shared: &Shared, record: usize) {
        let holds_it = |object: &usize| record.wrapping_sub(*object) < RECORD_WITHIN;
        if let Some(object) = self.open.iter().map(|open| open.1).find(holds_it) {
            self.end(shared, object);
        }
    }

    /// Only the outermost part counts: a gradient that a module takes is no backward pass. But an
    /// optimizer may be given the whole step as a closure, as Lightning does.
    pub fn begin(&mut self, shared: &Shared, part: Part, object: usize) {
        // An exception may have left it open.
        if matches!(part, Part::DataLoader | Part::Optimizer) {
            self.end_sharded_forward(shared);
        }
        let is_inner = |open: &(Part, _, _)| open.0 != Part::Optimizer || part == Part::Optimizer;
        if self.open.iter().any(is_inner) || shared.backward_passes.load(Relaxed) > 0 {
            return;
        }
        if self.stage == Stage::Optimized && !matches!(part, Part::Optimizer | Part::Checkpoint) {
            self.stage = Stage::BeforeBackward;
            if !shared.has_own_steps.load(Relaxed) && !shared.has_own_parts.load(Relaxed) {
                // Only its optimizer has shown that the first one was a step.
                if !shared.has_marked_a_step.swap(true, Relaxed) {
                    Process::get().define(&Definition::NextStep(1));
                }
                annotations::step();
            }
        }
        if part == Part::Backward {
            self.stage = Stage::HasGradients;
            shared.backward_passes.fetch_add(1, Relaxed);
        }
        let is_recorded = part == Part::Checkpoint || !shared.has_own_parts.load(Relaxed);
        if is_recorded {
            annotations::push(part.name());
        }
        self.open.push((part, object, is_recorded));
    }

    /// With any that were left open inside it.
    pub fn end(&mut self, shared: &Shared, object: usize) {
        let Some(place) = self.open.iter().position(|open| open.1 == object) else { return };
        for (part, _, is_recorded) in self.open.drain(place..).rev() {
            match part {
                Part::Backward => _ = shared.backward_passes.fetch_sub(1, Relaxed),
                Part::Optimizer if self.stage == Stage::HasGradients => {
                    self.stage = Stage::Optimized
                }
                _ => {}
            }
            if is_recorded {
                annotations::pop();
            }
        }
    }

    fn end_sharded_forward(&mut self, shared: &Shared) {
        self.sharded_modules = 0;
        self.end(shared, SHARDED_FORWARD);
    }
}
