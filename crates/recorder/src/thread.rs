//! What each thread keeps to itself.

use crate::call::Call;
use crate::contexts::ContextCache;
use crate::log::ThreadLane;
use crate::process::Process;
use crate::stretches::{Meters, Stretches};
use crate::{
    annotations, arch, ccl, checkers, isolated, mpi, shmem, sites, slow_path, tools, torch,
};
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

/// Calls nested deeper, through callbacks, are passed through. A record has four bits for it.
pub const MAX_DEPTH: usize = 15;

/// Null, or this thread's [`Thread`].
#[inline(always)]
fn current() -> *const Thread {
    arch::thread_word() as *const Thread
}

pub struct Thread {
    errno: *mut c_int,
    has_checkers: bool,
    state: RefCell<State>,
    /// Tools use it from inside [`Thread::with_state`].
    pub tools: tools::Local,
    /// They are recorded through that too.
    pub torch_regions: RefCell<torch::regions::Regions>,
}

pub struct State {
    pub process: &'static Process,
    pub callers: sites::Callers,
    pub comms: mpi::CommCache,
    /// None until the first collective.
    pub contexts: Option<Box<ContextCache>>,
    pub ccl: ccl::Local,
    pub torch: torch::Local,
    pub teams: shmem::TeamCache,
    pub annotations: annotations::Local,
    pub stretches: Stretches,
    /// None until the first recorded call.
    pub lane: Option<ThreadLane>,
    /// The first `depth` are open. The rest are kept for their allocations.
    pub calls: [Call; MAX_DEPTH],
    pub depth: usize,
    /// A bug of ours has panicked on this thread, which is recorded no further.
    pub broken: bool,
}

impl Thread {
    /// # Safety
    /// The reference must not be kept beyond the call from the job that asks for it.
    #[inline(always)]
    pub unsafe fn current<'a>() -> &'a Self {
        // SAFETY: it is from `start`, and is freed only once the thread's code has ended.
        unsafe { current().as_ref().unwrap_or_else(|| &*slow_path(Self::start)) }
    }

    /// # Safety
    /// As for [`Self::current`].
    #[inline(always)]
    pub unsafe fn existing<'a>() -> Option<&'a Self> {
        // SAFETY: as there.
        unsafe { current().as_ref() }
    }

    fn start() -> *const Self {
        static END: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        let state = State {
            process: Process::get(),
            callers: sites::Callers::default(),
            comms: mpi::CommCache::default(),
            contexts: None,
            ccl: ccl::Local::default(),
            torch: torch::Local::default(),
            teams: shmem::TeamCache::default(),
            annotations: annotations::Local::default(),
            stretches: Stretches::default(),
            lane: None,
            calls: Default::default(),
            depth: 0,
            broken: false,
        };
        // SAFETY: errno's address is valid for the thread's life. The key's value and the thread's
        // word are the pointer that `end` and `current` expect.
        unsafe {
            let thread = Box::into_raw(Box::new(Self {
                errno: libc::__errno_location(),
                has_checkers: checkers::are_present(),
                state: RefCell::new(state),
                tools: tools::Local::default(),
                torch_regions: RefCell::default(),
            }));
            let key = END.get_or_init(|| {
                let mut key = 0;
                (libc::pthread_key_create(&mut key, Some(end)) == 0).then_some(key)
            });
            key.map(|key| libc::pthread_setspecific(key, thread.cast()));
            arch::set_thread_word(thread as usize);
            thread
        }
    }

    /// Runs our code so that the job cannot tell: errno is kept and a panic is caught.
    /// None also if the state is in use already, as when a signal handler calls `MPI_Abort`.
    #[inline(always)]
    pub fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.try_borrow_mut().ok()?;
        // SAFETY: this is the calling thread's own errno.
        let saved = unsafe { *self.errno };
        let _unchecked = self.has_checkers.then(checkers::Unchecked::new);
        let result = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || work(&mut state),
        ))
        .ok();
        if result.is_none() {
            state.stop_recording();
        }
        // SAFETY: as above.
        unsafe { *self.errno = saved };
        result
    }
}

/// [`Thread::with_state`], on the calling thread.
#[inline(always)]
pub fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    // SAFETY: the reference ends here.
    unsafe { Thread::current() }.with_state(work)
}

/// The same, but only on a thread that has its state already. It allocates nothing.
#[inline(always)]
pub fn with_existing_state<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    // SAFETY: the reference ends here.
    unsafe { Thread::existing() }?.with_state(work)
}

/// None unless the thread has made a traced call. `work` is told whether it is in one.
#[inline(always)]
pub fn with_meters<T>(work: impl FnOnce(&mut Meters, bool) -> T) -> Option<T> {
    with_existing_state(|state| Some(work(state.stretches.meters.as_mut()?, state.depth > 0)))?
}

/// Lets `write` record activities on the calling thread, from any callback or thread of ours.
/// None if the process is not recorded.
#[inline(always)]
pub fn record<T>(write: impl FnOnce(&'static Process, &mut ThreadLane) -> T) -> Option<T> {
    with_state(|state| Some(write(state.process, state.lane()?))).flatten()
}

/// The kernel's id for the calling thread.
pub fn id() -> u32 {
    // SAFETY: this system call takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The kernel's counts for the calling thread.
pub fn usage() -> libc::rusage {
    // SAFETY: it is plain integers, and valid for the write.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    }
}

impl State {
    /// The thread's lane, which is opened here if its first record is not a call.
    #[inline(always)]
    pub fn lane(&mut self) -> Option<&mut ThreadLane> {
        if self.lane.is_none() && !self.broken {
            let log = self.process.log()?;
            self.lane = slow_path(|| ThreadLane::open(log, id() == std::process::id()));
        }
        self.lane.as_mut()
    }

    #[cold]
    fn stop_recording(&mut self) {
        self.broken = true;
        // The lane may hold half a record, so no other thread may have it.
        std::mem::forget(self.lane.take());
        self.process.note("an internal error stopped the recording of a thread".into());
    }
}

unsafe extern "C" fn end(thread: *mut c_void) {
    // After a fork, the key still holds the thread that `forget` gave up.
    if current() == thread.cast() {
        // SAFETY: `start` leaked it, and nothing refers to it once the word is null.
        isolated(|| unsafe {
            arch::set_thread_word(0);
            drop(Box::from_raw(thread.cast::<Thread>()));
        });
    }
}

/// Gives up the calling thread's state, in the child of a fork.
pub fn forget() {
    // SAFETY: see `Thread::current`.
    if let Some(thread) = unsafe { current().as_ref() } {
        // SAFETY: null stands for none.
        unsafe { arch::set_thread_word(0) };
        // The fork may have come from inside a traced call, whose exit must now record nothing.
        std::mem::forget(thread.state.try_borrow_mut());
    }
}
