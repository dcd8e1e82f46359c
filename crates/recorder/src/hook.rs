//! A row of the function table, bound to the real function behind it.

use crate::arch::{CONVENTION, EXPORTS};
use crate::ccl::Ccl;
use crate::form::Form;
use crate::loader::{self, Module};
use crate::mpi::Mpi;
use crate::process::{Process, lock};
use crate::shmem::Shmem;
use crate::tools::{self, Operation, Tools};
use crate::torch::{self, Torch};
use rankscope_format::functions::{self, Api, Function, FunctionId, Role, Type};
use rustc_hash::FxHashMap;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Mutex;

/// An entry point: twice the function's row, plus one for its twin. That is its `PMPI_` name, or its
/// slot in RCCL's table. PyTorch's symbols follow all of those, since a function has many.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Export(pub u32);

impl Export {
    pub fn named(name: &str) -> Option<Self> {
        let twin_of = name.strip_prefix('P').filter(|plain| plain.starts_with("MPI"));
        let plain = twin_of.unwrap_or(name);
        let row = functions::all().iter().position(|function| function.name == plain)?;
        Some(Self(2 * row as u32 + u32::from(twin_of.is_some())))
    }

    pub fn of_torch(symbol: u32) -> Self {
        Self(EXPORTS as u32 + symbol)
    }

    fn torch_symbol(self) -> Option<usize> {
        (self.0 as usize).checked_sub(EXPORTS)
    }

    pub fn function(self) -> &'static Function {
        self.torch_symbol()
            .map_or_else(|| &functions::all()[self.0 as usize / 2], torch::function_of)
    }

    pub fn is_twin(self) -> bool {
        self.0 % 2 == 1 && self.torch_symbol().is_none()
    }

    pub fn is_slot(self) -> bool {
        self.is_twin() && self.function().api == Api::Ccl
    }

    pub fn without_twin(self) -> Self {
        Self(self.0 - u32::from(self.is_twin()))
    }

    pub fn name(self) -> CString {
        if let Some(symbol) = self.torch_symbol() {
            return CString::new(torch::symbols::SYMBOLS[symbol].0).unwrap_or_default();
        }
        let prefix = if self.is_twin() { "P" } else { "" };
        CString::new(format!("{prefix}{}", self.function().name)).unwrap_or_default()
    }
}

pub struct Hook {
    pub function: &'static Function,
    pub id: FunctionId,
    pub real: usize,
    pub form: Form,
    pub library: Library,
    /// The addresses of the module that defines `real`: the library, or another tool.
    pub home: Range<usize>,
    /// False if `--only` or `--skip` leaves it out. It may still define communicators.
    pub selected: bool,
    /// The operation that tools know it as, if any has selected it.
    pub tool_operation: Option<&'static Operation>,
    /// Each parameter's type and word, in order.
    pub parameters: Vec<(Type, usize)>,
}

pub enum Library {
    Mpi(&'static Mpi),
    Ccl(Ccl),
    Torch(Torch),
    Shmem(&'static Shmem),
    /// Its handles mean nothing to us, as in the stubs that serial builds link.
    Unknown,
}

impl Hook {
    /// Where handles are `int`s, the upper half of an argument's word is garbage.
    pub fn handle(&self, word: u64) -> u64 {
        match self.library {
            Library::Mpi(mpi) => mpi.abi.handle(word as usize) as u64,
            _ => word,
        }
    }
}

#[derive(Default)]
pub struct Hooks(Mutex<FxHashMap<(Export, usize), &'static Hook>>);

impl Hooks {
    /// The hook for calls from the code at `caller`. None if no library defines the function, or
    /// if that code is a tool's.
    pub fn bind(
        &self,
        process: &'static Process,
        export: Export,
        caller: usize,
    ) -> Option<&'static Hook> {
        loader::weak::correct_new_modules();
        if tools::is_tool(caller) {
            return None;
        }
        let tools = Tools::of(process);
        let real = loader::resolve(export, caller)?;
        if let Some(hook) = lock(&self.0).get(&(export, real)) {
            return Some(hook);
        }
        let (function, home) = (export.function(), Module::containing(real));
        let library = match function.api {
            Api::Mpi => process.mpi.library(real).map_or(Library::Unknown, Library::Mpi),
            Api::Ccl => Library::Ccl(Ccl::beside(real)),
            Api::Torch => {
                let known = export.torch_symbol().zip(home.as_ref());
                let torch = known.and_then(|(symbol, home)| Torch::of(symbol, home));
                torch.map_or(Library::Unknown, Library::Torch)
            }
            Api::Shmem => {
                let library = home.as_ref().and_then(|home| process.shmem.library(function, home));
                library.map_or(Library::Unknown, Library::Shmem)
            }
        };
        if let (Library::Unknown, Some(Module { path, .. })) = (&library, &home) {
            let what = match function.api {
                Api::Torch => "is older than PyTorch 2.4",
                Api::Shmem => "is no whole OpenSHMEM",
                _ => "is no MPI that rankscope knows",
            };
            process.note(format!("{path} {what}, so its calls are not recorded"));
        }
        let hook = Hook {
            function,
            id: function.id,
            real,
            form: Form::of(function, &CONVENTION),
            library,
            home: home.map_or(0..0, |home| home.range),
            selected: process.selection.includes(function)
                && !matches!(function.role, Role::Control | Role::SetName),
            tool_operation: tools.and_then(|tools| tools.of_function(function)),
            parameters: CONVENTION.place(function).0,
        };
        Some(lock(&self.0).entry((export, real)).or_insert_with(|| Box::leak(Box::new(hook))))
    }
}
