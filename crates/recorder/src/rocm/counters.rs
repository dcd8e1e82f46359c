//! `--counters` on AMD's GPUs: which dispatches are measured, and what their values add up to.

use super::symbols;
use crate::ccl::GroupPayload;
use crate::gpu::{note_launches_without_counters, record};
use crate::process::{Process, lock};
use rankscope_format::activity::{self, Number};
use rankscope_format::event::NameId;
use rankscope_format::settings;
use rankscope_vendor::amd::sdk::{Counted, Launch, Sdk};
use rankscope_vendor::filter::{Dispatches, Kernels, listed};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::{env, mem};

#[derive(Default)]
pub struct Counters(OnceLock<Mutex<CounterState>>);

#[derive(Default)]
struct CounterState {
    filter: Kernels,
    range: Dispatches,
    /// By agent: the configurations that together have all the counters.
    plans: FxHashMap<u64, Vec<Group>>,
    names: FxHashMap<u64, String>,
    kernels: FxHashMap<u64, Kernel>,
    /// How many dispatches the filter has let through.
    passed: u64,
    /// By the SDK's id, each that is being measured: its place among those, and its counters.
    open: FxHashMap<u64, (u64, Arc<[u64]>)>,
    left_to_communicate: u64,
    have_ended: bool,
}

/// Counters that can be read together.
struct Group {
    config: u64,
    counters: Arc<[u64]>,
}

struct Kernel {
    is_wanted: bool,
    communicates: bool,
    turns: usize,
}

/// One dispatch's values, as they arrive.
pub struct Reading {
    id: u64,
    correlation: u64,
    kernel: NameId,
    device: u32,
    missing: u64,
    /// A value could not be given to its counter, so any of the sums may be too low.
    has_stray_value: bool,
    sums: BTreeMap<u64, f64>,
}

pub fn are_wanted() -> bool {
    env::var_os(settings::COUNTERS).is_some()
}

pub fn note_failure(cause: impl std::fmt::Display) {
    Process::get().note(format!("counters are not read: {cause}"));
}

impl Counters {
    fn state(&self) -> MutexGuard<'_, CounterState> {
        lock(self.0.get_or_init(|| {
            let setting = |name| env::var(name).unwrap_or_default();
            let filter = Kernels::new(&setting(settings::COUNTER_KERNELS));
            let range = setting(settings::COUNTER_DISPATCHES).parse().unwrap_or_default();
            Mutex::new(CounterState { filter, range, ..CounterState::default() })
        }))
    }

    /// To be called from inside the dispatch.
    pub fn choose(&self, sdk: &Sdk, launch: &Launch) -> Option<u64> {
        // Opening the log may load libraries, which must not happen under the lock.
        Process::get().log()?;
        let state = &mut *self.state();
        let kernel = state.kernels.entry(launch.kernel).or_insert_with(|| {
            let symbol = symbols::of(launch.kernel);
            let is_wanted = state.filter.includes(&symbol.name);
            Kernel { is_wanted, communicates: symbol.communicates(), turns: 0 }
        });
        if !kernel.is_wanted {
            return None;
        }
        if kernel.communicates || GroupPayload::of_this_thread().is_some() {
            state.left_to_communicate += 1;
            return None;
        }
        let place = state.passed;
        state.passed += 1;
        if !state.range.0.contains(&place) {
            return None;
        }
        let make = || plan(sdk, launch.agent, &mut state.names);
        let plan = state.plans.entry(launch.agent).or_insert_with(make);
        let group = &plan[kernel.turns.checked_rem(plan.len())?];
        kernel.turns += 1;
        state.open.insert(launch.id, (place, group.counters.clone()));
        Some(group.config)
    }

    pub fn record(&self, reading: Reading) {
        let Reading { id, correlation, kernel, device, ref sums, .. } = reading;
        let is_whole = reading.missing == 0 && !reading.has_stray_value;
        let mut state = self.state();
        let Some((dispatch, asked_for)) = state.open.remove(&id) else { return };
        let named = asked_for.iter().map(|id| (state.names[id].clone(), sums.get(id)));
        let named = Vec::from_iter(named);
        drop(state);
        for (name, sum) in named {
            let Some(&sum) = sum.filter(|sum| is_whole && sum.is_finite()) else {
                Process::get().note(format!("the GPU gave no {name} for some kernels"));
                continue;
            };
            let is_integer = sum as u64 as f64 == sum;
            let value = if is_integer { Number::Integer(sum as u64) } else { Number::Real(sum) };
            let counter = Process::get().name(name.as_bytes());
            record(activity::Counted { dispatch, correlation, counter, kernel, device, value });
        }
    }

    /// True once, when the last of `--counter-dispatches` has been read.
    pub fn have_just_ended(&self) -> bool {
        let mut state = self.state();
        state.passed > *state.range.0.end()
            && state.open.is_empty()
            && !mem::replace(&mut state.have_ended, true)
    }

    pub fn report(&self) {
        let state = self.state();
        let counts = [
            (state.left_to_communicate, "of communication kernels, which must not run alone"),
            (state.open.len() as u64, "for which the SDK gave none"),
        ];
        drop(state);
        note_launches_without_counters(counts);
    }
}

/// Puts each counter into the first group that has room for it. No kernel runs twice, so the groups
/// take turns.
fn plan(sdk: &Sdk, agent: u64, names: &mut FxHashMap<u64, String>) -> Vec<Group> {
    let Ok(known) = sdk.counters_of(agent).map_err(note_failure) else { return Vec::new() };
    let (process, mut groups) = (Process::get(), Vec::<(Vec<u64>, u64)>::new());
    for name in listed(&env::var(settings::COUNTERS).unwrap_or_default()) {
        let Some(&(id, _)) = known.iter().find(|(_, known)| known == name) else {
            process.note(format!("its GPU has no counter '{name}'; `rocprofv3 -L` lists them"));
            continue;
        };
        names.insert(id, name.into());
        let joined = groups.iter_mut().any(|group| {
            let ids = [&group.0[..], &[id]].concat();
            group.0.contains(&id)
                || sdk.configure(agent, &ids).map(|config| *group = (ids, config)).is_ok()
        });
        if !joined {
            match sdk.configure(agent, &[id]) {
                Ok(config) => groups.push((vec![id], config)),
                Err(error) => _ = process.note(format!("{name} is left out: {error}")),
            }
        }
    }
    if groups.len() > 1 {
        let count = groups.len();
        process.note(format!(
            "its counters need {count} passes, so each kernel's launches take turns"
        ));
    }
    groups.into_iter().map(|(ids, config)| Group { config, counters: ids.into() }).collect()
}

impl Reading {
    pub fn new(counted: &Counted, kernel: NameId, device: u32) -> Self {
        let &Counted { values: missing, correlation, launch: Launch { id, .. }, .. } = counted;
        Self {
            id,
            correlation,
            kernel,
            device,
            missing,
            has_stray_value: false,
            sums: BTreeMap::new(),
        }
    }

    /// Adds one hardware instance's value. Returns whether that was the last.
    pub fn add(&mut self, counter: Option<u64>, value: f64) -> bool {
        match counter {
            Some(counter) => *self.sums.entry(counter).or_default() += value,
            None => self.has_stray_value = true,
        }
        self.missing = self.missing.saturating_sub(1);
        self.missing == 0
    }
}
