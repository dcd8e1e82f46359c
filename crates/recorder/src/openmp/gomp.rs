//! GCC's libgomp, whose functions are interposed.
//!
//! A process can have several copies of it, as Python's wheels bring their own. A region goes to the
//! copy that its code is linked to, and the barriers and tasks in it go to the same.

use super::{Run, Team, resume};
use crate::arch::detour;
use crate::loader::bindings::{Bindings, Bound, Recent};
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The function that the compiler has made of a region's body.
type Body = unsafe extern "C" fn(usize);

macro_rules! interposed {
    (regions: $($region:ident),*; barriers: $($barrier:ident),*; tasks: $($task:ident),*;) => {
        #[allow(non_camel_case_types)]
        enum Number { $($region,)* $($barrier,)* $($task,)* }

        const NAMES: &[&str] =
            &[$(stringify!($region),)* $(stringify!($barrier),)* $(stringify!($task),)*];

        $(
            /// The longest of these takes eight words. Those that a shorter one lacks are only copied.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $region(body: Body, data: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) {
                // SAFETY: these are the caller's arguments.
                unsafe { run_region(Number::$region as usize, body, data, [c, d, e, f, g, h]) }
            }
        )*
        $(detour!($barrier, Number::$barrier as u32, choose_barrier);)*
        $(detour!($task, Number::$task as u32, choose_task);)*
    };
}

interposed! {
    regions: GOMP_parallel, GOMP_parallel_sections, GOMP_parallel_loop_static,
        GOMP_parallel_loop_dynamic, GOMP_parallel_loop_guided, GOMP_parallel_loop_runtime,
        GOMP_parallel_loop_nonmonotonic_dynamic, GOMP_parallel_loop_nonmonotonic_guided,
        GOMP_parallel_loop_nonmonotonic_runtime, GOMP_parallel_loop_maybe_nonmonotonic_runtime;
    barriers: GOMP_barrier, GOMP_loop_end, GOMP_sections_end;
    tasks: GOMP_task, GOMP_taskloop, GOMP_taskloop_ull;
}

/// A region that is under way. It lies on the stack of the thread that began it.
struct OpenRegion<'a> {
    runtime: &'static Bound,
    body: Body,
    data: usize,
    team: Option<&'a Team>,
}

static ASKED_FOR: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; _];

thread_local! {
    /// The innermost whose body this thread is running.
    static REGION: Cell<*const OpenRegion<'static>> = const { Cell::new(std::ptr::null()) };
    /// What [`timed_barrier`] is about to call.
    static BARRIER: Cell<usize> = const { Cell::new(0) };
}

/// If `name` is exported here: where to keep the function that `dlsym` was asked for in its place.
pub fn asked_for(name: &CStr) -> Option<&'static AtomicUsize> {
    let number = NAMES.iter().position(|it| it.as_bytes() == name.to_bytes())?;
    Some(&ASKED_FOR[number])
}

fn runtime_of(code: usize) -> &'static Bound {
    static BINDINGS: Bindings = Bindings::new(NAMES.len(), |it| NAMES[it], Some(&ASKED_FOR));
    thread_local!(static RECENT: Recent = const { Recent::new([None; _]) });
    BINDINGS.for_code(code, &RECENT)
}

/// # Safety
/// The arguments must be those of a call of the function with this number.
unsafe fn run_region(number: usize, body: Body, data: usize, [c, d, e, f, g, h]: [usize; 6]) {
    type Function = unsafe extern "C" fn(Body, usize, usize, usize, usize, usize, usize, usize);
    // The caller may have jumped here, so only the body tells whose region it is.
    let (runtime, run) = (runtime_of(body as usize), Run::begin(body as usize + 1));
    let region =
        OpenRegion { runtime, body, data, team: run.as_ref().and_then(|it| it.team.as_ref()) };
    // SAFETY: the runtime calls `run_body` with the address that it is given, and waits for all calls.
    unsafe {
        match std::mem::transmute::<usize, Option<Function>>(runtime.function(number)) {
            Some(real) => real(run_body, &raw const region as usize, c, d, e, f, g, h),
            None => body(data),
        }
    }
    run.iter().for_each(Run::end);
}

unsafe extern "C" fn run_body(region: usize) {
    let outer = REGION.replace(region as *const _);
    // SAFETY: `run_region` has passed it, and outlasts this call.
    unsafe {
        let OpenRegion { body, data, team, .. } = *(region as *const OpenRegion);
        team.into_iter().for_each(Team::join);
        body(data);
        team.into_iter().for_each(Team::rest);
    }
    REGION.set(outer);
}

/// The real function, and the team if it is timed.
fn look_up<'a>(number: u32, caller: usize) -> (usize, Option<&'a Team>) {
    extern "C" fn nothing() {}
    // SAFETY: `run_body` has set it, and is further up this thread's stack.
    let region = unsafe { REGION.get().as_ref() };
    let function = |runtime: &Bound| runtime.function(number as usize);
    let real = match region {
        Some(region) if region.runtime.callers.contains(&caller) => function(region.runtime),
        // The body has ended by jumping here.
        Some(region) if runtime_of(caller).is_for_us => function(region.runtime),
        _ => function(runtime_of(caller)),
    };
    let team = region.filter(|it| function(it.runtime) == real).and_then(|it| it.team);
    (if real == 0 { nothing as *const () as usize } else { real }, team)
}

extern "C" fn choose_barrier(number: u32, caller: usize) -> usize {
    match look_up(number, caller) {
        (real, None) => real,
        (real, Some(_)) => {
            BARRIER.set(real);
            timed_barrier as *const () as usize
        }
    }
}

unsafe extern "C" fn timed_barrier() {
    // SAFETY: `choose_barrier` has just found the region, and the function, which takes nothing.
    unsafe {
        let team = (*REGION.get()).team;
        team.into_iter().for_each(Team::rest);
        std::mem::transmute::<usize, unsafe extern "C" fn()>(BARRIER.get())();
        team.into_iter().for_each(|team| resume(team.clock));
    }
}

extern "C" fn choose_task(number: u32, caller: usize) -> usize {
    let (real, team) = look_up(number, caller);
    team.into_iter().for_each(|team| team.has_tasks.store(true, Relaxed));
    real
}
