//! The processor's counters, where the machine has them and allows them.

use rankscope_format::activity::Metric;
use rankscope_stacks::sys::{Counter, Event};

/// Each takes descriptors that are the job's to use.
const MOST_THREADS: usize = 32;
const EVENTS: [(Metric, Event); 5] = [
    (Metric::Cycles, Event::Cycles),
    (Metric::Instructions, Event::Instructions),
    (Metric::CacheMisses, Event::CacheMisses),
    (Metric::BranchMisses, Event::BranchMisses),
    (Metric::Migrations, Event::Migrations),
];

#[derive(Default)]
pub struct Counters(Vec<(Metric, Vec<Counter>)>);

impl Counters {
    /// For the threads that there are, and so for all that those start.
    pub fn open() -> Self {
        let threads = Vec::from_iter(super::threads().take(MOST_THREADS));
        let of_threads =
            |event| threads.iter().filter_map(|&id| Counter::open(id, event).ok()).collect();
        Self(EVENTS.map(|(metric, event)| (metric, of_threads(event))).into())
    }

    pub fn read(&self) -> impl Iterator<Item = (Metric, u64)> {
        let open = self.0.iter().filter(|(_, counters)| !counters.is_empty());
        open.filter_map(|(metric, counters)| {
            Some((*metric, counters.iter().map(Counter::read).sum::<Option<_>>()?))
        })
    }
}
