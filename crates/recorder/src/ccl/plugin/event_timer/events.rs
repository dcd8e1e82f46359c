//! CUDA's events, from the driver that the job has loaded.

use crate::loader::find_function;
use crate::process::lock;
use rankscope_vendor::nvidia::counters::{NOT_READY, RELAXED_CAPTURE, WITHOUT_TIMING};
use std::ffi::{c_int, c_uint};
use std::sync::Mutex;

#[derive(Clone, Copy)]
pub struct Cuda {
    get_context: unsafe extern "C" fn(*mut usize) -> c_int,
    set_context: unsafe extern "C" fn(usize) -> c_int,
    exchange_capture_mode: unsafe extern "C" fn(*mut c_int) -> c_int,
    create: unsafe extern "C" fn(*mut usize, c_uint) -> c_int,
    destroy: unsafe extern "C" fn(usize) -> c_int,
    record: unsafe extern "C" fn(usize, usize) -> c_int,
    query: unsafe extern "C" fn(usize) -> c_int,
    elapsed: unsafe extern "C" fn(*mut f32, usize, usize) -> c_int,
}

/// The events of one CUDA context that are not in use.
pub struct Pool {
    cuda: Cuda,
    pub has_timing: bool,
    spare: Mutex<Vec<usize>>,
}

pub struct Event {
    handle: usize,
    pool: &'static Pool,
}

pub enum Unknown {
    NotYet,
    Failed,
}

fn outcome(code: c_int) -> Result<(), Unknown> {
    match code {
        0 => Ok(()),
        NOT_READY => Err(Unknown::NotYet),
        _ => Err(Unknown::Failed),
    }
}

impl Cuda {
    pub fn find() -> Option<Self> {
        // SAFETY: the fields' types are those of `cuda.h`.
        unsafe {
            Some(Self {
                get_context: find_function(c"cuCtxGetCurrent")?,
                set_context: find_function(c"cuCtxSetCurrent")?,
                exchange_capture_mode: find_function(c"cuThreadExchangeStreamCaptureMode")?,
                create: find_function(c"cuEventCreate")?,
                destroy: find_function(c"cuEventDestroy_v2")?,
                record: find_function(c"cuEventRecord")?,
                query: find_function(c"cuEventQuery")?,
                elapsed: find_function(c"cuEventElapsedTime")?,
            })
        }
    }

    pub fn current_context(self) -> Option<usize> {
        let mut context = 0;
        // SAFETY: it writes one pointer.
        (unsafe { (self.get_context)(&mut context) } == 0 && context != 0).then_some(context)
    }

    /// # Safety
    /// `context` must be alive.
    pub unsafe fn enter(self, context: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.set_context)(context) };
    }

    /// Otherwise a question about an event ruins any graph that another thread is capturing.
    pub fn with_relaxed_capture<T>(self, ask: impl FnOnce() -> T) -> T {
        let mut mode = RELAXED_CAPTURE;
        // SAFETY: it swaps one `int` with the calling thread's.
        let mut exchange = || unsafe { (self.exchange_capture_mode)(&mut mode) };
        exchange();
        let answer = ask();
        exchange();
        answer
    }
}

impl Pool {
    pub fn new(cuda: Cuda, has_timing: bool) -> Self {
        Self { cuda, has_timing, spare: Mutex::default() }
    }

    /// # Safety
    /// `stream` must be alive, and the pool's context current.
    pub unsafe fn record(&'static self, stream: usize) -> Option<Event> {
        let create = || {
            let (mut handle, flags) = (0, if self.has_timing { 0 } else { WITHOUT_TIMING });
            // SAFETY: it writes one pointer.
            (unsafe { (self.cuda.create)(&mut handle, flags) } == 0).then_some(handle)
        };
        let spare = lock(&self.spare).pop();
        let handle = spare.or_else(|| self.cuda.with_relaxed_capture(create))?;
        let event = Event { handle, pool: self };
        // SAFETY: the caller's promise.
        (unsafe { (self.cuda.record)(handle, stream) } == 0).then_some(event)
    }

    pub fn destroy_spares(&self) {
        let spare = std::mem::take(&mut *lock(&self.spare));
        for handle in spare {
            // SAFETY: it is ours, and nothing else refers to it.
            unsafe { (self.cuda.destroy)(handle) };
        }
    }
}

impl Event {
    pub fn has_passed(&self) -> Result<(), Unknown> {
        // SAFETY: only spare events are destroyed.
        outcome(unsafe { (self.pool.cuda.query)(self.handle) })
    }

    /// CUDA answers with a float, so this is exact only up to some milliseconds.
    pub fn nanoseconds_since(&self, earlier: &Self) -> Result<i64, Unknown> {
        let mut milliseconds = 0.0;
        // SAFETY: as above, and it writes one float.
        outcome(unsafe {
            (self.pool.cuda.elapsed)(&mut milliseconds, earlier.handle, self.handle)
        })?;
        Ok((f64::from(milliseconds) * 1e6).round() as i64)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        lock(&self.pool.spare).push(self.handle);
    }
}
