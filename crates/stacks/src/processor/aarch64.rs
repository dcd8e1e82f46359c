//! What is particular to 64-bit Arm.

use crate::StartRegisters;
use crate::tables::FrameKind;
use gimli::{AArch64, Register};
use perf_event_open_sys::bindings::{
    PERF_REG_ARM64_LR, PERF_REG_ARM64_PC, PERF_REG_ARM64_SP, PERF_REG_ARM64_X29,
};

pub const FRAME_POINTER: Register = AArch64::X29;
pub const STACK_POINTER: Register = AArch64::SP;
pub const RETURN_ADDRESS: Register = AArch64::X30;

/// GCC puts the saved frame pointer and the return address below a function's variables.
pub const FRAME_RECORD_COMES_FIRST: bool = false;
pub const CALL_SIZE: usize = 4;
/// The kernel's `mov x8, SYS_rt_sigreturn; svc 0`.
pub const SIGNAL_RETURN_WITHOUT_TABLE: Option<&[u8]> =
    Some(&0xd400_0001_d280_1168_u64.to_le_bytes());
/// A sample has them in this order.
pub const SAMPLED_REGISTERS: u64 = 1 << PERF_REG_ARM64_X29
    | 1 << PERF_REG_ARM64_LR
    | 1 << PERF_REG_ARM64_SP
    | 1 << PERF_REG_ARM64_PC;

pub fn of_sample(registers: &[u64]) -> Option<StartRegisters> {
    let &[fp, link, sp, pc] = registers else { return None };
    Some(StartRegisters { pc, sp, fp: Some(fp), link: Some(link) })
}

pub fn of_stopped_thread(registers: &libc::user_regs_struct) -> StartRegisters {
    let [.., fp, link] = registers.regs.map(Some);
    StartRegisters { pc: registers.pc, sp: registers.sp, fp, link }
}

/// `word` reads the `siginfo_t` and `ucontext_t` that the kernel has put on the stack, by offset.
pub fn before_signal(word: impl Fn(u64) -> Option<u64>) -> Option<StartRegisters> {
    const X0: u64 = 128 + 184;
    let [fp, link, sp, pc] = [29, 30, 31, 32].map(|register| word(X0 + 8 * register));
    Some(StartRegisters { pc: pc?, sp: sp?, fp, link })
}

/// Pointer authentication signs it in the bits that addresses do not use.
#[inline]
pub fn without_signature(return_address: u64) -> u64 {
    return_address & ((1 << 48) - 1)
}

/// `bl`, or `blr`.
pub fn ends_in_call(code: &[u8]) -> bool {
    let last = code.last_chunk().map(|bytes| u32::from_le_bytes(*bytes));
    last.is_some_and(|it| it >> 26 == 0b10_0101 || it & 0xffff_fc1f == 0xd63f_0000)
}

/// Only a function whose frame grows as it runs is unwound by its frame pointer, so no prologue tells.
pub fn reserved_by(_: &[u8]) -> u32 {
    0
}

/// Compilers use an expression for a frame with scalable vectors, whose size only the processor knows.
pub fn frame_with_expression(_: &[u8]) -> FrameKind {
    FrameKind::Linked
}
