//! One GPU, its memory and its streams.
//!
//! A wrong address on a GPU fails a later call, and cannot harm the host. So those are plain numbers.

use super::driver::Own;
use super::{Driver, Vendor};
use crate::kernel::{FUNCTIONS, Function};
use crate::plan::{Region, Shape};
use crate::{Error, Result};
use rankscope_vendor::Error::Call;
use rankscope_vendor::amd::hip::WALL_CLOCK_KHZ;
use std::ffi::{CStr, CString, c_int};
use std::ops::Range;
use std::ptr;
use std::rc::Rc;

const NON_BLOCKING: u32 = 1;
const FINE_GRAINED: u32 = 1;
const ALREADY_ENABLED: c_int = 704;

/// Attributes, as CUDA and HIP number them.
const MULTIPROCESSORS: (c_int, c_int) = (16, 63);
const WARP_SIZE: (c_int, c_int) = (10, 87);
const CUDA_CAPABILITY: [c_int; 2] = [75, 76];

pub struct Device {
    driver: Rc<Driver>,
    number: c_int,
    context: usize,
    functions: Vec<usize>,
}

pub struct Memory<'a> {
    device: &'a Device,
    pub address: u64,
    pub bytes: u64,
}

/// It runs beside all others. Reads and writes of [`Memory`] do not wait for it.
pub struct Stream<'a> {
    device: &'a Device,
    handle: usize,
}

impl Device {
    pub fn open(driver: Rc<Driver>, number: u32) -> Result<Self> {
        let (number, mut context) = (number as c_int, 0);
        if let Own::Nvidia { context: retain, .. } = &driver.own {
            // SAFETY: the pointer is valid for the write.
            unsafe { call!(driver, retain, &mut context, number) }?;
        }
        let device = Self { driver, number, context, functions: Vec::new() };
        device.enter()?;
        Ok(device)
    }

    /// Makes it the calling thread's current one.
    fn enter(&self) -> Result<&Driver> {
        let driver = &*self.driver;
        // SAFETY: the context is never released.
        unsafe {
            match &driver.own {
                Own::Nvidia { enter, .. } => call!(driver, enter, self.context),
                Own::Amd { enter, .. } => call!(driver, enter, self.number),
            }
        }?;
        Ok(driver)
    }

