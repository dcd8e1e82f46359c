//! What MPI, NCCL and tools answer before they are initialised. Only for a child process.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

use rankscope_sdk::abi::{Description, SYMBOL};
use rankscope_vendor::{Library, Result};

pub fn nccl_version(library: &Library) -> Result<u32> {
    type Function = unsafe extern "C" fn(*mut c_int) -> c_int;
    let (function, mut version) = (library.function("ncclGetVersion")?, 0);
    // SAFETY: this is its type in nccl.h.
    unsafe { transmute::<NonNull<c_void>, Function>(function)(&mut version) };
    Ok(version as u32)
}

/// The major version of the standard ABI. A library with an ABI of its own says -1, or nothing.
pub fn mpi_abi_version(library: &Library) -> Option<i32> {
    type Function = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (function, mut major, mut minor) = (library.function("PMPI_Abi_get_version").ok()?, 0, 0);
    // SAFETY: this is its type in the standard.
    unsafe { transmute::<NonNull<c_void>, Function>(function)(&mut major, &mut minor) };
    Some(major)
}

pub fn mpi_library_version(library: &Library) -> Result<String> {
    type Function = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
    let function = library.function("PMPI_Get_library_version")?;
    let (mut text, mut length) = (vec![0; 1 << 16], 0);
    // SAFETY: this is its type in the standard, and no ABI's text is longer than 8,192 bytes.
    unsafe { transmute::<NonNull<c_void>, Function>(function)(text.as_mut_ptr(), &mut length) };
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}

/// Whether the library is a tool that this release can run.
pub fn check_tool(library: &Library) -> std::result::Result<(), String> {
    let symbol =
        library.function(SYMBOL).map_err(|_| format!("it has no {SYMBOL}, so it is no tool"))?;
    // SAFETY: it is that symbol, and a `Library` is never unloaded.
    unsafe { Description::at(symbol.as_ptr() as usize) }.map(drop)
}
