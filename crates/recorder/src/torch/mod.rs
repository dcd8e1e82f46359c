//! PyTorch: Gloo's operations, its names for NCCL's, the waits on the store, and the parts of a training step.
//!
//! `libtorch_cpu` calls its own exported functions through the dynamic linker, so they can be interposed like MPI's.
//! Unlike those, they throw, and most of their callers are of no interest.

mod calls;
mod groups;
pub mod nccl;
mod objects;
mod observe;
pub mod regions;
pub mod symbols;
mod works;

pub use calls::{Torch, context};
pub use observe::observe;

use crate::arch::{FREQUENT_FORMS, Frame, Returned};
use crate::dispatch::{dispatch, record_exception};
use crate::hook::Export;
use crate::loader::bindings::{Bindings, Recent};
use crate::process::{Process, lock};
use crate::{isolated, slow_path, thread, warn};
use groups::Groups;
use rankscope_format::definition::CodeLocation;
use rankscope_format::functions::{Function, FunctionId, Role};
use rankscope_format::launch::Launch;
use std::sync::{Mutex, OnceLock};
use symbols::{Kind, SYMBOLS};
use works::Works;

/// No observed function has more arguments on the stack. Surplus words are only copied.
const STACK_WORDS: usize = 4;

#[derive(Default)]
pub struct State {
    groups: Mutex<Groups>,
    works: Mutex<Works>,
    is_worker: OnceLock<bool>,
    pub regions: regions::Shared,
    /// The user's line that has begun the backward pass, while that runs. A GPU's part of the pass has a
    /// thread of its own, without such lines.
    pub backward_line: Mutex<Option<CodeLocation>>,
}

/// One thread's.
#[derive(Default)]
pub struct Local {
    /// It carries out Gloo's operations, and a barrier's waits for the earlier ones.
    is_gloo_worker: bool,
    has_used_gloo: bool,
    /// DDP's `Reducer`, while that hands over a bucket.
    reducer: Option<usize>,
}

/// Runs unless it is forgotten, and so when a C++ exception passes.
struct OnUnwind<F: FnMut()>(F);

impl<F: FnMut()> OnUnwind<F> {
    fn finally<T>(work: impl FnOnce() -> T, end: F) -> T {
        let _end = Self(end);
        work()
    }
}

impl<F: FnMut()> Drop for OnUnwind<F> {
    fn drop(&mut self) {
        self.0()
    }
}

/// The stand-in for an unknown function, unless the symbol is a traced one's.
pub fn function_of(symbol: usize) -> &'static Function {
    match SYMBOLS[symbol].1 {
        Kind::Call(name, _) => FunctionId::of(name.as_bytes()).function(),
        Kind::Observed(_) => FunctionId::default().function(),
    }
}

/// # Safety
/// Only the entry point of `symbol` may call it, with its own frame.
pub unsafe extern "C-unwind" fn call(frame: Frame, symbol: u32) -> Returned {
    // SAFETY: `frame` is a call of that symbol, whose first argument is the object for any wait.
    unsafe {
        let [object, ..] = frame.first_arguments(false);
        if isolated(|| slow_path(|| is_traced(symbol as usize, object))) != Some(true) {
            return frame.forward(real(frame, symbol), STACK_WORDS);
        }
        let failure = OnUnwind(|| record_exception(frame));
        let returned = dispatch::<{ FREQUENT_FORMS.len() }>(frame, Export::of_torch(symbol));
        std::mem::forget(failure);
        returned
    }
}

fn is_traced(symbol: usize, object: usize) -> bool {
    let process = Process::get();
    match function_of(symbol).role {
        // Other back ends have works and reducers too.
        Role::Complete(_) => {
            thread::with_state(|state| !state.torch.is_gloo_worker) == Some(true)
                && lock(&process.torch.works).awaited(object).next().is_some()
        }
        // torchrun's agent uses a store too. So do threads that send heartbeats, which are no progress.
        Role::AwaitKey | Role::SetKey => {
            let is_worker = || *process.torch.is_worker.get_or_init(|| Launch::detect().is_torch);
            let communicates =
                || thread::with_existing_state(|it| it.torch.has_used_gloo) == Some(true);
            (process.is_rank() || is_worker())
                && (thread::id() == std::process::id() || communicates())
        }
        _ => thread::with_state(|state| state.torch.has_used_gloo = true).is_some(),
    }
}

/// The function that a call of `symbol` is meant for.
fn real(frame: Frame, symbol: u32) -> usize {
    static BINDINGS: Bindings = Bindings::new(SYMBOLS.len(), |number| SYMBOLS[number].0, None);
    thread_local!(static RECENT: Recent = const { Recent::new([None; _]) });
    match BINDINGS.for_code(frame.caller().pc, &RECENT).function(symbol as usize) {
        // The dynamic linker would have ended the job likewise.
        0 => {
            warn(&format!(
                "{} was called, but no loaded library has it",
                SYMBOLS[symbol as usize].0
            ));
            std::process::abort()
        }
        real => real,
    }
}
