//! Where a thread's time went.

use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

/// In nanoseconds, but for `faults`. The five after `duration` are separate parts of it, and the rest
/// is [`Self::user`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadTime {
    pub duration: u64,
    /// In calls that read, write or open files, be it running or blocked.
    pub io: u64,
    /// Ready to run, and without a core.
    pub no_core: u64,
    pub asleep: u64,
    /// Held up by Python's garbage collector.
    pub gc: u64,
    /// Running in the kernel, or waiting for a page.
    pub kernel: u64,
    pub faults: u64,
    /// In OpenMP's parallel regions, and for how much of that their average thread was idle.
    pub parallel: u64,
    pub threads_idle: u64,
}

impl ThreadTime {
    pub const FIELDS: usize = 9;

    /// Running the program's own code.
    pub fn user(&self) -> u64 {
        let others = [self.io, self.no_core, self.asleep, self.gc, self.kernel];
        others.into_iter().fold(self.duration, u64::saturating_sub)
    }

    pub fn to_array(self) -> [u64; Self::FIELDS] {
        let Self { duration, io, no_core, asleep, gc, kernel, faults, parallel, threads_idle } =
            self;
        [duration, io, no_core, asleep, gc, kernel, faults, parallel, threads_idle]
    }

    pub fn from_array(fields: [u64; Self::FIELDS]) -> Self {
        let [duration, io, no_core, asleep, gc, kernel, faults, parallel, threads_idle] = fields;
        Self { duration, io, no_core, asleep, gc, kernel, faults, parallel, threads_idle }
    }

    /// Field by field.
    pub fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        let (own, other) = (self.to_array(), other.to_array());
        Self::from_array(std::array::from_fn(|field| with(own[field], other[field])))
    }
}

impl AddAssign for ThreadTime {
    fn add_assign(&mut self, more: Self) {
        *self = self.combine(more, u64::saturating_add);
    }
}

impl std::iter::Sum for ThreadTime {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| sum.combine(more, u64::saturating_add))
    }
}
