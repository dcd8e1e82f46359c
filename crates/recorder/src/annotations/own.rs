//! What `include/rankscope.h` and the Rust and Python APIs call. Programs are built against these
//! names and types, so they never change.

use super::{NESTED, annotate, begin, change_pause, end, mark};
use crate::ffi::items;
use crate::pauses::Change;
use rankscope_format::activity::{Gauge, Number, Step};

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
    let name = unsafe { items(name, length) };
    annotate(Some(name), |name| Gauge { name, value: Number::Real(value) });
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_step() {
    annotate(None, |_| Step {});
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_pause() {
    change_pause(Change::Pause);
}

#[unsafe(no_mangle)]
extern "C" fn rankscope_record_resume() {
    change_pause(Change::Resume);
}