    pub fn name(&self) -> Result<String> {
        let (driver, mut name) = (&self.driver, [0; 256]);
        // SAFETY: the buffer has the room that is stated.
        unsafe { call!(driver.name(name.as_mut_ptr(), 255, self.number)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    fn attribute(&self, attribute: c_int) -> Result<u32> {
        let (driver, mut value) = (&self.driver, 0);
        // SAFETY: the pointer is valid for the write.
        unsafe { call!(driver.attribute(&mut value, attribute, self.number)) }?;
        Ok(value as u32)
    }

    pub fn shape(&self) -> Result<Shape> {
        let of = |(nvidia, amd)| self.attribute(self.driver.vendor.choose(nvidia, amd));
        Ok(Shape { multiprocessors: of(MULTIPROCESSORS)?, warp: of(WARP_SIZE)? })
    }

    pub fn nanoseconds_a_tick(&self) -> Result<u32> {
        Ok(match self.driver.vendor {
            Vendor::Nvidia => 1,
            Vendor::Amd => 1_000_000 / self.attribute(WALL_CLOCK_KHZ)?.max(1),
        })
    }

    /// As the compiler is to be told it.
    pub fn target(&self) -> Result<Option<String>> {
        let [major, minor] = CUDA_CAPABILITY;
        let of_nvidia = || Ok(format!("sm_{}{}", self.attribute(major)?, self.attribute(minor)?));
        (self.driver.vendor == Vendor::Nvidia).then(of_nvidia).transpose()
    }

    /// Takes the machine code of [`crate::kernel`]. Each function is loaded now, since loading one
    /// waits for kernels that may be waiting for it.
    pub fn load(&mut self, code: &[u8]) -> Result<()> {
        let (driver, mut module, mut functions) = (self.enter()?, 0, vec![0; FUNCTIONS.len()]);
        // SAFETY: the code is the compiler's, and the names are terminated.
        unsafe {
            call!(driver.load(&mut module, code.as_ptr()))?;
            for (function, name) in functions.iter_mut().zip(FUNCTIONS) {
                let name = CString::new(name).unwrap_or_default();
                call!(driver.function(function, module, name.as_ptr()))?;
            }
        }
        self.functions = functions;
        Ok(())
    }

    /// Lets its kernels use the other's memory. Returns false if they cannot.
    pub fn reach(&self, other: &Self) -> Result<bool> {
        let (driver, mut can) = (self.enter()?, 0);
        // SAFETY: the pointer is valid for the write, and contexts are never released.
        let enabled = unsafe {
            call!(driver.can_reach(&mut can, self.number, other.number))?;
            match &driver.own {
                _ if can == 0 => return Ok(false),
                Own::Nvidia { reach, .. } => call!(driver, reach, other.context, 0),
                Own::Amd { reach, .. } => call!(driver, reach, other.number, 0),
            }
        };
        match enabled {
            Err(Error::Library(Call { code: ALREADY_ENABLED, .. })) => Ok(true),
            other => other.map(|()| true),
        }
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let (driver, mut free, mut all) = (self.enter()?, 0, 0);
        // SAFETY: the pointers are valid for the writes.
        unsafe { call!(driver.free_memory(&mut free, &mut all)) }?;
        Ok(free as u64)
    }

    /// Memory that `is_polled` shows another GPU's writes to a kernel that is running.
    pub fn allocate(&self, bytes: u64, is_polled: bool) -> Result<Memory<'_>> {
        let (driver, mut address, size) = (self.enter()?, 0, bytes.max(1) as usize);
        // SAFETY: the pointer is valid for the write.
        let allocated = unsafe {
            match &driver.own {
                Own::Amd { allocate, .. } if is_polled => {
                    call!(driver, allocate, &mut address, size, FINE_GRAINED)
                }
                _ => call!(driver.allocate(&mut address, size)),
            }
        };
        allocated.map_err(|it| Error::NoRoom { gpu: self.number, bytes, cause: it.to_string() })?;
        Ok(Memory { device: self, address, bytes })
    }

    pub fn stream(&self) -> Result<Stream<'_>> {
        let (driver, mut handle) = (self.enter()?, 0);
        // SAFETY: the pointer is valid for the write.
        unsafe { call!(driver.create_stream(&mut handle, NON_BLOCKING)) }?;
        Ok(Stream { device: self, handle })
    }
}

impl Memory<'_> {
    #[track_caller]
    pub fn region(&self, range: Range<u64>) -> Region {
        assert!(range.start <= range.end && range.end <= self.bytes);
        Region { address: self.address + range.start, bytes: range.end - range.start }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let (driver, Region { address, bytes }) = (self.device.enter()?, self.region(range));
        let mut contents = vec![0; bytes as usize];
        // SAFETY: the buffer has that many bytes.
        unsafe { call!(driver.read(contents.as_mut_ptr(), address, contents.len())) }?;
        Ok(contents)
    }

    pub fn read_words(&self, words: Range<u64>) -> Result<Vec<u64>> {
        let bytes = self.read(8 * words.start..8 * words.end)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    pub fn write(&self, at: u64, contents: &[u8]) -> Result<()> {
        let (driver, to) = (self.device.enter()?, self.region(at..at + contents.len() as u64));
        // SAFETY: the buffer has that many bytes. The copy is on the default stream, which is 0.
        unsafe {
            call!(driver.write(to.address, contents.as_ptr(), contents.len()))?;
            call!(driver.synchronize(0))
        }
    }
}

impl Stream<'_> {
    pub fn launch<P>(
        &self,
        function: Function<P>,
        blocks: u32,
        threads: u32,
        parameter: &P,
    ) -> Result<()> {
        let (driver, function) = (self.device.enter()?, self.device.functions[function.0]);
        let parameters = [ptr::from_ref(parameter).cast()];
        let (stream, list, extra) = (self.handle, parameters.as_ptr(), ptr::null());
        // SAFETY: the function has one parameter, with the layout of `P`.
        unsafe {
            call!(driver.launch(function, blocks, 1, 1, threads, 1, 1, 0, stream, list, extra))
        }
    }

    pub fn zero(&self, Region { address, bytes }: Region) -> Result<()> {
        let driver = self.device.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(driver.set(address, 0, bytes as usize, self.handle)) }
    }

    /// By the driver's own means.
    pub fn copy(&self, from: Region, to: Region) -> Result<()> {
        let driver = self.device.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(driver.copy(to.address, from.address, from.bytes as usize, self.handle)) }
    }

    pub fn wait(&self) -> Result<()> {
        let driver = self.device.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(driver.synchronize(self.handle)) }
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        // SAFETY: it is ours, and is freed once.
        let _ = self.device.enter().map(|driver| unsafe { call!(driver.free(self.address)) });
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let driver = self.wait().and(self.device.enter());
        // SAFETY: as above.
        let _ = driver.map(|driver| unsafe { call!(driver.destroy_stream(self.handle)) });
    }
}
