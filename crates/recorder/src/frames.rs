//! Gives the frames of call stacks their ids, and defines each in the log once.
//!
//! Where a thread runs Python, the interpreter's native frames say nothing. Its stack is then
//! Python's frames, and inside them the native ones that the innermost has called.

use crate::loader;
use crate::process::{Process, lock};
use crate::python::PythonFrame;
use rankscope_format::definition::{CodeLocation, Definition, Frame};
use rankscope_format::event::FrameId;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// Every checkpoint holds all frames. Beyond this many, a stack ends at its last known one.
const MOST_FRAMES: usize = 1 << 14;
const MOST_FRAMES_IF_ASKED: usize = 1 << 17;
/// For the stacks of a process that stands still, which must be whole after any length of run.
const RESERVED_FRAMES: usize = 1 << 12;

#[derive(Default)]
pub struct Frames(Mutex<FxHashMap<Frame, FrameId>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Code {
    /// A return address.
    Native(u64),
    Python(PythonFrame),
}

/// One thread's own copy, for as long as no library is unloaded. It spares it the lock, and the
/// search for a frame's module.
#[derive(Default)]
pub struct FrameCache {
    /// How many frames it may add beyond the limit.
    reserve: usize,
    unloads: u64,
    known: FxHashMap<(FrameId, Code), FrameId>,
}

impl Frames {
    /// The definition is written under the lock, so no thread can use the id before it.
    pub fn define(&self, process: &Process, frame: Frame) -> FrameId {
        let mut frames = lock(&self.0);
        let next = FrameId(frames.len() as u32 + 1);
        *frames.entry(frame).or_insert_with_key(|frame| {
            process.define(&Definition::Frame(next, frame.clone()));
            next
        })
    }

    /// The root of a thread's stacks. Once there are too many frames, new threads share one.
    pub fn define_thread(&self, process: &Process, name: String, is_main: bool) -> FrameId {
        let name = if is_main || !self.is_full(process, 0) { name } else { "other threads".into() };
        self.define(process, Frame::Thread { name, is_main })
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    fn is_full(&self, process: &Process, reserve: usize) -> bool {
        let is_asked = crate::sampling::is_asked_for_stacks();
        let is_full =
            self.count() >= reserve + if is_asked { MOST_FRAMES_IF_ASKED } else { MOST_FRAMES };
        if is_full && is_asked {
            process.note(format!(
                "its call stacks have more than {MOST_FRAMES_IF_ASKED} distinct frames, so later ones end early"
            ));
        }
        is_full
    }
}

impl FrameCache {
    pub fn with_reserve() -> Self {
        Self { reserve: RESERVED_FRAMES, ..Self::default() }
    }

    /// Returns the innermost of `stack`, which begins with the outermost. A frame that `locate`
    /// cannot place is left out.
    pub fn add(
        &mut self,
        process: &Process,
        mut caller: FrameId,
        stack: impl Iterator<Item = Code>,
        mut locate: impl FnMut(Code) -> Option<CodeLocation>,
    ) -> FrameId {
        let has_unloaded = std::mem::replace(&mut self.unloads, loader::unloads()) != self.unloads;
        // Python can make new code objects for one place without end.
        if has_unloaded || self.known.len() > 2 * MOST_FRAMES_IF_ASKED {
            self.known.clear();
        }
        for code in stack {
            if let Some(&known) = self.known.get(&(caller, code)) {
                caller = known;
            } else if process.frames.is_full(process, self.reserve) {
                return process.frames.define(process, Frame::Missing { caller });
            } else if let Some(location) = locate(code) {
                let is_placed = location != CodeLocation::Unknown;
                let new = process.frames.define(process, Frame::Code { caller, location });
                self.known.extend(is_placed.then_some(((caller, code), new)));
                caller = new;
            }
        }
        caller
    }
}

/// Both begin with the innermost, and the result with the outermost.
pub fn merged<'a>(python: &'a [PythonFrame], native: &'a [u64]) -> impl Iterator<Item = Code> + 'a {
    let native = native.iter().rev().map(|&address| Code::Native(address));
    python.iter().rev().map(|&frame| Code::Python(frame)).chain(native)
}
