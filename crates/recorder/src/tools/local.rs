//! What each thread keeps for tools.

use super::{Context, Registrations, ToolCall};
use crate::isolation::{Isolated, retry};
use crate::process::lock;
use crate::thread::{self, Thread};
use std::cell::{Cell, OnceCell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*, compiler_fence};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

const IDS_AT_ONCE: u64 = 1 << 10;
/// How long an exit waits for other threads to leave their callbacks.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

static ARE_OVER: AtomicBool = AtomicBool::new(false);
static THREADS: Mutex<Vec<Weak<CallbackFlag>>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Local {
    flag: OnceCell<Arc<CallbackFlag>>,
    last_id: Cell<u64>,
    /// By context.
    externals: RefCell<Vec<Vec<u64>>>,
    /// Only while a tool initialises on this thread.
    pub(super) registered: RefCell<Option<Registrations>>,
    /// The driver's calls that are giving the GPU work, outermost first.
    pub(super) launches: RefCell<Vec<ToolCall>>,
    pub(super) is_delivering: Cell<bool>,
}

/// Whether a thread is in a tool's code. Every call writes it, so it has its own cache line.
#[repr(align(64))]
struct CallbackFlag {
    thread: u32,
    is_inside: AtomicBool,
}

impl Local {
    #[inline(always)]
    pub(super) fn with<T>(work: impl FnOnce(&Self) -> T) -> T {
        // SAFETY: `work` cannot keep it.
        work(&unsafe { Thread::current() }.tools)
    }

    /// Runs tools' code, given the thread's id, unless they are being finalised.
    #[inline(always)]
    pub(super) fn inside(&self, run: impl FnOnce(u32)) {
        let flag = self.flag.get_or_init(register_thread);
        flag.is_inside.store(true, Relaxed);
        // `end_all_callbacks` makes up for the processor's fence, which would cost each call more.
        compiler_fence(SeqCst);
        if !ARE_OVER.load(Relaxed) {
            let _isolated = Isolated::new();
            run(flag.thread);
        }
        flag.is_inside.store(false, Release);
    }

    #[inline(always)]
    pub(super) fn new_id(&self) -> u64 {
        static TAKEN: AtomicU64 = AtomicU64::new(0);
        if self.last_id.get().is_multiple_of(IDS_AT_ONCE) {
            self.last_id.set(TAKEN.fetch_add(IDS_AT_ONCE, Relaxed));
        }
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    #[inline(always)]
    pub(super) fn external(&self, context: &Context) -> u64 {
        self.externals.borrow().get(context.number).and_then(|ids| ids.last().copied()).unwrap_or(0)
    }

    pub(super) fn change_externals<T>(
        &self,
        context: &Context,
        change: impl FnOnce(&mut Vec<u64>) -> T,
    ) -> T {
        let mut all = self.externals.borrow_mut();
        let length = all.len().max(context.number + 1);
        all.resize_with(length, Vec::new);
        change(&mut all[context.number])
    }
}

#[cold]
fn register_thread() -> Arc<CallbackFlag> {
    let flag = Arc::new(CallbackFlag { thread: thread::id(), is_inside: AtomicBool::new(false) });
    let mut threads = lock(&THREADS);
    if threads.len() == threads.capacity() {
        threads.retain(|thread| thread.strong_count() > 0);
    }
    threads.push(Arc::downgrade(&flag));
    flag
}

/// Once it has returned, no other thread is in a callback or adds to a buffer.
pub(super) fn end_all_callbacks() {
    ARE_OVER.store(true, SeqCst);
    let own = Local::with(|local| local.flag.get().cloned());
    let mut others = Vec::from_iter(lock(&THREADS).iter().filter_map(Weak::upgrade));
    others.retain(|other| own.as_ref().is_none_or(|own| !Arc::ptr_eq(own, other)));
    // SAFETY: neither command takes a pointer.
    let barrier =
        |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 };
    let is_fenced = others.is_empty()
        || (barrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
            && barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED));
    if !is_fenced {
        // No store waits in a processor for this long.
        std::thread::sleep(Duration::from_millis(10));
    }
    retry(EXIT_TIMEOUT, || {
        others.retain(|other| other.is_inside.load(Acquire));
        others.is_empty()
    });
}
