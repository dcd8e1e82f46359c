//! The kinds of frame, in x86-64's instructions.

use rankscope_stacks::StartRegisters;
use std::arch::{asm, naked_asm};

#[inline(always)]
pub fn registers() -> StartRegisters {
    let (pc, sp, fp);
    // SAFETY: it only copies registers.
    unsafe {
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") pc, out("rcx") sp, out("rdx") fp);
    }
    StartRegisters { pc, sp, fp: Some(fp), link: None }
}

/// Defines a function that calls its argument between these instructions.
macro_rules! caller {
    ($(#[$doc:meta])* $name:ident: $($before:literal),*; $($after:literal),*) => {
        $(#[$doc])*
        #[unsafe(naked)]
        pub extern "C" fn $name(callee: extern "C" fn()) {
            naked_asm!($($before,)* "call rdi", $($after,)*)
        }
    };
}

caller! {
    /// It uses `rbp` for something else, as optimised code does.
    without_frame_pointer:
    ".cfi_startproc", "push rbp", ".cfi_def_cfa_offset 16", ".cfi_offset rbp, -16", "mov rbp, 7";
    "pop rbp", "ret", ".cfi_endproc"
}

caller! {
    with_frame_pointer:
    ".cfi_startproc", "push rbp", ".cfi_def_cfa_offset 16", ".cfi_offset rbp, -16",
    "mov rbp, rsp", ".cfi_def_cfa_register rbp", "sub rsp, 32";
    "leave", "ret", ".cfi_endproc"
}

caller! {
    /// What GCC emits for a function with an over-aligned variable and an array of variable length.
    realigned:
    ".cfi_startproc", "lea r10, [rsp + 8]", "and rsp, -64", "push qword ptr [r10 - 8]",
    "push rbp", "mov rbp, rsp", ".cfi_escape 0x10, 6, 2, 0x76, 0",
    "push r10", ".cfi_escape 0x0f, 3, 0x76, 0x78, 6", "sub rsp, 8";
    "mov r10, [rbp - 8]", "leave", "lea rsp, [r10 - 8]", "ret", ".cfi_endproc"
}

caller! {
    without_table: "push rbp", "mov rbp, rsp"; "pop rbp", "ret"
}

caller! {
    without_table_or_frame_pointer: "push rbp", "xor ebp, ebp"; "pop rbp", "ret"
}

caller! {
    /// Its table has an expression that jumps to itself.
    with_endless_table:
    ".cfi_startproc", "push rbp", ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff";
    "pop rbp", "ret", ".cfi_endproc"
}

/// That of the innermost function, which ends with its return address.
pub fn frame_size(_: StartRegisters, stack: &[u8], return_address: u64) -> usize {
    let words = stack.as_chunks().0;
    8 * words.iter().rposition(|word| *word == return_address.to_le_bytes()).unwrap() + 8
}
