//! What `include/rankscope.h` and the Rust and Python APIs call. Programs are built against these
//! names and types, so they never change.

use super::{annotate, change_pause, mark, pop, push, step};
use crate::ffi::items;
use crate::pauses::Change;
use crate::process::Process;
use rankscope_format::activity::{Gauge, Number};

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_push(name: *const u8, length: usize) {
    // SAFETY: the header passes a name with its length.
    let name = unsafe { items(name, length) };
    push(name);
    Process::current().inspect(|process| process.torch.regions.note_own_region(name));
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_pop() {
    pop();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_mark(name: *const u8, length: usize) {
    // SAFETY: the header passes a name with its length.
    mark(unsafe { items(name, length) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_counter(name: *const u8, length: usize, value: f64) {
    // SAFETY: the header passes a name with its length.
    let name = unsafe { items(name, length) };
    annotate(Some(name), |name| Gauge { name, value: Number::Real(value) });
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_step() {
    step();
    Process::current().inspect(|process| process.torch.regions.note_own_step());
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_pause() {
    change_pause(Change::Pause);
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_resume() {
    change_pause(Change::Resume);
}
