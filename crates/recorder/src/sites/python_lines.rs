//! The line of the user's Python that a call comes from.

use crate::process::Process;
use crate::python::{Instruction, Interpreter};
use crate::slow_path;
use rankscope_format::definition::CodeLocation;
use rankscope_format::event::SiteId;
use rankscope_format::functions::FunctionId;
use rankscope_format::python_files::is_users;
use rustc_hash::FxHashMap;
use std::ffi::c_int;

/// A program can make code objects without end. A thread forgets all once it has this much.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Lines {
    interpreter: Option<Option<Interpreter>>,
    /// By address. Code objects are freed and their memory reused, so each is checked before use.
    known: FxHashMap<usize, Code>,
    /// Roughly what `known` takes.
    bytes: usize,
}

/// All that decides the sites in a code object.
struct Code {
    file: Box<[u8]>,
    /// None if the file is not the user's.
    users: Option<UsersCode>,
}

struct UsersCode {
    function: Box<[u8]>,
    first_line: c_int,
    line_table: Box<[u8]>,
    /// By offset. None once the process has too many sites.
    sites: FxHashMap<(c_int, FunctionId), Option<SiteId>>,
}

impl Lines {
    /// None if this thread is running no Python of the user's, as in PyTorch's backward pass.
    pub fn site(&mut self, process: &Process, function: FunctionId) -> Option<SiteId> {
        let python =
            self.interpreter.get_or_insert_with(|| slow_path(Interpreter::find)).as_ref()?;
        // SAFETY: they are used only here.
        for instruction in unsafe { python.instructions() } {
            if !self.known.get(&instruction.code).is_some_and(|code| code.is_that_of(instruction)) {
                let Some(code) = Code::of(instruction) else { continue };
                self.bytes += code.size();
                if self.bytes > MOST_BYTES {
                    self.known.clear();
                    self.bytes = code.size();
                }
                self.known.insert(instruction.code, code);
            }
            if let Some(code) = &mut self.known.get_mut(&instruction.code)?.users {
                let define = || process.sites.in_source(process, location(instruction)?, function);
                let site = code.sites.entry((instruction.offset, function));
                return *site.or_insert_with(|| slow_path(define));
            }
        }
        None
    }
}

impl Code {
    fn of(instruction: Instruction) -> Option<Self> {
        let file = instruction.file()?;
        let users = UsersCode {
            function: instruction.function()?.bytes.into(),
            first_line: instruction.first_line(),
            line_table: instruction.line_table()?.into(),
            sites: FxHashMap::default(),
        };
        Some(Self { file: file.bytes.into(), users: is_users(&file.decode()).then_some(users) })
    }

    fn is_that_of(&self, instruction: Instruction) -> bool {
        instruction.file().is_some_and(|file| *file.bytes == *self.file)
            && self.users.as_ref().is_none_or(|code| {
                instruction.function().is_some_and(|name| *name.bytes == *code.function)
                    && instruction.first_line() == code.first_line
                    && instruction.line_table() == Some(&code.line_table)
            })
    }

    fn size(&self) -> usize {
        let of_users = self.users.as_ref().map(|code| code.function.len() + code.line_table.len());
        size_of::<Self>() + self.file.len() + of_users.unwrap_or(0)
    }
}

/// The innermost that the calling thread is in. It is not cached.
pub fn users_line(process: &Process) -> Option<CodeLocation> {
    let is_users = |it: &Instruction| it.file().is_some_and(|file| is_users(&file.decode()));
    // SAFETY: they are used only here.
    location(unsafe { process.python()?.instructions() }.find(is_users)?)
}

fn location(instruction: Instruction) -> Option<CodeLocation> {
    Some(CodeLocation::Source {
        file: instruction.file()?.decode(),
        line: instruction.line().max(0) as u32,
        function: instruction.function()?.decode(),
    })
}
