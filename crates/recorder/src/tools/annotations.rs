//! Annotations as calls. A region is entered and left, and the others are left at once.

use super::values::{Value, Values};
use super::{ToolCall, Tools};
use crate::process::{Process, lock};
use rankscope_format::activity::{Activity, Gauge, Number, RegionBegun, RegionEnded};
use rankscope_sdk::abi::DOMAIN_ANNOTATION;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// A program that never ends its regions must not use up its memory through us.
const MOST_OPEN: usize = 1 << 16;

/// The ranges that may end on any thread.
#[derive(Default)]
pub(super) struct Shared(Mutex<FxHashMap<u64, ToolCall>>);

#[derive(Default)]
pub struct OpenRegions {
    /// The first `depth` are open. The rest are kept for their allocations.
    calls: Vec<ToolCall>,
    depth: usize,
}

impl Tools {
    #[inline(never)]
    pub fn annotated(&self, process: &Process, open: &mut OpenRegions, activity: Activity) {
        let (operation, name, value) = match activity {
            Activity::RegionBegun(region) => ("region", Some(region.name), None),
            Activity::RegionEnded(_) => ("region", None, None),
            Activity::Mark(mark) => ("mark", Some(mark.name), None),
            Activity::Gauge(Gauge { name, value: Number::Real(value) }) => {
                ("counter", Some(name), Some(value))
            }
            Activity::Step(_) => ("step", None, None),
            Activity::Paused(_) => ("pause", None, None),
            Activity::Resumed(_) => ("resume", None, None),
            _ => return,
        };
        let Some(operation) = self.named(DOMAIN_ANNOTATION, operation) else { return };
        let text = name.map_or(operation.entry.name, |name| process.names.text(name));
        let listed = [(c"name", Value::Text(text)), (c"value", Value::Real(value.unwrap_or(0.0)))];
        let values =
            Values::Listed(&listed[..usize::from(name.is_some()) + usize::from(value.is_some())]);
        let begun = || {
            let mut tool_call = ToolCall::default();
            tool_call.begin(operation, text, &values, None);
            tool_call
        };
        let end = |tool_call: &mut ToolCall| {
            tool_call.end(&Values::Listed(&[(c"name", Value::Text(tool_call.name))]), 0)
        };
        // A `range` of 0 nests on its thread.
        match activity {
            Activity::RegionBegun(RegionBegun { range: 0, .. }) => {
                match open.calls.get_mut(open.depth) {
                    Some(spare) => spare.begin(operation, text, &values, None),
                    None => open.calls.extend((open.depth < MOST_OPEN).then(begun)),
                }
                open.depth += 1;
            }
            Activity::RegionEnded(RegionEnded { range: 0 }) if open.depth > 0 => {
                open.depth -= 1;
                open.calls.get_mut(open.depth).map(end);
            }
            Activity::RegionBegun(region) if lock(&self.annotations.0).len() < MOST_OPEN => {
                let tool_call = begun();
                lock(&self.annotations.0).insert(region.range, tool_call);
            }
            Activity::RegionEnded(region) => {
                let tool_call = lock(&self.annotations.0).remove(&region.range);
                tool_call.into_iter().for_each(|mut tool_call| end(&mut tool_call));
            }
            Activity::RegionBegun(_) => {}
            _ => begun().end(&values, 0),
        }
    }
}
