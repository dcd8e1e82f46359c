//! Threads that do nothing but wait for messages, while the main thread does the rank's work.

use rustc_hash::FxHashMap;

/// A listener is blocked for at least this share of its life.
const NEARLY_ALWAYS: f64 = 0.98;

pub struct Listeners {
    main: u32,
    main_communicates: bool,
    others: FxHashMap<u32, OtherThread>,
}

struct OtherThread {
    first_blocked: u64,
    blocked: u64,
    is_listening: bool,
}

impl Listeners {
    pub fn of(main: u32) -> Self {
        Self { main, main_communicates: false, others: FxHashMap::default() }
    }

    #[inline]
    pub fn is_main(&self, thread: u32) -> bool {
        thread == self.main
    }

    /// As far as is known so far.
    #[inline]
    pub fn is_listener(&self, thread: u32) -> bool {
        !self.is_main(thread) && self.others.get(&thread).is_some_and(|it| it.is_listening)
    }

    /// Call it for every stretch for which a thread was blocked, with times of one clock.
    #[inline]
    pub fn is_listening<T: Into<u64>>(&mut self, thread: u32, since: T, end: T) -> bool {
        if self.is_main(thread) {
            self.main_communicates = true;
            return false;
        }
        let (since, end) = (since.into(), end.into());
        let new = OtherThread { first_blocked: since, blocked: 0, is_listening: false };
        let other = self.others.entry(thread).or_insert(new);
        other.blocked = other.blocked.saturating_add(end.saturating_sub(since));
        let life = end.saturating_sub(other.first_blocked) as f64;
        other.is_listening = self.main_communicates && other.blocked as f64 >= NEARLY_ALWAYS * life;
        other.is_listening
    }
}
