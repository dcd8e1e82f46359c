//! The callers of the call that this thread is in.

use crate::arch::Registers;
use crate::frames::{self, Code, FrameCache};
use crate::loader::{self, Module};
use crate::process::Process;
use crate::python::{PythonFrame, callbacks};
use crate::sites::Rule;
use crate::thread;
use rankscope_format::event::FrameId;
use rustc_hash::FxHashMap;

pub const MOST_NATIVE_FRAMES: usize = 96;

pub struct Paths {
    root: FrameId,
    cache: FrameCache,
    /// By return address, for as long as no library is unloaded. With whether the code is ours.
    rules: FxHashMap<usize, (Option<Rule>, bool)>,
    unloads: u64,
    /// These two are kept for their allocations.
    native: Vec<u64>,
    python: Vec<PythonFrame>,
}

impl Paths {
    pub fn new(process: &Process) -> Self {
        let name = rustix::thread::name().unwrap_or_default().to_string_lossy().into();
        Self {
            root: process.frames.define_thread(process, name, thread::id() == std::process::id()),
            cache: FrameCache::default(),
            rules: FxHashMap::default(),
            unloads: loader::unloads(),
            native: Vec::new(),
            python: Vec::new(),
        }
    }

    /// # Safety
    /// `caller` must describe a function on this thread that is in a traced call.
    pub unsafe fn of(&mut self, process: &Process, caller: Registers) -> FrameId {
        let interpreter = process.python();
        self.python.clear();
        if let Some(interpreter) = interpreter {
            // SAFETY: they are used only here.
            self.python.extend(unsafe { interpreter.own_frames() });
        }
        let interpreter = interpreter.filter(|_| !self.python.is_empty());
        interpreter.and_then(|_| callbacks::install());
        // SAFETY: the caller's promise.
        unsafe { self.walk(caller, |pc| interpreter.is_some_and(|it| it.home.contains(&pc))) };

        // SAFETY: all of them are live frames of this thread.
        let locate = |code| unsafe {
            match code {
                Code::Native(pc) => Some(process.sites.locate(process, pc as usize)),
                Code::Python(frame) => interpreter?.locate_own(frame),
            }
        };
        self.cache.add(process, self.root, frames::merged(&self.python, &self.native), locate)
    }

    /// # Safety
    /// `pc` must be the return address of a live frame.
    pub unsafe fn rule_at(&mut self, pc: usize) -> Option<Rule> {
        // SAFETY: the caller's promise.
        unsafe { self.describe(pc) }.0
    }

    /// # Safety
    /// As for [`Self::rule_at`].
    #[inline]
    unsafe fn describe(&mut self, pc: usize) -> (Option<Rule>, bool) {
        if std::mem::replace(&mut self.unloads, loader::unloads()) != self.unloads {
            self.rules.clear();
        }
        *self.rules.entry(pc).or_insert_with(|| {
            let module = Module::containing(pc);
            // SAFETY: a live frame keeps its code loaded.
            let rule = module.as_ref().and_then(|it| unsafe { Rule::at(it, pc) });
            (rule, module.is_some_and(|it| it.is_ours()))
        })
    }

    /// # Safety
    /// As for [`Self::of`].
    unsafe fn walk(&mut self, mut frame: Registers, is_the_end: impl Fn(usize) -> bool) {
        self.native.clear();
        for _ in 0..MOST_NATIVE_FRAMES {
            if is_the_end(frame.pc) {
                return;
            }
            // SAFETY: the frame is live.
            let (rule, is_ours) = unsafe { self.describe(frame.pc) };
            self.native.extend((!is_ours).then_some(frame.pc as u64));
            // SAFETY: the frame is live, and the rule is for this very address.
            match rule.and_then(|rule| unsafe { rule.step(frame) }) {
                Some(caller) if caller.pc != 0 => frame = caller,
                _ => return,
            }
        }
    }
}
