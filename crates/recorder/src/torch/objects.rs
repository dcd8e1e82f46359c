//! Reads PyTorch's C++ objects, and the standard library's.
//!
//! Tensors are asked through PyTorch's stable C interface. The few offsets here have been the same since 2.4.

use super::symbols::Nesting;
use crate::loader::Module;
use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_format::functions::Reduction;
use std::ffi::CStr;
use std::slice;

const WORD: usize = size_of::<usize>();
/// A `c10d::ReduceOp` is a pointer to its methods, two counts of references, its kind and a pointer.
const KIND_IN_REDUCE_OP: usize = 16;
pub const SIZE_OF_REDUCE_OP: usize = 32;
/// Both spellings of a function that came with 2.4.
const SIGNS_OF_VERSION: [&CStr; 2] = [
    c"_ZN4c10d12ProcessGroup12setGroupDescERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    c"_ZN4c10d12ProcessGroup12setGroupDescERKSs",
];
/// By `c10::ScalarType`.
const ELEMENT_SIZES: [u8; 30] =
    [1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1, 2, 4, 8];

/// It returns 0, and leaves its answer in the second argument.
type Query<T> = unsafe extern "C" fn(usize, *mut T) -> i32;

/// One loaded `libtorch_cpu`.
#[derive(Clone, Copy)]
pub struct Libtorch {
    elements: Query<i64>,
    scalar_type: Query<i32>,
    /// Older releases lack it. A tensor that is not sparse has 0.
    layout: Option<Query<i32>>,
    source_rank: unsafe extern "C" fn(usize) -> i32,
}

/// Which of libstdc++'s two `std::string`s a function takes.
#[derive(Clone, Copy)]
pub struct Strings {
    is_old: bool,
}

impl Libtorch {
    /// None if it is too old.
    pub fn of(library: &Module) -> Option<Self> {
        SIGNS_OF_VERSION.iter().any(|name| library.defines(name)).then_some(())?;
        let source_rank = c"_ZNK4c10d16ProcessGroupGloo8RecvWork10sourceRankEv";
        // SAFETY: these are the types that PyTorch's headers give them.
        unsafe {
            Some(Self {
                elements: function(library, c"aoti_torch_get_numel")?,
                scalar_type: function(library, c"aoti_torch_get_dtype")?,
                layout: function(library, c"aoti_torch_get_layout"),
                source_rank: function(library, source_rank)?,
            })
        }
    }

    /// # Safety
    /// `tensors` must point to an `at::Tensor`, or to vectors of them.
    pub unsafe fn bytes(&self, tensors: usize, nesting: Nesting) -> u64 {
        // SAFETY: the caller's promise. A tensor is one word, and a vector three.
        unsafe {
            let (stride, inner) = match nesting {
                Nesting::Single => return self.bytes_of_one(tensors).unwrap_or(UNKNOWN_SIZE),
                Nesting::List => (WORD, Nesting::Single),
                Nesting::Lists => (3 * WORD, Nesting::List),
            };
            elements(tensors, stride).map(|it| self.bytes(it, inner)).fold(0, u64::saturating_add)
        }
    }

    /// # Safety
    /// `tensor` must point to an `at::Tensor`.
    unsafe fn bytes_of_one(&self, tensor: usize) -> Option<u64> {
        // SAFETY: the caller's promise.
        unsafe {
            self.layout.is_none_or(|layout| ask(layout, tensor) == Some(0)).then_some(())?;
            let size = *ELEMENT_SIZES.get(ask(self.scalar_type, tensor)? as usize)?;
            u64::try_from(ask(self.elements, tensor)?).ok()?.checked_mul(size.into())
        }
    }

    /// # Safety
    /// `work` must point to a receive's work.
    pub unsafe fn source_of(&self, work: usize) -> i32 {
        // SAFETY: the caller's promise.
        unsafe { (self.source_rank)(work) }
    }
}

impl Strings {
    pub fn of(symbol: &str) -> Self {
        Self { is_old: !symbol.contains("__cxx11") }
    }

    /// # Safety
    /// `string` must point to one that outlasts the result.
    pub unsafe fn read<'a>(self, string: usize) -> &'a [u8] {
        // SAFETY: the caller's promise. An old one's length lies three words before its characters.
        unsafe {
            let characters = word(string);
            let length = word(if self.is_old { characters - 3 * WORD } else { string + WORD });
            slice::from_raw_parts(characters as *const u8, length)
        }
    }

    /// # Safety
    /// `strings` must point to one, or to a vector of them, that outlasts the result.
    pub unsafe fn read_all<'a>(self, strings: usize, nesting: Nesting) -> Vec<&'a [u8]> {
        let stride = if self.is_old { WORD } else { 4 * WORD };
        // SAFETY: the caller's promise.
        unsafe {
            match nesting {
                Nesting::Single => vec![self.read(strings)],
                _ => elements(strings, stride).map(|it| self.read(it)).collect(),
            }
        }
    }
}

/// # Safety
/// `operator` must point to a `c10d::ReduceOp`.
pub unsafe fn reduction(operator: usize) -> Reduction {
    use Reduction::*;
    // SAFETY: the caller's promise.
    let kind = unsafe { *((operator + KIND_IN_REDUCE_OP) as *const u8) };
    *[Sum, Avg, Prod, Min, Max, Band, Bor, Bxor].get(usize::from(kind)).unwrap_or(&UserDefined)
}

/// Also what an `intrusive_ptr` points to, and an object's table of methods.
///
/// # Safety
/// There must be a word at `address`.
pub unsafe fn word(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *(address as *const usize) }
}

/// # Safety
/// `vector` must point to a `std::vector`.
unsafe fn elements(vector: usize, stride: usize) -> impl Iterator<Item = usize> {
    // SAFETY: the caller's promise.
    unsafe { word(vector)..word(vector + WORD) }.step_by(stride)
}

/// # Safety
/// `tensor` must point to an `at::Tensor`.
unsafe fn ask<T: Default>(query: Query<T>, tensor: usize) -> Option<T> {
    let mut answer = T::default();
    // SAFETY: the caller's promise. These functions catch their exceptions.
    (unsafe { query(tensor, &mut answer) } == 0).then_some(answer)
}

/// # Safety
/// `F` must be the type of a pointer to it.
unsafe fn function<F>(library: &Module, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    library.definition(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}
