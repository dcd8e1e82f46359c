//! Whether we are using CUPTI. Starting and stopping call the loader, whose lock another thread may
//! hold while it waits here. So they run under no lock, and every wait has an end.

use crate::process::lock;
use std::mem;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Longer than all the waits that stopping has.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Phase {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default, PartialEq)]
enum State {
    /// One thread is starting or stopping.
    #[default]
    Changing,
    Running,
    /// Between captures.
    Paused,
    Stopped,
}

impl Phase {
    /// Returns false if another thread has given up waiting for this, and the caller must stop.
    pub fn end_start(&self) -> bool {
        self.change(State::Changing, State::Running)
    }

    /// Returns whether the caller may start again, and then end that like the first start.
    pub fn restart(&self) -> bool {
        self.change(State::Paused, State::Changing)
    }

    /// Runs `work` if we are running.
    pub fn pause(&self, work: impl FnOnce()) {
        if self.change(State::Running, State::Changing) {
            work();
            self.change(State::Changing, State::Paused);
        }
    }

    fn change(&self, from: State, to: State) -> bool {
        let mut state = lock(&self.state);
        let is_possible = *state == from;
        if is_possible {
            *state = to;
        }
        self.changed.notify_all();
        is_possible
    }

    /// Runs `work` if we are running, and so at most once.
    pub fn stop<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let is_changing = |state: &mut State| *state == State::Changing;
        let waited =
            self.changed.wait_timeout_while(lock(&self.state), CHANGE_TIMEOUT, is_changing);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        if mem::replace(&mut *state, State::Stopped) != State::Running {
            return None;
        }
        *state = State::Changing;
        drop(state);
        let result = work();
        *lock(&self.state) = State::Stopped;
        self.changed.notify_all();
        Some(result)
    }
}
