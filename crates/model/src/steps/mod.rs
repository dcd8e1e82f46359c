//! The steps of a program that marks none, from its repeating calls.
//!
//! The first reading of a log notes when each kind of call came (`calls`). From those notes,
//! `nesting` chooses a kind that comes once in each step, and `main_loop` says where the loop begins.
//! The ranks' loops are then held against each other (`agreement`). In a later reading, a
//! [`StepCutter`] ends a step at each call of the chosen kind.

mod agreement;
mod calls;
mod cutter;
mod main_loop;
mod nesting;
mod series;

pub(crate) use agreement::keep_agreed_loops;
pub(crate) use calls::CallNotes;
pub use calls::{CallObserver, CallSink};
pub use cutter::{StepCutter, StepSink};
pub use main_loop::MainLoop;
pub(crate) use main_loop::Repetition;
