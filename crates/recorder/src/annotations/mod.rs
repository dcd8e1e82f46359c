//! What the job says of itself: regions, marks, counters, steps and pauses. Each module is one way
//! of saying it.

pub mod functions;
pub mod kokkos;
mod nvtx;
mod own;
pub mod roctx;

use crate::names;
use crate::pauses::{self, Change};
use crate::thread::{self, State};
use crate::tools::{self, Tools};
use rankscope_format::activity::{Activity, Mark, Paused, RegionBegun, RegionEnded, Resumed, Step};
use rankscope_format::event::NameId;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Stands for a region that nests on its thread.
const NESTED: u64 = 0;

#[derive(Default)]
pub struct Local {
    names: names::RecentNames,
    open_regions: tools::OpenRegions,
    functions: functions::Functions,
}

/// An id for a region that may overlap others, and end on any thread.
fn new_range() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(NESTED);
    LAST.fetch_add(1, Relaxed) + 1
}

/// Records what `make` returns, and tells the tools that want to know.
#[inline(always)]
fn annotate<A: Into<Activity> + Copy>(name: Option<&[u8]>, make: impl FnOnce(NameId) -> A) {
    thread::with_state(
        #[inline(always)]
        |state| {
            let tools = Tools::of(state.process);
            state.lane()?;
            let name = name.map(|name| state.annotations.names.id(state.process, name));
            let activity = make(name.unwrap_or_default());
            if let Activity::RegionBegun(RegionBegun { range: NESTED, .. }) = activity.into() {
                functions::give_way(state);
            }
            state.lane.as_mut()?.activity(activity);
            tools.map(|tools| tell_tools(state, tools, activity.into()))
        },
    );
}

fn tell_tools(state: &mut State, tools: &'static Tools, activity: Activity) {
    tools.annotated(state.process, &mut state.annotations.open_regions, activity);
}

#[inline(always)]
fn begin(range: u64, name: &[u8]) {
    annotate(Some(name), |name| RegionBegun { range, name });
}

#[inline(always)]
fn end(range: u64) {
    annotate(None, |_| RegionEnded { range });
}

#[inline(always)]
pub fn push(name: &[u8]) {
    begin(NESTED, name);
}

#[inline(always)]
pub fn pop() {
    end(NESTED);
}

pub fn step() {
    annotate(None, |_| Step {});
}

fn mark(name: &[u8]) {
    annotate(Some(name), |name| Mark { name });
}

fn change_pause(change: Change) {
    thread::with_state(|state| {
        let tools = Tools::of(state.process);
        pauses::change(state, change)?;
        let pauses = matches!(change, Change::Pause | Change::Set(_, true));
        let activity = if pauses { Paused { is_final: false }.into() } else { Resumed {}.into() };
        tools.map(|tools| tell_tools(state, tools, activity))
    });
}
