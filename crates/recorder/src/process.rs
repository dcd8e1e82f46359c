//! What the threads of a process share.

use crate::contexts::Contexts;
use crate::frames::Frames;
use crate::hook::Hooks;
use crate::log::Log;
use crate::names::{self, Names};
use crate::pauses::Pauses;
use crate::python::Interpreter;
use crate::sites::Sites;
use crate::stretches::CallingThreads;
use crate::tools::Tools;
use crate::{ccl, mpi, rocm, shmem, slow_path, torch, warn};
use rankscope_format::definition::Definition;
use rankscope_format::event::NameId;
use rankscope_format::functions::Selection;
use rankscope_format::process::RankSource;
use rankscope_format::settings;
use rustc_hash::FxHashSet;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, ptr};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// Never freed: threads go on making calls while the process exits.
#[derive(Default)]
pub struct Process {
    pub selection: Selection,
    pub hooks: Hooks,
    pub sites: Sites,
    pub frames: Frames,
    pub contexts: Contexts,
    pub calling_threads: CallingThreads,
    pub mpi: mpi::State,
    pub ccl: ccl::State,
    pub torch: torch::State,
    pub shmem: shmem::State,
    pub rocm: rocm::State,
    pub names: Names,
    pub pauses: Pauses,
    /// Set while a capture raises the rate at which stacks are sampled.
    pub captures_stacks: AtomicBool,
    pub tools: OnceLock<Option<Tools>>,
    pid: u32,
    python: OnceLock<Option<Interpreter>>,
    log: OnceLock<Option<&'static Log>>,
    notes: Mutex<FxHashSet<String>>,
}

impl Process {
    #[inline(always)]
    pub fn get() -> &'static Self {
        Self::current().unwrap_or_else(|| slow_path(Self::create))
    }

    fn create() -> &'static Self {
        let setting = |name| env::var(name).unwrap_or_default();
        let selection = Selection::new(&setting(settings::ONLY), &setting(settings::SKIP));
        let fresh = Box::new(Self { selection, pid: std::process::id(), ..Self::default() });
        if CURRENT.compare_exchange(ptr::null_mut(), Box::into_raw(fresh), AcqRel, Acquire).is_ok()
        {
            std::panic::set_hook(Box::new(|panic| warn(&format!("internal error: {panic}"))));
        }
        Self::get()
    }

    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: it is null or was leaked by `get`.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// None also in a child that was made without the fork handlers, as by `vfork`.
    pub fn existing() -> Option<&'static Self> {
        Self::current().filter(|process| process.pid == std::process::id())
    }

    pub fn forget() {
        CURRENT.store(ptr::null_mut(), Release);
    }

    /// Opens the log on first use. None if this process is not to be recorded, or cannot be.
    #[inline]
    pub fn log(&self) -> Option<&'static Log> {
        *self.log.get().unwrap_or_else(|| slow_path(|| self.log.get_or_init(|| self.open_log())))
    }

    /// It opens none.
    pub fn existing_log(&self) -> Option<&'static Log> {
        *self.log.get()?
    }

    pub fn is_rank(&self) -> bool {
        self.existing_log().is_some_and(|log| log.rank_info().source != RankSource::None)
    }

    fn open_log(&self) -> Option<&'static Log> {
        let dir = std::path::absolute(env::var_os(settings::OUTPUT)?).ok()?;
        let failed = |error| {
            warn(&format!("process {} is not recorded: {}: {error}", self.pid, dir.display()));
        };
        let log = Log::open(&dir, &Self::get().pauses).map_err(failed).ok()?;
        crate::cuda::notes_on_variables().for_each(|note| log.define(&Definition::Note(note)));
        if let Ok(globs) = env::var(settings::IDLE_AT) {
            log.define(&Definition::IdleAt(globs));
        }
        Some(log)
    }

    pub fn define(&self, definition: &Definition) {
        if let Some(log) = self.log() {
            log.define(definition);
        }
    }

    /// None unless it was loaded when this was first asked.
    pub fn python(&self) -> Option<&Interpreter> {
        // The search asks the loader, so it is not made under the cell's lock.
        let found = self.python.get().unwrap_or_else(|| {
            let found = Interpreter::find();
            self.python.get_or_init(|| found)
        });
        found.as_ref()
    }

    pub fn name(&self, name: &[u8]) -> NameId {
        self.names.id(self, names::Kind::Other, name)
    }

    /// Leaves a warning for the report. Returns false if it was there already.
    pub fn note(&self, note: String) -> bool {
        let is_new = lock(&self.notes).insert(note.clone());
        if is_new {
            self.define(&Definition::Note(note));
        }
        is_new
    }

    pub fn close(&self, status: i32) {
        if let Some(log) = self.existing_log() {
            log.close(status);
        }
    }
}

/// None of our locks may be held across a call into the dynamic loader: a library's constructor
/// holds the loader's lock, and can make a traced call.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
