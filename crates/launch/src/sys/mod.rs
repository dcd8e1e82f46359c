//! The system calls that have no safe wrapper, or none that covers real-time signals.
//!
//! `run` and the ring rescuer start no threads, except in a child of `fork` that forks only to exec.
//! `fork`, `set_variable` and the signal masks rely on that.

pub mod ring_page;

use std::ffi::{OsStr, c_int};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, io, mem, ptr};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;
use nix::unistd::{self, ForkResult, Pid};

/// The signals whose action this process changes, and whether each was ignored when it started.
static IGNORED_AT_START: [(c_int, AtomicBool); 2] =
    [(libc::SIGPIPE, AtomicBool::new(false)), (libc::SIGCHLD, AtomicBool::new(false))];

// Rust's runtime ignores SIGPIPE before `main`, so only a constructor sees what was inherited.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_IGNORED_SIGNALS: extern "C" fn() = {
    extern "C" fn note() {
        for (signal, ignored) in &IGNORED_AT_START {
            ignored.store(set_ignored(*signal, false), Relaxed);
        }
    }
    note
};

/// Chooses between ignoring `signal` and its default action. Returns whether it was ignored.
fn set_ignored(signal: c_int, ignored: bool) -> bool {
    let action = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(signal, action) == libc::SIG_IGN }
}

pub fn restore_default_action(signal: c_int) {
    set_ignored(signal, false);
}

/// Undoes the Rust runtime's ignoring of SIGPIPE.
pub fn die_on_closed_pipe() {
    restore_default_action(libc::SIGPIPE);
}

/// Makes `command` start with `mask` and the signal actions that we were given, and die with us.
/// It is sent the signals that `missed` gives, which merge with any that it has got since its fork.
pub fn prepare_exec(
    command: &mut Command,
    mask: SigSet,
    missed: impl Fn() -> Vec<c_int> + Send + Sync + 'static,
) {
    let parent = unistd::getpid();
    let prepare = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if unistd::getppid() != parent {
            send(unistd::getpid(), libc::SIGKILL);
        }
        for (signal, ignored) in &IGNORED_AT_START {
            set_ignored(*signal, ignored.load(Relaxed));
        }
        missed().into_iter().for_each(|signal| send(unistd::getpid(), signal));
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: there is no other thread that could hold a lock.
    unsafe { command.pre_exec(prepare) };
}

/// A child would otherwise inherit our mask, which blocks them all.
pub fn unblock_signals_in(command: &mut Command) {
    // SAFETY: the one system call takes no lock, whatever other threads there are.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

pub struct Received {
    pub signal: c_int,
    pub sender: Sender,
}

#[derive(Clone, Copy)]
pub enum Sender {
    Kernel,
    Process(Pid),
}

/// Waits for any blocked signal.
pub fn next_signal(timeout: Duration) -> Option<Received> {
    take_signal(SigSet::all().as_ref(), timeout)
}

/// Discards a blocked `signal`. Returns whether one was pending.
pub fn take_pending(signal: c_int) -> bool {
    take_signal(&set_of(signal), Duration::ZERO).is_some()
}

fn take_signal(set: &libc::sigset_t, timeout: Duration) -> Option<Received> {
    loop {
        // SAFETY: all zeros are a valid `siginfo_t`, and the pointers outlive the call. `si_pid`
        // reads an integer of a union that is initialised throughout.
        let (signal, code, pid) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigtimedwait(set, &mut info, TimeSpec::from(timeout).as_ref());
            (Errno::result(signal), info.si_code, info.si_pid())
        };
        let sender = if code > 0 { Sender::Kernel } else { Sender::Process(Pid::from_raw(pid)) };
        if signal != Err(Errno::EINTR) {
            return Some(Received { signal: signal.ok()?, sender });
        }
    }
}

pub fn is_pending(signal: c_int) -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: `pending` is an initialised set.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}

fn set_of(signal: c_int) -> libc::sigset_t {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: `set` is initialised.
    unsafe { libc::sigaddset(&mut set, signal) };
    set
}

pub fn send(process: Pid, signal: c_int) {
    // SAFETY: takes no pointers.
    unsafe { libc::kill(process.as_raw(), signal) };
}

