//! Unwinds other threads' stacks, and gives their frames ids.

use crate::arch::ENTRY_POINT_CODE;
use crate::frames::{self, Code, FrameCache};
use crate::loader::{self, Module};
use crate::process::Process;
use crate::python::{OtherThreads, PythonFrame};
use crate::sampling;
use crate::stretches::CallingThread;
use rankscope_format::definition::{self, CodeLocation, Frame, Raised};
use rankscope_format::event::FrameId;
use rankscope_stacks::{AddressSpace, Stack, StartRegisters};
use std::ops::Range;

/// `/proc/self` shows no memory once the first thread has ended.
const OWN_FOLDER: &str = "/proc/thread-self";
const STACK_COPY_SIZE: usize = 64 << 10;
/// Nearly every sample of a running thread is at a new instruction. By default, once there are this
/// many frames, only its function is kept.
const MANY_FRAMES: usize = 1 << 11;

/// What a stack is taken for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Sample,
    /// The process stands still. Python's frames then have their lines.
    Saving,
}

pub struct FrameTree {
    process: &'static Process,
    pub space: AddressSpace,
    unloads: u64,
    of_samples: FrameCache,
    of_saved: FrameCache,
    /// The recorder's own addresses.
    ours: Range<usize>,
}

impl FrameTree {
    pub fn new(process: &'static Process) -> Self {
        Self {
            process,
            space: AddressSpace::new(OWN_FOLDER),
            unloads: loader::unloads(),
            of_samples: FrameCache::default(),
            of_saved: FrameCache::with_reserve(),
            ours: Module::ours().map_or(0..0, |module| module.range),
        }
    }

    /// Empty if the thread whose state this is runs none.
    pub fn python_frames(&mut self, state: usize, purpose: Purpose) -> Vec<PythonFrame> {
        let python = (state != 0).then(|| self.process.python()).flatten();
        python
            .map(|it| {
                it.frames_of(state, &OtherThreads::new(&mut self.space), purpose == Purpose::Saving)
            })
            .unwrap_or_default()
    }

    /// See [`Interpreter::threads_beside`](crate::python::Interpreter::threads_beside).
    pub fn python_threads(&mut self, state: usize) -> Vec<(u32, usize)> {
        let memory = OtherThreads::new(&mut self.space);
        self.process.python().map(|it| it.threads_beside(state, &memory)).unwrap_or_default()
    }

    pub fn handled_exception(&mut self, state: usize) -> Option<Raised> {
        self.process.python()?.handled_exception(state, &OtherThreads::new(&mut self.space))
    }

    /// `stack` is a copy, from the stack pointer up.
    pub fn unwind(&mut self, start: StartRegisters, stack: &[u8]) -> Stack {
        if std::mem::replace(&mut self.unloads, loader::unloads()) != self.unloads {
            self.space = AddressSpace::new(OWN_FOLDER);
        }
        let mut stack = self.space.unwind(start, stack);
        if let Some(innermost) = stack.addresses.first_mut()
            && !sampling::is_asked_for_stacks()
            && self.process.frames.count() >= MANY_FRAMES
        {
            *innermost =
                self.space.function_start(*innermost - 1).map_or(*innermost, |start| start + 1);
        }
        // Of our own frames, only an entry point's is kept. It says that the thread is in a call.
        let addresses = std::mem::take(&mut stack.addresses).into_iter();
        stack.addresses = addresses
            .filter(|&it| {
                !self.is_ours(it) || self.space.read(it, ENTRY_POINT_CODE.len()) == ENTRY_POINT_CODE
            })
            .collect();
        stack
    }

    fn is_ours(&self, address: u64) -> bool {
        self.ours.contains(&(address as usize))
    }

    pub fn copy_stack(&mut self, start: StartRegisters) -> Vec<u8> {
        self.space.read(start.sp, STACK_COPY_SIZE)
    }

    /// The callers of the traced call that a thread is in, and stays in meanwhile. That needs no help
    /// from the kernel, since the stack above a call stands still.
    pub fn unwind_call(&mut self, thread: &CallingThread) -> Option<Stack> {
        let saved = thread.saved_registers()?;
        let stack = self.space.read(saved as u64, STACK_COPY_SIZE);
        let (fp, rest) = stack.split_first_chunk()?;
        let (pc, callers) = rest.split_first_chunk()?;
        let [fp, pc] = [*fp, *pc].map(u64::from_ne_bytes);
        let (pc, sp) = (pc.wrapping_sub(1), saved as u64 + 16);
        let start = StartRegisters { pc, sp, fp: Some(fp), link: None };
        let mut stack = self.unwind(start, callers);
        stack.addresses.insert(0, Self::new as *const () as u64);
        (thread.saved_registers() == Some(saved)).then_some(stack)
    }

    /// Returns the innermost frame. None for a sample while the recording is paused.
    pub fn add(
        &mut self,
        root: FrameId,
        python: &[PythonFrame],
        native: &Stack,
        purpose: Purpose,
    ) -> Option<FrameId> {
        let process = self.process;
        let cache = match purpose {
            Purpose::Sample if process.pauses.is_on() => return None,
            Purpose::Sample => &mut self.of_samples,
            Purpose::Saving => &mut self.of_saved,
        };
        let interpreter = (!python.is_empty()).then(|| process.python()).flatten();
        let is_native =
            |&&pc: &&u64| interpreter.is_none_or(|it| !it.home.contains(&(pc as usize)));
        let native_ones =
            &native.addresses[..native.addresses.iter().take_while(is_native).count()];
        let outermost = match native.is_complete || interpreter.is_some() {
            true => root,
            false => process.frames.define(process, Frame::Missing { caller: root }),
        };
        let locate = |code| match code {
            Code::Native(address) => Some(locate(process, &mut self.space, address)),
            Code::Python(frame) => {
                interpreter?.locate_other(frame, &OtherThreads::new(&mut self.space))
            }
        };
        Some(cache.add(process, outermost, frames::merged(python, native_ones), locate))
    }
}

fn locate(process: &Process, space: &mut AddressSpace, address: u64) -> CodeLocation {
    space.module(address - 1).map_or(CodeLocation::Unknown, |found| {
        let module =
            definition::Module { path: found.path.clone(), build_id: found.build_id.clone() };
        let module = process.sites.module(process, module);
        CodeLocation::Native { module, address: address.wrapping_sub(found.bias) }
    })
}
