//! Takes back the answers that our exports gave to weak references.
//!
//! Code that must run on many MPIs, such as mpi4py's wheels, refers weakly to the newer functions
//! and does without those that are null. We export them all, so it would call what the job's MPI
//! lacks. The loader has no hook for this, so such references are set back to null afterwards: when
//! we are loaded, when Python starts an extension, and at the next new call site.

use super::dynamic::Dynamic;
use super::image::{self, Counts};
use super::{Module, find_anywhere, may_be_traced};
use crate::fork_guard::ForkGuard;
use crate::process::lock;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// Allocates nothing unless there is such a reference.
pub fn correct_new_modules() {
    static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
    let (modules, Counts { loads, .. }) = image::count_modules();
    // New modules are at the end of the list.
    let mut old = (modules as u64).saturating_sub(loads.saturating_sub(LOADS_SEEN.load(Acquire)));
    let concerned = Module::matching(|image| {
        let is_new = old == 0;
        old = old.saturating_sub(1);
        // SAFETY: the loader's lock keeps it loaded.
        is_new
            && unsafe { Dynamic::of(image) }
                .is_some_and(|tables| tables.weak_references().any(|(_, name)| may_be_traced(name)))
    });
    for module in concerned {
        correct(&module);
    }
    // Only now, so that no thread goes on while another is still at it. Both then do the work.
    LOADS_SEEN.fetch_max(loads, Release);
}

fn correct(module: &Module) -> Option<()> {
    let (_loaded, ours) = (module.open()?, Module::ours()?);
    // SAFETY: `_loaded` keeps it loaded, and has waited for its references to be filled in.
    for (word, name) in unsafe { Dynamic::of(module.image()) }?.weak_references() {
        // SAFETY: as above, and the word is one of the module's references.
        unsafe {
            if ours.range.contains(&(word as *const usize).read_unaligned())
                && find_anywhere(name).is_none()
            {
                clear(module, word);
            }
        }
    }
    Some(())
}

/// The loader makes most such words read-only once it has filled them in.
///
/// # Safety
/// `module` must stay loaded, and `word` be one of its weak references.
unsafe fn clear(module: &Module, word: usize) {
    /// Otherwise one thread could protect the page again just before another writes to it.
    static UNPROTECTED: Mutex<()> = Mutex::new(());
    const PAGE: usize = 4096;
    let image = module.image();
    let page = word & !(PAGE - 1);
    let is_protected =
        image.spans(libc::PT_GNU_RELRO).any(|span| span.start <= word && page + PAGE <= span.end);
    let _guards = (ForkGuard::new(), lock(&UNPROTECTED));
    // SAFETY: the word is in a writable segment, whose page the lock keeps writable.
    unsafe {
        let protect = |access| !is_protected || libc::mprotect(page as *mut _, PAGE, access) == 0;
        if image.allows(word, libc::PF_W).is_some() && protect(libc::PROT_READ | libc::PROT_WRITE) {
            (word as *mut usize).write_unaligned(0);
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
                scope.spawn(move || (0..5000).for_each(|_| unsafe { clear(module, word) }));
            }
        });
        // SAFETY: they are words.
        assert_eq!(words.map(|word| unsafe { (word as *const usize).read_volatile() }), [0; 4]);
    }
}
