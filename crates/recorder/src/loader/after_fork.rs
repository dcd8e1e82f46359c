//! What is left of the loader in the child of a fork.
//!
//! If another thread of the job was in `dlopen`, `dlclose` or `dl_iterate_phdr` at the fork, glibc
//! leaves the list of modules locked for good, or half changed. A child that never uses the loader
//! does not notice, and so our hooks in it must do without.

use super::image::Image;
use crate::background;
use crate::isolation::retry;
use libc::{Elf64_Ehdr, Elf64_Phdr};
use rankscope_stacks::sys::page_size;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use std::time::Duration;
use std::{iter, ptr, slice};

/// A lock that is only slow to come is taken for stuck until it does.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);

/// What is known of the list's lock.
static LOCK: AtomicU8 = AtomicU8::new(USABLE);
const USABLE: u8 = 0;
const UNTRIED: u8 = 1;
const PROBING: u8 = 2;
const STUCK: u8 = 3;

static IS_HALF_CHANGED: AtomicBool = AtomicBool::new(false);

/// The public parts of `link.h`'s `r_debug` and `link_map`, which debuggers read.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const LinkMap,
    breakpoint: usize,
    state: c_int,
}

#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: usize,
    next: *const LinkMap,
}

const RT_CONSISTENT: c_int = 0;

unsafe extern "C" {
    static mut _r_debug: Rendezvous;
}

pub fn in_child() {
    LOCK.store(UNTRIED, SeqCst);
    // SAFETY: the child has no other thread that could write it.
    IS_HALF_CHANGED.store(unsafe { _r_debug.state } != RT_CONSISTENT, SeqCst);
}

/// If so, any `dlopen` can fail an assertion of glibc's, even of a library that is loaded.
pub fn is_half_changed() -> bool {
    IS_HALF_CHANGED.load(SeqCst)
}

pub fn can_load() -> bool {
    !is_half_changed() && !is_lock_stuck()
}

/// The only way to try the lock is to take it, so a thread that can be spared does that.
pub fn is_lock_stuck() -> bool {
    extern "C" fn stop_at_once(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        1
    }
    let probe = || {
        // SAFETY: the callback uses none of its arguments.
        unsafe { libc::dl_iterate_phdr(Some(stop_at_once), ptr::null_mut()) };
        LOCK.store(USABLE, SeqCst);
    };
    let change = |from, to| LOCK.compare_exchange(from, to, SeqCst, SeqCst).is_ok();
    if LOCK.load(SeqCst) == USABLE {
        return false;
    }
    if !change(UNTRIED, PROBING) || background::spawn_bare(c"rankscope", None, probe).is_ok() {
        retry(PROBE_TIMEOUT, || LOCK.load(SeqCst) != PROBING);
    }
    change(PROBING, STUCK);
    LOCK.load(SeqCst) == STUCK
}

/// The modules, read without the lock.
///
/// # Safety
/// No module may be unloaded while they are in use. None can be while the lock is stuck.
pub unsafe fn images<'a>() -> impl Iterator<Item = Image<'a>> {
    // SAFETY: the caller's promise keeps the list's entries, and what `image` has found mapped.
    unsafe {
        let maps = iter::successors(_r_debug.first.as_ref(), |map| map.next.as_ref());
        maps.enumerate().filter_map(|(place, map)| image(map, place == 0))
    }
}

/// None for a module that a `dlclose` had unmapped but not yet taken off the list.
///
/// # Safety
/// As for [`images`].
unsafe fn image<'a>(map: &LinkMap, is_executable: bool) -> Option<Image<'a>> {
    // SAFETY: the kernel checks the address, and writes one byte for one page.
    let is_mapped =
        |at: usize| unsafe { libc::mincore((at - at % page_size()) as _, 1, &mut 0) == 0 };
    // SAFETY: a library's ELF header lies at its bias, which is checked, and says where its
    // segments are. The kernel has told us where the executable's are.
    unsafe {
        let (segments, count) = if is_executable {
            (libc::getauxval(libc::AT_PHDR) as usize, libc::getauxval(libc::AT_PHNUM) as usize)
        } else {
            let header = is_mapped(map.bias).then(|| &*(map.bias as *const Elf64_Ehdr));
            let header = header.filter(|header| header.e_ident.starts_with(b"\x7fELF"))?;
            (map.bias + header.e_phoff as usize, header.e_phnum.into())
        };
        let segments = slice::from_raw_parts(segments as *const Elf64_Phdr, count);
        let image = Image { name: CStr::from_ptr(map.name), bias: map.bias, segments };
        let dynamic = image.spans(libc::PT_DYNAMIC).next()?.start;
        (dynamic == map.dynamic && is_mapped(dynamic)).then_some(image)
    }
}

#[cfg(test)]
mod tests {
    use super::super::image;

    #[test]
    fn the_list_reads_the_same_without_its_lock() {
        let describe = |image: image::Image| (image.name.to_owned(), image.bias, image.range());
        let mut expected = Vec::new();
        image::each(|image, _| expected.push(describe(image)));
        // SAFETY: no test unloads a library.
        assert_eq!(Vec::from_iter(unsafe { super::images() }.map(describe)), expected);
        assert!(expected.len() > 2);
    }
}
