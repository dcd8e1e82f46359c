//! The real functions behind a set of our exports, for the code of each module that calls them.
//!
//! It needs none of a thread's or a process's state, so it serves processes that are not recorded.

use super::{Module, resolve_name, unloads};
use crate::process::lock;
use crate::{isolated, slow_path};
use std::cell::Cell;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::LocalKey;

static ARE_IN_USE: AtomicBool = AtomicBool::new(false);

pub struct Bindings {
    count: usize,
    name: fn(usize) -> &'static str,
    /// For each name, what `dlsym` was asked for in its place.
    asked_for: Option<&'static [AtomicUsize]>,
    modules: Mutex<Vec<&'static Bound>>,
}

/// The functions of one copy of a library, for the code of one module.
pub struct Bound {
    pub callers: Range<usize>,
    /// That module is the recorder.
    pub is_for_us: bool,
    unloads: u64,
    functions: Vec<usize>,
}

/// For the modules that a thread has met last, the latest first.
pub type Recent = Cell<[Option<&'static Bound>; 4]>;

pub fn are_in_use() -> bool {
    ARE_IN_USE.load(Relaxed)
}

impl Bindings {
    pub const fn new(
        count: usize,
        name: fn(usize) -> &'static str,
        asked_for: Option<&'static [AtomicUsize]>,
    ) -> Self {
        Self { count, name, asked_for, modules: Mutex::new(Vec::new()) }
    }

    #[inline]
    pub fn for_code(&self, code: usize, recent: &'static LocalKey<Recent>) -> &'static Bound {
        static NONE: Bound =
            Bound { callers: 0..0, is_for_us: false, unloads: 0, functions: Vec::new() };
        let fits = |it: &&Bound| it.callers.contains(&code) && it.unloads == unloads();
        let find = || {
            let known = lock(&self.modules).iter().copied().find(fits);
            known.unwrap_or_else(|| {
                let new = Box::leak(Box::new(self.resolve(code)));
                let mut all = lock(&self.modules);
                all.retain(|it| it.unloads == new.unloads);
                all.push(new);
                new
            })
        };
        let known = recent.get();
        known.into_iter().flatten().find(fits).unwrap_or_else(|| {
            let new = isolated(|| slow_path(find));
            recent.set([new, known[0], known[1], known[2]]);
            new.unwrap_or(&NONE)
        })
    }

    fn resolve(&self, code: usize) -> Bound {
        ARE_IN_USE.store(true, Relaxed);
        let function = |number: usize| {
            let never_asked = &AtomicUsize::new(0);
            let asked_for = self.asked_for.map_or(never_asked, |all| &all[number]);
            resolve_name(&CString::new((self.name)(number)).ok()?, asked_for, code)
        };
        let module = Module::containing(code);
        Bound {
            is_for_us: module.as_ref().is_some_and(Module::is_ours),
            callers: module.map_or(code..code + 1, |module| module.range),
            unloads: unloads(),
            functions: (0..self.count).map(|number| function(number).unwrap_or(0)).collect(),
        }
    }
}

impl Bound {
    /// 0 for one that this copy lacks.
    #[inline]
    pub fn function(&self, number: usize) -> usize {
        self.functions.get(number).copied().unwrap_or(0)
    }
}
