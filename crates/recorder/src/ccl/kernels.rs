//! `--gpu`: makes operations of the collective kernels of DeepEP, vLLM and NVSHMEM.
//!
//! Those libraries have no calls that could be hooked, so a kernel's launch stands for the call.

use super::comms;
use super::operations::{Issue, Launches, Outcome, Record};
use crate::process::{Process, lock};
use crate::thread::{self, State};
use rankscope_format::activity::{Enqueued, Issued};
use rankscope_format::event::{CommId, Enter, NameId};
use rankscope_format::functions::FunctionId;
use rankscope_format::kernels::{collective_library, kernel_path};
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;
use std::ffi::{CStr, CString};
use std::sync::Mutex;

const FUNCTION: FunctionId = FunctionId::COLLECTIVE_KERNEL;

/// One for each library and device.
#[derive(Default)]
pub struct Groups(Mutex<FxHashMap<(&'static str, u32), CommId>>);

/// One thread's.
#[derive(Default)]
pub struct Local {
    /// By the driver's handle, which another kernel can have once the first one's module is unloaded.
    known: FxHashMap<usize, (CString, Option<Kernel>)>,
    launches: Launches,
}

#[derive(Clone, Copy)]
struct Kernel {
    library: &'static str,
    name: NameId,
}

impl Local {
    fn kernel(&mut self, process: &Process, handle: usize, symbol: &CStr) -> Option<Kernel> {
        if let Some((_, kernel)) = self.known.get(&handle).filter(|known| *known.0 == *symbol) {
            return *kernel;
        }
        let text = symbol.to_string_lossy();
        let kernel = collective_library(&text).map(|library| {
            let name = process.name(kernel_path(&text).pop().unwrap_or_default().as_bytes());
            Kernel { library, name }
        });
        self.known.insert(handle, (symbol.into(), kernel));
        kernel
    }
}

/// Call it for every kernel.
///
/// # Safety
/// The calling thread must be about to launch it on `stream`.
pub unsafe fn launching(handle: usize, symbol: &CStr, stream: usize) {
    thread::with_state(|state| {
        let (process, ccl) = (state.process, &state.process.ccl);
        let Kernel { library, name } = state.ccl.kernels.kernel(process, handle, symbol)?;
        let driver = ccl.driver()?;
        let device = driver.current_device()?;
        let define = || comms::define_for_kernels(process, library, device);
        let comm = *lock(&ccl.kernels.0).entry((library, device)).or_insert_with(define);

        let (function, peer) = (FUNCTION, CommRank::NONE);
        let what = Enqueued { function, comm, peer, algorithm: name, ..Enqueued::default() };
        let issue = Issue { what, is_captured: driver.is_capturing(stream), unseen: None };
        let site = state.callers.python_site(process, function).unwrap_or_default();
        let enter =
            Enter { site, function, comm, peer, depth: state.depth as u8, ..Enter::default() };
        state.lane()?;
        let issued =
            ccl.operations.issue(&mut state.ccl.kernels.launches, issue, stream, || Some(device));
        state.lane()?.unseen_call(enter, Issued { name, ..issued });
        // SAFETY: the caller's promise.
        unsafe { ccl.operations.start(process, &mut state.ccl.kernels.launches, |_| true) };
        Some(())
    });
}

/// # Safety
/// The calling thread's launch must be returning.
pub unsafe fn launched(has_succeeded: bool) {
    thread::with_existing_state(|State { process, ccl, lane, .. }| {
        let lane = lane.as_mut().filter(|_| ccl.kernels.launches.has_any_open())?;
        let outcome = if has_succeeded { Outcome::Launched } else { Outcome::Failed };
        let (operations, launches) = (&process.ccl.operations, &mut ccl.kernels.launches);
        // SAFETY: the driver still has the stream.
        unsafe { operations.finish(process, launches, outcome, &mut |it: Record| it.write(lane)) };
        operations.read_stamps_if_due(lane);
        Some(())
    });
}

/// The job is destroying a context, and with it any stream of ours there.
pub fn context_ending() {
    let Some(ccl) = Process::current().map(|process| &process.ccl) else { return };
    let comms = Vec::from_iter(lock(&ccl.kernels.0).values().copied());
    comms.into_iter().for_each(|comm| ccl.operations.forget_timer(comm));
}
