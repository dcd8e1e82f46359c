//! Tracing for a while, in a process that is running already.
//!
//! There are no callbacks, so collective kernels are not matched: each rank would begin to count them
//! at another launch.
//!
//! CUPTI is never finalised. With CUDA 13.0, `cuptiFinalize` holds all launches until the GPU is idle,
//! breaks every graph that has run under it, and now and then crashes a job that has none. So some cost
//! lasts, and the runtime's calls are left out because they would triple it.

use super::{INJECTION, Session, other_tool};
use crate::gpu::is_wanted;
use crate::process::lock;
use rankscope_vendor::nvidia::cupti::Scope;
use rankscope_vendor::nvidia::driver::Driver;
use std::env;
use std::error::Error;

pub fn start() -> Result<(), Box<dyn Error>> {
    if let Some(tool) = other_tool() {
        return Err(tool.came_first().into());
    } else if is_wanted() {
        return Err("the job was started with --gpu".into());
    } else if env::var_os(INJECTION).is_some_and(|tool| !tool.is_empty()) {
        return Err(format!("{INJECTION} names another tool, and CUPTI serves one").into());
    }
    let session = match Session::current() {
        Some(session) => Some(session).filter(|session| session.phase.restart()),
        None => Session::claim(Driver::loaded().ok_or("CUDA's driver is too old")?)?,
    };
    let session =
        session.ok_or("CUPTI is in use by another tool, or by the process that forked this one")?;
    session.end_start(session.start_tracing(Scope::Work)).inspect_err(|_| finish())
}

/// Work that is launched from now on gets no records.
pub fn disable() {
    let Some(session) = Session::current() else { return };
    lock(&session.tracing).iter().for_each(|tracing| tracing.tracer.disable());
}

/// Writes the last records. [`start`] may follow again.
pub fn finish() {
    if let Some(session) = Session::current() {
        session.phase.pause(|| _ = session.halt());
    }
}
