//! Kokkos's regions, sections, events and parallel loops. It looks these names up in the library
//! that `KOKKOS_TOOLS_LIBS` names.

use super::{NESTED, begin, end, mark, new_range};
use crate::ffi::terminated;
use crate::process::lock;
use rankscope_format::layout::RECORDER_NAME;
use rankscope_format::settings::{KOKKOS_TOOL, OLD_KOKKOS_TOOL};
use rustc_hash::FxHashMap;
use std::env;
use std::ffi::c_char;
use std::sync::{LazyLock, Mutex};

/// Each with its name, and its range while it runs.
type Sections = FxHashMap<u32, (Vec<u8>, Option<u64>)>;

static SECTIONS: LazyLock<Mutex<Sections>> = LazyLock::new(Mutex::default);

/// Kokkos aborts if its two variables differ, and a job's script may set the older one.
pub fn avoid_variable_conflict() {
    let Some((old, new)) = env::var_os(OLD_KOKKOS_TOOL).zip(env::var_os(KOKKOS_TOOL)) else {
        return;
    };
    if old != new && new.to_string_lossy().contains(RECORDER_NAME) {
        // SAFETY: the program has not started yet, so no thread reads the environment.
        unsafe { env::remove_var(KOKKOS_TOOL) };
    }
}

/// Its first field asks for a fence around each loop, which would slow the job.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_request_tool_settings(_: u32, wants_fences: Option<&mut bool>) {
    wants_fences.into_iter().for_each(|wants| *wants = false);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_push_profile_region(name: *const c_char) {
    // SAFETY: Kokkos terminates its names.
    begin(NESTED, unsafe { terminated(name) });
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_pop_profile_region() {
    end(NESTED);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_profile_event(name: *const c_char) {
    // SAFETY: Kokkos terminates its names.
    mark(unsafe { terminated(name) });
}

macro_rules! loops {
    ($($begin:ident $end:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $begin(name: *const c_char, _device: u32, _id: *mut u64) {
            // SAFETY: Kokkos terminates its names.
            begin(NESTED, unsafe { terminated(name) });
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end(_id: u64) {
            end(NESTED);
        }
    )*};
}

loops! {
    kokkosp_begin_parallel_for kokkosp_end_parallel_for
    kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce
    kokkosp_begin_parallel_scan kokkosp_end_parallel_scan
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_create_profile_section(name: *const c_char, id: &mut u32) {
    *id = new_range() as u32;
    // SAFETY: Kokkos terminates its names.
    lock(&SECTIONS).insert(*id, (unsafe { terminated(name) }.into(), None));
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_start_profile_section(id: u32) {
    let range = new_range();
    let name = lock(&SECTIONS).get_mut(&id).filter(|(_, running)| running.is_none()).map(
        |(name, running)| {
            *running = Some(range);
            name.clone()
        },
    );
    name.inspect(|name| begin(range, name));
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_stop_profile_section(id: u32) {
    let range = lock(&SECTIONS).get_mut(&id).and_then(|(_, running)| running.take());
    range.into_iter().for_each(end);
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_destroy_profile_section(id: u32) {
    let range = lock(&SECTIONS).remove(&id).and_then(|(_, running)| running);
    range.into_iter().for_each(end);
}
