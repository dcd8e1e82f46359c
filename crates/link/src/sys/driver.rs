//! The driver's functions.

use super::{Function, Vendor};
use crate::{Error, Result};
use rankscope_vendor::Library;
use std::ffi::{c_char, c_int, c_uint, c_void};

const AMD_MAJORS: [u32; 3] = [7, 6, 5];

// A `usize` is a handle, and a `u64` an address on a GPU.
pairs!(Api {
    init = "cuInit" | "hipInit" (c_uint);
    version = "cuDriverGetVersion" | "hipRuntimeGetVersion" (*mut c_int);
    count = "cuDeviceGetCount" | "hipGetDeviceCount" (*mut c_int);
    name = "cuDeviceGetName" | "hipDeviceGetName" (*mut u8, c_int, c_int);
    attribute = "cuDeviceGetAttribute" | "hipDeviceGetAttribute" (*mut c_int, c_int, c_int);
    can_reach = "cuDeviceCanAccessPeer" | "hipDeviceCanAccessPeer" (*mut c_int, c_int, c_int);
    allocate = "cuMemAlloc_v2" | "hipMalloc" (*mut u64, usize);
    free = "cuMemFree_v2" | "hipFree" (u64);
    free_memory = "cuMemGetInfo_v2" | "hipMemGetInfo" (*mut usize, *mut usize);
    set = "cuMemsetD8Async" | "hipMemsetD8Async" (u64, u8, usize, usize);
    copy = "cuMemcpyDtoDAsync_v2" | "hipMemcpyDtoDAsync" (u64, u64, usize, usize);
    read = "cuMemcpyDtoH_v2" | "hipMemcpyDtoH" (*mut u8, u64, usize);
    write = "cuMemcpyHtoD_v2" | "hipMemcpyHtoD" (u64, *const u8, usize);
    create_stream = "cuStreamCreate" | "hipStreamCreateWithFlags" (*mut usize, c_uint);
    destroy_stream = "cuStreamDestroy_v2" | "hipStreamDestroy" (usize);
    synchronize = "cuStreamSynchronize" | "hipStreamSynchronize" (usize);
    load = "cuModuleLoadData" | "hipModuleLoadData" (*mut usize, *const u8);
    function = "cuModuleGetFunction" | "hipModuleGetFunction" (*mut usize, usize, *const c_char);
    launch = "cuLaunchKernel" | "hipModuleLaunchKernel"
        (usize, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, usize, *const *const c_void, *const c_void);
});

/// Where the two differ: CUDA has contexts, and HIP a current device.
pub(super) enum Own {
    Nvidia {
        error_name: Function<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>,
        context: Function<unsafe extern "C" fn(*mut usize, c_int) -> c_int>,
        enter: Function<unsafe extern "C" fn(usize) -> c_int>,
        reach: Function<unsafe extern "C" fn(usize, c_uint) -> c_int>,
    },
    Amd {
        error_name: Function<unsafe extern "C" fn(c_int) -> *const c_char>,
        enter: Function<unsafe extern "C" fn(c_int) -> c_int>,
        reach: Function<unsafe extern "C" fn(c_int, c_uint) -> c_int>,
        allocate: Function<unsafe extern "C" fn(*mut u64, usize, c_uint) -> c_int>,
    },
}

pub struct Driver {
    pub vendor: Vendor,
    pub(super) api: Api,
    pub(super) own: Own,
}

impl Driver {
    /// The first that has a GPU, with how many.
    pub fn start() -> Result<(Self, u32)> {
        let amd =
            Vendor::Amd.places(AMD_MAJORS.iter().map(|major| format!("libamdhip64.so.{major}")));
        let mut why = None;
        for (vendor, places) in [(Vendor::Nvidia, vec!["libcuda.so.1".into()]), (Vendor::Amd, amd)]
        {
            let Some(library) = places.iter().find_map(|path| Library::open(path).ok()) else {
                continue;
            };
            match Self::bind(vendor, &library).and_then(|driver| Ok((driver.devices()?, driver))) {
                Ok((0, _)) => why = why.or(Some("the driver sees none".into())),
                Ok((devices, driver)) => return Ok((driver, devices)),
                Err(error) => why = why.or(Some(error.to_string())),
            }
        }
        Err(Error::NoGpu(why.unwrap_or("neither NVIDIA's driver nor AMD's is installed".into())))
    }

    fn bind(vendor: Vendor, library: &Library) -> Result<Self> {
        // SAFETY: the fields' types are those of `cuda.h` and `hip_runtime_api.h`.
        let own = unsafe {
            match vendor {
                Vendor::Nvidia => Own::Nvidia {
                    error_name: Function::find(library, "cuGetErrorName")?,
                    context: Function::find(library, "cuDevicePrimaryCtxRetain")?,
                    enter: Function::find(library, "cuCtxSetCurrent")?,
                    reach: Function::find(library, "cuCtxEnablePeerAccess")?,
                },
                Vendor::Amd => Own::Amd {
                    error_name: Function::find(library, "hipGetErrorName")?,
                    enter: Function::find(library, "hipSetDevice")?,
                    reach: Function::find(library, "hipDeviceEnablePeerAccess")?,
                    allocate: Function::find(library, "hipExtMallocWithFlags")?,
                },
            }
        };
        Ok(Self { vendor, api: Api::bind(vendor, library)?, own })
    }

    fn devices(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the pointer is valid for the write.
        unsafe {
            call!(self.init(0))?;
            call!(self.count(&mut count))?;
        }
        Ok(count as u32)
    }

    pub fn major_version(&self) -> Result<u32> {
        let mut version = 0;
        // SAFETY: the pointer is valid for the write.
        unsafe { call!(self.version(&mut version)) }?;
        Ok(version as u32 / self.vendor.choose(1000, 10_000_000))
    }

    pub(super) fn check(&self, function: &'static str, code: c_int) -> Result<()> {
        // SAFETY: both give null or a constant string.
        unsafe {
            Ok(rankscope_vendor::check(function, code, "error", |name| match &self.own {
                Own::Nvidia { error_name, .. } => _ = (error_name.address)(code, name),
                Own::Amd { error_name, .. } => *name = (error_name.address)(code),
            })?)
        }
    }
}
