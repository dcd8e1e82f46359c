//! Python's frames, its exceptions and its garbage collector.
//!
//! Bindings release the interpreter's lock around MPI and NCCL, and without it most of Python's
//! API is off limits. So frames are read as they lie, at offsets taken from each version's headers.
//! A thread's own cannot change while it is in a native call. Another thread's can, so those are
//! read through the kernel, and each object's type is checked.

pub mod callbacks;
mod exceptions;
pub mod gc;
mod line_table;
mod memory;

pub use memory::OtherThreads;

use crate::arch;
use crate::loader::{self, Module, find_function};
use line_table::LineTable;
use memory::{Memory, OwnFrames};
use rankscope_format::definition::CodeLocation;
use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::slice;

const MAX_FRAMES: usize = 128;
const MAX_THREADS: usize = 1024;
const LONGEST_NAME: usize = 4096;
const LONGEST_LINE_TABLE: usize = 1 << 20;

const TYPE_OF_OBJECT: usize = 8;
/// Of a string or of bytes.
const LENGTH: usize = 16;
const STATE_OF_STRING: usize = 32;
const CONTENT_OF_BYTES: usize = 32;
/// The states of an interpreter's threads are a doubly linked list.
const NEIGHBOURS_OF_STATE: [usize; 2] = [0, 8];

struct Layout {
    /// Followed from the thread's state, these lead to its innermost frame.
    to_frame: &'static [usize],
    previous_frame: usize,
    code: usize,
    position: Position,
    file_and_name: [usize; 2],
    line_table: usize,
    lines: LineTable,
    first_line: usize,
    /// In the thread's state.
    pthread: usize,
    /// Where the characters of an ASCII string begin, and those of any other.
    characters: [usize; 2],
    /// From the thread's state to its stack of exceptions that are being handled. Then from an entry of that
    /// to the exception, and to the next entry.
    handled: [usize; 3],
    /// In an exception.
    traceback: usize,
}

enum Position {
    /// The frame holds an `int` that counts units of this many bytes.
    Index { at: usize, unit: isize },
    /// The frame points into the code object. Frames whose owner is 3 or more are not Python's.
    Pointer { at: usize, bytecode: usize, owner: usize },
}

#[rustfmt::skip]
fn layout(minor: u32) -> Option<Layout> {
    use Position::*;
    Some(match minor {
        9 => Layout { to_frame: &[24], previous_frame: 24, code: 32, position: Index { at: 104, unit: 1 }, file_and_name: [104, 112], line_table: 120, lines: LineTable::Lnotab, first_line: 40, pthread: 176, characters: [48, 72], handled: [144, 8, 24], traceback: 32 },
        10 => Layout { to_frame: &[24], previous_frame: 24, code: 32, position: Index { at: 96, unit: 2 }, file_and_name: [104, 112], line_table: 120, lines: LineTable::Ranges, first_line: 40, pthread: 176, characters: [48, 72], handled: [144, 8, 24], traceback: 32 },
        11 => Layout { to_frame: &[56, 8], previous_frame: 48, code: 32, position: Pointer { at: 56, bytecode: 184, owner: 69 }, file_and_name: [112, 120], line_table: 136, lines: LineTable::Locations, first_line: 72, pthread: 152, characters: [48, 72], handled: [120, 0, 8], traceback: 40 },
        12 => Layout { to_frame: &[56, 0], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 192, owner: 70 }, file_and_name: [112, 120], line_table: 136, lines: LineTable::Locations, first_line: 68, pthread: 136, characters: [40, 56], handled: [104, 0, 8], traceback: 40 },
        13 => Layout { to_frame: &[72], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 200, owner: 70 }, file_and_name: [112, 120], line_table: 136, lines: LineTable::Locations, first_line: 68, pthread: 152, characters: [40, 56], handled: [120, 0, 8], traceback: 40 },
        14 => Layout { to_frame: &[72], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 208, owner: 74 }, file_and_name: [112, 120], line_table: 136, lines: LineTable::Locations, first_line: 68, pthread: 152, characters: [40, 56], handled: [120, 0, 8], traceback: 40 },
        _ => return None,
    })
}

pub struct Interpreter {
    /// The addresses of its library or executable.
    pub home: Range<usize>,
    layout: Layout,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
    code_type: usize,
    string_type: usize,
    bytes_type: usize,
}

/// Where a live frame stands.
#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    python: &'a Interpreter,
    /// The address of the code object, which another may have once this one is freed.
    pub code: usize,
    pub offset: c_int,
}

/// Where any thread's frame stands. Code objects are freed and their memory reused, but hardly ever
/// together with that of both their names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PythonFrame {
    code: usize,
    file_and_name: [usize; 2],
    /// None in a sample, since each line would be a frame of its own.
    offset: Option<c_int>,
}

/// A string's characters as Python keeps them, each `width` bytes long.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    width: usize,
}

