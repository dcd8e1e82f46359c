//! Gets between NCCL and a plugin of the user's, however that was chosen.
//!
//! NCCL takes one plugin, or from 2.32 two. It opens a library, and asks `dlsym` for each version's
//! table, newest first. We answer with ours when it asks for a version that both plugins speak, so
//! no event needs translating.

use super::abi::VERSIONS;
use crate::loader::{self, Module};
use crate::process::Process;
use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};
use std::{env, fs, ptr};

const TABLE: &str = "ncclProfiler_v";
/// Generously more than NCCL has had.
const ANY_VERSION: std::ops::Range<u32> = 1..16;

#[derive(Default)]
pub struct Negotiation {
    /// The library for which NCCL was given our table, until it initialises us.
    library: AtomicPtr<c_void>,
    newest_asked_for: AtomicU32,
}

impl Negotiation {
    pub fn finish(&self) {
        self.library.store(ptr::null_mut(), Relaxed);
    }

    /// It tells NCCL's release, which the version in use does not beside an older plugin.
    pub fn newest_version(&self) -> u32 {
        self.newest_asked_for.load(Relaxed)
    }
}

fn table_name(version: u32) -> CString {
    CString::new(format!("{TABLE}{version}")).unwrap_or_default()
}

/// The library in which `dlsym` should look for `name`, if that is a plugin's table.
///
/// # Safety
/// `asked` must be a handle that `dlsym` takes.
pub unsafe fn library_for(asked: *mut c_void, name: &CStr, caller: usize) -> Option<*mut c_void> {
    let version: u32 = name.to_str().ok()?.strip_prefix(TABLE)?.parse().ok()?;
    // A plugin that loads further ones must get those.
    let is_plugin =
        |module: Module| ANY_VERSION.into_iter().any(|v| module.defines(&table_name(v)));
    if [libc::RTLD_NEXT, libc::RTLD_DEFAULT].contains(&asked)
        || Module::containing(caller).is_some_and(is_plugin)
    {
        return None;
    }
    let (us, process) = (Module::ours()?, Process::get());
    let ours = us.pin()?;
    let plugin = &process.ccl.plugin;
    plugin.negotiation.newest_asked_for.fetch_max(version, Relaxed);
    // For its second place NCCL tries further libraries, and must not find either plugin again.
    if ![asked, ptr::null_mut()].contains(&plugin.negotiation.library.load(Relaxed)) {
        let is_ours_or_next = |table| us.range.contains(&table) || plugin.chain.is_next(table);
        // SAFETY: the caller's promise.
        return unsafe { loader::look_up(asked, name) }
            .filter(|&it| is_ours_or_next(it))
            .and_then(|_| loader::library_without_exports());
    }
    let theirs = if asked == ours { displaced() } else { Some(asked) };
    let table = |version| {
        // SAFETY: it is the caller's handle, or one that is never closed.
        let found = unsafe { loader::look_up(theirs?, &table_name(version)) };
        // Asked of the whole program, the loader finds ours before a library's.
        let behind_ours = || loader::find_anywhere(&table_name(version));
        found.and_then(|found| if us.range.contains(&found) { behind_ours() } else { Some(found) })
    };
    let speaks = |mut versions: std::ops::Range<u32>| versions.any(|v| table(v).is_some());
    let follow_with = |table: Option<usize>| {
        // SAFETY: NCCL keeps their library open while it uses a plugin, and `displaced` for good.
        unsafe { plugin.chain.follow_with(table.map_or(ptr::null_mut(), |t| t as _)) };
        if VERSIONS.contains(&version) {
            plugin.negotiation.library.store(asked, Relaxed);
        }
        Some(ours)
    };
    match table(version) {
        Some(table) if VERSIONS.contains(&version) => follow_with(Some(table)),
        None if !speaks(ANY_VERSION) => follow_with(None),
        Some(_) if !speaks(*VERSIONS.start()..version.min(*VERSIONS.end() + 1)) => {
            process.note(format!(
                "its own NCCL profiler plugin speaks version {version} of the interface, and \
                 rankscope 4 to 7. Theirs was left alone, so operations have no algorithms"
            ));
            theirs
        }
        _ => loader::library_without_exports(),
    }
}

/// The plugin that NCCL would have found, had `run` not named ours.
fn displaced() -> Option<*mut c_void> {
    let names = match configured() {
        Some(list) => {
            let name = list.split(',').next().unwrap_or_default();
            if name != list {
                let note = "only the first profiler plugin in NCCL's configuration file was \
                            loaded; name them in NCCL_PROFILER_PLUGIN instead";
                Process::get().note(note.into());
            }
            [format!("libnccl-profiler-{name}.so"), name.into()]
        }
        None => ["librccl-profiler.so", "libnccl-profiler.so"].map(String::from),
    };
    let in_network_plugin = || {
        let table = ANY_VERSION.into_iter().find_map(|v| loader::find_anywhere(&table_name(v)))?;
        Module::containing(table)?.pin()
    };
    let by_name = names.into_iter().rev().find_map(|name| loader::load(&CString::new(name).ok()?));
    by_name.or_else(in_network_plugin)
}

/// NCCL's configuration files, which give way to the environment.
fn configured() -> Option<String> {
    let in_home = || Some(PathBuf::from(env::var_os("HOME")?).join(".nccl.conf"));
    let own = env::var_os("NCCL_CONF_FILE").map(PathBuf::from).or_else(in_home);
    own.into_iter().chain(["/etc/nccl.conf".into()]).find_map(|path| {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix("NCCL_PROFILER_PLUGIN=").map(String::from))
    })
}
