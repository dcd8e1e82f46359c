//! What each thread keeps to itself.

use crate::call::Call;
use crate::log::Journal;
use crate::process::Process;
use crate::{annotations, arch, ccl, mpi, sites, tools};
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
    state: RefCell<State>,
    /// Tools use it from inside a step.
    pub tools: tools::Local,
}

pub struct State {
    pub process: &'static Process,
    pub callers: sites::Callers,
    pub comms: mpi::CommCache,
    pub ccl: ccl::Local,
    pub annotations: annotations::Local,
    /// None until the first recorded call.
    pub journal: Option<Journal>,
    /// The first `depth` are open. The rest are kept for their allocations.
    pub calls: [Call; MAX_DEPTH],
    pub depth: usize,
    /// A bug of ours has panicked on this thread, which is recorded no further.
    pub broken: bool,
}

impl Thread {
    /// The reference must not outlive the traced call that asks for it.
    #[inline(always)]
    pub fn current<'a>() -> &'a Self {
        // SAFETY: it is null or from `start`, and is freed only once the thread's code has ended.
        unsafe { current().as_ref() }.unwrap_or_else(Self::start)
    }

    #[cold]
    fn start<'a>() -> &'a Self {
        static END: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        // SAFETY: errno's address is valid for the thread's life, and the key's value is the
        // pointer that `end` expects.
        unsafe {
            let errno = libc::__errno_location();
            let saved = *errno;
            let (callers, comms, ccl, annotations, calls, tools) = Default::default();
            let process = Process::get();
            let state = State {
                process,
                callers,
                comms,
                ccl,
                annotations,
                journal: None,
                calls,
                depth: 0,
                broken: false,
            };
            let thread = Box::into_raw(Box::new(Self { errno, state: RefCell::new(state), tools }));
            let key = END.get_or_init(|| {
                let mut key = 0;
                (libc::pthread_key_create(&mut key, Some(end)) == 0).then_some(key)
            });
            key.map(|key| libc::pthread_setspecific(key, thread.cast()));
            arch::set_thread_word(thread as usize);
            *errno = saved;
            &*thread
        }
    }

    /// Runs a step of ours so that the job cannot tell: errno is kept and a panic is caught.
    /// None also if a step is already under way, as when a signal handler calls `MPI_Abort`.
    #[inline(always)]
    pub fn step<T>(&self, step: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.try_borrow_mut().ok()?;
        // SAFETY: this is the calling thread's own errno.
        let saved = unsafe { *self.errno };
        let result = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || step(&mut state),
        ))
        .ok();
        if result.is_none() {
            state.break_off();
        }
        // SAFETY: as above.
        unsafe { *self.errno = saved };
        result
    }
}

/// Lets `write` record activities on the calling thread, from any callback or thread of ours.
/// None if the process is not recorded.
#[inline(always)]
pub fn record<T>(write: impl FnOnce(&'static Process, &mut Journal) -> T) -> Option<T> {
    Thread::current().step(|state| Some(write(state.process, state.journal()?))).flatten()
}

/// The kernel's id for the calling thread.
pub fn id() -> u32 {
    // SAFETY: this system call takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

impl State {
    /// The thread's journal, which is opened here if its first record is not a call.
    #[inline(always)]
    pub fn journal(&mut self) -> Option<&mut Journal> {
        if self.journal.is_none() && !self.broken {
            self.journal = Journal::open(self.process.log()?, id() == std::process::id());
        }
        self.journal.as_mut()
    }

    #[cold]
    fn break_off(&mut self) {
        self.broken = true;
        // Its lane may hold half a record, so no other thread may have it.
        std::mem::forget(self.journal.take());
        self.process.note("an internal error stopped the recording of a thread".into());
    }
}

unsafe extern "C" fn end(thread: *mut c_void) {
    // After a fork, the key still holds the thread that `forget` gave up.
    if current() == thread.cast() {
        arch::set_thread_word(0);
        // SAFETY: `start` leaked it, and nothing refers to it any more.
        drop(unsafe { Box::from_raw(thread.cast::<Thread>()) });
    }
}

/// Gives up the calling thread's state, in the child of a fork.
pub fn forget() {
    // SAFETY: see `Thread::current`.
    if let Some(thread) = unsafe { current().as_ref() } {
        arch::set_thread_word(0);
        // The fork may have come from inside a traced call, whose last step must now do nothing.
        std::mem::forget(thread.state.try_borrow_mut());
    }
}
