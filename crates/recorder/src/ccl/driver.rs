//! A few questions for the GPU's driver, whether CUDA's or HIP's. None changes anything.

use crate::loader::{self, find_function};
use rankscope_vendor::amd::hip::WALL_CLOCK_KHZ;
use std::ffi::c_int;

#[derive(Clone, Copy)]
pub struct Driver {
    current_device: Option<unsafe extern "C" fn(*mut c_int) -> c_int>,
    capture_status: Option<unsafe extern "C" fn(usize, *mut c_int) -> c_int>,
}

impl Driver {
    /// The one that the job has loaded, if any.
    pub fn find() -> Self {
        // SAFETY: each function has its field's type with both vendors.
        unsafe {
            Self {
                current_device: find_function(c"cuCtxGetDevice")
                    .or_else(|| find_function(c"hipGetDevice")),
                capture_status: find_function(c"cuStreamIsCapturing")
                    .or_else(|| find_function(c"hipStreamIsCapturing")),
            }
        }
    }

    pub fn is_loaded(self) -> bool {
        self.current_device.is_some()
    }

    pub fn is_amds() -> bool {
        loader::find_anywhere(c"cuCtxGetDevice").is_none()
    }

    pub fn current_device(self) -> Option<u32> {
        let mut device = 0;
        // SAFETY: it writes one `int`.
        (unsafe { self.current_device?(&mut device) } == 0).then_some(device as u32)
    }

    /// How long a tick of the timer that kernels read is. None if HIP will not say.
    pub fn tick_ns(self) -> Option<u64> {
        type Ask = unsafe extern "C" fn(*mut c_int, c_int, u32) -> c_int;
        // SAFETY: it has this type.
        let ask = unsafe { find_function::<Ask>(c"hipDeviceGetAttribute") };
        let Some(ask) = ask.filter(|_| Self::is_amds()) else { return Some(1) };
        let mut kilohertz = 0;
        // SAFETY: it writes one `int`.
        unsafe { ask(&mut kilohertz, WALL_CLOCK_KHZ, self.current_device()?) };
        1_000_000u64.checked_div(kilohertz.try_into().ok()?)
    }

    pub fn is_capturing(self, stream: usize) -> bool {
        let mut status = 0;
        // The default stream cannot be captured, and asking about it during a capture is an error.
        let ask = self.capture_status.filter(|_| stream != 0);
        // SAFETY: the program is handing this stream to NCCL, which asks the same.
        ask.is_some_and(|ask| unsafe { ask(stream, &mut status) } == 0) && status != 0
    }
}
