//! Takes back the answers that our exports gave to weak references.
//!
//! Code that must run on many MPIs, such as mpi4py's wheels, refers weakly to the newer functions
//! and does without those that are null. We export them all, so it would call what the job's MPI
//! lacks. The loader has no hook for this, so such references are set back to null afterwards: when
//! we are loaded, when Python starts an extension, and at the next new call site.

use super::dynamic::Dynamic;
use super::image::{self, Counts};
use super::rebind::rebind;
use super::{Module, find_anywhere, may_be_traced};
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
                rebind(module, word, 0);
            }
        }
    }
    Some(())
}