/// Lets a blocked `signal` end this process, or stop it until it is continued.
pub fn take_default_action(signal: c_int) {
    restore_default_action(signal);
    send(unistd::getpid(), signal);
    let only = set_of(signal);
    // SAFETY: `only` is an initialised set, and the old mask is not asked for.
    unsafe {
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &only, ptr::null_mut());
    }
}

/// A child that has ended, stopped or continued since the last call. Does not wait for one.
pub fn next_change_of_state() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    let flags = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
    // SAFETY: `status` outlives the call.
    let changed = unsafe { libc::waitpid(-1, &mut status, flags) };
    (changed > 0).then(|| (Pid::from_raw(changed), ExitStatus::from_raw(status)))
}

/// Does `work` in a copy of this process, which then exits.
pub fn fork(work: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: there is no other thread that could hold a lock.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let panicked = panic::catch_unwind(AssertUnwindSafe(work)).is_err();
            // SAFETY: ends the process, leaving the destructors and exit handlers to the parent.
            unsafe { libc::_exit(panicked.into()) }
        }
    }
}

/// The same, but the copy is killed when this process ends.
pub fn fork_dying_with_us(work: impl FnOnce()) -> io::Result<Pid> {
    let parent = unistd::getpid();
    fork(move || {
        if prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && unistd::getppid() == parent {
            work()
        }
    })
}

/// Lets the child of `fork` outlive the job, under this name, with none of its descriptors but `spared`.
pub fn become_daemon(name: &std::ffi::CStr, spared: Option<BorrowedFd>) -> io::Result<()> {
    // Out of reach of the SIGKILL that a launcher sends to a rank's whole group.
    let _ = unistd::setsid();
    close_inherited_descriptors(spared)?;
    std::env::set_current_dir("/")?;
    Ok(prctl::set_name(name)?)
}

/// Closes all descriptors but `spared`, and opens /dev/null as the standard three. Only for the
/// child of `fork`.
pub fn close_inherited_descriptors(spared: Option<BorrowedFd>) -> io::Result<()> {
    let open: Vec<c_int> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&descriptor| Some(descriptor) != spared.map(|spared| spared.as_raw_fd()))
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: the child of `fork` never returns to the code that owns these descriptors.
        unsafe { libc::close(descriptor) };
    }
    let null = fs::File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    Ok(unistd::dup2_stderr(&null)?)
}

/// Returns whether `descriptor` has become readable, or its other end has closed, in time.
pub fn wait_until_readable(descriptor: impl AsFd, timeout: PollTimeout) -> nix::Result<bool> {
    Ok(poll(&mut [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)], timeout)? == 1)
}

/// A descriptor that becomes readable when `process` ends. Needs Linux 5.3.
pub fn pidfd_open(process: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: takes no pointers.
    let descriptor =
        Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as c_int) })
}

/// The wait status of a process that its parent has reaped. Needs Linux 6.15.
pub fn pidfd_status(pidfd: BorrowedFd) -> Option<c_int> {
    let wanted = u64::from(libc::PIDFD_INFO_EXIT);
    // SAFETY: all zeros are a valid `pidfd_info`, and the request's number holds its size.
    unsafe {
        let mut info: libc::pidfd_info = mem::zeroed();
        info.mask = wanted;
        let result = libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info);
        (result == 0 && info.mask & wanted != 0).then_some(info.exit_code)
    }
}

/// From Linux 6.12, a thread with a short time slice runs as soon as it wakes, on a busy core too.
pub fn ask_for_short_slices() {
    // SAFETY: the structure is plain integers, and both calls are told its size.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
        let size = size_of::<libc::sched_attr>();
        libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size, 0);
        attributes.sched_runtime = 100_000;
        libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
    }
}

pub fn set_variable(name: &str, value: &OsStr) {
    // SAFETY: there is no other thread that could read the environment.
    unsafe { env::set_var(name, value) };
}

/// Now, as `YYYYmmdd-HHMMSS` in the local time zone.
pub fn local_date_and_time() -> String {
    // SAFETY: all zeros are a valid `tm`, and both pointers outlive the call.
    let now = unsafe {
        let mut now: libc::tm = mem::zeroed();
        libc::localtime_r(&libc::time(ptr::null_mut()), &mut now);
        now
    };
    let (year, month, day) = (now.tm_year + 1900, now.tm_mon + 1, now.tm_mday);
    format!("{year}{month:02}{day:02}-{:02}{:02}{:02}", now.tm_hour, now.tm_min, now.tm_sec)
}
