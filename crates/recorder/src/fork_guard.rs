//! Keeps the job's forks out of our slow paths.
//!
//! A child has only the thread that forked. Whatever another thread had locked or half initialised
//! stays so, be it ours or the loader's, and the child's next traced call or `dlopen` would hang.

use crate::isolation::retry;
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// Either side may be waiting for a lock that the other holds, so both give up.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long a thread holds back for a fork that is still waiting for other threads. It may have a
/// lock that they need, so this is short.
const YIELD_TO_FORK: Duration = Duration::from_millis(20);

/// The threads that are guarded, plus [`FORK`] for each fork under way.
static HOLDERS: AtomicU32 = AtomicU32::new(0);
const FORK: u32 = 1 << 24;
static WAITING_FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// What this thread has added to [`HOLDERS`].
    static OWN_SHARE: Cell<u32> = const { Cell::new(0) };
}

/// No other thread forks until this is dropped.
pub struct ForkGuard {
    is_outermost: bool,
}

impl ForkGuard {
    pub fn new() -> Self {
        let is_outermost = OWN_SHARE.get() == 0;
        if is_outermost {
            OWN_SHARE.set(1);
            retry(YIELD_TO_FORK, || WAITING_FORKS.load(SeqCst) == 0);
            add_when(1, |holders| holders < FORK);
        }
        Self { is_outermost }
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        if self.is_outermost {
            release(1);
        }
    }
}

pub fn before_fork() {
    let own = OWN_SHARE.replace(OWN_SHARE.get() + FORK);
    WAITING_FORKS.fetch_add(1, SeqCst);
    add_when(FORK, |holders| holders % FORK == own % FORK);
    WAITING_FORKS.fetch_sub(1, SeqCst);
}

pub fn in_parent() {
    release(FORK);
}

pub fn in_child() {
    WAITING_FORKS.store(0, SeqCst);
    HOLDERS.store(OWN_SHARE.get(), SeqCst);
    release(FORK);
}

fn add_when(share: u32, is_allowed: impl Fn(u32) -> bool) {
    let add = |holders| is_allowed(holders).then_some(holders + share);
    if !retry(TIMEOUT, || HOLDERS.fetch_update(SeqCst, SeqCst, add).is_ok()) {
        HOLDERS.fetch_add(share, SeqCst);
    }
}

fn release(share: u32) {
    HOLDERS.fetch_sub(share, SeqCst);
    OWN_SHARE.set(OWN_SHARE.get() - share);
}