impl Interpreter {
    pub fn find() -> Option<Self> {
        let symbol = loader::find_anywhere;
        // SAFETY: these are the types that Python's stable headers give them.
        unsafe {
            let version: unsafe extern "C" fn() -> *const c_char = find_function(c"Py_GetVersion")?;
            let version = CStr::from_ptr(version()).to_str().ok()?;
            // These builds lay their objects out differently.
            if version.contains("free-threading")
                || version.contains("PyPy")
                || symbol(c"PyModule_Create2TraceRefs").is_some()
            {
                return None;
            }
            let home = Module::containing(symbol(c"Py_GetVersion")?)?;
            if !home.is_executable() {
                home.pin();
            }
            Some(Self {
                home: home.range,
                layout: layout(version.strip_prefix("3.")?.split('.').next()?.parse().ok()?)?,
                is_initialized: find_function(c"Py_IsInitialized")?,
                thread_state: find_function(c"PyGILState_GetThisThreadState")?,
                line_at: find_function(c"PyCode_Addr2Line")?,
                code_type: symbol(c"PyCode_Type")?,
                string_type: symbol(c"PyUnicode_Type")?,
                bytes_type: symbol(c"PyBytes_Type")?,
            })
        }
    }

    /// From the innermost frame outwards.
    ///
    /// # Safety
    /// They must be used only within the native call that this thread is in.
    pub unsafe fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        // SAFETY: the frames are this thread's own, and they keep their code objects alive.
        let frames = self.frames(self.own_state(), unsafe { OwnFrames::new() });
        frames.map(|(code, offset)| Instruction { python: self, code, offset })
    }

    /// The same, to be held against [`Self::frames_of`]'s.
    ///
    /// # Safety
    /// As for [`Self::instructions`].
    pub unsafe fn own_frames(&self) -> impl Iterator<Item = PythonFrame> {
        // SAFETY: as there.
        let memory = unsafe { OwnFrames::new() };
        let frames = self.frames(self.own_state(), memory);
        frames.filter_map(move |(code, offset)| self.identify(code, Some(offset), memory))
    }

    /// Those of the thread whose [state](Self::own_state) this is, from the innermost outwards.
    pub fn frames_of(
        &self,
        state: usize,
        memory: &OtherThreads,
        with_lines: bool,
    ) -> Vec<PythonFrame> {
        let frames = self.frames(state, memory);
        frames
            .filter_map(|(code, at)| self.identify(code, with_lines.then_some(at), memory))
            .collect()
    }

    /// The kernel's id and the state of each thread of the interpreter in which one has `state`.
    pub fn threads_beside(&self, state: usize, memory: &OtherThreads) -> Vec<(u32, usize)> {
        let towards =
            |link| std::iter::successors(Some(state), move |&it| memory.pointer(it, link));
        let states =
            NEIGHBOURS_OF_STATE.into_iter().flat_map(|link| towards(link).take(MAX_THREADS));
        let with_id = |state: usize| {
            let pthread = memory.pointer(state.wrapping_add(self.layout.pthread), 0)?;
            let id = memory.field(pthread.wrapping_add(arch::ID_IN_PTHREAD), 0)?;
            Some((u32::from_ne_bytes(id), state))
        };
        states.filter_map(with_id).collect()
    }

    /// For a frame of [`Self::frames_of`].
    pub fn locate_other(&self, frame: PythonFrame, memory: &OtherThreads) -> Option<CodeLocation> {
        let line = frame.offset.and_then(|offset| {
            let first = c_int::from_ne_bytes(memory.field(frame.code, self.layout.first_line)?);
            let table = memory.pointer(frame.code, self.layout.line_table)?;
            (memory.pointer(table, TYPE_OF_OBJECT)? == self.bytes_type).then_some(())?;
            let length = usize::from_ne_bytes(memory.field(table, LENGTH)?).min(LONGEST_LINE_TABLE);
            self.layout.lines.line_at(
                &memory.bytes(table + CONTENT_OF_BYTES, length)?,
                first,
                offset,
            )
        });
        self.locate(frame, line.unwrap_or(0), memory)
    }

    /// # Safety
    /// `frame` must be from [`Self::own_frames`], within the same native call.
    pub unsafe fn locate_own(&self, frame: PythonFrame) -> Option<CodeLocation> {
        let line = Instruction { python: self, code: frame.code, offset: frame.offset? }.line();
        // SAFETY: the caller's promise.
        self.locate(frame, line.max(0) as u32, unsafe { OwnFrames::new() })
    }

    fn locate(&self, frame: PythonFrame, line: u32, memory: impl Memory) -> Option<CodeLocation> {
        let [file, function] = frame.file_and_name.map(|string| {
            let (characters, width) = self.characters(string, memory)?;
            let bytes = memory.bytes(characters.start, characters.len().min(LONGEST_NAME))?;
            Some(Text { bytes: &bytes, width }.decode())
        });
        Some(CodeLocation::Source { file: file?, line, function: function? })
    }

    /// 0 if this thread runs no Python.
    pub fn own_state(&self) -> usize {
        // SAFETY: neither function needs the interpreter's lock.
        unsafe { if (self.is_initialized)() != 0 { (self.thread_state)() } else { 0 } }
    }

    /// Each one's code object, and its offset in that.
    fn frames(&self, state: usize, memory: impl Memory) -> impl Iterator<Item = (usize, c_int)> {
        let innermost = Some(state).filter(|&state| state != 0).and_then(|state| {
            self.layout.to_frame.iter().try_fold(state, |object, &at| memory.pointer(object, at))
        });
        let previous = move |&frame: &usize| memory.pointer(frame, self.layout.previous_frame);
        let frames = std::iter::successors(innermost, previous).take(MAX_FRAMES);
        frames.filter_map(move |frame| self.position(frame, memory))
    }

    fn position(&self, frame: usize, memory: impl Memory) -> Option<(usize, c_int)> {
        // From 3.14 the low bits are a tag.
        let code = Some(memory.pointer(frame, self.layout.code)? & !3).filter(|&code| code != 0)?;
        let offset = match self.layout.position {
            Position::Index { at, unit } => {
                c_int::from_ne_bytes(memory.field(frame, at)?) as isize * unit
            }
            Position::Pointer { owner, .. } if memory.field(frame, owner)? >= [3] => return None,
            Position::Pointer { at, bytecode, .. } => {
                memory.pointer(frame, at)?.wrapping_sub(code.wrapping_add(bytecode)) as isize
            }
        };
        (memory.pointer(code, TYPE_OF_OBJECT)? == self.code_type).then_some(())?;
        Some((code, offset.try_into().ok()?))
    }

    fn identify(
        &self,
        code: usize,
        offset: Option<c_int>,
        memory: impl Memory,
    ) -> Option<PythonFrame> {
        let [file, name] = self.layout.file_and_name.map(|at| memory.pointer(code, at));
        Some(PythonFrame { code, file_and_name: [file?, name?], offset })
    }

    /// Where a compact string's characters lie, and how wide each is.
    fn characters(&self, string: usize, memory: impl Memory) -> Option<(Range<usize>, usize)> {
        const COMPACT: u32 = 0x20;
        const ASCII: u32 = 0x40;
        (memory.pointer(string, TYPE_OF_OBJECT)? == self.string_type).then_some(())?;
        let state = u32::from_ne_bytes(memory.field(string, STATE_OF_STRING)?);
        let start = string + self.layout.characters[usize::from(state & ASCII == 0)];
        let (width, length) =
            ((state >> 2 & 7) as usize, usize::from_ne_bytes(memory.field(string, LENGTH)?));
        (state & COMPACT != 0)
            .then_some((start..start.checked_add(width.checked_mul(length)?)?, width))
    }
}

