//! Joins the values of a GPU's counters to the kernels and the launches that they were read for.

use rankscope_format::activity::{Activity, Counted, Kernel};
use rankscope_format::definition::Thread;
use rankscope_format::event::NameId;
use rankscope_format::time::LocalTime;
use rankscope_ledger::Observer;
use rankscope_model::Rank;
use rustc_hash::FxHashMap;

/// One counter's value for one dispatch.
pub struct Reading {
    pub counted: Counted,
    /// The kernel's start, or else when the value was recorded.
    pub time: LocalTime,
    /// None of these two where the recording lacks them.
    pub kernel: Option<Kernel>,
    pub thread: Option<u32>,
}

/// A kernel's correlation, device and name. One launch of a graph may have several alike.
type Key = (u64, u32, NameId);

#[derive(Default)]
struct Values(Vec<(LocalTime, Counted)>);

struct Launches {
    kernels: FxHashMap<Key, Vec<Kernel>>,
    /// By correlation.
    threads: FxHashMap<u64, Option<u32>>,
}

/// In the order of time. The three kinds of record arrive in any order, so this reads the log twice,
/// if it has counters.
pub fn readings(rank: &Rank) -> Vec<Reading> {
    if rank.ledger.activities.counters.is_empty() {
        return Vec::new();
    }
    let mut values = Values::default();
    rank.log.read(&mut values);
    let Values(mut values) = values;
    let key = |it: &Counted| (it.correlation, it.device, it.kernel);
    let correlated = values.iter().map(|(_, it)| it).filter(|it| it.correlation != 0);
    let mut launches = Launches {
        kernels: correlated.clone().map(|it| (key(it), Vec::new())).collect(),
        threads: correlated.map(|it| (it.correlation, None)).collect(),
    };
    rank.log.read(&mut launches);

    values.sort_by_key(|(_, it)| (key(it), it.dispatch));
    let mut readings = Vec::new();
    for of_launch in values.chunk_by(|(_, a), (_, b)| key(a) == key(b)) {
        let dispatches =
            Vec::from_iter(of_launch.chunk_by(|(_, a), (_, b)| a.dispatch == b.dispatch));
        let mut kernels = launches.kernels.remove(&key(&of_launch[0].1)).unwrap_or_default();
        kernels.sort_by_key(|kernel| kernel.start);
        // Where only some were measured, nothing says which.
        kernels.truncate(if kernels.len() == dispatches.len() { usize::MAX } else { 0 });
        for (place, values) in dispatches.into_iter().enumerate() {
            readings.extend(values.iter().map(|&(recorded, counted)| {
                let kernel = kernels.get(place).copied();
                let thread = launches.threads.get(&counted.correlation).copied().flatten();
                Reading { counted, time: kernel.map_or(recorded, |it| it.start), kernel, thread }
            }));
        }
    }
    readings.sort_by_key(|reading| reading.time);
    readings
}

impl Observer for Values {
    fn activity(&mut self, _: &Thread, time: LocalTime, activity: &Activity) {
        if let Activity::Counted(counted) = activity {
            self.0.push((time, *counted));
        }
    }
}

impl Observer for Launches {
    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        match *activity {
            Activity::Kernel(it) => {
                self.kernels
                    .entry((it.correlation, it.device, it.name))
                    .and_modify(|all| all.push(it));
            }
            Activity::RuntimeCall(it) => {
                self.threads.entry(it.correlation).and_modify(|thread| *thread = Some(it.thread));
            }
            _ => {}
        }
    }
}
