//! When the writer takes its turns.
//!
//! A turn takes the core from a pinned rank, and ranks wait for each other. If each rank's writer
//! chose its own moments, the job would stand still for all of their turns, one after another. So
//! turns fall on multiples of a power of two on the real-time clock, and the ranks' pauses overlap
//! without a word between them.

use crate::clock;
use std::time::{Duration, Instant};

/// The periods are this, halved any number of times.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const MOST_HALVINGS: u32 = 12;
/// The first turns come soon. They give a killed process's ring a good clock to be read by.
const FIRST_HALVINGS: u32 = 6;
/// A lane that gets three quarters full wakes the writer out of turn, so turns must come before that.
const FULLNESS_AIMED_AT: f64 = 0.7;
const SLICE_NS: u64 = 500_000;

pub struct Pace {
    halvings: u32,
    last_turn: Instant,
}

impl Default for Pace {
    fn default() -> Self {
        Self { halvings: FIRST_HALVINGS, last_turn: Instant::now() }
    }
}

/// Asks for short time slices. From Linux 6.12 the calling thread then runs as soon as it wakes,
/// and not when the rank's slice ends, which is at a different moment on each core.
pub fn ask_for_prompt_turns() {
    // SAFETY: the structure is plain integers, and both calls are told its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes);
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}

impl Pace {
    pub fn time_to_next_turn(&self) -> Duration {
        let period = HEARTBEAT.as_nanos() as u64 >> self.halvings;
        let within_second = clock::read(libc::CLOCK_REALTIME) % HEARTBEAT.as_nanos() as u64;
        Duration::from_nanos(period - within_second % period)
    }

    /// `fullness` is the share of the fullest lane that has been filled since the last turn.
    pub fn adapt(&mut self, fullness: f64) {
        let elapsed = std::mem::replace(&mut self.last_turn, Instant::now()).elapsed();
        let turns_a_beat = fullness / FULLNESS_AIMED_AT * HEARTBEAT.div_duration_f64(elapsed);
        // Slowing down a step at a time keeps a pause in the job from costing a full lane.
        let needed =
            (turns_a_beat.ceil() as u32).min(1 << MOST_HALVINGS).next_power_of_two().ilog2();
        self.halvings = needed.max(self.halvings.saturating_sub(1));
    }
}
