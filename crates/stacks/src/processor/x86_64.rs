//! What is particular to x86-64.

use crate::tables::FrameKind;
use crate::{Rule, StartRegisters};
use gimli::{Register, X86_64};
use perf_event_open_sys::bindings::{PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP};

pub const FRAME_POINTER: Register = X86_64::RBP;
pub const STACK_POINTER: Register = X86_64::RSP;
pub const RETURN_ADDRESS: Register = X86_64::RA;

/// Whether the saved frame pointer and the return address are the first words that a function pushes.
pub const FRAME_RECORD_COMES_FIRST: bool = true;
/// The bytes of the longest call.
pub const CALL_SIZE: usize = 7;
/// glibc's code for the return from a signal has a table, which says what it is.
pub const SIGNAL_RETURN_WITHOUT_TABLE: Option<&[u8]> = None;
/// A sample has them in this order.
pub const SAMPLED_REGISTERS: u64 =
    1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP;

pub fn of_sample(registers: &[u64]) -> Option<StartRegisters> {
    let &[fp, sp, pc] = registers else { return None };
    Some(StartRegisters { pc, sp, fp: Some(fp), link: None })
}

pub fn of_stopped_thread(registers: &libc::user_regs_struct) -> StartRegisters {
    StartRegisters { pc: registers.rip, sp: registers.rsp, fp: Some(registers.rbp), link: None }
}

/// `word` reads the `ucontext_t` that the kernel has put on the stack, by offset.
pub fn before_signal(word: impl Fn(u64) -> Option<u64>) -> Option<StartRegisters> {
    Some(StartRegisters { pc: word(168)?, sp: word(160)?, fp: word(120), link: None })
}

#[inline]
pub fn without_signature(return_address: u64) -> u64 {
    return_address
}

/// `call offset`, or `call` through a register or memory, which takes 2 to 7 bytes.
pub fn ends_in_call(code: &[u8]) -> bool {
    code.get(2) == Some(&0xe8)
        || code.windows(2).any(|pair| pair[0] == 0xff && pair[1] & 0x38 == 0x10)
}

/// How much of the stack a function's prologue reserves below its frame pointer.
pub fn reserved_by(prologue: &[u8]) -> u32 {
    let reserved = (0..prologue.len()).find_map(|at| match prologue[at..] {
        // `sub rsp, N`, and `add rsp, -128`.
        [0x48, 0x83, 0xec, bytes @ ..0x80, ..] | [0x48, 0x83, 0xc4, bytes @ 0x80, ..] => {
            Some(bytes.into())
        }
        [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    });
    reserved.unwrap_or(0)
}

/// For a table that gives the caller's stack pointer by this expression.
pub fn frame_with_expression(expression: &[u8]) -> FrameKind {
    const FROM_FRAME_POINTER: u8 = gimli::DW_OP_breg6.0;
    const FROM_STACK_POINTER: u8 = gimli::DW_OP_breg7.0;
    const LOAD: u8 = gimli::DW_OP_deref.0;
    match *expression {
        // The offset is a signed number of 7 bits.
        [FROM_FRAME_POINTER, offset, LOAD] => {
            FrameKind::Realigned(i32::from((offset << 1) as i8 >> 1))
        }
        // A stub in the procedure linkage table.
        [FROM_STACK_POINTER, 8, ..] => FrameKind::Plain(Rule {
            from_frame_pointer: false,
            offset: 8,
            saved_frame_pointer: None,
            saved_return_address: Some(-8),
        }),
        _ => FrameKind::Unknown,
    }
}
