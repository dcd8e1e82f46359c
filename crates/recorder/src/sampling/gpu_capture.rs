//! `rankscope capture --gpu`, on the thread that samples GPUs: an exit or a fork waits for its calls.

use super::capture::{self, Begun};
use super::guard;
use crate::cuda;
use rankscope_format::capture::Kind;
use rankscope_format::clock::now;
use std::time::Duration;

/// Loading CUPTI takes seconds, and so may writing its last records.
const TIME_TO_CHANGE: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct GpuCapture {
    last_request: Option<u64>,
    begun: Option<Begun>,
    /// It has ended, and the work that was under way has had a tick to finish.
    is_draining: bool,
}

impl GpuCapture {
    /// Call it once a second, with the request that is in force, and any reason to decline.
    pub fn follow(&mut self, request: Option<u64>, obstacle: Option<&str>) {
        if std::mem::take(&mut self.is_draining) {
            guard::call(TIME_TO_CHANGE, cuda::capture::finish);
        }
        match self.begun.take() {
            Some(begun) if let Some(tool) = cuda::other_tool() => {
                begun.end(
                    tool.time,
                    Some(format!(
                        "it was cut short: {}, and CUPTI serves one tool",
                        tool.first_call
                    )),
                );
            }
            Some(begun) if request != self.last_request => {
                begun.end(now(), None);
                guard::call(TIME_TO_CHANGE, cuda::capture::disable);
                self.is_draining = true;
            }
            Some(begun) => self.begun = Some(begun),
            None if request == self.last_request => {}
            None => {
                self.last_request = request;
                self.begun = request.and_then(|request| begin(request, obstacle));
            }
        }
    }
}

fn begin(request: u64, obstacle: Option<&str>) -> Option<Begun> {
    let start = || Some(cuda::capture::start().map_err(|error| error.to_string()));
    let started = match obstacle {
        Some(obstacle) => Err(obstacle.into()),
        None => guard::call_to_start(TIME_TO_CHANGE, start)?,
    };
    started.map_err(|reason| capture::decline(request, Kind::Gpu, reason)).ok()?;
    Some(Begun::new(request, Kind::Gpu, None))
}
