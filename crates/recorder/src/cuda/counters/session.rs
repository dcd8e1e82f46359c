//! One context's meter, and whose turn it is among the groups of counters.

use crate::process::Process;
use crate::thread;
use rankscope_format::activity::{Counted, Number};
use rankscope_format::event::NameId;
use rankscope_vendor::Result;
use rankscope_vendor::filter::listed;
use rankscope_vendor::nvidia::counters::{Catalogue, Meter, Plan, Profiler};
use rankscope_vendor::nvidia::driver::Context;
use rustc_hash::FxHashMap;

/// Changing groups costs as much as a dozen measurements. So once a kernel has had each, one may
/// get this many dispatches ahead.
const LEAD: u64 = 16;

pub struct CounterSession {
    profiler: Profiler,
    context: Context,
    device: u32,
    plan: Plan,
    meter: Option<Meter>,
    group: usize,
    /// For each kernel, how often it has had each group.
    turns: FxHashMap<NameId, Vec<u64>>,
}

/// What is being measured.
#[derive(Clone, Copy)]
pub struct Dispatch {
    pub kernel: NameId,
    pub number: u64,
    pub correlation: u64,
}

/// Says what it leaves out.
pub fn plan(profiler: &Profiler, chip: &str, list: &str) -> Result<Plan> {
    let plan = Plan::new(&Catalogue::open(profiler, chip)?, listed(list))?;
    for note in plan.left_out.iter().map(ToString::to_string).chain(plan.turns()) {
        Process::get().note(note);
    }
    Ok(plan)
}

impl CounterSession {
    pub fn new(profiler: &Profiler, context: Context, device: u32, plan: Plan) -> Self {
        let (profiler, turns) = (profiler.clone(), FxHashMap::default());
        Self { profiler, context, device, plan, meter: None, group: 0, turns }
    }

    /// Like the two that follow, this waits for the context to be idle.
    pub fn start(&mut self, kernel: NameId) -> Result<()> {
        let group = self.take_turn(kernel);
        if group != self.group {
            self.release();
            self.group = group;
        }
        let meter = match &mut self.meter {
            Some(meter) => meter,
            None => self.meter.insert(Meter::open(&self.profiler, self.context)?),
        };
        // SAFETY: a session is released before it is dropped, and another group gets another meter.
        unsafe { meter.start(&self.plan.groups[group]) }.inspect_err(|_| self.release())
    }

    /// Records the counters. Returns None if there were none, and else the kernel's duration.
    pub fn stop(&mut self, dispatch: Dispatch) -> Result<Option<u64>> {
        let group = &self.plan.groups[self.group];
        let Some(meter) = &mut self.meter else { return Ok(None) };
        let Some(reading) = meter.stop(group)? else { return Ok(None) };
        let process = Process::get();
        for (counter, value) in group.counters.iter().zip(reading.values) {
            if !value.is_finite() {
                process.note(format!("the GPU gave no {} for some kernels", counter.name));
                continue;
            }
            let is_integer = counter.is_integer() && value >= 0.0 && value.fract() == 0.0;
            let value =
                if is_integer { Number::Integer(value as u64) } else { Number::Real(value) };
            let counted = Counted {
                dispatch: dispatch.number,
                correlation: dispatch.correlation,
                counter: process.name(counter.name.as_bytes()),
                kernel: dispatch.kernel,
                device: self.device,
                value,
            };
            thread::record(|_, lane| lane.activity(counted));
        }
        Ok(Some(reading.duration))
    }

    pub fn has_meter(&self) -> bool {
        self.meter.is_some()
    }

    /// Lets other processes have the counters.
    pub fn release(&mut self) {
        if let Some(meter) = self.meter.take() {
            meter.close();
        }
    }

    fn take_turn(&mut self, kernel: NameId) -> usize {
        let had = self.turns.entry(kernel).or_insert_with(|| vec![0; self.plan.groups.len()]);
        let least_used = (0..had.len()).min_by_key(|&group| had[group]).unwrap_or_default();
        let lead = if had[least_used] == 0 { 0 } else { LEAD };
        let group = if had[self.group] <= had[least_used] + lead { self.group } else { least_used };
        had[group] += 1;
        group
    }
}
