//! The kinds of frame, in Arm's instructions.

use super::{capture, captured};
use rankscope_stacks::StartRegisters;
use std::arch::{asm, naked_asm};

#[inline(always)]
pub fn registers() -> StartRegisters {
    let (pc, sp, fp);
    // SAFETY: it only copies registers.
    unsafe {
        asm!("adr {}, .", "mov {}, sp", "mov {}, x29", out(reg) pc, out(reg) sp, out(reg) fp)
    };
    StartRegisters { pc, sp, fp: Some(fp), link: None }
}

/// That of the innermost function, whose caller's stack pointer is where that one's frame pointer points.
pub fn frame_size(start: StartRegisters, stack: &[u8], _: u64) -> usize {
    let saved = stack[(start.fp.unwrap() - start.sp) as usize..].first_chunk().unwrap();
    (u64::from_le_bytes(*saved) - start.sp) as usize
}

/// Defines a function that calls its argument between these instructions.
macro_rules! caller {
    ($(#[$doc:meta])* $name:ident: $($before:literal),*; $($after:literal),*) => {
        $(#[$doc])*
        #[unsafe(naked)]
        pub extern "C" fn $name(callee: extern "C" fn()) {
            naked_asm!($($before,)* "blr x0", $($after,)*)
        }
    };
}

caller! {
    /// It uses `x29` for something else.
    without_frame_pointer:
    ".cfi_startproc", "stp x29, x30, [sp, -32]!", ".cfi_def_cfa_offset 32", ".cfi_offset x29, -32",
    ".cfi_offset x30, -24", "mov x29, 7";
    "ldp x29, x30, [sp], 32", "ret", ".cfi_endproc"
}

caller! {
    with_frame_pointer:
    ".cfi_startproc", "stp x29, x30, [sp, -16]!", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
    "mov x29, sp", ".cfi_def_cfa x29, 16", "stp xzr, xzr, [sp, -16]!";
    "mov sp, x29", "ldp x29, x30, [sp], 16", "ret", ".cfi_endproc"
}

caller! {
    /// Its table gives the caller's stack pointer by an expression, as for scalable vectors.
    realigned:
    ".cfi_startproc", "stp x29, x30, [sp, -48]!", "mov x29, sp", ".cfi_escape 0x0f, 2, 0x8d, 48",
    ".cfi_offset x29, -48", ".cfi_offset x30, -40", "and sp, x29, -64";
    "mov sp, x29", "ldp x29, x30, [sp], 48", "ret", ".cfi_endproc"
}

caller! {
    /// As `-mbranch-protection` makes it.
    with_signed_return_address:
    ".cfi_startproc", "paciasp", ".cfi_negate_ra_state", "stp x29, x30, [sp, -16]!",
    ".cfi_def_cfa_offset 16", ".cfi_offset x29, -16", ".cfi_offset x30, -8", "mov x29, sp";
    "ldp x29, x30, [sp], 16", "autiasp", "ret", ".cfi_endproc"
}

caller! {
    without_table: "stp x29, x30, [sp, -48]!", "mov x29, sp"; "ldp x29, x30, [sp], 48", "ret"
}

caller! {
    without_table_or_frame_pointer:
    "stp x29, x30, [sp, -16]!", "mov x29, 0"; "ldp x29, x30, [sp], 16", "ret"
}

caller! {
    /// Its table has an expression that jumps to itself.
    with_endless_table:
    ".cfi_startproc", "stp x29, x30, [sp, -16]!", "mov x29, 7", ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff";
    "ldp x29, x30, [sp], 16", "ret", ".cfi_endproc"
}

#[unsafe(naked)]
extern "C" fn leaf() {
    naked_asm!(".cfi_startproc", "ret", ".cfi_endproc")
}

#[test]
fn it_passes_a_signed_return_address() {
    captured(|| with_signed_return_address(capture)).assert_is_unwound_as_by_glibc();
}

#[test]
fn a_leaf_returns_by_the_link_register_or_else_its_caller_is_passed_over() {
    let mut capture = captured(|| with_signed_return_address(capture));
    let call = capture.begin_in_caller();
    capture.start.pc = leaf as *const () as u64;
    capture.assert_is_unwound_as_by_glibc();
    capture.start.link = Some(call);
    capture.expected.insert(0, call);
    capture.assert_is_unwound_as_by_glibc();
}
