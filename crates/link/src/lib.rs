//! Measures what a pair of GPUs can do, with a send/recv kernel of our own. See `docs/reference/gpus.md`.
//!
//! [`plan`] matches sends to receives and splits them over channels, with no GPU at hand. A
//! [`Mesh`] gives the plan memory and launches the `kernel`, on a [`Machine`]'s GPUs. [`sweep`]
//! times and checks transfers on meshes.
#![deny(unsafe_code)]

mod kernel;
mod machine;
mod mesh;
mod payload;
pub mod plan;
mod probes;
mod recording;
pub mod sweep;
#[allow(unsafe_code)]
mod sys;
mod verdict;

pub use machine::{Gpu, Machine};
pub use mesh::{Launch, Mesh};
pub use payload::Payload;
pub use recording::Recording;
pub use sys::{Compiler, Memory, Vendor};

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no GPU to test: {0}")]
    NoGpu(String),
    #[error("the kernel is compiled at run time, and {library} was not found; {remedy}")]
    NoCompiler { library: &'static str, remedy: &'static str },
    #[error("the kernel does not compile for this GPU:\n{0}")]
    Compile(String),
    #[error(transparent)]
    Library(#[from] rankscope_vendor::Error),
    #[error(transparent)]
    Refused(#[from] plan::Refusal),
    #[error(
        "GPU {gpu} has no room for {bytes} bytes ({cause}); free some of its memory, or choose smaller --sizes"
    )]
    NoRoom { gpu: i32, bytes: u64, cause: String },
    #[error(
        "rank {rank} gave up after {timeout:?} of waiting for rank {peer} to {}, on channel {channel}. \
         If other work holds the GPUs, wait for it or raise --timeout",
        if *was_sending { "receive" } else { "send" }
    )]
    TimedOut { rank: u32, peer: u32, channel: u32, was_sending: bool, timeout: Duration },
    #[error("cannot write the recording: {0}")]
    Recording(#[from] std::io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;
