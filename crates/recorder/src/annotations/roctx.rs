//! ROCTx's ranges, marks and pauses. It has no hook short of a whole profiler, so its functions are
//! interposed, for both of AMD's libraries that have them.

use super::{NESTED, begin, change_pause, end, mark};
use crate::ffi::terminated;
use crate::loader;
use crate::pauses::{Change, Switch};
use crate::process::Process;
use crate::{isolated, slow_path};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Sets the library's ids for ranges apart from ours.
const THEIRS: u64 = 1 << 63;
const ALL_THREADS: u64 = 0;

type Function = unsafe extern "C" fn(u64) -> u64;

/// Each takes at most one word, and returns at most one.
macro_rules! interposed {
    ($($name:ident($word:pat, $result:pat) => $action:expr;)*) => {
        #[allow(non_camel_case_types)]
        enum Number { $($name,)* }

        const NAMES: &[&str] = &[$(concat!(stringify!($name), "\0")),*];

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(word: u64) -> u64 {
                // SAFETY: the caller's argument is forwarded untouched.
                let result = real(Number::$name as usize).map_or(0, |real| unsafe { real(word) });
                let ($word, $result) = (word, result);
                #[allow(unused_unsafe)]
                // SAFETY: where the word is a name, the caller has terminated it.
                unsafe { $action };
                result
            }
        )*
    };
}

interposed! {
    roctxRangePushA(name, _) => begin(NESTED, terminated(name as *const c_char));
    roctxRangePop(_, _) => end(NESTED);
    roctxMarkA(name, _) => mark(terminated(name as *const c_char));
    roctxRangeStartA(name, id) => begin(THEIRS | id, terminated(name as *const c_char));
    roctxRangeStop(id, _) => end(THEIRS | id);
    roctxProfilerPause(thread, _) => switch(thread, true);
    roctxProfilerResume(thread, _) => switch(thread, false);
}

static ASKED_FOR: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

/// If `name` is exported here: where to keep the function that `dlsym` was asked for in its place.
pub fn asked_for(name: &CStr) -> Option<&'static AtomicUsize> {
    let number = NAMES.iter().position(|it| it.as_bytes() == name.to_bytes_with_nul())?;
    Some(&ASKED_FOR[number])
}

fn real(number: usize) -> Option<Function> {
    static FOUND: [(AtomicUsize, AtomicU64); NAMES.len()] =
        [const { (AtomicUsize::new(0), AtomicU64::new(0)) }; NAMES.len()];
    let (address, unloads) = &FOUND[number];
    if address.load(Relaxed) == 0 || unloads.load(Relaxed) != loader::unloads() {
        let name = CStr::from_bytes_with_nul(NAMES[number].as_bytes()).ok()?;
        // Unloads are counted only once there is a `Process`.
        Process::get();
        let found = isolated(|| slow_path(|| loader::resolve_name(name, &ASKED_FOR[number], 0)));
        address.store(found.flatten().unwrap_or(0), Relaxed);
        unloads.store(loader::unloads(), Relaxed);
    }
    // SAFETY: it is null, or the library's function of this name.
    unsafe { std::mem::transmute::<usize, Option<Function>>(address.load(Relaxed)) }
}

/// A pause is the whole process's, so one for a single thread is not followed.
fn switch(thread: u64, is_on: bool) {
    if thread == ALL_THREADS {
        change_pause(Change::Set(Switch::Roctx, is_on));
    }
}
