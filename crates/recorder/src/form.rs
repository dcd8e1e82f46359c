//! What a hook needs to know of a function's row, and where its arguments lie in a frame.
//!
//! The build script shares this file. It writes out the forms of the most frequent calls as
//! constants, and the compiler then folds the one general hook into a short one for each.

use rankscope_format::functions::{Api, Function, Mode, Role, Slot, Type};

/// A frame is the argument registers, the saved frame pointer, the return address, and the
/// arguments on the stack. This is x86-64's System V convention, for functions without floats.
const REGISTER_WORDS: usize = 6;
pub const FIRST_STACK_WORD: usize = 8;

const ABSENT: u8 = u8::MAX;

#[derive(Debug, PartialEq)]
pub struct Form {
    pub api: Api,
    pub role: Role,
    pub mode: Mode,
    pub large: bool,
    pub returns_code: bool,
    pub stack_words: usize,
    pub words: [u8; Slot::COUNT],
}

impl Form {
    pub fn of(function: &Function) -> Self {
        let (places, stack_words) = place_parameters(function);
        let mut words = [ABSENT; Slot::COUNT];
        for (parameter, (_, word)) in function.parameters().zip(places) {
            parameter.slot.inspect(|&slot| words[slot as usize] = word as u8);
        }
        // Where a function has one count or one type, it describes both directions.
        for pair in [[Slot::SendCount, Slot::RecvCount], [Slot::SendType, Slot::RecvType]] {
            let either = words[pair[0] as usize].min(words[pair[1] as usize]);
            for slot in pair {
                if words[slot as usize] == ABSENT {
                    words[slot as usize] = either;
                }
            }
        }
        let &Function { api, role, mode, large, returns_code, .. } = function;
        Self { api, role, mode, large, returns_code, stack_words, words }
    }

    #[inline(always)]
    pub fn word(&self, slot: Slot) -> Option<usize> {
        Some(self.words[slot as usize]).filter(|&word| word != ABSENT).map(usize::from)
    }
}

/// Each parameter's type and first word, and how many words there are on the stack.
pub fn place_parameters(function: &Function) -> (Vec<(Type, usize)>, usize) {
    let (mut in_registers, mut on_stack) = (0, 0);
    let place = |ty| {
        let words = match ty {
            Type::UniqueId => 16,
            Type::Team => 2,
            _ => 1,
        };
        let (used, first) = match in_registers + words <= REGISTER_WORDS {
            true => (&mut in_registers, 0),
            false => (&mut on_stack, FIRST_STACK_WORD),
        };
        *used += words;
        (ty, first + *used - words)
    };
    (function.parameters().map(|parameter| parameter.ty).map(place).collect(), on_stack)
}
