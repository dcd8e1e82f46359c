//! When the writer takes its turns.
//!
//! A turn takes the core from a pinned rank, and ranks wait for each other. If each rank's writer
//! chose its own moments, the job would stand still for all of their turns, one after another. So
//! turns fall on multiples of a power of two on the real-time clock, and the ranks' pauses overlap
//! though they never communicate.

use crate::clock;
use std::num::NonZero;
use std::time::{Duration, Instant};

/// The periods are this, halved any number of times.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const MOST_HALVINGS: u32 = 12;
/// The first turns come soon. They give a killed process's ring a good clock to be read by.
const FIRST_HALVINGS: u32 = 6;
/// A lane that gets three quarters full wakes the writer out of turn, so turns must come before that.
const FULLNESS_AIMED_AT: f64 = 0.7;
/// A turn is a pause for a pinned rank, so it is given about as many words as take this long. The
/// scheduler can put two ranks' turns one after the other, and each may take twice its aim.
const LONGEST_TURN_NS: u64 = 200_000;
/// What the costliest records allow. It holds until a turn has been long enough to measure.
pub const CAUTIOUS_TURN_WORDS: u64 = 16 << 10;
const FEWEST_TURN_WORDS: u64 = 4 << 10;
const SLICE_NS: u64 = 500_000;

pub struct Pace {
    halvings: u32,
    last_turn: Instant,
    pub turn_words: u64,
}

impl Default for Pace {
    fn default() -> Self {
        let last_turn = Instant::now();
        Self { halvings: FIRST_HALVINGS, last_turn, turn_words: CAUTIOUS_TURN_WORDS }
    }
}

/// Asks for short time slices. From Linux 6.12 the calling thread then runs as soon as it wakes,
/// and not when the rank's slice ends, which is at a different moment on each core.
pub fn ask_for_prompt_turns() {
    // By default a timer may be 50 us late, and the ranks' turns would overlap by that much less.
    let _ = rustix::thread::set_current_timer_slack(NonZero::new(1));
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

    /// Times a turn that has `words` to pack.
    pub fn measure<T>(&mut self, words: u64, turn: impl FnOnce() -> T) -> T {
        let busy = || clock::read(libc::CLOCK_THREAD_CPUTIME_ID);
        let (before, result) = (busy(), turn());
        self.turn_words = match words * LONGEST_TURN_NS / (busy() - before).max(1) {
            _ if words < FEWEST_TURN_WORDS => CAUTIOUS_TURN_WORDS,
            fitting => self.turn_words.midpoint(fitting).max(FEWEST_TURN_WORDS),
        };
        result
    }

    /// Since the last turn, `words` have come in all, and the fullest lane has filled to `fullness`.
    pub fn adapt(&mut self, words: u64, fullness: f64) {
        let fullness = fullness.max(words as f64 / self.turn_words as f64 * FULLNESS_AIMED_AT);
        let elapsed = std::mem::replace(&mut self.last_turn, Instant::now()).elapsed();
        let turns_per_heartbeat =
            fullness / FULLNESS_AIMED_AT * HEARTBEAT.div_duration_f64(elapsed);
        // Slowing down by one halving at a time keeps a pause in the job from costing a full lane.
        let needed =
            (turns_per_heartbeat.ceil() as u32).min(1 << MOST_HALVINGS).next_power_of_two().ilog2();
        self.halvings = needed.max(self.halvings.saturating_sub(1));
    }
}
