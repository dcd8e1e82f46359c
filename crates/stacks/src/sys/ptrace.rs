//! Stops another process's thread for a moment.

use crate::{StartRegisters, processor};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};
use std::{io, thread};

/// A thread inside the kernel stops only once it comes out.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);

/// The thread gets no signal. It goes on when this returns, or if the caller dies.
pub fn while_stopped<T: Send>(
    id: u32,
    inspect: impl FnOnce(StartRegisters) -> T + Send,
) -> io::Result<T> {
    // A tracer that ends lets go of a thread that has not stopped yet, which nothing else can do.
    thread::scope(|scope| scope.spawn(|| trace(id as i32, inspect)).join())
        .expect("inspecting does not panic")
}

fn trace<T>(id: i32, inspect: impl FnOnce(StartRegisters) -> T) -> io::Result<T> {
    let request = |request, kind: usize, data: usize| {
        // SAFETY: `data` is a number, or points to what the request writes.
        match unsafe { libc::ptrace(request, id, kind, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    };
    request(libc::PTRACE_SEIZE, 0, 0)?;
    request(libc::PTRACE_INTERRUPT, 0, 0)?;
    let (mut status, began) = (0, Instant::now());
    // SAFETY: the status is valid for the write.
    while unsafe { libc::waitpid(id, &mut status, libc::__WALL | libc::WNOHANG) } != id {
        if began.elapsed() > STOP_TIMEOUT {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "it is busy inside the kernel"));
        }
        thread::sleep(Duration::from_micros(100));
    }
    let mut registers = MaybeUninit::<libc::user_regs_struct>::zeroed();
    let mut place =
        libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len: size_of_val(&registers) };
    let read = request(libc::PTRACE_GETREGSET, libc::NT_PRSTATUS as usize, &raw mut place as usize);
    // SAFETY: they were zeroed, and any numbers are valid.
    let result = read
        .map(|()| inspect(processor::of_stopped_thread(unsafe { registers.assume_init_ref() })));
    // It may have stopped for a signal of its own, which it must still get.
    let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
    request(libc::PTRACE_DETACH, 0, signal as usize).and(result)
}
