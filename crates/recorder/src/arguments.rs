//! The arguments of a call, by what they mean.

use crate::arch::{CONVENTION, Frame, Registers};
use crate::form::Form;
use crate::hook::Hook;
use rankscope_format::functions::{Slot, Type};

/// Two words are passed in registers. With a third they would be passed by address, and the
/// compiler would no longer take the form for a constant. So the hook lies in the frame.
#[derive(Clone, Copy)]
pub struct Arguments {
    frame: Frame,
    /// The hook's own, or a constant that equals it.
    pub form: &'static Form,
}

impl Arguments {
    /// # Safety
    /// `frame` must be a call of `hook`'s function that outlasts the result. The caller of that
    /// function vouches for its pointers as it would to the library: null, or valid.
    #[inline(always)]
    pub unsafe fn new(frame: Frame, hook: &'static Hook, form: &'static Form) -> Self {
        // SAFETY: the word is ours.
        unsafe { *frame.spare_word().cast() = hook };
        Self { frame, form }
    }

    #[inline(always)]
    pub fn hook(self) -> &'static Hook {
        // SAFETY: `new` put it there.
        unsafe { *self.frame.spare_word().cast() }
    }

    #[inline(always)]
    pub fn frame(self) -> Frame {
        self.frame
    }

    #[inline(always)]
    pub fn caller(self) -> Registers {
        self.frame.caller()
    }

    /// Where the argument itself is.
    #[inline(always)]
    pub fn place(self, slot: Slot) -> Option<*mut usize> {
        // SAFETY: the word is from this function's placement.
        self.form.word(slot).map(|word| unsafe { self.frame.word(word) })
    }

    #[inline(always)]
    pub fn has(self, slot: Slot) -> bool {
        self.form.word(slot).is_some()
    }

    /// The whole word, of which the upper half is garbage for an `int`.
    #[inline(always)]
    pub fn word(self, slot: Slot) -> Option<usize> {
        // SAFETY: `place` points into the frame.
        self.place(slot).map(|place| unsafe { *place })
    }

    /// Changes what the real function will be given.
    #[inline(always)]
    pub fn replace(self, slot: Slot, word: usize) {
        // SAFETY: `place` points into the frame, and a callee may write to its arguments.
        self.place(slot).inspect(|&place| unsafe { *place = word });
    }

    /// Each parameter's type, and where its value is.
    pub fn places(self) -> impl Iterator<Item = (Type, *const usize)> {
        self.hook().parameters.iter().map(move |&(ty, word)| {
            let is_by_address = ty == Type::UniqueId && CONVENTION.passes_large_by_address;
            // SAFETY: the words are from this function's placement.
            unsafe {
                let place = self.frame.word(word).cast_const();
                (ty, if is_by_address { *place as *const usize } else { place })
            }
        })
    }

    #[inline(always)]
    pub fn int(self, slot: Slot) -> Option<i32> {
        self.word(slot).map(|word| word as i32)
    }

    /// A count of the function's own width. A negative one, which the library refuses, is 0.
    #[inline(always)]
    pub fn count(self, slot: Slot) -> Option<u64> {
        let widen = |word| if self.form.large { word as i64 } else { i64::from(word as i32) };
        self.word(slot).map(|word| widen(word).max(0) as u64)
    }

    /// Element `index` of the array that the argument points to.
    ///
    /// # Safety
    /// The API must say that the array holds `T`s, that many, and is significant in this call.
    #[inline(always)]
    pub unsafe fn element<T: Copy>(self, slot: Slot, index: usize) -> Option<T> {
        let array = self.word(slot).filter(|&address| address != 0)? as *const T;
        // SAFETY: the caller's promise, and that of `new`.
        Some(unsafe { array.add(index).read_unaligned() })
    }

    /// Element `index` of an array of counts.
    ///
    /// # Safety
    /// As for [`Arguments::element`].
    pub unsafe fn count_in(self, slot: Slot, index: usize) -> Option<u64> {
        // SAFETY: the caller's promise. The table gives the width.
        let count = unsafe {
            match self.form.large {
                true => self.element::<i64>(slot, index),
                false => self.element::<i32>(slot, index).map(i64::from),
            }
        };
        count.map(|count| count.max(0) as u64)
    }
}
