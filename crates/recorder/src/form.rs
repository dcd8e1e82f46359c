//! What a hook needs to know of a function's row, and where its arguments lie in a frame.
//!
//! The build script shares this file. It writes out the forms of the most frequent calls as
//! constants, and the compiler then folds the one general hook into a short one for each.

use crate::convention::Convention;
use rankscope_format::functions::{Api, Function, Mode, Role, Slot};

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
    pub fn of(function: &Function, convention: &Convention) -> Self {
        let (places, stack_words) = convention.place(function);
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
