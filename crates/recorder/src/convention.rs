//! Where a call's arguments lie in a frame, on each processor. The build script shares this file.
//!
//! A frame is the saved registers, the saved frame pointer, the return address, and the arguments on the stack.

use rankscope_format::functions::{Function, Type};

pub struct Convention {
    pub saved_registers: usize,
    /// The first of them carries only the place for a result. Otherwise that is an argument like any other.
    has_result_register: bool,
    /// A structure of over two words is passed as the address of a copy, and not on the stack.
    pub passes_large_by_address: bool,
    /// Once an argument has gone on the stack, no later one takes a register that was left over.
    keeps_order: bool,
}

// Each build uses one.
#[allow(dead_code)]
impl Convention {
    pub const X86_64: Self = Self {
        saved_registers: 6,
        has_result_register: false,
        passes_large_by_address: false,
        keeps_order: false,
    };
    /// `x8`, and then `x0` to `x7`.
    pub const AARCH64: Self = Self {
        saved_registers: 9,
        has_result_register: true,
        passes_large_by_address: true,
        keeps_order: true,
    };
}

impl Convention {
    pub const fn first_stack_word(&self) -> usize {
        self.saved_registers + 2
    }

    /// Of a function's first parameter, which is the place for its result if it `returns_object`.
    pub const fn first_word(&self, returns_object: bool) -> usize {
        (self.has_result_register && !returns_object) as usize
    }

    /// Each parameter's type and first word, and how many words there are on the stack.
    pub fn place(&self, function: &Function) -> (Vec<(Type, usize)>, usize) {
        let (mut register, mut on_stack) = (self.first_word(function.returns_object()), 0);
        let place = |ty| {
            let words = match ty {
                Type::UniqueId if !self.passes_large_by_address => 16,
                Type::Team => 2,
                _ => 1,
            };
            let fits =
                register + words <= self.saved_registers && !(self.keeps_order && on_stack > 0);
            let (used, first) =
                if fits { (&mut register, 0) } else { (&mut on_stack, self.first_stack_word()) };
            *used += words;
            (ty, first + *used - words)
        };
        (function.parameters().map(|parameter| parameter.ty).map(place).collect(), on_stack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(convention: Convention, name: &str) -> (Vec<usize>, usize) {
        let (places, on_stack) =
            convention.place(rankscope_format::functions::named(name).unwrap());
        (places.into_iter().map(|(_, word)| word).collect(), on_stack)
    }

    #[test]
    fn an_id_is_on_the_stack_or_behind_a_pointer() {
        assert_eq!(words(Convention::X86_64, "ncclCommInitRank"), (vec![0, 1, 8, 2], 16));
        assert_eq!(words(Convention::AARCH64, "ncclCommInitRank"), (vec![1, 2, 3, 4], 0));
    }

    #[test]
    fn only_an_object_that_is_returned_takes_the_result_register() {
        assert_eq!(words(Convention::AARCH64, "gloo:barrier"), (vec![0, 1, 2], 0));
        assert_eq!(words(Convention::AARCH64, "gloo:collective"), (vec![1, 2], 0));
        assert_eq!(words(Convention::AARCH64, "MPI_Buffer_iflush"), (vec![1], 0));
    }
}
