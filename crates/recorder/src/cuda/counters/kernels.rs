//! What is known of each kernel, worked out at its first launch.

use crate::loader::Module;
use crate::process::{Process, lock};
use rankscope_format::event::NameId;
use rankscope_format::kernels::may_wait_for_peers;
use rankscope_vendor::filter::{self, is_communication_library};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

const MAX_FRAMES: usize = 64;

pub struct Kernels {
    filter: filter::Kernels,
    /// By the driver's handle.
    known: Mutex<FxHashMap<usize, Arc<Kernel>>>,
}

pub struct Kernel {
    symbol: Box<CStr>,
    pub name: NameId,
    pub is_wanted: bool,
    pub communicates: bool,
}

impl Kernels {
    pub fn new(globs: &str) -> Self {
        Self { filter: filter::Kernels::new(globs), known: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.known).is_empty()
    }

    /// To be called from inside the kernel's launch.
    pub fn launched(&self, function: usize, symbol: &CStr) -> Arc<Kernel> {
        // Another kernel can have the handle once the first one's module is unloaded.
        let known = lock(&self.known).get(&function).filter(|it| *it.symbol == *symbol).cloned();
        known.unwrap_or_else(|| {
            let text = symbol.to_string_lossy();
            let kernel = Arc::new(Kernel {
                symbol: symbol.into(),
                name: Process::get().name(symbol.to_bytes()),
                is_wanted: self.filter.includes(&text),
                communicates: may_wait_for_peers(&text) || is_inside_communication_library(),
            });
            lock(&self.known).insert(function, kernel.clone());
            kernel
        })
    }
}

fn is_inside_communication_library() -> bool {
    let mut frames = [std::ptr::null_mut(); MAX_FRAMES];
    // SAFETY: the buffer has the room that is stated.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), MAX_FRAMES as i32) };
    let frames = &frames[..depth.max(0) as usize];
    let callers = Module::matching(|it| frames.iter().any(|pc| it.range().contains(&pc.addr())));
    callers.iter().any(|module| is_communication_library(module.file_name()))
}
