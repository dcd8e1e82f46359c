//! How to find a function's caller, given the two registers that nearly all code needs.

use crate::processor::{self, FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use gimli::{CfaRule, RegisterRule, UnwindTableRow};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    /// The caller's stack pointer is this far above the frame pointer, or else the stack pointer.
    pub(crate) from_frame_pointer: bool,
    pub(crate) offset: i32,
    /// Where the caller's frame pointer was saved, from the caller's stack pointer.
    pub(crate) saved_frame_pointer: Option<i32>,
    /// The same for the return address. None while that is still in the link register.
    pub(crate) saved_return_address: Option<i32>,
}

impl Rule {
    pub(crate) const BY_FRAME_POINTER: Self = Self {
        from_frame_pointer: true,
        offset: 16,
        saved_frame_pointer: Some(-16),
        saved_return_address: Some(-8),
    };

    /// None for a thread's first function, and where the row needs other registers or an expression.
    pub fn of(row: &UnwindTableRow<usize>) -> Option<Self> {
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(None),
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok().map(Some),
            Some(_) => None,
        };
        let rule = Self {
            from_frame_pointer: register == FRAME_POINTER,
            offset: offset.try_into().ok()?,
            saved_frame_pointer: saved(FRAME_POINTER)?,
            saved_return_address: saved(RETURN_ADDRESS)?,
        };
        (rule.from_frame_pointer || register == STACK_POINTER).then_some(rule)
    }

    /// For a frame whose stack pointer is not known. Its frame pointer points at the one that it saved.
    pub(crate) fn without_stack_pointer(self) -> Option<Self> {
        Some(Self {
            from_frame_pointer: true,
            offset: self.saved_frame_pointer?.checked_neg()?,
            ..self
        })
    }

    /// `link` is the link register, where there is one and it is known.
    /// `word` is given an address and the caller's stack pointer, and reads the stack.
    #[inline]
    pub fn step(
        self,
        frame: Registers,
        link: Option<u64>,
        word: impl Fn(u64, u64) -> Option<u64>,
    ) -> Option<Registers> {
        let base = if self.from_frame_pointer { frame.fp } else { frame.sp };
        let sp = base.wrapping_add_signed(self.offset.into());
        let saved = |offset: i32| {
            let address = sp.wrapping_add_signed(offset.into());
            // An epilogue's table may still name the place that it has just popped.
            if address < frame.sp { Some(frame.fp) } else { word(address, sp) }
        };
        let fp = self.saved_frame_pointer.map_or(Some(frame.fp), saved)?;
        let pc = self
            .saved_return_address
            .map_or(link, |at| word(sp.wrapping_add_signed(at.into()), sp))?;
        Some(Registers { pc: processor::without_signature(pc), sp, fp })
    }
}
