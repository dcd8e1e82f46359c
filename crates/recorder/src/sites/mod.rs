//! Who is calling: the program, and from where, or the library itself.
//!
//! A return address is looked into once for each thread. After that a call costs one comparison,
//! or a hash look-up for each frame of a language binding between us and the program.

mod kinds;
mod python_lines;
mod registry;
mod unwind;

pub use python_lines::users_line;
pub use registry::Sites;
pub use unwind::Rule;

use crate::arch::{self, Registers};
use crate::hook::{Export, Hook};
use crate::loader::{self, Module};
use crate::process::{Process, lock};
use crate::slow_path;
use kinds::Kind;
use rankscope_format::event::SiteId;
use rankscope_format::functions::{FunctionId, Role};
use rustc_hash::FxHashMap;

/// More frames than any binding puts between the program and the library.
const MAX_BINDING_FRAMES: usize = 8;

#[derive(Clone, Copy)]
pub enum CallOrigin {
    Program(SiteId),
    /// Part of a call that is counted already, or the library's own business.
    Library,
}

/// What is known about calls of one export that return to one address.
#[derive(Clone, Copy)]
struct Caller {
    hook: &'static Hook,
    kind: Kind,
    /// Defined when it is first needed, which for most bindings' frames is never.
    site: Option<SiteId>,
}

/// A call that comes straight from the program, or from the library if its key has [`INTERNAL`].
#[derive(Clone, Copy)]
struct CachedCaller {
    key: u64,
    hook: &'static Hook,
    site: SiteId,
}

const RECENT: usize = 256;
const INTERNAL: u64 = 1 << 63;

pub struct Callers {
    recent: [Option<CachedCaller>; RECENT],
    known: FxHashMap<u64, Caller>,
    python: python_lines::Lines,
    unloads: u64,
}

impl Default for Callers {
    fn default() -> Self {
        Self {
            recent: [None; RECENT],
            known: FxHashMap::default(),
            python: python_lines::Lines::default(),
            unloads: loader::unloads(),
        }
    }
}

/// A call instruction has at least four bytes, so neighbours never share a place.
#[inline(always)]
fn recent_place(pc: usize) -> usize {
    (pc >> 2 ^ pc >> 10) % RECENT
}

/// Addresses have 48 bits, unless a program asks for more.
#[inline(always)]
fn key(pc: usize, export: Export) -> u64 {
    pc as u64 ^ u64::from(export.0) << 48
}

impl Callers {
    /// For a call that no hook sees. None outside the user's Python.
    pub fn python_site(&mut self, process: &Process, function: FunctionId) -> Option<SiteId> {
        self.python.site(process, function)
    }

    /// `outer` is the innermost traced call that is open on this thread.
    ///
    /// # Safety
    /// `caller` must describe the function that is calling `export` now.
    #[inline(always)]
    pub unsafe fn identify(
        &mut self,
        process: &'static Process,
        export: Export,
        caller: Registers,
        outer: Option<&Hook>,
    ) -> Option<(&'static Hook, CallOrigin)> {
        let key = key(caller.pc, export);
        match self.recent[recent_place(caller.pc)] {
            Some(CachedCaller { key: known, hook, site })
                if known == key && outer.is_none() && self.unloads == loader::unloads() =>
            {
                Some((hook, CallOrigin::Program(site)))
            }
            // NCCL asks itself for a communicator's state within each of its calls.
            Some(CachedCaller { key: known, hook, .. })
                if known == key | INTERNAL && self.unloads == loader::unloads() =>
            {
                Some((hook, CallOrigin::Library))
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.trace_back(process, export, caller, outer) },
        }
    }

