//! 64-bit Arm, with its procedure call standard, AAPCS64.
//!
//! Jumps through a register use `x16`, which code that is guarded by branch targets accepts as a call.

use super::{Frame, Returned};
use crate::convention::Convention;
use crate::loader::dlsym::redirect;
use std::arch::{asm, naked_asm};

pub const CONVENTION: Convention = Convention::AARCH64;
/// What follows an entry point's call: `mov x9, x9`, which no compiler emits.
pub const ENTRY_POINT_CODE: &[u8] = &0xaa09_03e9_u32.to_le_bytes();
/// `mov x8, SYS_rt_sigreturn; svc 0`.
pub(super) const SIGNAL_RETURN_CODE: &[u8] = &0xd400_0001_d280_1168_u64.to_le_bytes();

/// The version that `dlsym` and `dlclose` have had on this processor from the start.
pub const GLIBC_BASE: &std::ffi::CStr = c"GLIBC_2.17";
/// Where glibc keeps the kernel's id for a thread, from what its `pthread_t` points to.
pub const ID_IN_PTHREAD: usize = 0xd0;

/// The body of an export. Its number goes in `x9`, which neither an argument nor the linker uses.
macro_rules! jump_with_number {
    ($number:literal, $enter:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov w9, {number}",
            "b {enter}",
            ".cfi_endproc",
            number = const $number,
            enter = sym $enter,
        )
    };
}
pub(super) use jump_with_number;

/// Builds the [`Frame`], and calls `$target` with it and the export's number.
macro_rules! build_frame {
    ($target:path $(, $after_call:literal)?) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "sub sp, sp, 96",
            ".cfi_def_cfa_offset 96",
            "stp x29, x30, [sp, 80]",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "add x29, sp, 80",
            "str x8, [sp, 8]",
            "stp x0, x1, [sp, 16]",
            "stp x2, x3, [sp, 32]",
            "stp x4, x5, [sp, 48]",
            "stp x6, x7, [sp, 64]",
            "add x0, sp, 8",
            "mov w1, w9",
            "bl {target}",
            $($after_call,)?
            "mov x9, x9",
            "ldp x29, x30, [sp, 80]",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "add sp, sp, 96",
            ".cfi_def_cfa_offset 0",
            "ret",
            ".cfi_endproc",
            target = sym $target,
        )
    };
}
pub(super) use build_frame;

/// Rust could not pass on `x8`, the place for a result.
#[unsafe(naked)]
pub(super) unsafe extern "C-unwind" fn forward_registers(frame: Frame, real: usize) -> Returned {
    naked_asm!(
        ".cfi_startproc",
        "mov x16, x1",
        "ldr x8, [x0]",
        "ldp x6, x7, [x0, 56]",
        "ldp x4, x5, [x0, 40]",
        "ldp x2, x3, [x0, 24]",
        "ldp x0, x1, [x0, 8]",
        "br x16",
        ".cfi_endproc",
    )
}

#[unsafe(naked)]
pub(super) unsafe extern "C-unwind" fn forward_with_stack(
    frame: Frame,
    real: usize,
    words: usize,
) -> Returned {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        // An odd number of words would leave the stack misaligned.
        "add x9, x2, 1",
        "and x9, x9, -2",
        "sub sp, sp, x9, lsl 3",
        "add x9, x0, {first_on_stack}",
        "2: subs x2, x2, 1",
        "ldr x10, [x9, x2, lsl 3]",
        "str x10, [sp, x2, lsl 3]",
        "b.ne 2b",
        "bl {forward_registers}",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        first_on_stack = const 8 * CONVENTION.first_stack_word(),
        forward_registers = sym forward_registers,
    )
}

/// Asks [`redirect`] for a function and a handle, and *jumps* there: glibc works out `RTLD_NEXT`
/// from the return address, which must stay the caller's.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym() {
    naked_asm!(
        ".cfi_startproc",
        "stp x1, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x30, -8",
        "mov x2, x30",
        "bl {redirect}",
        "mov x16, x0",
        "mov x0, x1",
        "ldp x1, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        redirect = sym redirect,
    )
}

/// Exports `$name`, which asks `$choose(number, return address)` for a function and jumps there.
macro_rules! detour {
    ($name:ident, $number:expr, $choose:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "stp x0, x1, [sp, -80]!",
                ".cfi_def_cfa_offset 80",
                "stp x2, x3, [sp, 16]",
                "stp x4, x5, [sp, 32]",
                "stp x6, x7, [sp, 48]",
                "stp x8, x30, [sp, 64]",
                ".cfi_offset x30, -8",
                "mov w0, {number}",
                "mov x1, x30",
                "bl {choose}",
                "mov x16, x0",
                "ldp x8, x30, [sp, 64]",
                ".cfi_restore x30",
                "ldp x6, x7, [sp, 48]",
                "ldp x4, x5, [sp, 32]",
                "ldp x2, x3, [sp, 16]",
                "ldp x0, x1, [sp], 80",
                ".cfi_def_cfa_offset 0",
                "br x16",
                ".cfi_endproc",
                number = const $number,
                choose = sym $choose,
            )
        }
    };
}
pub(crate) use detour;

/// Exports `$name`, which jumps to `$target` with its first four arguments, and `$number` as a fifth.
macro_rules! numbered {
    ($name:ident, $number:expr, $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "mov w4, {number}",
                "b {target}",
                ".cfi_endproc",
                number = const $number,
                target = sym $target,
            )
        }
    };
}
pub(crate) use numbered;

