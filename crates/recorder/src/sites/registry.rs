//! Gives call sites and modules their ids, and defines each in the log once.

use crate::loader;
use crate::process::{Process, lock};
use rankscope_format::definition::{CodeLocation, Definition, Module};
use rankscope_format::event::{ModuleId, SiteId};
use rankscope_format::functions::FunctionId;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// Every checkpoint holds all sites, and Python can make up new files without end.
const MOST_SITES: usize = 1 << 16;

#[derive(Default)]
pub struct Sites {
    sites: Mutex<FxHashMap<(CodeLocation, FunctionId), SiteId>>,
    modules: Mutex<FxHashMap<Module, ModuleId>>,
}

impl Sites {
    /// # Safety
    /// `pc` must be a return address on this thread's stack.
    pub unsafe fn native(&self, process: &Process, pc: usize, function: FunctionId) -> SiteId {
        // SAFETY: the caller's promise.
        self.at(process, unsafe { self.locate(process, pc) }, function)
    }

    /// # Safety
    /// The code at `pc` must stay loaded meanwhile.
    pub unsafe fn locate(&self, process: &Process, pc: usize) -> CodeLocation {
        loader::Module::containing(pc).map_or(CodeLocation::Unknown, |loaded| {
            // SAFETY: the caller's promise.
            let build_id = unsafe { loaded.image().build_id() }.unwrap_or_default().into();
            let module = self.module(process, Module { path: loaded.lasting_path(), build_id });
            CodeLocation::Native { module, address: pc.wrapping_sub(loaded.image().bias) as u64 }
        })
    }

    /// None for a new one once there are too many.
    pub fn in_source(
        &self,
        process: &Process,
        location: CodeLocation,
        function: FunctionId,
    ) -> Option<SiteId> {
        let key = (location, function);
        let sites = lock(&self.sites);
        let is_allowed = sites.len() < MOST_SITES || sites.contains_key(&key);
        drop(sites);
        if !is_allowed {
            process.note(format!(
                "it has over {MOST_SITES} call sites, so later lines of Python are not told apart"
            ));
        }
        is_allowed.then(|| self.at(process, key.0, function))
    }

    /// The definition is written under the lock, so no thread can use the id before it.
    pub fn at(&self, process: &Process, location: CodeLocation, function: FunctionId) -> SiteId {
        let mut sites = lock(&self.sites);
        let next = SiteId(sites.len() as u32 + 1);
        *sites.entry((location, function)).or_insert_with_key(|(location, _)| {
            process.define(&Definition::Site(next, location.clone()));
            next
        })
    }

    pub fn module(&self, process: &Process, module: Module) -> ModuleId {
        let mut modules = lock(&self.modules);
        let next = ModuleId(modules.len() as u32);
        *modules.entry(module).or_insert_with_key(|module| {
            process.define(&Definition::Module(next, module.clone()));
            next
        })
    }
}
