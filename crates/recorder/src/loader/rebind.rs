//! Changes what a loaded module's references lead to.

use super::dynamic::Dynamic;
use super::{Module, library_without_exports, look_up};
use crate::fork_guard::ForkGuard;
use crate::process::lock;
use rankscope_stacks::sys::page_size;
use std::ffi::CStr;
use std::sync::Mutex;

/// All of glibc that our code and our own heap can call while the loader's list is locked.
const CALLED_UNDER_LOCK: [&CStr; 7] =
    [c"memcpy", c"memmove", c"memset", c"memcmp", c"bcmp", c"strlen", c"clock_gettime"];

/// ThreadSanitizer reads the loader's list for each report, and holds a lock meanwhile that any of
/// its interceptors may need. So we must enter none of them while we read that list.
pub fn bypass_interceptors() -> Option<()> {
    let (ours, glibc) = (Module::ours()?, library_without_exports()?);
    // SAFETY: this module and glibc stay loaded, and each word gets the function that it names.
    unsafe {
        for (word, name) in Dynamic::of(ours.image())?.references() {
            if CALLED_UNDER_LOCK.contains(&name) {
                rebind(&ours, word, look_up(glibc, name)?);
            }
        }
    }
    Some(())
}

/// The loader makes most references read-only once it has filled them in.
///
/// # Safety
/// `module` must stay loaded, and `word` be one of its references.
pub unsafe fn rebind(module: &Module, word: usize, address: usize) {
    /// Otherwise one thread could protect the page again just before another writes to it.
    static UNPROTECTED: Mutex<()> = Mutex::new(());
    let (image, size) = (module.image(), page_size());
    let page = word - word % size;
    let is_protected =
        image.spans(libc::PT_GNU_RELRO).any(|span| span.start <= word && page + size <= span.end);
    let _guards = (ForkGuard::new(), lock(&UNPROTECTED));
    // SAFETY: the word is in a writable segment, whose page the lock keeps writable.
    unsafe {
        let protect = |access| !is_protected || libc::mprotect(page as *mut _, size, access) == 0;
        if image.allows(word, libc::PF_W).is_some() && protect(libc::PROT_READ | libc::PROT_WRITE) {
            (word as *mut usize).write_unaligned(address);
            protect(libc::PROT_READ);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pointers need relocating, so these lie in a page that the loader has made read-only since.
    static WORDS: [&u8; 4] = [&1, &2, &3, &4];

    #[test]
    fn threads_clear_words_of_one_page() {
        let module = Module::ours().unwrap();
        let words = WORDS.each_ref().map(|word| std::ptr::from_ref(word) as usize);
        assert!(module.image().spans(libc::PT_GNU_RELRO).any(|span| span.contains(&words[0])));
        std::thread::scope(|scope| {
            for word in words {
                let module = &module;
                // SAFETY: nothing reads these words as references.
                scope.spawn(move || (0..5000).for_each(|_| unsafe { rebind(module, word, 0) }));
            }
        });
        // SAFETY: they are words.
        assert_eq!(words.map(|word| unsafe { (word as *const usize).read_volatile() }), [0; 4]);
    }
}
