//! The words of a ring's header through which a process's death is noticed, and noted.
//!
//! The first is a robust futex, which the kernel marks as soon as the process begins to die. Every
//! other sign, such as a closed socket or `SIGCHLD`, comes only once its memory has been torn down.
//! An exit monitor outside the process sleeps on the futex, and fills in the other two.

use crate::time::LocalTime;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// Their place in the header.
pub const EXIT_WORDS_IN_HEADER: Range<usize> = 3..6;

// The kernel's layout of a robust futex.
const WAITERS: u64 = 1 << 31;
const OWNER_DIED: u64 = 1 << 30;

// The stages of the monitor's work. The last has a wait status in its upper half.
const WATCHED: u64 = 1;
const CAUSE_UNKNOWN: u64 = 2;
const CAUSE_KNOWN: u64 = 3;

#[derive(Clone, Copy)]
pub struct ExitWords<'a> {
    pub(super) futex: &'a AtomicU64,
    pub(super) ended_at: &'a AtomicU64,
    pub(super) stage: &'a AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Death {
    pub time: LocalTime,
    /// As `waitpid` gives it.
    pub status: Option<i32>,
}

impl ExitWords<'_> {
    pub fn futex(&self) -> *mut u32 {
        self.futex.as_ptr().cast()
    }

    /// The kernel wakes a sleeper only if the futex says that there is one.
    pub fn begin(&self, thread: u32) {
        self.futex.store(u64::from(thread) | WAITERS, Release);
    }

    /// For a thread that ends before its process does.
    pub fn disown(&self) {
        self.futex.store(0, Release);
    }

    /// The value to sleep on, while the process is known to live.
    pub fn value_while_alive(&self) -> Option<u32> {
        let futex = self.futex.load(Acquire);
        (futex != 0 && futex & OWNER_DIED == 0).then_some(futex as u32)
    }

    pub fn has_ended(&self) -> bool {
        self.futex.load(Acquire) & OWNER_DIED != 0
    }

    /// Returns false if the process has a monitor already.
    pub fn watch(&self) -> bool {
        self.stage.compare_exchange(0, WATCHED, AcqRel, Acquire).is_ok()
    }

    pub fn note_time(&self, time: LocalTime) {
        self.ended_at.store(time.0, Release);
    }

    pub fn note_status(&self, status: Option<i32>) {
        let known = |status: i32| CAUSE_KNOWN | u64::from(status.cast_unsigned()) << 32;
        self.stage.store(status.map_or(CAUSE_UNKNOWN, known), Release);
    }

    /// Whether a monitor has yet to finish its notes.
    pub fn is_watched(&self) -> bool {
        self.stage.load(Acquire) == WATCHED
    }

    pub fn death(&self) -> Option<Death> {
        let (stage, time) = (self.stage.load(Acquire), self.ended_at.load(Acquire));
        let status = (stage as u32 == CAUSE_KNOWN as u32).then_some((stage >> 32) as i32);
        (time != 0 && self.has_ended()).then_some(Death { time: LocalTime(time), status })
    }
}
