//! Makes `dlsym` tell the truth about traced functions, and keeps their callers traced.
//!
//! A program that probes for MPI or NCCL must not find our export when there is no library behind
//! it. One that fetches a function from a library's handle, as `ctypes` does, must get our export.
//! Both are arranged by swapping the handle, so glibc still does the look-up and sets `dlerror`.

use super::{ASKED_FOR, Module, after_fork, weak};
use super::{find_anywhere, look_up, may_be_traced, next_definition, resolve_in_view};
use crate::annotations::roctx;
use crate::arch::Returned;
use crate::cuda::other_tools;
use crate::hook::Export;
use crate::openmp::gomp;
use crate::{isolated, rocm, slow_path};
use rankscope_vendor::amd::sdk::CONFIGURE;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::*};

/// Returns the `dlsym` to jump to, and the handle to give it.
///
/// # Safety
/// The first two arguments must be those of a call of `dlsym`.
pub unsafe extern "C" fn redirect(
    handle: *mut c_void,
    name: *const c_char,
    caller: usize,
) -> Returned {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: `dlsym` requires a terminated name.
    let name = unsafe { CStr::from_ptr(name) };
    if name == CONFIGURE
        && handle == libc::RTLD_DEFAULT
        && let Some(configure) = isolated(|| rocm::configure_function(caller)).flatten()
    {
        return Returned(answer_with as *const () as usize, configure);
    }
    let next = next_definition(c"dlsym", &NEXT);
    let swap = || {
        weak::correct_new_modules();
        may_be_traced(name).then_some(())?;
        if after_fork::is_half_changed() {
            // No other handle can be had, so the most that we can do is not to mislead.
            let not_found = Returned(answer_with as *const () as _, 0);
            return find_anywhere(name).is_none().then_some(not_found);
        }
        // SAFETY: the handle is the one that `dlsym` was given.
        Some(Returned(next, unsafe { other_handle(handle, name, caller) }? as usize))
    };
    // Any other name is left alone: allocators and sanitizers call `dlsym` while they start.
    let is_of_interest = name.to_bytes().starts_with(b"PyInit_") || may_be_traced(name);
    let swapped = is_of_interest.then(|| isolated(|| slow_path(swap)).flatten());
    swapped.flatten().unwrap_or(Returned(next, handle as usize))
}

/// Stands in for `dlsym`, and is given the answer in place of the handle.
extern "C" fn answer_with(address: usize) -> usize {
    address
}

/// # Safety
/// `handle` must be one that `dlsym` takes.
unsafe fn other_handle(handle: *mut c_void, name: &CStr, caller: usize) -> Option<*mut c_void> {
    let export = Export::named(name.to_str().ok()?);
    let asked_for = export.map(|export| &ASKED_FOR[export.0 as usize]);
    let of_cupti = other_tools::asked_for(name);
    let of_others = || roctx::asked_for(name).or_else(|| gomp::asked_for(name));
    let Some(asked_for) = asked_for.or(of_cupti).or_else(of_others) else {
        // SAFETY: the caller's promise.
        return unsafe { crate::ccl::plugin::negotiation::library_for(handle, name, caller) };
    };
    let in_view = resolve_in_view(name, caller);
    let scope = if handle == libc::RTLD_NEXT { libc::RTLD_DEFAULT } else { handle };
    // SAFETY: the caller's promise.
    let found = unsafe { look_up(scope, name) }?;
    let ours = Module::ours()?;
    if ours.range.contains(&found) {
        return in_view.is_none().then(super::library_without_exports)?;
    }
    if handle == libc::RTLD_NEXT || handle == libc::RTLD_DEFAULT {
        return None;
    }
    // Any other caller of CUPTI matters, also without `--gpu`: a capture may come.
    if of_cupti.is_some() && ours.range.contains(&caller) {
        return None;
    }
    // Our export will do only if it leads to the very function that was asked for. A shim that
    // fetches the function that it wraps would otherwise be sent round in a circle.
    let leads_to = in_view.unwrap_or_else(|| {
        asked_for.compare_exchange(0, found, AcqRel, Acquire).err().unwrap_or(found)
    });
    if leads_to != found {
        return None;
    }
    Module::containing(found)?.pin();
    ours.pin()
}