impl<'a> Instruction<'a> {
    pub fn file(self) -> Option<Text<'a>> {
        self.text(self.python.layout.file_and_name[0])
    }

    pub fn function(self) -> Option<Text<'a>> {
        self.text(self.python.layout.file_and_name[1])
    }

    /// It takes time in proportion to the offset.
    pub fn line(self) -> c_int {
        // SAFETY: the frame keeps the code object alive, and `PyCode_Addr2Line` only reads it.
        unsafe { (self.python.line_at)(self.code, self.offset) }
    }

    pub fn first_line(self) -> c_int {
        Self { offset: -1, ..self }.line()
    }

    /// With the first line, it decides the line of every offset.
    pub fn line_table(self) -> Option<&'a [u8]> {
        // SAFETY: the frame keeps the code object alive, and the table's type is checked.
        unsafe {
            let memory = OwnFrames::new();
            let table = memory.pointer(self.code, self.python.layout.line_table)?;
            (memory.pointer(table, TYPE_OF_OBJECT)? == self.python.bytes_type).then_some(())?;
            let length = usize::from_ne_bytes(memory.field(table, LENGTH)?);
            Some(slice::from_raw_parts((table + CONTENT_OF_BYTES) as _, length))
        }
    }

    fn text(self, place_in_code: usize) -> Option<Text<'a>> {
        // SAFETY: the frame keeps the string alive.
        unsafe {
            let memory = OwnFrames::new();
            let string = memory.pointer(self.code, place_in_code)?;
            let (characters, width) = self.python.characters(string, memory)?;
            Some(Text {
                bytes: slice::from_raw_parts(characters.start as _, characters.len()),
                width,
            })
        }
    }
}

impl Text<'_> {
    pub fn decode(self) -> String {
        let code = |bytes: &[u8]| bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte));
        let codes = self.bytes.chunks(self.width.max(1)).map(code);
        codes.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}
