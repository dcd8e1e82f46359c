//! How often something happened, and how long it took.

use rankscope_format::ledger::Durations;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Times {
    pub count: u128,
    pub time_ns: u128,
    pub shortest_ns: u64,
    pub longest_ns: u64,
}

impl Times {
    pub fn add(&mut self, other: impl Into<Self>) {
        let other = other.into();
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            self.count += other.count;
            self.time_ns += other.time_ns;
            self.shortest_ns = self.shortest_ns.min(other.shortest_ns);
            self.longest_ns = self.longest_ns.max(other.longest_ns);
        }
    }

    pub fn mean_ns(&self) -> u128 {
        self.time_ns / self.count.max(1)
    }
}

impl From<Durations> for Times {
    fn from(Durations { count, time, shortest, longest }: Durations) -> Self {
        Self {
            count: count.into(),
            time_ns: time.into(),
            shortest_ns: shortest,
            longest_ns: longest,
        }
    }
}
