//! Unwinds this thread's real stack through each kind of frame, and compares it with glibc's answer.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;

use processor::*;
use rankscope_stacks::{AddressSpace, Stack, StartRegisters};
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
    AddressSpace::new("/proc/self")
}

#[inline(always)]
fn copy_stack(expected: Vec<u64>) {
    let start = registers();
    CAPTURE.set(Some(Capture { start, bytes: own_space().read(start.sp, 64 << 10), expected }));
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

    /// Leaves out the frame of `capture`, and the registers that a sleeping thread does not show.
    /// Returns the address of its call.
    fn begin_in_caller(&mut self) -> u64 {
        let pc = self.expected.remove(0);
        let size = frame_size(self.start, &self.bytes, pc);
        self.bytes.drain(..size);
        self.start = StartRegisters { pc, sp: self.start.sp + size as u64, fp: None, link: None };
        pc
    }

    fn assert_is_unwound_as_by_glibc(&self) {
        let stack = self.unwind();
        assert!(stack.is_complete, "{stack:x?}");
        assert_eq!(stack.addresses[1..], self.expected);
    }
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
    // So that no callee has saved the register.
    capture.begin_in_caller();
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
        let start = StartRegisters { pc: word().wrapping_sub(1), sp, fp, link: fp.map(|_| word()) };
        let bytes = Vec::from_iter((0..64).flat_map(|_| word().to_le_bytes()));
        assert!(space.unwind(start, &bytes).addresses.len() <= 512);
    }
}
