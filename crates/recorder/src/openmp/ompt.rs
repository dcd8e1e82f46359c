//! OpenMP's interface for tools, which LLVM's, Intel's and other runtimes have.
//!
//! A runtime takes one tool. Any other that the user has named or linked comes first.

use super::{Run, Team, resume};
use crate::clock::Clock;
use crate::{checkers, isolated, loader};
use rankscope_format::settings;
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;

// From `omp-tools.h`.
const PARALLEL_BEGIN: c_int = 3;
const PARALLEL_END: c_int = 4;
const TASK_CREATE: c_int = 5;
const IMPLICIT_TASK: c_int = 7;
const SYNC_REGION_WAIT: c_int = 16;
const SCOPE_BEGIN: c_int = 1;

/// `ompt_data_t`. That of a region holds its [`Run`], and that of a thread's task in it the [`Team`].
type Data = *mut usize;
type Lookup =
    unsafe extern "C" fn(*const c_char) -> Option<unsafe extern "C" fn(c_int, *const ()) -> c_int>;
type StartTool = unsafe extern "C" fn(c_uint, *const c_char) -> *const Tool;

/// `ompt_start_tool_result_t`. The runtime may write its last word.
#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(Lookup, c_int, Data) -> c_int,
    finalize: extern "C" fn(Data),
    data: usize,
}

thread_local! {
    /// While this thread is in a barrier of a timed team: that one's clock.
    static RESTING: Cell<Option<Clock>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_start_tool(version: c_uint, runtime: *const c_char) -> *const Tool {
    static mut TOOL: Tool = Tool { initialize, finalize, data: 0 };
    let next = isolated(|| loader::look_up_next(c"ompt_start_tool")).flatten();
    // SAFETY: it is another definition of this very function.
    let other = next.map_or(null(), |next| unsafe {
        std::mem::transmute::<usize, StartTool>(next)(version, runtime)
    });
    let is_set = |name| std::env::var_os(name).is_some();
    // Under ThreadSanitizer, LLVM's runtime looks for a tool of its own.
    let is_free = other.is_null() && !is_set("OMP_TOOL_LIBRARIES") && !checkers::are_present();
    if is_free && is_set(settings::OUTPUT) { &raw const TOOL } else { other }
}

unsafe extern "C" fn initialize(lookup: Lookup, _: c_int, _: Data) -> c_int {
    let callbacks = [
        (PARALLEL_BEGIN, parallel_begin as *const ()),
        (PARALLEL_END, parallel_end as _),
        (TASK_CREATE, task_create as _),
        (IMPLICIT_TASK, implicit_task as _),
        (SYNC_REGION_WAIT, sync_region_wait as _),
    ];
    // SAFETY: each callback has the type that the standard gives its event.
    unsafe {
        let Some(set_callback) = lookup(c"ompt_set_callback".as_ptr()) else { return 0 };
        callbacks.into_iter().for_each(|(event, callback)| _ = set_callback(event, callback));
    }
    1
}

extern "C" fn finalize(_: Data) {}

unsafe extern "C" fn parallel_begin(
    _: Data,
    _: *const c_void,
    region: Data,
    _: c_uint,
    _: c_int,
    place: usize,
) {
    let run = Run::begin(place).map(|run| Box::into_raw(Box::new(run)));
    // SAFETY: the word is the tool's own.
    unsafe { *region = run.map_or(0, |run| run as usize) };
}

unsafe extern "C" fn parallel_end(region: Data, _: Data, _: c_int, _: usize) {
    // SAFETY: `parallel_begin` leaked it, and all threads have come to the last barrier.
    unsafe {
        if let run @ 1.. = region.replace(0) {
            Box::from_raw(run as *mut Run).end();
        }
    }
}

unsafe extern "C" fn implicit_task(
    scope: c_int,
    region: Data,
    task: Data,
    _: c_uint,
    _: c_uint,
    _: c_int,
) {
    if scope == SCOPE_BEGIN && !region.is_null() {
        // SAFETY: the region is under way, and the task's word is the tool's own.
        unsafe {
            let team = (*region as *const Run).as_ref().and_then(|run| run.team.as_ref());
            *task = team.map_or(0, |team| std::ptr::from_ref(team) as usize);
            team.into_iter().for_each(Team::join);
        }
    }
}

/// A thread is told of the end of a region's last barrier only when it joins the next region.
unsafe extern "C" fn sync_region_wait(_: c_int, scope: c_int, _: Data, task: Data, _: usize) {
    if scope != SCOPE_BEGIN {
        RESTING.take().into_iter().for_each(resume);
    // SAFETY: a thread begins to wait only within its task's region.
    } else if let Some(team) = unsafe { team_of(task) } {
        team.rest();
        RESTING.set(Some(team.clock));
    }
}

unsafe extern "C" fn task_create(
    parent: Data,
    _: *const c_void,
    _: Data,
    _: c_int,
    _: c_int,
    _: usize,
) {
    // SAFETY: the parent is running, so its region is under way.
    unsafe { team_of(parent) }.into_iter().for_each(|team| team.has_tasks.store(true, Relaxed));
}

/// # Safety
/// The task's region must be under way.
unsafe fn team_of<'a>(task: Data) -> Option<&'a Team> {
    // SAFETY: the caller's promise. The word is 0 unless `implicit_task` has set it.
    unsafe { (*task.as_ref()? as *const Team).as_ref() }
}