    /// # Safety
    /// As for [`Callers::identify`].
    #[inline(never)]
    unsafe fn trace_back(
        &mut self,
        process: &'static Process,
        export: Export,
        mut frame: Registers,
        outer: Option<&Hook>,
    ) -> Option<(&'static Hook, CallOrigin)> {
        if self.unloads != loader::unloads() {
            slow_path(|| *self = Self::default());
        }
        // SAFETY: here and below, `frame` is a live frame of this thread, so its code is loaded.
        let mut caller = unsafe {
            self.caller(export, frame.pc, || process.hooks.bind(process, export, frame.pc))?
        };
        let hook = caller.hook;
        // MPI may be built on NCCL, and to NCCL it is then the program.
        let outer = outer.filter(|outer| outer.function.api == hook.function.api);
        let is_inside = |pc| outer.is_some_and(|outer| outer.home.contains(&pc));
        let mut through_binding = false;
        for _ in 0..MAX_BINDING_FRAMES {
            let (Kind::Binding(Some(rule)), false) = (caller.kind, is_inside(frame.pc)) else {
                break;
            };
            // SAFETY: as above, and the rule is for this very address.
            unsafe {
                let Some(next) = rule.step(frame) else { break };
                (frame, through_binding) = (next, true);
                caller = self.caller(export, frame.pc, || Some(hook))?;
            }
        }

        let is_internal = match caller.kind {
            Kind::Unrecorded => true,
            // A callback that ends in a call jumps to it, and so seems to call from the library.
            // But the library came to the callback through a pointer, and it uses `PMPI_` names.
            Kind::Library => {
                // SAFETY: it is a return address.
                outer.is_none() || export.is_twin() || unsafe { arch::is_direct_call(frame.pc) }
            }
            Kind::Binding(_) => outer.is_some(),
            Kind::Program | Kind::Python => {
                is_inside(frame.pc) || (outer.is_some() && export.is_twin() && !through_binding)
            }
        };
        if is_internal {
            let place = &mut self.recent[recent_place(frame.pc)];
            let is_always_so = matches!(caller.kind, Kind::Library) && outer.is_some();
            if is_always_so && !through_binding && place.is_none() {
                let key = key(frame.pc, export) | INTERNAL;
                *place = Some(CachedCaller { key, hook, site: SiteId::default() });
            }
            return Some((hook, CallOrigin::Library));
        }
        let in_python = matches!(caller.kind, Kind::Python).then(|| {
            self.python.site(process, hook.function.id).or_else(|| of_backward_pass(process, hook))
        });
        let site = in_python.flatten().or(caller.site).unwrap_or_else(|| {
            // SAFETY: as above.
            let define = || unsafe { process.sites.native(process, frame.pc, hook.function.id) };
            let site = slow_path(define);
            self.known.insert(key(frame.pc, export), Caller { site: Some(site), ..caller });
            site
        });
        if matches!(caller.kind, Kind::Program) && !through_binding {
            self.recent[recent_place(frame.pc)] =
                Some(CachedCaller { key: key(frame.pc, export), hook, site });
        }
        Some((hook, CallOrigin::Program(site)))
    }

    /// # Safety
    /// `pc` must be a return address on this thread's stack.
    #[inline(always)]
    unsafe fn caller(
        &mut self,
        export: Export,
        pc: usize,
        bind: impl FnOnce() -> Option<&'static Hook>,
    ) -> Option<Caller> {
        if let Some(&known) = self.known.get(&key(pc, export)) {
            return Some(known);
        }
        slow_path(|| {
            let hook = bind()?;
            // SAFETY: the caller's promise keeps the module loaded.
            let kind = unsafe { Kind::of(Module::containing(pc).as_ref(), pc, export, hook) };
            Some(*self.known.entry(key(pc, export)).or_insert(Caller { hook, kind, site: None }))
        })
    }
}

/// PyTorch's watchdog makes calls meanwhile too, which are no part of the pass.
fn of_backward_pass(process: &Process, hook: &Hook) -> Option<SiteId> {
    let function = hook.function;
    (function.enqueues_operation() || matches!(function.role, Role::GroupStart | Role::GroupEnd))
        .then_some(())?;
    let line = lock(&process.torch.backward_line).clone()?;
    slow_path(|| process.sites.in_source(process, line, function.id))
}
