//! x86-64, with its System V calling convention.

use super::{Frame, Returned};
use crate::convention::Convention;
use crate::loader::dlsym::redirect;
use std::arch::x86_64::_rdtsc;
use std::arch::{asm, naked_asm};

pub const CONVENTION: Convention = Convention::X86_64;
/// What follows an entry point's call: `leave; ret`.
pub const ENTRY_POINT_CODE: &[u8] = &[0xc9, 0xc3];
/// `mov rax, SYS_rt_sigreturn; syscall`.
pub(super) const SIGNAL_RETURN_CODE: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The version that `dlsym` and `dlclose` have had on this processor from the start.
pub const GLIBC_BASE: &std::ffi::CStr = c"GLIBC_2.2.5";
/// Where glibc keeps the kernel's id for a thread, from what its `pthread_t` points to.
pub const ID_IN_PTHREAD: usize = 0x2d0;

/// The body of an export. Its number goes in `r11`, which carries no argument.
macro_rules! jump_with_number {
    ($number:literal, $enter:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov r11d, {number}",
            "jmp {enter}",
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
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "push r9",
            "push r8",
            "push rcx",
            "push rdx",
            "push rsi",
            "push rdi",
            "mov rdi, rsp",
            "sub rsp, 16",
            "mov esi, r11d",
            "call {target}",
            $($after_call,)?
            "leave",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
            target = sym $target,
        )
    };
}
pub(super) use build_frame;

/// # Safety
/// As for [`Frame::forward`].
#[inline(always)]
pub(super) unsafe fn forward_registers(frame: Frame, real: usize) -> Returned {
    type Function =
        unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> Returned;
    // SAFETY: the callee gets the words that it was sent. It ignores surplus registers.
    unsafe {
        let [a, b, c, d, e, f] = *frame.0.cast();
        std::mem::transmute::<usize, Function>(real)(a, b, c, d, e, f)
    }
}

#[unsafe(naked)]
pub(super) unsafe extern "C-unwind" fn forward_with_stack(
    frame: Frame,
    real: usize,
    words: usize,
) -> Returned {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        // An odd number of words would leave the stack misaligned.
        "test dl, 1",
        "jz 2f",
        "push rax",
        "2: push qword ptr [rdi + 8 * rdx + {last_before_stack}]",
        "dec rdx",
        "jnz 2b",
        "mov r11, rsi",
        "mov r9, [rdi + 40]",
        "mov r8, [rdi + 32]",
        "mov rcx, [rdi + 24]",
        "mov rdx, [rdi + 16]",
        "mov rsi, [rdi + 8]",
        "mov rdi, [rdi]",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        last_before_stack = const 8 * (CONVENTION.first_stack_word() - 1),
    )
}

/// Asks [`redirect`] for a function and a handle, and *jumps* there: glibc works out `RTLD_NEXT`
/// from the return address, which must stay the caller's.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym() {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "push rsi",
        ".cfi_adjust_cfa_offset 8",
        "call {redirect}",
        "pop rsi",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rdx",
        "jmp rax",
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
                // The seventh keeps the stack aligned.
                ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "mov edi, {number}",
                "mov rsi, [rsp + 56]",
                "call {choose}",
                "mov r11, rax",
                ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp r11",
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
                "mov r8d, {number}",
                "jmp {target}",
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
    let word;
    // SAFETY: it reads the word that the parent module defines.
    unsafe {
        asm!(
            "mov {word}, [rip + rankscope_thread_word@GOTTPOFF]",
            "mov {word}, fs:[{word}]",
            word = out(reg) word,
            options(nostack, readonly, preserves_flags),
        );
    }
    word
}

/// # Safety
/// The word must be what [`crate::thread`] expects to read.
pub unsafe fn set_thread_word(word: usize) {
    // SAFETY: it writes the word that the parent module defines.
    unsafe {
        asm!(
            "mov {offset}, [rip + rankscope_thread_word@GOTTPOFF]",
            "mov fs:[{offset}], {word}",
            offset = out(reg) _,
            word = in(reg) word,
            options(nostack, preserves_flags),
        );
    }
}

/// Whether the call that returns to `pc` named its target, as opposed to using a pointer.
///
/// # Safety
/// `pc` must be a return address.
pub unsafe fn is_direct_call(pc: usize) -> bool {
    // SAFETY: code is readable, and a module's never starts with a call.
    let before = unsafe { *((pc - 6) as *const [u8; 2]) };
    // `call [rip + offset]` and `call offset`.
    matches!(before, [0xff, 0x15] | [_, 0xe8])
}

/// Which floating-point exceptions trap, how results are rounded, and the flags raised so far.
#[derive(Clone, Copy)]
pub struct FloatState(u32);

impl FloatState {
    const DEFAULT: Self = Self(0x1f80);
    /// These bits only say which exceptions have happened. All the others control the processor.
    const FLAGS: u32 = 0x3f;

    /// Covers `float` and `double`, which are all that our own code uses. Loading the register is
    /// slow, so the job's flags are left in it if the control bits are the default already.
    pub fn replace_with_default() -> Self {
        let before = Self::current();
        if before.0 & !Self::FLAGS != Self::DEFAULT.0 {
            Self::DEFAULT.load();
        }
        before
    }

    /// Also takes back any flag that was raised meanwhile.
    pub fn restore(self) {
        if Self::current().0 != self.0 {
            self.load();
        }
    }

    fn current() -> Self {
        let mut bits = 0;
        // SAFETY: it writes four bytes.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut bits, options(nostack, preserves_flags)) };
        Self(bits)
    }

    fn load(self) {
        // SAFETY: it is the state that Rust assumes, or the job's own on the way back to it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &self.0, options(nostack, readonly)) };
    }

    /// Also covers `long double`, and cannot be undone.
    pub fn reset() {
        Self::DEFAULT.load();
        // SAFETY: the x87's registers are empty between calls.
        unsafe { asm!("fninit", clobber_abi("C"), options(nostack, nomem)) };
    }
}

/// Valgrind's answer. On a real processor these instructions do nothing, and it is 0.
pub fn valgrind_request(request: usize, [first, second]: [usize; 2]) -> usize {
    let (words, mut answer) = ([request, first, second, 0, 0, 0], 0);
    // SAFETY: the rotations add up to two whole turns, so no register but the answer's changes.
    unsafe {
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 processor has it.
    unsafe { _rdtsc() }
}

#[cfg(test)]
mod tests {
    use super::FloatState;

    #[test]
    fn the_job_gets_its_floating_point_state_back() {
        const INVALID: u32 = 1;
        const INEXACT: u32 = 0x20;
        const ROUNDING_UP_WITH_TRAPS: u32 = 0x4100;
        let default = FloatState::DEFAULT.0;
        for jobs in [default, default | INVALID, ROUNDING_UP_WITH_TRAPS | INVALID] {
            for raised in [0, INEXACT] {
                FloatState(jobs).load();
                let saved = FloatState::replace_with_default();
                let ours = FloatState::current().0;
                FloatState(ours | raised).load();
                saved.restore();
                let afterwards = FloatState::current().0;
                FloatState::DEFAULT.load();
                assert_eq!((ours & !FloatState::FLAGS, afterwards), (default, jobs));
            }
        }
    }
}
