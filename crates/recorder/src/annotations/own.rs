//! What `include/rankscope.h` and its kin in other languages call. Programs are built against these
//! names and types, so they never change.

use super::{NESTED, begin, change_pause, counter, end, mark, step};
use crate::pauses::Change;

/// # Safety
/// `name` must be null, or point to that many bytes.
unsafe fn bytes<'a>(name: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if name.is_null() { b"" } else { unsafe { std::slice::from_raw_parts(name, length) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_push(name: *const u8, length: usize) {
    // SAFETY: the header passes a name with its length.
    begin(NESTED, unsafe { bytes(name, length) });
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_pop() {
    end(NESTED);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_mark(name: *const u8, length: usize) {
    // SAFETY: the header passes a name with its length.
    mark(unsafe { bytes(name, length) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_record_counter(name: *const u8, length: usize, value: f64) {
    // SAFETY: the header passes a name with its length.
    counter(unsafe { bytes(name, length) }, value);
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
