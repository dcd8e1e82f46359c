//! Has the kernel mark the ring at the moment that this process dies.

use rankscope_format::ring::ExitWords;
use std::ptr;

/// The kernel's `robust_list_head`, and the list's one entry.
#[repr(C)]
struct RobustList {
    first: *const u8,
    futex_offset: isize,
    pending: *const u8,
    entry: *const u8,
}

/// Has the kernel mark `exit_words` when the calling thread ends. That thread must be ours, since
/// it can hold no robust mutex after this.
pub fn register(exit_words: ExitWords<'static>) {
    let null = ptr::null();
    let list = RobustList { first: null, futex_offset: 0, pending: null, entry: null };
    let list = Box::into_raw(Box::new(list));
    // SAFETY: the list is never freed, and the futex never unmapped.
    unsafe {
        let entry = &raw const (*list).entry;
        (*list).first = entry.cast();
        (*list).entry = list.cast();
        (*list).futex_offset = (exit_words.futex() as isize).wrapping_sub(entry as isize);
        let head_size = std::mem::offset_of!(RobustList, entry);
        if libc::syscall(libc::SYS_set_robust_list, list, head_size) == 0 {
            exit_words.begin(crate::thread::id());
        }
    }
}
