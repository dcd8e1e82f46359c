//! Makes `dlsym` tell the truth about traced functions, and keeps their callers traced.
//!
//! A program that probes for MPI or NCCL must not find our export when there is no library behind
//! it. One that fetches a function from a library's handle, as `ctypes` does, must get our export.
//! Both are arranged by swapping the handle, so glibc still does the look-up and sets `dlerror`.

use super::{ASKED_FOR, Module, look_up, may_be_traced, next_definition, resolve_in_view, weak};
use crate::annotations::roctx;
use crate::arch::Returned;
use crate::cuda::other_tools;
use crate::hook::Export;
use crate::{gpu, rocm};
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
        && let Some(configure) = crate::unnoticed(|| rocm::offer(caller)).flatten()
    {
        return Returned(answer_with as *const () as usize, configure);
    }
    let swap = || {
        // Not for every name: looking takes a lock that a forked child may find taken for good.
        if name.to_bytes().starts_with(b"PyInit_") || may_be_traced(name) {
            weak::correct_new_modules();
        }
        may_be_traced(name).then(|| other_handle(handle, name, caller))?
    };
    let handle = std::panic::catch_unwind(swap).ok().flatten().unwrap_or(handle);
    Returned(next_definition(c"dlsym", &NEXT), handle as usize)
}

/// Stands in for `dlsym`, and is given the answer in place of the handle.
extern "C" fn answer_with(address: usize) -> usize {
    address
}

fn other_handle(handle: *mut c_void, name: &CStr, caller: usize) -> Option<*mut c_void> {
    let export = Export::named(name.to_str().ok()?);
    let asked_for = export.map(|export| &ASKED_FOR[export.0 as usize]);
    let of_cupti = other_tools::asked_for(name);
    let Some(asked_for) = asked_for.or(of_cupti).or_else(|| roctx::asked_for(name)) else {
        return crate::ccl::plugin::choice::library_for(handle, name, caller);
    };
    let in_view = resolve_in_view(name, caller);
    let found = look_up(if handle == libc::RTLD_NEXT { libc::RTLD_DEFAULT } else { handle }, name)?;
    let ours = Module::ours()?;
    if ours.range.contains(&found) {
        return in_view.is_none().then(super::library_without_exports)?;
    }
    if handle == libc::RTLD_NEXT || handle == libc::RTLD_DEFAULT {
        return None;
    }
    // CUPTI's callers matter only if we use it too, and are not the caller.
    if of_cupti.is_some() && (ours.range.contains(&caller) || !gpu::is_wanted()) {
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
