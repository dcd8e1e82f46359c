//! The times of measured kernels. CUPTI traces these kernels without any, so they come from the
//! measurement. The trace's record and the measurement may arrive in either order.

use super::session::Dispatch;
use crate::gpu;
use crate::process::lock;
use rankscope_format::activity::Kernel;
use rankscope_format::event::NameId;
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Mutex;

/// By correlation.
#[derive(Default)]
pub struct Times(Mutex<FxHashMap<u64, Partial>>);

enum Partial {
    Neither,
    Traced(Kernel),
    Timed(Timing),
}

struct Timing {
    name: NameId,
    start: LocalTime,
    duration: u64,
}

impl Timing {
    fn given_to(self, kernel: Kernel) -> Kernel {
        Kernel { name: self.name, start: self.start, duration: self.duration, ..kernel }
    }
}

impl Times {
    pub fn expect(&self, correlation: u64) {
        lock(&self.0).insert(correlation, Partial::Neither);
    }

    pub fn expects(&self, correlation: u64) -> bool {
        lock(&self.0).contains_key(&correlation)
    }

    /// The kernel ran somewhere inside its launch, and is put in the middle.
    pub fn measured(&self, dispatch: Dispatch, launch: Range<LocalTime>, duration: u64) {
        let start = launch.start + launch.end.since(launch.start).saturating_sub(duration) / 2;
        let timing = Timing { name: dispatch.kernel, start, duration };
        let mut partials = lock(&self.0);
        if let Some(Partial::Traced(kernel)) = partials.remove(&dispatch.correlation) {
            drop(partials);
            gpu::record(timing.given_to(kernel));
        } else {
            partials.insert(dispatch.correlation, Partial::Timed(timing));
        }
    }

    /// None if the kernel is kept, to be recorded once its measurement has ended.
    pub fn traced(&self, kernel: Kernel) -> Option<Kernel> {
        let mut partials = lock(&self.0);
        match partials.remove(&kernel.correlation) {
            Some(Partial::Timed(timing)) => Some(timing.given_to(kernel)),
            Some(Partial::Neither) => {
                partials.insert(kernel.correlation, Partial::Traced(kernel));
                None
            }
            _ => Some(kernel),
        }
    }
}
