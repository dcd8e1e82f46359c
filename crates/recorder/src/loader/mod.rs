//! Finding the real functions: those that the job would have reached without us.

pub mod dlsym;
mod image;
mod module;
pub mod weak;

pub use module::Module;

use crate::arch::{self, EXPORTS};
use crate::hook::Export;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;

/// What the job asked for by `dlsym` on a library of its own, and was given our export for.
static ASKED_FOR: [AtomicUsize; EXPORTS] = [const { AtomicUsize::new(0) }; EXPORTS];
static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// Changes whenever an address may have come to mean other code.
#[inline(always)]
pub fn unloads() -> u64 {
    UNLOADS.load(Relaxed)
}

/// A quick first test, which allocates nothing.
fn may_be_traced(name: &CStr) -> bool {
    [&b"MPI"[..], b"PMPI", b"nccl", b"msccl"].iter().any(|start| name.to_bytes().starts_with(start))
}

/// The definition that a call of `export` from the code at `caller` is meant for.
pub fn resolve(export: Export, caller: usize) -> Option<usize> {
    resolve_in_view(export, caller)
        .or_else(|| Some(ASKED_FOR[export.0 as usize].load(Acquire)).filter(|&real| real != 0))
        .or_else(|| find_anywhere(&export.name()))
}

/// The definition that the dynamic linker would give the code at `caller`. Python loads its
/// extensions privately, so their libraries are seen only from inside.
fn resolve_in_view(export: Export, caller: usize) -> Option<usize> {
    let name = export.name();
    look_up(libc::RTLD_NEXT, &name).or_else(|| Module::containing(caller)?.symbol(&name))
}

/// The first definition in any loaded library, other than ours.
pub fn find_anywhere(name: &CStr) -> Option<usize> {
    Module::matching(|_| true).iter().find_map(|module| module.symbol(name))
}

/// A symbol as the whole process sees it, else as the library at `address` does. The former
/// matters for data, which the executable may have copied out of the library.
pub fn find_global_or_beside(address: usize, name: &CStr) -> Option<usize> {
    look_up(libc::RTLD_DEFAULT, name).or_else(|| Module::containing(address)?.symbol(name))
}

pub fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the name is terminated, and the handle is one that `dlsym` takes.
    unsafe {
        let address = glibc_dlsym()(handle, name.as_ptr());
        // The job must not find an error of ours.
        libc::dlerror();
        (!address.is_null()).then_some(address as usize)
    }
}

/// This and the next allocate nothing: allocators call `dlsym` while they start.
fn glibc_dlsym() -> Dlsym {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: every glibc has `dlsym` at this version, and it has this type.
    unsafe {
        let find = || libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), arch::GLIBC_BASE.as_ptr());
        std::mem::transmute::<usize, Dlsym>(cached(&FOUND, find))
    }
}

/// The definition after ours: glibc's, or that of another library that interposes on it too.
fn next_definition(name: &CStr, cache: &AtomicUsize) -> usize {
    // SAFETY: the name is terminated.
    cached(cache, || unsafe { glibc_dlsym()(libc::RTLD_NEXT, name.as_ptr()) })
}

fn cached(cache: &AtomicUsize, find: impl FnOnce() -> *mut c_void) -> usize {
    if cache.load(Relaxed) == 0 {
        cache.store(find() as usize, Relaxed);
    }
    cache.load(Relaxed)
}

fn next_dlclose() -> Dlclose {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: glibc always has `dlclose`, with this type.
    unsafe { std::mem::transmute::<usize, Dlclose>(next_definition(c"dlclose", &FOUND)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the caller's argument is forwarded untouched.
    let result = unsafe { next_dlclose()(handle) };
    UNLOADS.fetch_add(1, Relaxed);
    result
}
