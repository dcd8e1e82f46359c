//! Keeps other threads' work out of a context while a kernel is measured in it, since CUPTI would
//! run that work alone too, be it NCCL's.

use crate::process::lock;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const RECHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    passing: usize,
    is_shut: bool,
    /// From then on, it lets work pass although it is shut.
    lapses: Option<Instant>,
}

/// Held while a call adds work. Any number of threads may have one.
pub struct Pass(Arc<Gate>);

/// Nobody else adds work while this is held.
pub struct Exclusive(Arc<Gate>);

impl Gate {
    /// Waits for one kernel at most, which had the context to itself and so waits for nothing.
    pub fn pass(self: &Arc<Self>) -> Pass {
        let mut state = lock(&self.state);
        while state.is_shut && state.lapses.is_none_or(|time| Instant::now() < time) {
            let waited = self.changed.wait_timeout(state, RECHECK);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.passing += 1;
        Pass(self.clone())
    }

    pub fn opens_by(&self, deadline: Instant) -> bool {
        self.wait_until(deadline, |state| !state.is_shut).is_some()
    }

    /// None if another thread is still inside its call at the deadline.
    pub fn shut(self: &Arc<Self>, deadline: Instant) -> Option<Exclusive> {
        self.wait_until(deadline, |state| !state.is_shut)?.is_shut = true;
        let shut = Exclusive(self.clone());
        let is_clear = self.wait_until(deadline, |state| state.passing == 0).is_some();
        is_clear.then_some(shut)
    }

    fn wait_until(
        &self,
        deadline: Instant,
        holds: fn(&State) -> bool,
    ) -> Option<MutexGuard<'_, State>> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(lock(&self.state), timeout, |it| !holds(it));
        Some(waited.unwrap_or_else(PoisonError::into_inner).0).filter(|state| holds(state))
    }
}

impl Exclusive {
    /// For work that may need the loader's lock, which a thread at the gate may hold. Work passes
    /// from `deadline` on, so the context is not known to be idle afterwards.
    pub fn end_after<T>(self, deadline: Instant, work: impl FnOnce() -> T) -> T {
        lock(&self.0.state).lapses = Some(deadline);
        work()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.passing -= 1;
        if state.is_shut {
            self.0.changed.notify_all();
        }
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.is_shut, state.lapses) = (false, None);
        self.0.changed.notify_all();
    }
}
