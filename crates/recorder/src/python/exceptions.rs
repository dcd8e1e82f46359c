//! The type and the line of the exception that ended the main thread, or that it is handling.

use super::memory::Memory;
use super::{Interpreter, OtherThreads, Position, TYPE_OF_OBJECT};
use crate::process::Process;
use crate::slow_path;
use rankscope_format::clock;
use rankscope_format::definition::{CodeLocation, Definition, Exception, Raised};
use rankscope_format::python_files::is_library;
use rankscope_stacks::AddressSpace;
use std::ffi::c_int;

const NAME_OF_TYPE: usize = 24;
const NEXT_TRACEBACK: usize = 16;
const FRAME_OF_TRACEBACK: usize = 24;
const OFFSET_OF_TRACEBACK: usize = 32;
/// From 3.11, a frame object points to the interpreter's own frame.
const DATA_OF_FRAME: usize = 24;
/// From an exception's traceback to the exception in whose handling it was raised, and to the flag that
/// `raise ... from` sets.
const TO_CONTEXT: usize = 8;
const TO_SUPPRESSION: usize = 24;
const LONGEST_TYPE_NAME: usize = 128;
const LONGEST_CHAIN: usize = 1024;
/// They end a program that has done nothing wrong.
const NO_FAULTS: [&str; 4] = ["NoneType", "SystemExit", "KeyboardInterrupt", "GeneratorExit"];

/// `exception` is `sys.last_value`, which is null unless one has ended the program.
pub(super) fn record_uncaught(exception: usize) {
    let process = Process::existing().filter(|it| exception != 0 && it.existing_log().is_some());
    let Some(process) = process else { return };
    slow_path(|| {
        let space = &mut AddressSpace::new("/proc/thread-self");
        let raised = process.python()?.raised(exception, &OtherThreads::new(space))?;
        process.define(&Definition::Raised(Raised { is_uncaught: true, ..raised }));
        Some(())
    });
}

impl Interpreter {
    /// For the thread whose state this is, if it is in an `except` or a `finally` that one has led to.
    pub fn handled_exception(&self, state: usize, memory: &OtherThreads) -> Option<Raised> {
        let [stack, value, outer] = self.layout.handled;
        // Each running generator has an entry of its own.
        let first = memory.pointer(state, stack);
        let entries = std::iter::successors(first, |&it| memory.pointer(it, outer));
        entries.take(LONGEST_CHAIN).find_map(|it| self.raised(memory.pointer(it, value)?, memory))
    }

    fn raised(&self, exception: usize, memory: &OtherThreads) -> Option<Raised> {
        let described = self.exception(exception, memory)?;
        let earlier = |&it: &usize| {
            (memory.field(it, self.layout.traceback + TO_SUPPRESSION)? == [0]).then_some(())?;
            memory.pointer(it, self.layout.traceback + TO_CONTEXT)
        };
        let first = std::iter::successors(earlier(&exception), earlier).take(LONGEST_CHAIN).last();
        let original = first.and_then(|it| self.exception(it, memory));
        Some(Raised { time: clock::now(), is_uncaught: false, exception: described, original })
    }

    fn exception(&self, exception: usize, memory: &OtherThreads) -> Option<Exception> {
        let name = memory.pointer(memory.pointer(exception, TYPE_OF_OBJECT)?, NAME_OF_TYPE)?;
        let letters = (0..LONGEST_TYPE_NAME).map_while(|at| memory.field::<1>(name, at));
        let letters = Vec::from_iter(letters.flatten().take_while(|&letter| letter != 0));
        let type_name = String::from_utf8_lossy(&letters).into_owned();
        (!NO_FAULTS.contains(&&*type_name)).then_some(())?;

        let outermost = memory.pointer(exception, self.layout.traceback);
        let entries = std::iter::successors(outermost, |&it| memory.pointer(it, NEXT_TRACEBACK));
        let lines = entries.take(LONGEST_CHAIN).filter_map(|it| self.line_of(it, memory));
        let is_own = |line: &CodeLocation| matches!(line, CodeLocation::Source { file, .. } if !is_library(file));
        let location = lines.max_by_key(is_own).unwrap_or(CodeLocation::Unknown);
        Some(Exception { type_name, location })
    }

    fn line_of(&self, traceback: usize, memory: &OtherThreads) -> Option<CodeLocation> {
        let object = memory.pointer(traceback, FRAME_OF_TRACEBACK)?;
        let frame = match self.layout.position {
            Position::Index { .. } => object,
            Position::Pointer { .. } => memory.pointer(object, DATA_OF_FRAME)?,
        };
        let code = memory.pointer(frame, self.layout.code)? & !3;
        let offset = c_int::from_ne_bytes(memory.field(traceback, OFFSET_OF_TRACEBACK)?);
        self.locate_other(self.identify(code, Some(offset), memory)?, memory)
    }
}
