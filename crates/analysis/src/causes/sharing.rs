//! Ranks that are in each other's way, on their CPUs or on a GPU.

use super::Usage;
use rankscope_format::definition::Placement;
use rankscope_model::{Model, Rank};
use std::collections::{BTreeMap, BTreeSet};

/// Threads are too many if they want this many times the time that their CPUs have.
const OVERLOAD: f64 = 1.2;
/// The most sleep that is put down to other threads' turns, for each part of waiting for a core.
const TURNS: u64 = 4;

/// Ranks of one host whose CPUs overlap, or one rank by itself, with more busy threads or more ranks than CPUs.
pub struct SharedCores {
    /// By their indices, in order.
    pub ranks: Vec<usize>,
    pub cpus: BTreeSet<u32>,
    pub busy_threads: u32,
    /// Otherwise they sleep enough to fit, and are in each other's way only when they wake together.
    pub is_overloaded: bool,
}

impl SharedCores {
    pub fn all(model: &Model, usage: &Usage) -> Vec<Self> {
        let mut hosts = BTreeMap::<&str, Vec<Self>>::new();
        for (index, rank) in model.ranks.iter().enumerate() {
            let Some(Placement { cpus, busy_threads, .. }) = &rank.definitions().placement else {
                continue;
            };
            let sets = hosts.entry(&rank.log.identity.host).or_default();
            let mut own = Self {
                ranks: vec![index],
                cpus: cpus.iter().copied().collect(),
                busy_threads: *busy_threads,
                is_overloaded: false,
            };
            for other in Vec::from_iter(sets.extract_if(.., |set| !set.cpus.is_disjoint(&own.cpus)))
            {
                own.ranks.extend(other.ranks);
                own.cpus.extend(other.cpus);
                own.busy_threads = own.busy_threads.saturating_add(other.busy_threads);
            }
            own.ranks.sort_unstable();
            sets.push(own);
        }
        let wanted = |&index: &usize| {
            let (time, placement) =
                (usage.0[index].all(), &model.ranks[index].definitions().placement);
            // In a parallel region, a thread that had to wait for its core then sleeps while the
            // others take their turns.
            let for_others = time.parallel.min(time.no_core.saturating_mul(TURNS));
            let idle = time.asleep.saturating_sub(for_others).saturating_add(time.io);
            let share = time.duration.saturating_sub(idle) as f64 / time.duration.max(1) as f64;
            share * f64::from(placement.as_ref().map_or(0, |it| it.busy_threads))
        };
        let judged = hosts.into_values().flatten().map(|set| {
            let wanted: f64 = set.ranks.iter().map(wanted).sum();
            Self { is_overloaded: wanted > OVERLOAD * set.cpus.len() as f64, ..set }
        });
        judged.filter(|set| set.is_overloaded || set.ranks.len() > set.cpus.len()).collect()
    }
}

/// For each GPU that several ranks work on: those ranks, each with its own number for it.
pub fn shared_gpus(model: &Model) -> Vec<Vec<(&Rank, u32)>> {
    let mut gpus = BTreeMap::<_, Vec<_>>::new();
    for rank in &model.ranks {
        let devices = &rank.definitions().devices;
        let of_comms = rank.definitions().comms.values().filter_map(|it| it.comm.device);
        let of_kernels = rank.ledger.activities.kernels.keys().map(|&(device, _)| device);
        let mut used = BTreeSet::from_iter(of_comms.chain(of_kernels));
        // A rank often makes a context on the first GPU by mistake, beside the one that it works on.
        if used.is_empty() && devices.len() == 1 {
            used.extend(devices.keys());
        }
        for number in used {
            if let Some(device) = devices.get(&number).filter(|it| !it.uuid.is_empty()) {
                gpus.entry((&rank.log.identity.host, &device.uuid))
                    .or_default()
                    .push((rank, number));
            }
        }
    }
    gpus.into_values().filter(|ranks| ranks.len() > 1).collect()
}
