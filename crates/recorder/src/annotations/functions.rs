//! The functions of a program that was built with `-finstrument-functions`, as regions.
//!
//! They count from the thread's first traced call on. One that proves brief and frequent is left out
//! from then on, since recording it would cost more than it tells.
//!
//! Recording a function allocates. So signal handlers are left out, and so is a module with its own `malloc`.

use crate::clock::Clock;
use crate::process::Process;
use crate::thread::{self, State};
use crate::{arch, loader, names, slow_path};
use rankscope_format::activity::{RegionBegun, RegionEnded};
use rankscope_format::definition::{CodeLocation, Definition};
use rankscope_format::event::NameId;
use rankscope_format::time::Ticks;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

const FREQUENT: u64 = 1000;
const BRIEF_NS: f64 = 20_000.0;

static NEXT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];

/// The module that has the job's `malloc`.
static ALLOCATOR: OnceLock<Range<usize>> = OnceLock::new();

/// Those of one thread.
#[derive(Default)]
pub struct Functions {
    known: FxHashMap<usize, Function>,
    /// With when each was entered, if it is recorded.
    open: Vec<(usize, Option<Ticks>)>,
    /// The thread has pushed a region of its own, which need not end in the function that began it.
    has_own_regions: bool,
    /// The signal handler that it is in.
    handler: Option<usize>,
}

struct Function {
    /// None once it is left out.
    name: Option<NameId>,
    /// Since it was last judged.
    calls: u64,
    ticks: u64,
}

/// Finds the C library's empty hooks, or another tool's.
pub fn bind() -> [usize; 2] {
    let names = [c"__cyg_profile_func_enter", c"__cyg_profile_func_exit"];
    [0, 1].map(|hook| loader::next_definition(names[hook], &NEXT[hook]))
}

/// No function is recorded before this has been called.
pub fn find_allocator() {
    let module = || loader::Module::containing(loader::find_anywhere(c"malloc")?);
    ALLOCATOR.get_or_init(|| module().map_or(0..0, |it| it.range));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cyg_profile_func_enter(function: usize, caller: usize) {
    // SAFETY: the compiler's arguments are forwarded untouched.
    unsafe { forward(0, function, caller) };
    thread::with_existing_state(|state| {
        let handler = &mut state.annotations.functions.handler;
        // SAFETY: the compiler passes the function's return address.
        if handler.is_none() && caller != 0 && unsafe { arch::is_signal_return(caller) } {
            *handler = Some(function);
        }
        enter(state, function)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cyg_profile_func_exit(function: usize, caller: usize) {
    thread::with_existing_state(|state| {
        let handler = &mut state.annotations.functions.handler;
        if handler.is_some() {
            handler.take_if(|handler| *handler == function);
            return None;
        }
        // A `longjmp` leaves functions without a word.
        let depth = state.annotations.functions.open.iter().rposition(|it| it.0 == function);
        depth.map(|depth| leave_from(state, depth))
    });
    // SAFETY: the compiler's arguments are forwarded untouched.
    unsafe { forward(1, function, caller) };
}

/// # Safety
/// The arguments must be those of that hook.
unsafe fn forward(hook: usize, function: usize, caller: usize) {
    type Hook = Option<unsafe extern "C" fn(usize, usize)>;
    // SAFETY: it is null, or a hook of this type.
    unsafe {
        std::mem::transmute::<usize, Hook>(bind()[hook]).inspect(|next| next(function, caller))
    };
}

/// Call it before the thread pushes a region. The program's own regions come first.
#[inline(always)]
pub fn give_way(state: &mut State) {
    if !std::mem::replace(&mut state.annotations.functions.has_own_regions, true) {
        leave_from(state, 0);
    }
}

fn enter(state: &mut State, address: usize) -> Option<()> {
    let Functions { known, open, has_own_regions, handler } = &mut state.annotations.functions;
    let is_safe = handler.is_none() && !ALLOCATOR.get()?.contains(&address);
    (is_safe && !*has_own_regions && state.stretches.meters.is_some()).then_some(())?;
    let (lane, process) = (state.lane.as_mut()?, state.process);
    let name = match known.get(&address) {
        Some(function) => function.name,
        None => slow_path(|| {
            let name = Some(define(process, address));
            known.insert(address, Function { name, calls: 0, ticks: 0 });
            name
        }),
    };
    name.inspect(|&name| lane.activity(RegionBegun { range: super::NESTED, name }));
    open.push((address, name.map(|_| lane.latest())));
    Some(())
}

/// Ends the open functions from this depth inwards.
fn leave_from(state: &mut State, depth: usize) {
    let Functions { known, open, .. } = &mut state.annotations.functions;
    let Some(lane) = &mut state.lane else { return };
    for (address, entered) in open.drain(depth..).rev() {
        let (Some(entered), Some(function)) = (entered, known.get_mut(&address)) else { continue };
        lane.activity(RegionEnded { range: super::NESTED });
        function.add_call(state.process, lane.clock(), lane.latest().0.saturating_sub(entered.0));
    }
}

impl Function {
    fn add_call(&mut self, process: &Process, clock: Clock, ticks: u64) {
        (self.calls, self.ticks) = (self.calls + 1, self.ticks + ticks);
        if self.calls == FREQUENT {
            slow_path(|| {
                if self.ticks as f64 * clock.nanoseconds_a_tick() < FREQUENT as f64 * BRIEF_NS {
                    self.name = None;
                    let note = "instrumented functions that took under 20 us in 1,000 calls in a row were not recorded further";
                    process.note(note.into());
                }
            });
            (self.calls, self.ticks) = (0, 0);
        }
    }
}

/// Until a reader has found the function's name, its address stands for it.
fn define(process: &Process, address: usize) -> NameId {
    // SAFETY: the function is running. Places are given as return addresses are.
    let location = unsafe { process.sites.locate(process, address + 1) };
    let text = match location {
        CodeLocation::Native { module, address } => {
            format!("function {}:{:#x}", module.0, address - 1)
        }
        _ => format!("function {address:#x}"),
    };
    let name = process.names.id(process, names::Kind::Region, text.as_bytes());
    if process.names.text(name).to_bytes() == text.as_bytes() {
        process.define(&Definition::FunctionName(name, location));
    }
    name
}