/// This thread's own word, which starts as 0 and can be read until the thread's very end.
#[inline(always)]
pub fn thread_word() -> usize {
    // SAFETY: it reads the word that the parent module defines.
    unsafe { place_of_thread_word().read_volatile() }
}

/// # Safety
/// The word must be what [`crate::thread`] expects to read.
pub unsafe fn set_thread_word(word: usize) {
    // SAFETY: it writes the word that the parent module defines.
    unsafe { place_of_thread_word().write_volatile(word) }
}

/// It is not pure: a user-level thread may come back from a call on another thread.
#[inline(always)]
fn place_of_thread_word() -> *mut usize {
    let place;
    // SAFETY: it adds the offset that the loader has filled in to the thread pointer.
    unsafe {
        asm!(
            "adrp {offset}, :gottprel:rankscope_thread_word",
            "ldr {offset}, [{offset}, :gottprel_lo12:rankscope_thread_word]",
            "mrs {place}, tpidr_el0",
            "add {place}, {place}, {offset}",
            offset = out(reg) _,
            place = out(reg) place,
            options(nostack, readonly, preserves_flags),
        );
    }
    place
}

/// Whether the call that returns to `pc` named its target, as opposed to using a pointer.
///
/// # Safety
/// `pc` must be a return address.
pub unsafe fn is_direct_call(pc: usize) -> bool {
    // SAFETY: code is readable, and a module's begins with its linkage table, which is longer.
    let [earlier @ .., call] = unsafe { *(pc as *const [u32; 8]).sub(1) };
    let (target, base) = (|it: u32| it & 31, |it: u32| it >> 5 & 31);
    let is_bl = call >> 26 == 0b10_0101;
    // Under `-fno-plt` it is `adrp`, `ldr` and `blr`, with other work in between.
    let mut earlier = earlier.into_iter().rev();
    let load = earlier.find(|&it| it >> 22 == 0b11_1110_0101 && target(it) == base(call));
    let is_adrp_for = |it: u32, load| it & 0x9f00_0000 == 0x9000_0000 && target(it) == base(load);
    is_bl || load.is_some_and(|load| earlier.any(|it| is_adrp_for(it, load)))
}

/// Which floating-point exceptions trap, how results are rounded, and the flags raised so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FloatState {
    control: u64,
    flags: u64,
}

impl FloatState {
    const DEFAULT: Self = Self { control: 0, flags: 0 };

    /// Loading the registers is slow, so the job's flags are left if the control is the default already.
    pub fn replace_with_default() -> Self {
        let before = Self::current();
        if before.control != Self::DEFAULT.control {
            Self::reset();
        }
        before
    }

    /// Also takes back any flag that was raised meanwhile.
    pub fn restore(self) {
        if Self::current() != self {
            self.load();
        }
    }

    pub fn reset() {
        Self::DEFAULT.load();
    }

    fn current() -> Self {
        let (control, flags);
        // SAFETY: it only reads two registers.
        unsafe {
            asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) flags, options(nostack));
        }
        Self { control, flags }
    }

    fn load(self) {
        let Self { control, flags } = self;
        // SAFETY: it is the state that Rust assumes, or the job's own on the way back to it.
        unsafe {
            asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) control, in(reg) flags, options(nostack));
        }
    }
}

/// Valgrind's answer. On a real processor these instructions do nothing, and it is 0.
pub fn valgrind_request(request: usize, [first, second]: [usize; 2]) -> usize {
    let (words, mut answer) = ([request, first, second, 0, 0, 0], 0);
    // SAFETY: the rotations add up to two whole turns, so no register but the answer's changes.
    unsafe {
        asm!(
            "ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(),
            inout("x3") answer,
            options(nostack),
        );
    }
    answer
}

/// The generic timer. Without the barrier, it may be read long before the code ahead of it has run.
#[inline(always)]
pub fn counter() -> u64 {
    let ticks;
    // SAFETY: Linux lets every process read it.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_job_gets_its_floating_point_state_back() {
        const INVALID: u64 = 1;
        const INEXACT: u64 = 0x10;
        const ROUNDING_UP: u64 = 1 << 22;
        for (control, flags) in [(0, 0), (0, INVALID), (ROUNDING_UP, INVALID)] {
            let jobs = FloatState { control, flags };
            jobs.load();
            let saved = FloatState::replace_with_default();
            let ours = FloatState::current();
            FloatState { flags: ours.flags | INEXACT, ..ours }.load();
            saved.restore();
            let afterwards = FloatState::current();
            FloatState::reset();
            assert_eq!((ours.control, afterwards), (0, jobs));
        }
    }

    #[test]
    fn a_call_by_name_is_told_from_one_through_a_pointer() {
        const NOP: u32 = 0xd503_201f;
        const BL: u32 = 0x9400_0010;
        const ADRP_X3: u32 = 0x9000_0083;
        const LDR_X3_FROM_X3: u32 = 0xf947_d063;
        const LDR_X3_FROM_X19: u32 = 0xf940_0e63;
        const BLR_X3: u32 = 0xd63f_0060;
        let is_direct = |end: &[u32]| {
            let code = [&[NOP; 8], end].concat();
            // SAFETY: it reads no more than the last eight instructions.
            unsafe { is_direct_call(code.as_ptr_range().end as usize) }
        };
        assert!(is_direct(&[BL]) && is_direct(&[ADRP_X3, LDR_X3_FROM_X3, NOP, BLR_X3]));
        assert!(!is_direct(&[BLR_X3]) && !is_direct(&[ADRP_X3, LDR_X3_FROM_X19, BLR_X3]));
    }
}
