//! Takes back the answers that our exports gave to weak references.
//!
//! Code that must run on many MPIs, such as mpi4py's wheels, refers weakly to the newer functions
//! and does without those that are null. We export them all, so it would call what the job's MPI
//! lacks. The loader has no hook for this, so such references are set back to null afterwards: when
//! we are loaded, and when the job next calls `dlsym` or a traced function after loading more.

use super::{Module, find_anywhere, image, may_be_traced, resolve_in_view};
use crate::hook::Export;
use crate::mpi::SIGN_OF_MPI;
use rankscope_format::functions::Api;
use std::cell::LazyCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Allocates nothing unless there is such a reference.
pub fn correct_new_modules() {
    static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
    let (mut modules, mut loads) = (0u64, 0);
    image::each(|_, so_far| (modules, loads) = (modules + 1, so_far));
    // New modules are at the end of the list.
    let mut old =
        modules.saturating_sub(loads.saturating_sub(LOADS_SEEN.fetch_max(loads, Relaxed)));
    let concerned = Module::matching(|image| {
        let is_new = old == 0;
        old = old.saturating_sub(1);
        // SAFETY: the loader's lock keeps it loaded.
        is_new
            && unsafe { image.weak_references() }
                .is_some_and(|mut all| all.any(|(_, name)| may_be_traced(name)))
    });
    for module in concerned {
        correct(&module);
    }
}

fn correct(module: &Module) -> Option<()> {
    let (_loaded, ours) = (module.open()?, Module::ours()?);
    // A module can also see libraries that were loaded along with it, which no handle shows.
    let library = |sign| LazyCell::new(move || Module::containing(find_anywhere(sign)?));
    let (mpi, ccl) = (library(SIGN_OF_MPI), library(c"ncclGetVersion"));
    // SAFETY: `_loaded` keeps it loaded, and has waited for its references to be filled in.
    for (word, name) in unsafe { module.image().weak_references() }? {
        let Some(export) = name.to_str().ok().and_then(Export::named) else { continue };
        let library = if export.function().api == Api::Mpi { &mpi } else { &ccl };
        // SAFETY: as above.
        if ours.range.contains(&unsafe { (word as *const usize).read_unaligned() })
            && resolve_in_view(export, module.range.start).is_none()
            && library.as_ref().is_none_or(|library| library.symbol(name).is_none())
        {
            clear(module, word);
        }
    }
    Some(())
}

/// The loader makes most such words read-only once it has filled them in.
fn clear(module: &Module, word: usize) {
    const PAGE: usize = 4096;
    let image = module.image();
    let page = word & !(PAGE - 1);
    let is_protected =
        image.spans(libc::PT_GNU_RELRO).any(|span| span.start <= word && page + PAGE <= span.end);
    // SAFETY: the word is in a writable segment, and only one thread ever corrects a module.
    unsafe {
        let protect = |access| !is_protected || libc::mprotect(page as *mut _, PAGE, access) == 0;
        if image.allows(word, libc::PF_W).is_some() && protect(libc::PROT_READ | libc::PROT_WRITE) {
            (word as *mut usize).write_unaligned(0);
            protect(libc::PROT_READ);
        }
    }
}
