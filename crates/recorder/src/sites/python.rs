//! The line of Python that a call comes from.
//!
//! Bindings release the interpreter's lock around MPI and NCCL, and without it most of Python's
//! API is off limits. But a thread's own frames cannot change while it is in a native call, so
//! they are read directly, at offsets taken from each version's headers.

use super::python_files::is_users;
use crate::loader;
use crate::process::Process;
use rankscope_format::definition::Location;
use rankscope_format::event::SiteId;
use rankscope_format::functions::FunctionId;
use rustc_hash::FxHashMap;
use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;

const MAX_FRAMES: usize = 64;

const TYPE_OF_OBJECT: usize = 8;
const LENGTH_OF_STRING: usize = 16;
const STATE_OF_STRING: usize = 32;

struct Layout {
    /// Followed from the thread's state, these lead to its innermost frame.
    to_frame: &'static [usize],
    previous_frame: usize,
    code: usize,
    position: Position,
    file_and_name: [usize; 2],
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
        9 => Layout { to_frame: &[24], previous_frame: 24, code: 32, position: Index { at: 104, unit: 1 }, file_and_name: [104, 112], characters: [48, 72] },
        10 => Layout { to_frame: &[24], previous_frame: 24, code: 32, position: Index { at: 96, unit: 2 }, file_and_name: [104, 112], characters: [48, 72] },
        11 => Layout { to_frame: &[56, 8], previous_frame: 48, code: 32, position: Pointer { at: 56, bytecode: 184, owner: 69 }, file_and_name: [112, 120], characters: [48, 72] },
        12 => Layout { to_frame: &[56, 0], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 192, owner: 70 }, file_and_name: [112, 120], characters: [40, 56] },
        13 => Layout { to_frame: &[72], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 200, owner: 70 }, file_and_name: [112, 120], characters: [40, 56] },
        14 => Layout { to_frame: &[72], previous_frame: 8, code: 0, position: Pointer { at: 56, bytecode: 208, owner: 74 }, file_and_name: [112, 120], characters: [40, 56] },
        _ => return None,
    })
}

struct Interpreter {
    layout: Layout,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
    code_type: usize,
    string_type: usize,
}

/// One instruction. Code objects are freed and their memory reused, so the file is part of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Instruction {
    code: usize,
    file: usize,
    offset: c_int,
}

#[derive(Default)]
pub struct Lines {
    interpreter: Option<Option<Interpreter>>,
    /// None for an instruction that is not the user's.
    known: FxHashMap<(Instruction, FunctionId), Option<SiteId>>,
}

impl Lines {
    /// None if this thread is running no Python of the user's, as in PyTorch's backward pass.
    pub fn site(&mut self, process: &Process, function: FunctionId) -> Option<SiteId> {
        let python = self.interpreter.get_or_insert_with(Interpreter::find).as_ref()?;
        // SAFETY: the frames are this thread's own, and they keep their code objects alive.
        unsafe {
            let frames = std::iter::successors(python.innermost_frame(), |&frame| {
                pointer(frame, python.layout.previous_frame)
            });
            let mut instructions =
                frames.take(MAX_FRAMES).filter_map(|frame| python.instruction(frame));
            instructions.find_map(|instruction| {
                *self.known.entry((instruction, function)).or_insert_with(|| {
                    Some(process.sites.at(process, python.users_line(instruction)?, function))
                })
            })
        }
    }
}

impl Interpreter {
    fn find() -> Option<Self> {
        let symbol = loader::find_anywhere;
        // SAFETY: these are the types that Python's stable headers give them.
        unsafe {
            let version = transmute::<usize, unsafe extern "C" fn() -> *const c_char>(symbol(
                c"Py_GetVersion",
            )?);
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
                is_initialized: transmute::<usize, unsafe extern "C" fn() -> c_int>(symbol(
                    c"Py_IsInitialized",
                )?),
                thread_state: transmute::<usize, unsafe extern "C" fn() -> usize>(symbol(
                    c"PyGILState_GetThisThreadState",
                )?),
                line_at: transmute::<usize, unsafe extern "C" fn(usize, c_int) -> c_int>(symbol(
                    c"PyCode_Addr2Line",
                )?),
                code_type: symbol(c"PyCode_Type")?,
                string_type: symbol(c"PyUnicode_Type")?,
            })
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
    unsafe fn instruction(&self, frame: usize) -> Option<Instruction> {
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
            let file = field(code, self.layout.file_and_name[0]);
            Some(Instruction { code, file, offset: offset.try_into().ok()? })
        }
    }

    /// # Safety
    /// `instruction` must be from a live frame.
    unsafe fn users_line(&self, instruction: Instruction) -> Option<Location> {
        // SAFETY: the frame keeps the code object alive, and `PyCode_Addr2Line` only reads it.
        let (file, function, line) = unsafe {
            let [file, name] =
                self.layout.file_and_name.map(|at| self.text(field(instruction.code, at)));
            (file?, name?, (self.line_at)(instruction.code, instruction.offset))
        };
        is_users(&file).then(|| Location::Source { file, line: line.max(0) as u32, function })
    }

    /// # Safety
    /// `object` must be a live Python object.
    unsafe fn text(&self, object: usize) -> Option<String> {
        const COMPACT: u32 = 0x20;
        const ASCII: u32 = 0x40;
        // SAFETY: it is checked to be a compact string, whose characters follow its header.
        unsafe {
            let is_string = field::<usize>(object, TYPE_OF_OBJECT) == self.string_type;
            let state = is_string
                .then(|| field::<u32>(object, STATE_OF_STRING))
                .filter(|state| state & COMPACT != 0)?;
            let start = self.layout.characters[usize::from(state & ASCII == 0)];
            let character = |index: usize| match state >> 2 & 7 {
                1 => field::<u8>(object, start + index).into(),
                2 => field::<u16>(object, start + 2 * index).into(),
                _ => field::<u32>(object, start + 4 * index),
            };
            let characters = (0..field(object, LENGTH_OF_STRING)).map(character);
            Some(
                characters
                    .map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
                    .collect(),
            )
        }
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
