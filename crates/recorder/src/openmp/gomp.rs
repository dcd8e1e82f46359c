//! GCC's libgomp, whose functions are interposed.
//!
//! A process can have several copies of it, as Python's wheels bring their own. A region goes to the
//! copy that its code is linked to, and the barriers and tasks in it go to the same.

use super::{Run, Team, resume};
use crate::arch::detour;
use crate::loader::{self, Module};
use crate::process::lock;
use crate::{isolated, slow_path};
use std::cell::Cell;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The function that the compiler has made of a region's body.
type Body = unsafe extern "C" fn(usize);

macro_rules! interposed {
    (regions: $($region:ident),*; barriers: $($barrier:ident),*; tasks: $($task:ident),*;) => {
        #[allow(non_camel_case_types)]
        enum Number { $($region,)* $($barrier,)* $($task,)* }

        const NAMES: &[&str] = &[
            $(concat!(stringify!($region), "\0"),)*
            $(concat!(stringify!($barrier), "\0"),)*
            $(concat!(stringify!($task), "\0"),)*
        ];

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

/// The functions of one copy, for the code of one module. 0 for one that it lacks.
struct Runtime {
    callers: Range<usize>,
    /// That module is the recorder.
    is_for_us: bool,
    unloads: u64,
    functions: [usize; NAMES.len()],
}

/// A region that is under way. It lies on the stack of the thread that began it.
struct OpenRegion<'a> {
    runtime: &'static Runtime,
    body: Body,
    data: usize,
    team: Option<&'a Team>,
}

static ASKED_FOR: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; _];

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The innermost whose body this thread is running.
    static REGION: Cell<*const OpenRegion<'static>> = const { Cell::new(std::ptr::null()) };
    /// For the modules that it has met last, the latest first.
    static RUNTIMES: Cell<[Option<&'static Runtime>; 4]> = const { Cell::new([None; _]) };
    /// What [`timed_barrier`] is about to call.
    static BARRIER: Cell<usize> = const { Cell::new(0) };
}

/// If `name` is exported here: where to keep the function that `dlsym` was asked for in its place.
pub fn asked_for(name: &CStr) -> Option<&'static AtomicUsize> {
    let number = NAMES.iter().position(|it| it.as_bytes() == name.to_bytes_with_nul())?;
    Some(&ASKED_FOR[number])
}

pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

impl Runtime {
    fn of(code: usize) -> &'static Self {
        static ALL: Mutex<Vec<&Runtime>> = Mutex::new(Vec::new());
        static NONE: Runtime =
            Runtime { callers: 0..0, is_for_us: false, unloads: 0, functions: [0; _] };
        let fits = |it: &&Self| it.callers.contains(&code) && it.unloads == loader::unloads();
        let find = || {
            let known = lock(&ALL).iter().copied().find(fits);
            known.unwrap_or_else(|| {
                let new = Box::leak(Box::new(Self::resolve(code)));
                let mut all = lock(&ALL);
                all.retain(|it| it.unloads == new.unloads);
                all.push(new);
                new
            })
        };
        let known = RUNTIMES.get();
        known.into_iter().flatten().find(fits).unwrap_or_else(|| {
            let new = isolated(|| slow_path(find));
            RUNTIMES.set([new, known[0], known[1], known[2]]);
            new.unwrap_or(&NONE)
        })
    }

    fn resolve(code: usize) -> Self {
        IS_IN_USE.store(true, Relaxed);
        let function = |number: usize| {
            let name = CStr::from_bytes_with_nul(NAMES[number].as_bytes()).ok()?;
            loader::resolve_name(name, &ASKED_FOR[number], code)
        };
        let module = Module::containing(code);
        Self {
            is_for_us: module.as_ref().is_some_and(Module::is_ours),
            callers: module.map_or(code..code + 1, |module| module.range),
            unloads: loader::unloads(),
            functions: std::array::from_fn(|number| function(number).unwrap_or(0)),
        }
    }
}

/// # Safety
/// The arguments must be those of a call of the function with this number.
unsafe fn run_region(number: usize, body: Body, data: usize, [c, d, e, f, g, h]: [usize; 6]) {
    type Function = unsafe extern "C" fn(Body, usize, usize, usize, usize, usize, usize, usize);
    // The caller may have jumped here, so only the body tells whose region it is.
    let (runtime, run) = (Runtime::of(body as usize), Run::begin(body as usize + 1));
    let region =
        OpenRegion { runtime, body, data, team: run.as_ref().and_then(|it| it.team.as_ref()) };
    // SAFETY: the runtime calls `run_body` with the address that it is given, and waits for all calls.
    unsafe {
        match std::mem::transmute::<usize, Option<Function>>(runtime.functions[number]) {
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
    let function = |runtime: &Runtime| runtime.functions[number as usize];
    let real = match region {
        Some(region) if region.runtime.callers.contains(&caller) => function(region.runtime),
        // The body has ended by jumping here.
        Some(region) if Runtime::of(caller).is_for_us => function(region.runtime),
        _ => function(Runtime::of(caller)),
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
