//! Entry points, and all else that depends on the processor. Each processor's part is in its own module.
//!
//! No traced function takes a floating-point argument, so a call is just words: some in registers
//! and the rest on the stack. An entry point saves the registers below the stack's words, and the
//! whole [`Frame`] can then be read, changed and forwarded without knowing the C prototype.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;

pub use processor::*;

use crate::dispatch::dispatch;
use crate::form::Form;
use crate::hook::Export;
use std::arch::global_asm;

const SAVED_FRAME_POINTER: usize = CONVENTION.saved_registers;
const RETURN_ADDRESS: usize = SAVED_FRAME_POINTER + 1;

/// The two registers in which a function returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Returned(pub usize, pub usize);

/// The words of a call in progress. Only an entry point makes one, and it lasts for that call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(*mut usize);

/// What it takes to unwind from a function to its caller.
#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
}

impl Frame {
    /// # Safety
    /// `word` must come from the [`Form`] of the function that was called.
    #[inline(always)]
    pub unsafe fn word(self, word: usize) -> *mut usize {
        // SAFETY: the caller's promise puts it within the frame.
        unsafe { self.0.add(word) }
    }

    /// The first three arguments of a function of PyTorch's. The place for its result counts as
    /// the first, if it `returns_object`.
    pub fn first_arguments(self, returns_object: bool) -> [usize; 3] {
        // SAFETY: an entry point saves at least that many registers.
        unsafe { *self.0.add(CONVENTION.first_word(returns_object)).cast() }
    }

    /// A word below the frame, for our own use.
    #[inline(always)]
    pub fn spare_word(self) -> *mut usize {
        self.0.wrapping_sub(1)
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0 as usize
    }

    /// Where the frame at this address has its caller's frame pointer, and then the return address.
    pub fn saved_registers(address: usize) -> usize {
        address + SAVED_FRAME_POINTER * size_of::<usize>()
    }

    #[inline(always)]
    pub fn caller(self) -> Registers {
        // SAFETY: `enter` saved these words, and the stack's begin right above them.
        unsafe {
            let (pc, fp) = (*self.0.add(RETURN_ADDRESS), *self.0.add(SAVED_FRAME_POINTER));
            Registers { pc, fp, sp: self.0.add(CONVENTION.first_stack_word()) as usize }
        }
    }

    /// # Safety
    /// `real` must be a definition of the function that was called, with that many stack words.
    #[inline(always)]
    pub unsafe fn forward(self, real: usize, stack_words: usize) -> Returned {
        // SAFETY: the caller's promise.
        unsafe {
            match stack_words {
                0 => forward_registers(self, real),
                _ => forward_with_stack(self, real, stack_words),
            }
        }
    }
}

macro_rules! entry {
    ($(#[$linkage:meta])? $name:ident, $number:literal, $enter:path) => {
        #[unsafe(naked)]
        $(#[$linkage])?
        unsafe extern "C-unwind" fn $name() {
            jump_with_number!($number, $enter)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

#[unsafe(naked)]
unsafe extern "C-unwind" fn enter<const FORM: usize>() {
    build_frame!(dispatch::<FORM>)
}

#[unsafe(naked)]
unsafe extern "C-unwind" fn enter_torch_call() {
    build_frame!(crate::torch::call)
}

/// A thread that is in it is in no traced call, so it must not have the [`ENTRY_POINT_CODE`].
#[unsafe(naked)]
unsafe extern "C-unwind" fn enter_torch_observer() {
    build_frame!(crate::torch::observe, "nop")
}

// Rust's own thread-locals cost a library a call of the loader. One that is loaded at
// start-up, as we are, can have a fixed offset from the thread pointer.
global_asm!(
    ".pushsection .tbss, \"awT\", %nobits",
    ".globl rankscope_thread_word",
    ".hidden rankscope_thread_word",
    ".balign 8",
    "rankscope_thread_word: .zero 8",
    ".popsection",
);

/// Whether a function that returns to this address is a signal's handler.
///
/// # Safety
/// It must be a return address.
#[inline(always)]
pub unsafe fn is_signal_return(address: usize) -> bool {
    let mut code = SIGNAL_RETURN_CODE.iter().enumerate();
    // SAFETY: a byte is read only if those before it are the start of these instructions.
    code.all(|(index, &byte)| unsafe { *(address as *const u8).add(index) } == byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_id_is_where_glibc_is_said_to_keep_it() {
        // SAFETY: it lies within glibc's record of this thread.
        let id = unsafe { *((libc::pthread_self() as usize + ID_IN_PTHREAD) as *const u32) };
        assert_eq!(id, crate::thread::id());
    }
}
