//! Reads and unwinds the call stacks of a live process, this one or another, on x86-64 Linux.
//!
//! Code and unwinding tables are read through `/proc`. So it takes none of the loader's locks, and
//! a library that is unloaded meanwhile costs a stack, and not the process. That rules out
//! `framehop`, which needs whole sections in memory. Its 0.16 also loses the stack at signal frames
//! and realigned frames, and never returns from an expression that loops.
#![deny(unsafe_code)]

mod modules;
mod rule;
#[allow(unsafe_code)]
pub mod sys;
mod tables;
mod unwind;

pub use modules::Module;
pub use rule::{Registers, Rule};
pub use unwind::{AddressSpace, Stack, StartRegisters};
