//! How to find a function's caller, given the two registers that nearly all code needs.

use gimli::{CfaRule, RegisterRule, UnwindTableRow, X86_64};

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
}

impl Rule {
    pub(crate) const BY_FRAME_POINTER: Self =
        Self { from_frame_pointer: true, offset: 16, saved_frame_pointer: Some(-16) };
    pub(crate) const AT_ENTRY: Self =
        Self { from_frame_pointer: false, offset: 8, saved_frame_pointer: None };

    /// None where the row needs other registers, or an expression.
    pub fn of(row: &UnwindTableRow<usize>) -> Option<Self> {
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved_frame_pointer = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::SameValue) => None,
            Some(RegisterRule::Offset(offset)) => Some(offset.try_into().ok()?),
            Some(_) => return None,
        };
        let from_frame_pointer = register == X86_64::RBP;
        let rule =
            Self { from_frame_pointer, offset: offset.try_into().ok()?, saved_frame_pointer };
        (from_frame_pointer || register == X86_64::RSP).then_some(rule)
    }

    /// `word` is given an address and the caller's stack pointer, and reads the stack.
    #[inline]
    pub fn step(
        self,
        frame: Registers,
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
        Some(Registers { pc: word(sp.wrapping_sub(8), sp)?, sp, fp })
    }
}
