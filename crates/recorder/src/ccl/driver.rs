//! A few questions for the GPU's driver, whether CUDA's or HIP's. None changes anything.

use crate::loader;
use rankscope_vendor::amd::hip::WALL_CLOCK_KHZ;
use std::ffi::{CStr, c_int};

#[derive(Clone, Copy)]
pub struct Driver {
    current_device: Option<unsafe extern "C" fn(*mut c_int) -> c_int>,
    capture_status: Option<unsafe extern "C" fn(usize, *mut c_int) -> c_int>,
}

impl Driver {
    /// The one that the job has loaded, if any.
    pub fn find() -> Self {
        let find =
            |names: [&CStr; 2]| names.into_iter().find_map(loader::find_anywhere).unwrap_or(0);
        let addresses = [
            find([c"cuCtxGetDevice", c"hipGetDevice"]),
            find([c"cuStreamIsCapturing", c"hipStreamIsCapturing"]),
        ];
        // SAFETY: each is 0, or a function that has its field's type with both vendors.
        unsafe {
            Self {
                current_device: std::mem::transmute::<usize, Option<_>>(addresses[0]),
                capture_status: std::mem::transmute::<usize, Option<_>>(addresses[1]),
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
        let ask = loader::find_anywhere(c"hipDeviceGetAttribute").filter(|_| Self::is_amds());
        let (Some(ask), mut kilohertz) = (ask, 0) else { return Some(1) };
        // SAFETY: it has this type, and writes one `int`.
        unsafe {
            std::mem::transmute::<usize, Ask>(ask)(
                &mut kilohertz,
                WALL_CLOCK_KHZ,
                self.current_device()?,
            )
        };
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
