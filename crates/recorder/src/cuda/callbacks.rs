//! The one subscription to CUPTI's callbacks that a process can have. It serves collective kernels, counters
//! and tools.

use super::{Session, counters};
use crate::ccl::kernels;
use crate::isolated;
use crate::process::{Process, lock};
use crate::tools::{self, Launch, LaunchKind};
use rankscope_format::settings;
use rankscope_vendor::nvidia::counters::Work;
use rankscope_vendor::nvidia::counters::subscription::{self, DriverCall, Subscription};
use rankscope_vendor::nvidia::cupti::CallId;
use rankscope_vendor::stamps;
use rustc_hash::FxHashMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::{Mutex, OnceLock};

/// Far beyond the last of CUDA 13's.
const MOST_CALLS: u32 = 2048;
const LAUNCHING: [(&str, LaunchKind); 5] = [
    ("cuLaunchKernel", LaunchKind::Kernel),
    ("cuLaunchCooperativeKernel", LaunchKind::Kernel),
    ("cuGraphLaunch", LaunchKind::Graph),
    ("cuMemcpy", LaunchKind::Copy),
    ("cuMemset", LaunchKind::Memset),
];

static SUBSCRIPTION: Mutex<Option<Subscription>> = Mutex::new(None);
/// The driver's calls that give a GPU work, if there are tools to tell.
static LAUNCHES: OnceLock<FxHashMap<u32, (LaunchKind, CString)>> = OnceLock::new();

pub fn start(session: &Session, for_counters: bool) {
    let tracer = session.tracer().filter(|_| std::env::var_os(settings::TOOL).is_some());
    let launches = tracer.iter().flat_map(|tracer| {
        (1..MOST_CALLS).filter_map(|number| {
            let name = tracer.call_name(CallId { is_driver: true, number });
            let &(_, kind) = LAUNCHING.iter().find(|(start, _)| name.starts_with(start))?;
            Some((number, (kind, CString::new(name).ok()?)))
        })
    });
    let launches = LAUNCHES.get_or_init(|| launches.collect());
    let calls = Work::callbacks().filter(|_| for_counters).chain(launches.keys().copied());
    let calls = calls.chain(Work::kernel_callbacks());
    match Subscription::start(&session.cupti, calls, callback) {
        Ok(subscription) => *lock(&SUBSCRIPTION) = Some(subscription),
        Err(error) if for_counters => counters::note_failure(&error),
        // The report warns of any collective kernels that this leaves unmatched.
        Err(_) if launches.is_empty() => {}
        Err(error) => {
            _ = Process::get().note(format!("tools get its GPU work without ids: {error}"))
        }
    }
}

pub fn stop() {
    let subscription = lock(&SUBSCRIPTION).take();
    if let Some(subscription) = subscription {
        subscription.end();
    }
}

unsafe extern "C" fn callback(_: *mut c_void, domain: c_int, id: u32, data: *const c_void) {
    // SAFETY: CUPTI passes the structure that goes with the domain.
    isolated(|| unsafe {
        match (domain, id) {
            (subscription::DRIVER, _) => driver_call(id, &*data.cast()),
            (subscription::RESOURCE, subscription::CONTEXT_ENDING) => {
                kernels::context_ending();
                counters::context_ending(*data.cast())
            }
            _ => {}
        }
    });
}

/// Tools are told outside the counters' gate, since they may launch work of their own.
///
/// # Safety
/// `call` must be what CUPTI has passed with this callback.
unsafe fn driver_call(id: u32, call: &DriverCall) {
    let launch = LAUNCHES.get().and_then(|all| all.get(&id)).map(|(kind, function)| {
        let has_kernel = *kind == LaunchKind::Kernel && !call.symbol.is_null();
        // SAFETY: a launch's symbol is terminated.
        let kernel = has_kernel.then(|| unsafe { CStr::from_ptr(call.symbol) });
        Launch { kind: *kind, function, kernel, tracers_id: call.correlation.into() }
    });
    let launch = launch.filter(|launch| launch.kernel != Some(stamps::KERNEL));
    if let Some(launch) = launch.filter(|_| call.is_exit == 0) {
        tools::launching(launch);
    }
    // SAFETY: the caller's promise. A launch's symbol is terminated, and its result valid at the exit.
    unsafe {
        let work = Work::of(id, call.arguments).filter(|_| !call.symbol.is_null());
        if let (Some((Work::Kernel, stream)), 0) = (work, call.is_exit) {
            let handle = Work::function(id, call.arguments);
            kernels::launching(handle, CStr::from_ptr(call.symbol), stream.handle());
        }
        counters::driver_call(id, call);
        if let (Some((Work::Kernel, _)), 1) = (work, call.is_exit) {
            kernels::launched(call.result.as_ref() == Some(&0));
        }
    }
    if let Some(launch) = launch.filter(|_| call.is_exit != 0) {
        // SAFETY: the result is valid at the exit.
        tools::launched(launch, unsafe { call.result.as_ref() }.map_or(0, |&code| code.into()));
    }
}
