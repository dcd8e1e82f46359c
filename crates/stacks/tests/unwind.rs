//! Unwinds this thread's real stack through each kind of frame, and compares it with glibc's answer.

use rankscope_stacks::{AddressSpace, Stack, StartRegisters};
use std::arch::{asm, naked_asm};
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr;

struct Capture {
    start: StartRegisters,
    bytes: Vec<u8>,
    /// What `backtrace` gave, from the caller of `capture` on.
    expected: Vec<u64>,
}

thread_local!(static CAPTURE: RefCell<Option<Capture>> = const { RefCell::new(None) });

fn own_space() -> AddressSpace {
    AddressSpace::new("/proc/thread-self")
}

#[inline(always)]
fn copy_stack(expected: Vec<u64>) {
    let (pc, sp, fp);
    // SAFETY: it only copies registers.
    unsafe {
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") pc, out("rcx") sp, out("rdx") fp);
    }
    let start = StartRegisters { pc, sp, fp: Some(fp) };
    CAPTURE.set(Some(Capture { start, bytes: own_space().read(sp, 64 << 10), expected }));
}

#[inline(never)]
extern "C" fn capture() {
    let mut addresses = [ptr::null_mut(); 128];
    // SAFETY: the array has that many places.
    let count = unsafe { libc::backtrace(addresses.as_mut_ptr(), addresses.len() as c_int) };
    copy_stack(addresses[1..count as usize].iter().map(|&address| address as u64).collect());
}

/// For tables on which glibc's unwinder would give up or never return.
#[inline(never)]
extern "C" fn capture_without_glibc() {
    copy_stack(Vec::new());
}

fn captured(run: impl FnOnce()) -> Capture {
    run();
    CAPTURE.take().expect("the stack was captured")
}

impl Capture {
    fn unwind(&self) -> Stack {
        own_space().unwind(self.start, &self.bytes)
    }

    fn assert_is_unwound_as_by_glibc(&self) {
        let stack = self.unwind();
        assert!(stack.is_complete, "{stack:x?}");
        assert_eq!(stack.addresses[1..], self.expected);
    }
}

/// Defines a function that calls its argument between these instructions.
macro_rules! caller {
    ($(#[$doc:meta])* $name:ident: $($before:literal),*; $($after:literal),*) => {
        $(#[$doc])*
        #[unsafe(naked)]
        extern "C" fn $name(callee: extern "C" fn()) {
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

fn in_qsort() -> Capture {
    extern "C" fn compare(_: *const c_void, _: *const c_void) -> c_int {
        without_frame_pointer(capture);
        0
    }
    let mut bytes = [0u8; 2];
    // SAFETY: the array has two elements of one byte.
    captured(|| unsafe { libc::qsort(bytes.as_mut_ptr().cast(), 2, 1, Some(compare)) })
}

fn in_signal_handler() -> Capture {
    extern "C" fn handler(_: c_int) {
        without_frame_pointer(capture);
        // A tail call would leave no frame.
        std::hint::black_box(());
    }
    // SAFETY: the handler interrupts only `raise`, so it may allocate.
    captured(|| unsafe {
        libc::signal(libc::SIGUSR1, handler as *const () as usize);
        libc::raise(libc::SIGUSR1);
    })
}

#[test]
fn it_passes_frames_without_frame_pointers() {
    captured(|| without_frame_pointer(capture)).assert_is_unwound_as_by_glibc();
}

#[test]
fn it_passes_through_libc() {
    in_qsort().assert_is_unwound_as_by_glibc();
}

#[test]
fn it_passes_a_frame_that_realigns_the_stack() {
    captured(|| realigned(capture)).assert_is_unwound_as_by_glibc();
}

#[test]
fn it_passes_a_signal_frame() {
    let mut capture = in_signal_handler();
    // After two frames and the trampoline comes the interrupted instruction, which is no call.
    capture.expected[3] += 1;
    capture.assert_is_unwound_as_by_glibc();
}

#[test]
fn it_finds_the_frame_pointer_of_a_sleeping_thread() {
    let mut capture = captured(|| with_frame_pointer(capture));
    // Begin in `with_frame_pointer`, so that no callee has saved the register.
    let pc = capture.expected.remove(0);
    let words = capture.bytes.as_chunks().0;
    let offset = 8 * words.iter().rposition(|word| *word == pc.to_le_bytes()).unwrap() + 8;
    capture.bytes.drain(..offset);
    capture.start = StartRegisters { pc, sp: capture.start.sp + offset as u64, fp: None };
    capture.assert_is_unwound_as_by_glibc();
}

#[test]
fn without_a_table_it_follows_the_frame_pointer() {
    assert!(captured(|| without_table(capture_without_glibc)).unwind().is_complete);
}

#[test]
fn a_frame_that_cannot_be_passed_cuts_the_stack() {
    for caller in [without_table_or_frame_pointer, with_endless_table] {
        let stack = captured(|| caller(capture_without_glibc)).unwind();
        assert_eq!((stack.addresses.len(), stack.is_complete), (2, false));
    }
}

#[test]
fn a_short_copy_gives_the_innermost_frames() {
    let (capture, mut space) = (in_signal_handler(), own_space());
    let all = capture.unwind().addresses;
    for length in (0..capture.bytes.len()).step_by(20) {
        let stack = space.unwind(capture.start, &capture.bytes[..length]);
        assert!(all.starts_with(&stack.addresses));
        assert_eq!(stack.is_complete, stack.addresses == all);
    }
}

#[test]
fn it_survives_garbage() {
    // Real addresses lead it into each kind of frame, and the extremes into overflows.
    let captures = [in_signal_handler(), captured(|| realigned(capture))];
    let mut words = vec![0, 1, u64::MAX, u64::MAX - 64, 1 << 63];
    words.extend(captures.iter().flat_map(|capture| &capture.expected[..4]));
    let (mut space, mut seed) = (own_space(), 1u64);
    let mut random = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        seed >> 33
    };
    for _ in 0..20_000 {
        let sp = [0, 1 << 20, u64::MAX - 128][random() as usize % 3];
        let mut word = || match words.get(random() as usize % (words.len() * 3 / 2)) {
            Some(&word) => word,
            None => sp.wrapping_add(random() % 64 * 8),
        };
        let fp = Some(word()).filter(|&fp| fp != 1);
        let start = StartRegisters { pc: word().wrapping_sub(1), sp, fp };
        let bytes = Vec::from_iter((0..64).flat_map(|_| word().to_le_bytes()));
        assert!(space.unwind(start, &bytes).addresses.len() <= 512);
    }
}
