//! `--counters`: hardware counters for single kernels, read from inside their launch calls.
//!
//! CUPTI measures a kernel by running it alone, so it first waits for everything else in the
//! context. A job could hang in that wait. So we follow what is [`pending`], measure only when
//! nothing is, and keep other threads behind a [`gate`] meanwhile. No kernel runs twice.

mod collector;
mod context;
mod gate;
mod kernels;
mod missed;
mod pending;
mod session;
mod times;

pub use self::collector::note_failure;

use self::collector::{Collector, Open, Submission};
use super::Session;
use crate::process::Process;
use rankscope_format::activity::Kernel;
use rankscope_format::settings;
use rankscope_vendor::nvidia::counters::Work;
use rankscope_vendor::nvidia::counters::subscription::DriverCall;
use rankscope_vendor::nvidia::driver::Context;
use std::env;
use std::ffi::CStr;
use std::sync::OnceLock;

static COLLECTOR: OnceLock<Collector> = OnceLock::new();

/// Returns whether it needs CUPTI's callbacks.
pub fn start(session: &Session) -> bool {
    let Ok(list) = env::var(settings::COUNTERS) else { return false };
    let collector = Collector::new(session, list).inspect_err(note_failure);
    collector.is_ok_and(|collector| COLLECTOR.set(collector).is_ok())
}

/// Returns whether it can do without CUPTI's callbacks now.
pub fn stop() -> bool {
    let is_closed = COLLECTOR.get().is_none_or(Collector::close);
    if !is_closed {
        // Only the callback at that launch's exit opens the gate again.
        let note = "a kernel was still being measured when its counters ended, so rankscope kept \
                    CUPTI's callbacks from any other tool";
        Process::get().note(note.into());
    }
    is_closed
}

/// Whether the kernel of this launch was measured, and its record is still to come.
pub fn has_times(correlation: u64) -> bool {
    COLLECTOR.get().is_some_and(|collector| collector.times.expects(correlation))
}

/// Gives a traced kernel its times if it was measured. None if it will be recorded from here.
pub fn with_times(kernel: Kernel) -> Option<Kernel> {
    COLLECTOR.get().map_or(Some(kernel), |collector| collector.times.traced(kernel))
}

/// # Safety
/// `call` must be what CUPTI has passed with this callback.
pub unsafe fn driver_call(id: u32, call: &DriverCall) {
    if let Some(collector) = COLLECTOR.get().filter(|_| Work::callbacks().any(|own| own == id)) {
        // SAFETY: the caller's promise.
        collector.streams.with_relaxed_capture(|| unsafe { in_call(collector, id, call) });
    }
}

pub fn context_ending(context: Context) {
    COLLECTOR.get().inspect(|collector| collector.context_ending(context));
}

/// # Safety
/// `call` must be what CUPTI has passed with this callback.
unsafe fn in_call(collector: &Collector, id: u32, call: &DriverCall) {
    // SAFETY: the caller's promise. The memo is null or the box that the entry left in it.
    unsafe {
        let memo = call.memo.replace(0) as *mut Open;
        if call.is_exit != 0 {
            if !memo.is_null() {
                collector.after(*Box::from_raw(memo), call.result.as_ref() == Some(&0));
            }
            return;
        }
        let Some((work, stream)) = Work::of(id, call.arguments) else { return };
        let kernel = (work == Work::Kernel && !call.symbol.is_null()).then(|| {
            let function = Work::function(id, call.arguments);
            collector.kernels.launched(function, CStr::from_ptr(call.symbol))
        });
        let (context, correlation) = (call.context, call.correlation.into());
        let open = collector.before(Submission { context, stream, work, kernel, correlation });
        *call.memo = Box::into_raw(Box::new(open)) as usize;
    }
}
