//! `--counters`: hardware counters for single kernels, read from inside their launch calls.
//!
//! CUPTI measures a kernel by running it alone, so it first waits for everything else in the
//! context. A job could hang in that wait. So we follow what is in [`flight`], measure only when
//! nothing is, and keep other threads behind a [`gate`] meanwhile. No kernel runs twice.

mod bench;
mod collector;
mod context;
mod flight;
mod gate;
mod kernels;
mod missed;
mod times;

use self::collector::{Collector, Open, Submission, note_failure};
use super::{Session, unnoticed};
use crate::process::{Process, lock};
use rankscope_format::activity::Kernel;
use rankscope_format::settings;
use rankscope_nvidia::counters::Work;
use rankscope_nvidia::counters::subscription::{self, DriverCall, Subscription};
use rankscope_nvidia::driver::Context;
use std::env;
use std::ffi::{CStr, c_int, c_void};
use std::sync::{Mutex, OnceLock};

static COLLECTOR: OnceLock<Collector> = OnceLock::new();
static SUBSCRIPTION: Mutex<Option<Subscription>> = Mutex::new(None);

pub fn start(session: &Session) {
    let Ok(list) = env::var(settings::COUNTERS) else { return };
    let started = Collector::new(session, list).and_then(|collector| {
        COLLECTOR.get_or_init(|| collector);
        Subscription::start(&session.cupti, callback)
    });
    *lock(&SUBSCRIPTION) = started.inspect_err(note_failure).ok();
}

pub fn stop() {
    let subscription = lock(&SUBSCRIPTION).take();
    if let Some((collector, subscription)) = COLLECTOR.get().zip(subscription) {
        if collector.close() {
            let _ = subscription.end();
        } else {
            // Only the callback at that launch's exit opens the gate again.
            let note = "a kernel was still being measured when its counters ended, so rankscope \
                        kept CUPTI's callbacks from any other tool";
            Process::get().note(note.into());
        }
    }
}

/// Whether the kernel of this launch was measured, and its record is still to come.
pub fn has_times(correlation: u64) -> bool {
    COLLECTOR.get().is_some_and(|collector| collector.times.expects(correlation))
}

/// Gives a traced kernel its times if it was measured. None if it will be recorded from here.
pub fn with_times(kernel: Kernel) -> Option<Kernel> {
    COLLECTOR.get().map_or(Some(kernel), |collector| collector.times.traced(kernel))
}

unsafe extern "C" fn callback(_: *mut c_void, domain: c_int, id: u32, data: *const c_void) {
    let Some(collector) = COLLECTOR.get() else { return };
    // SAFETY: CUPTI passes the structure that goes with the domain.
    unnoticed(|| unsafe {
        match (domain, id) {
            (subscription::DRIVER, _) => {
                collector.streams.sparing_captures(|| in_call(collector, id, &*data.cast()));
            }
            (subscription::RESOURCE, subscription::CONTEXT_ENDING) => {
                collector.context_ending(*data.cast::<Context>());
            }
            _ => {}
        }
    });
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
