//! What `include/rankscope.h` and the Rust and Python APIs call. Programs are built against these
//! names and types, so they never change.

use super::{NESTED, begin, change_pause, counter, end, mark, step};
use crate::ffi::items;
use crate::pauses::Change;

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_push(name: *const u8, length: usize) {
    // SAFETY: the header passes a name with its length.
    begin(NESTED, unsafe { items(name, length) });
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_pop() {
    end(NESTED);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_mark(name: *const u8, length: usize) {
    // SAFETY: the header passes a name with its length.
    mark(unsafe { items(name, length) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_counter(name: *const u8, length: usize, value: f64) {
    // SAFETY: the header passes a name with its length.
    counter(unsafe { items(name, length) }, value);
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_step() {
    step();
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_pause() {
    change_pause(Change::Pause);
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_resume() {
    change_pause(Change::Resume);
}
