//! The calling thread's Python frames.
//!
//! Bindings release the interpreter's lock around MPI and NCCL, and without it most of Python's
//! API is off limits. But a thread's own frames cannot change while it is in a native call, so
//! they are read directly, at offsets taken from each version's headers.

use crate::loader::{self, find_function};
use std::ffi::{CStr, c_char, c_int};
use std::slice;

const MAX_FRAMES: usize = 64;

const TYPE_OF_OBJECT: usize = 8;
/// Of a string or of bytes.
const LENGTH: usize = 16;
const STATE_OF_STRING: usize = 32;
const CONTENT_OF_BYTES: usize = 32;

struct Layout {
    /// Followed from the thread's state, these lead to its innermost frame.
    to_frame: &'static [usize],
    previous_frame: usize,
    code: usize,
    position: Position,
    file_and_name: [usize; 2],
    line_table: usize,
    /// Where the characters of an ASCII string begin, and those of any other.
    characters: [usize; 2],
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
        9 => Layout { to_frame: &[24], previous_frame: 24, code: 32, position: Index { at: 104, unit: 1 }, file_and_name: [104, 112], line_table: 120, characters: [48, 72] },
        10 => Layout { to_frame: &[24], previous_frame: 24, code: 32, position: Index { at: 96, unit: 2 }, file_and_name: [104, 112], line_table: 120, characters: [48, 72] },
        11 => Layout { to_frame: &[56, 8], previous_frame: 48, code: 32, position: Pointer { at: 56, bytecode: 184, owner: 69 }, file_and_name: [112, 120], line_table: 136, characters: [48, 72] },
        12 => Layout { to_frame: &[56, 0], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 192, owner: 70 }, file_and_name: [112, 120], line_table: 136, characters: [40, 56] },
        13 => Layout { to_frame: &[72], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 200, owner: 70 }, file_and_name: [112, 120], line_table: 136, characters: [40, 56] },
        14 => Layout { to_frame: &[72], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 208, owner: 74 }, file_and_name: [112, 120], line_table: 136, characters: [40, 56] },
        _ => return None,
    })
}

pub struct Interpreter {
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
            Some(Self {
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
        unsafe {
            let previous = |&frame: &usize| pointer(frame, self.layout.previous_frame);
            let frames = std::iter::successors(self.innermost_frame(), previous);
            frames.take(MAX_FRAMES).filter_map(|frame| self.instruction(frame))
        }
    }

    fn innermost_frame(&self) -> Option<usize> {
        // SAFETY: neither function needs the interpreter's lock, and the state is this thread's.
        unsafe {
            let state = ((self.is_initialized)() != 0).then(|| (self.thread_state)());
            let state = state.filter(|&state| state != 0)?;
            self.layout.to_frame.iter().try_fold(state, |object, &at| pointer(object, at))
        }
    }

    /// # Safety
    /// `frame` must be one of this thread's.
    unsafe fn instruction(&self, frame: usize) -> Option<Instruction<'_>> {
        // SAFETY: the offsets are this version's, and the object's type is checked before use.
        unsafe {
            if let Position::Pointer { owner, .. } = self.layout.position
                && field::<u8>(frame, owner) >= 3
            {
                return None;
            }
            // From 3.14 the low bits are a tag.
            let code = Some(pointer(frame, self.layout.code)? & !3).filter(|&code| code != 0)?;
            if field::<usize>(code, TYPE_OF_OBJECT) != self.code_type {
                return None;
            }
            let offset = match self.layout.position {
                Position::Index { at, unit } => field::<c_int>(frame, at) as isize * unit,
                Position::Pointer { at, bytecode, .. } => {
                    field::<usize>(frame, at).wrapping_sub(code + bytecode) as isize
                }
            };
            Some(Instruction { python: self, code, offset: offset.try_into().ok()? })
        }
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
            let table = pointer(self.code, self.python.layout.line_table)?;
            (field::<usize>(table, TYPE_OF_OBJECT) == self.python.bytes_type).then(|| {
                slice::from_raw_parts((table + CONTENT_OF_BYTES) as _, field(table, LENGTH))
            })
        }
    }

    fn text(self, place_in_code: usize) -> Option<Text<'a>> {
        const COMPACT: u32 = 0x20;
        const ASCII: u32 = 0x40;
        // SAFETY: the frame keeps it alive. It is checked to be a compact string, whose characters
        // follow its header.
        unsafe {
            let object = pointer(self.code, place_in_code)?;
            let is_string = field::<usize>(object, TYPE_OF_OBJECT) == self.python.string_type;
            let state = is_string.then(|| field::<u32>(object, STATE_OF_STRING));
            let state = state.filter(|state| state & COMPACT != 0)?;
            let start = object + self.python.layout.characters[usize::from(state & ASCII == 0)];
            let width = (state >> 2 & 7) as usize;
            let bytes = slice::from_raw_parts(start as _, width * field::<usize>(object, LENGTH));
            Some(Text { bytes, width })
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

/// # Safety
/// `object` must be live, with a `T` at `offset`.
unsafe fn field<T: Copy>(object: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { *((object + offset) as *const T) }
}

/// # Safety
/// As for [`field`].
unsafe fn pointer(object: usize, offset: usize) -> Option<usize> {
    // SAFETY: the caller's promise.
    Some(unsafe { field(object, offset) }).filter(|&address| address != 0)
}
