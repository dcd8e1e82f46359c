//! Kernels' names. The SDK gives one when its code is loaded, and only an id from then on.

use crate::process::lock;
use rankscope_format::kernels::may_wait_for_peers;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

/// They outlast their code, since its last records may come later.
static SYMBOLS: Mutex<FxHashMap<u64, Symbol>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

#[derive(Clone, Default)]
pub struct Symbol {
    pub name: Arc<str>,
    pub registers: u32,
}

impl Symbol {
    pub fn communicates(&self) -> bool {
        may_wait_for_peers(&self.name)
    }
}

pub fn add(kernel: u64, descriptor: &CStr, registers: u32) {
    let descriptor = descriptor.to_string_lossy();
    let name = descriptor.strip_suffix(".kd").unwrap_or(&descriptor).into();
    lock(&SYMBOLS).insert(kernel, Symbol { name, registers });
}

pub fn of(kernel: u64) -> Symbol {
    lock(&SYMBOLS).get(&kernel).cloned().unwrap_or_default()
}
