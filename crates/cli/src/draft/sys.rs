//! Puts off the signals that end a process, until a thread has tidied up.

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{mem, ptr, thread};

use nix::errno::Errno;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXCPU};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rankscope_launch::take_default_action;

const FATAL: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU];

/// The pipe from the handler to the thread.
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// The process still dies of the signal, as a shell expects. One that is ignored, as under `nohup`,
/// stays so.
pub fn before_fatal_signal(tidy: fn()) -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    PIPE.store(writer.into_raw_fd(), SeqCst);
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut signal = [0];
        if reader.read_exact(&mut signal).is_ok() {
            tidy();
            take_default_action(signal[0].into());
            // The first process of a container cannot be ended that way.
            std::process::exit(128 + i32::from(signal[0]));
        }
    })?;
    let action = SigAction::new(SigHandler::Handler(pass_on), SaFlags::SA_RESTART, SigSet::empty());
    for signal in FATAL.into_iter().filter(|&signal| !is_ignored(signal)) {
        // SAFETY: the handler makes only calls that are safe in one.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(())
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and a null one changes nothing.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as c_int, ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

extern "C" fn pass_on(signal: c_int) {
    let (errno, byte) = (Errno::last_raw(), signal as u8);
    // SAFETY: the pipe is never closed, and the byte outlives the call.
    unsafe { libc::write(PIPE.load(SeqCst), ptr::from_ref(&byte).cast(), 1) };
    // The write that raised it would otherwise return, and be reported as an error.
    if signal == libc::SIGPIPE {
        loop {
            nix::unistd::pause();
        }
    }
    Errno::set_raw(errno);
}
