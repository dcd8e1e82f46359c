//! Reads and unwinds the call stacks of a live process, this one or another, on Linux.
//!
//! Code and unwinding tables are read through `/proc`. So it takes none of the loader's locks, and
//! a library that is unloaded meanwhile costs a stack, and not the process. That rules out
//! `framehop`, which needs whole sections in memory. Its 0.16 also loses the stack at signal frames
//! and realigned frames, and never returns from an expression that loops.
#![deny(unsafe_code)]

mod modules;
#[cfg_attr(target_arch = "aarch64", path = "processor/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "processor/x86_64.rs")]
mod processor;
mod rule;
#[allow(unsafe_code)]
pub mod sys;
mod tables;
mod unwind;

pub use modules::Module;
pub use rule::{Registers, Rule};
pub use tables::eh_frame;
pub use unwind::{AddressSpace, Stack, StartRegisters};
