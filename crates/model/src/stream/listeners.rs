//! Threads that do nothing but wait for messages, while the main thread does the rank's work.

use crate::RunningTime;
use rustc_hash::FxHashMap;

/// A listener is blocked for at least this share of its life.
const NEARLY_ALWAYS: f64 = 0.98;

pub struct Listeners {
    main: u32,
    main_communicates: bool,
    /// For each other thread: when it first blocked, and for how long it has in all.
    others: FxHashMap<u32, (RunningTime, u64)>,
}

impl Listeners {
    pub fn of(main: u32) -> Self {
        Self { main, main_communicates: false, others: FxHashMap::default() }
    }

    /// Call it for every stretch for which a thread was blocked.
    #[inline]
    pub fn is_listening(&mut self, thread: u32, since: RunningTime, end: RunningTime) -> bool {
        if thread == self.main {
            self.main_communicates = true;
            return false;
        }
        let (first, blocked) = self.others.entry(thread).or_insert((since, 0));
        *blocked = blocked.saturating_add(end.since(since));
        let life = end.since(*first);
        self.main_communicates && *blocked as f64 >= NEARLY_ALWAYS * life as f64
    }
}
