//! Strings and arrays that C code hands over. A null pointer counts as an empty one.

use std::ffi::{CStr, c_char};

/// # Safety
/// `text` must be null or terminated, and last for `'a`.
#[inline]
pub unsafe fn terminated<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `start` must be null, or point to that many items that last for `'a`.
#[inline]
pub unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}
