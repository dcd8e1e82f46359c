//! Finding the real functions: those that the job would have reached without us.

pub mod after_fork;
pub mod bindings;
pub mod dlsym;
mod dynamic;
pub mod image;
mod module;
pub mod rebind;
pub mod weak;

pub use module::Module;

use crate::arch::{self, EXPORTS};
use crate::hook::Export;
use crate::process::Process;
use dynamic::Dynamic;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;

/// What the job asked for by `dlsym` on a library of its own, and was given our export for.
static ASKED_FOR: [AtomicUsize; EXPORTS] = [const { AtomicUsize::new(0) }; EXPORTS];
static FIRST_MODULES: AtomicUsize = AtomicUsize::new(0);
static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// Changes whenever an address may have come to mean other code.
#[inline(always)]
pub fn unloads() -> u64 {
    UNLOADS.load(Relaxed)
}

/// A quick first test, which allocates nothing.
fn may_be_traced(name: &CStr) -> bool {
    let prefixes = [
        &b"MPI"[..],
        b"PMPI",
        b"nccl",
        b"msccl",
        b"cupti",
        b"roctx",
        b"GOMP_",
        b"shmem_",
        b"nvshmem",
    ];
    prefixes.iter().any(|prefix| name.to_bytes().starts_with(prefix))
}

/// Call it while only the modules that the program started with are loaded. All can see those.
pub fn note_first_modules() {
    FIRST_MODULES.store(image::count_modules().0, Relaxed);
}

/// The definition that a call of `export` from the code at `caller` is meant for.
pub fn resolve(export: Export, caller: usize) -> Option<usize> {
    if export.is_slot() {
        return crate::rocm::rccl_table::real(export);
    }
    let never_asked = &AtomicUsize::new(0);
    resolve_name(&export.name(), ASKED_FOR.get(export.0 as usize).unwrap_or(never_asked), caller)
}

/// The same for any name that we export.
pub fn resolve_name(name: &CStr, asked_for: &AtomicUsize, caller: usize) -> Option<usize> {
    let all = definitions(name);
    let later = &all[all.iter().position(|definition| definition.is_ours)? + 1..];
    match later {
        [only] => return Some(only.address),
        [first, ..]
            if first.module < FIRST_MODULES.load(Relaxed) && !is_cuptis(name, first.address) =>
        {
            return Some(first.address);
        }
        _ => {}
    }
    if let Some(address) = in_callers_openmp_runtime(name, caller, later) {
        return Some(address);
    }
    // Which of several the caller can see, only the loader knows. One that links to none of them
    // is calling through a pointer from `dlsym`.
    let linked = Module::containing(caller).and_then(|module| module.symbol(name));
    let asked_for = Some(asked_for.load(Acquire)).filter(|&real| real != 0 && linked.is_none());
    asked_for.or_else(|| resolve_in_view(name, caller)).or(later.first().map(|first| first.address))
}

/// A region must run in the copy of the runtime to which the caller's other OpenMP functions are bound.
/// Another copy may have become visible to it since they were.
fn in_callers_openmp_runtime(
    name: &CStr,
    caller: usize,
    definitions: &[Definition],
) -> Option<usize> {
    name.to_bytes().starts_with(b"GOMP_").then_some(())?;
    let module = Module::containing(caller)?;
    // SAFETY: its code is running, so it stays loaded, and each word is one of its references.
    let bound = unsafe { Dynamic::of(module.image()) }?
        .references()
        .filter(|(_, name)| {
            [&b"omp_"[..], b"GOMP_"].iter().any(|it| name.to_bytes().starts_with(it))
        })
        .map(|(word, _)| unsafe { (word as *const usize).read_unaligned() });
    // The runtime is the caller of whatever a task ends by jumping to.
    bound.chain([caller]).filter_map(Module::containing).find_map(|runtime| {
        definitions.iter().map(|it| it.address).find(|address| runtime.range.contains(address))
    })
}

struct Definition {
    /// The module's place in the order of loading.
    module: usize,
    address: usize,
    is_ours: bool,
}

/// Every loaded module's definition of a name, in the order of loading.
fn definitions(name: &CStr) -> Vec<Definition> {
    let (mut found, mut module) = (Vec::new(), 0);
    image::each(|image, _| {
        // SAFETY: the loader's lock keeps it loaded.
        let tables = unsafe { Dynamic::of(image) };
        if let Some(address) = tables.and_then(|tables| tables.definition(name)) {
            let is_ours = image.range().contains(&(definitions as *const () as usize));
            found.push(Definition { module, address, is_ours });
        }
        module += 1;
    });
    found
}

/// The definition that the dynamic linker would give the code at `caller`. Python loads its
/// extensions privately, so their libraries are seen only from inside.
fn resolve_in_view(name: &CStr, caller: usize) -> Option<usize> {
    let linked = || Module::containing(caller)?.symbol(name);
    match look_up_next(name) {
        Some(global) if is_cuptis(name, global) => linked().or(Some(global)),
        global => global.or_else(linked),
    }
}

/// CUPTI's symbols have versions, so a global copy does not capture the callers of another. A shim
/// that wraps some of its functions does.
fn is_cuptis(name: &CStr, address: usize) -> bool {
    name.to_bytes().starts_with(b"cupti")
        && Module::containing(address).is_some_and(|module| module.defines(c"cuptiGetVersion"))
}

/// The first definition in any loaded library, other than ours.
pub fn find_anywhere(name: &CStr) -> Option<usize> {
    definitions(name).iter().find(|definition| !definition.is_ours).map(|first| first.address)
}

/// Like [`find_anywhere`], for a function.
///
/// # Safety
/// `F` must be the type of a pointer to it.
pub unsafe fn find_function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    find_anywhere(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// Loads a library for good.
pub fn load(name: &CStr) -> Option<*mut c_void> {
    after_fork::can_load().then_some(())?;
    // SAFETY: the name is terminated. The job must not find an error of ours.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        libc::dlerror();
        (!handle.is_null()).then_some(handle)
    }
}

/// A handle in which `dlsym` finds none of the names that we export.
pub fn library_without_exports() -> Option<*mut c_void> {
    Module::containing(libc::getpid as *const () as usize)?.pin()
}

/// The first definition that all modules can see, ours included.
pub fn look_up_global(name: &CStr) -> Option<usize> {
    // SAFETY: this handle is always valid.
    unsafe { look_up(libc::RTLD_DEFAULT, name) }
}

/// The first that all modules can see, after ours.
pub fn look_up_next(name: &CStr) -> Option<usize> {
    // SAFETY: this handle is always valid.
    unsafe { look_up(libc::RTLD_NEXT, name) }
}

/// # Safety
/// `handle` must be one that `dlsym` takes.
pub unsafe fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the name is terminated, and the handle is the caller's promise.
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
pub fn next_definition(name: &CStr, cache: &AtomicUsize) -> usize {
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
    if Process::existing().is_some() || bindings::are_in_use() {
        crate::isolated(|| UNLOADS.store(image::count_modules().1.unloads, Relaxed));
    }
    result
}
