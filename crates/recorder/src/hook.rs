//! A row of the function table, bound to the real function behind it.

use crate::arch::{Frame, Placement, Registers};
use crate::ccl::Ccl;
use crate::loader::{self, Module};
use crate::mpi::Mpi;
use crate::process::{Process, lock};
use rankscope_format::functions::{self, Api, Function, Slot, Type};
use rustc_hash::FxHashMap;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Mutex;

/// An exported name: twice the function's row, plus one for its `PMPI_` twin.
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

    pub fn function(self) -> &'static Function {
        &functions::all()[self.0 as usize / 2]
    }

    pub fn is_twin(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn without_twin(self) -> Self {
        Self(self.0 & !1)
    }

    pub fn name(self) -> CString {
        let prefix = if self.is_twin() { "P" } else { "" };
        CString::new(format!("{prefix}{}", self.function().name)).unwrap_or_default()
    }
}

pub struct Hook {
    pub function: &'static Function,
    pub real: usize,
    pub stack_words: usize,
    pub library: Library,
    /// The addresses of the module that defines `real`: the library, or another tool.
    pub home: Range<usize>,
    /// False if `--only` or `--skip` leaves it out. It may still define communicators.
    pub selected: bool,
    /// Each parameter's type and word, in order.
    pub parameters: Vec<(Type, usize)>,
    slots: [Option<u8>; Slot::COUNT],
}

pub enum Library {
    Mpi(&'static Mpi),
    Ccl(Ccl),
    /// Its handles mean nothing to us, as in the stubs that serial builds link.
    Unknown,
}

impl Hook {
    /// A hook that only forwards. It takes no lock.
    pub fn bare(export: Export, real: usize) -> Self {
        let function = export.function();
        let (mut placement, mut slots) = (Placement::default(), [None; Slot::COUNT]);
        let mut parameters = Vec::new();
        for parameter in function.parameters() {
            let word = placement.place(parameter.ty);
            parameters.push((parameter.ty, word));
            parameter.slot.inspect(|&slot| slots[slot as usize] = Some(word as u8));
        }
        // Where a function has one count or one type, it describes both directions.
        for (a, b) in [(Slot::SendCount, Slot::RecvCount), (Slot::SendType, Slot::RecvType)] {
            let (a, b) = (a as usize, b as usize);
            (slots[a], slots[b]) = (slots[a].or(slots[b]), slots[b].or(slots[a]));
        }
        let (stack_words, library) = (placement.stack_words, Library::Unknown);
        Self {
            function,
            real,
            stack_words,
            library,
            home: 0..0,
            selected: false,
            parameters,
            slots,
        }
    }
}

#[derive(Default)]
pub struct Hooks(Mutex<FxHashMap<(Export, usize), &'static Hook>>);

impl Hooks {
    /// The hook for calls from the code at `caller`. None if no library defines the function.
    pub fn bind(&self, process: &Process, export: Export, caller: usize) -> Option<&'static Hook> {
        loader::weak::correct_new_modules();
        let real = loader::resolve(export, caller)?;
        if let Some(hook) = lock(&self.0).get(&(export, real)) {
            return Some(hook);
        }
        let (function, home) = (export.function(), Module::containing(real));
        home.as_ref().and_then(Module::pin);
        let library = match function.api {
            Api::Mpi => process.mpi.library(real).map_or(Library::Unknown, Library::Mpi),
            Api::Ccl => Library::Ccl(Ccl::beside(real)),
        };
        if let (Library::Unknown, Some(home)) = (&library, &home) {
            process.note(format!(
                "{} is no MPI that rankscope knows, so its calls are not recorded",
                home.path
            ));
        }
        let hook = Hook {
            library,
            home: home.map_or(0..0, |home| home.range),
            selected: process.selection.includes(function),
            ..Hook::bare(export, real)
        };
        Some(lock(&self.0).entry((export, real)).or_insert_with(|| Box::leak(Box::new(hook))))
    }
}

/// The arguments of a call, by what they mean.
#[derive(Clone, Copy)]
pub struct Arguments {
    frame: Frame,
    pub hook: &'static Hook,
}

impl Arguments {
    /// # Safety
    /// `frame` must be a call of `hook`'s function that outlasts the result. The caller of that
    /// function vouches for its pointers as it would to the library: null, or valid.
    #[inline(always)]
    pub unsafe fn new(frame: Frame, hook: &'static Hook) -> Self {
        Self { frame, hook }
    }

    #[inline(always)]
    pub fn caller(&self) -> Registers {
        self.frame.caller()
    }

    /// Where the argument itself is.
    #[inline(always)]
    pub fn place(&self, slot: Slot) -> Option<*mut usize> {
        // SAFETY: the word is from this function's placement.
        self.hook.slots[slot as usize].map(|word| unsafe { self.frame.word(word.into()) })
    }

    #[inline(always)]
    pub fn has(&self, slot: Slot) -> bool {
        self.hook.slots[slot as usize].is_some()
    }

    /// The whole word, of which the upper half is garbage for an `int`.
    #[inline(always)]
    pub fn word(&self, slot: Slot) -> Option<usize> {
        // SAFETY: `place` points into the frame.
        self.place(slot).map(|place| unsafe { *place })
    }

    /// Changes what the real function will be given.
    #[inline(always)]
    pub fn replace(&self, slot: Slot, word: usize) {
        // SAFETY: `place` points into the frame, and a callee may write to its arguments.
        self.place(slot).inspect(|&place| unsafe { *place = word });
    }

    /// Each parameter's type, and where its value is.
    pub fn places(&self) -> impl Iterator<Item = (Type, *const usize)> {
        // SAFETY: the words are from this function's placement.
        self.hook
            .parameters
            .iter()
            .map(|&(ty, word)| (ty, unsafe { self.frame.word(word) }.cast_const()))
    }

    #[inline(always)]
    pub fn int(&self, slot: Slot) -> Option<i32> {
        self.word(slot).map(|word| word as i32)
    }

    /// A count of the function's own width. A negative one, which the library refuses, is 0.
    #[inline(always)]
    pub fn count(&self, slot: Slot) -> Option<u64> {
        let widen =
            |word| if self.hook.function.large { word as i64 } else { i64::from(word as i32) };
        self.word(slot).map(|word| widen(word).max(0) as u64)
    }

    /// Element `index` of the array that the argument points to.
    ///
    /// # Safety
    /// The API must say that the array holds `T`s, that many, and is significant in this call.
    #[inline(always)]
    pub unsafe fn element<T: Copy>(&self, slot: Slot, index: usize) -> Option<T> {
        let array = self.word(slot).filter(|&address| address != 0)? as *const T;
        // SAFETY: the caller's promise, and that of `new`.
        Some(unsafe { array.add(index).read_unaligned() })
    }

    /// Element `index` of an array of counts.
    ///
    /// # Safety
    /// As for [`Arguments::element`].
    pub unsafe fn count_in(&self, slot: Slot, index: usize) -> Option<u64> {
        // SAFETY: the caller's promise. The table gives the width.
        let count = unsafe {
            match self.hook.function.large {
                true => self.element::<i64>(slot, index),
                false => self.element::<i32>(slot, index).map(i64::from),
            }
        };
        count.map(|count| count.max(0) as u64)
    }
}
