//! Stands between the job and whoever started `run`, so that neither notices.
//!
//! Every signal is blocked and taken from the queue in turn, so there are no handlers and no races.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::SystemTime;
use std::{io, iter};

use libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH,
};
use nix::sys::prctl;
use nix::sys::signal::{SIGXFSZ, SigSet, SigmaskHow};
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getsid};

use super::sys::{self, Received, Sender};
use crate::complain;

pub struct Supervisor {
    inherited_mask: SigSet,
}

impl Supervisor {
    /// Signals that come before the job has started are held for it.
    pub fn take_over_signals() -> io::Result<Self> {
        // While SIGCHLD is ignored, the kernel discards exit statuses.
        sys::restore_default_action(SIGCHLD);
        Ok(Self { inherited_mask: SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        sys::start_in_our_place(&mut command, self.inherited_mask);
        Ok(Pid::from_raw(command.spawn()?.id().cast_signed()))
    }

    /// Passes signals on to `child` until it ends. Tells `on_interruption` of those that ask for
    /// its end, and when they came.
    pub fn wait_for(
        &self,
        child: Pid,
        mut on_interruption: impl FnMut(c_int, SystemTime),
    ) -> ExitStatus {
        let mut stop_request = None;
        let mut child_is_stopped = false;
        loop {
            let received = sys::next_signal();
            let came_at = SystemTime::now();
            match received.signal {
                SIGTSTP | SIGTTIN | SIGTTOU => stop_request = Some(received.signal),
                SIGCONT => stop_request = None,
                _ => {}
            }
            if should_pass_on(&received, child) {
                sys::send(child, received.signal);
            }
            if matches!(received.signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM) {
                on_interruption(received.signal, came_at);
            }
            // As a container's first process we also inherit orphans, which this reaps.
            for (_, status) in
                iter::from_fn(sys::next_change_of_state).filter(|(pid, _)| *pid == child)
            {
                child_is_stopped = status.stopped_signal().is_some();
                if !child_is_stopped && !status.continued() {
                    return status;
                }
            }
            // The shell watches us, not the job. But whoever stops the job alone will also
            // continue it alone, so we follow it only when we were asked to stop as well.
            if child_is_stopped && let Some(signal) = stop_request.take() {
                sys::take_default_action(signal);
            }
        }
    }

    /// Does `work` in a child, so that no crash or interruption of it can change our exit status.
    /// Signals wait until `work` calls the function that it is given.
    pub fn run_apart(&self, work: impl FnOnce(&dyn Fn())) {
        let allow_interruption = || _ = (self.inherited_mask | SIGXFSZ).thread_set_mask();
        match sys::fork(|| work(&allow_interruption)) {
            Ok(child) => _ = self.wait_for(child, |_, _| ()),
            Err(error) => complain(format_args!("cannot finish the recording: {error}")),
        }
    }
}

fn should_pass_on(received: &Received, child: Pid) -> bool {
    let sent_to_the_whole_group = match (received.sender, received.signal) {
        (Sender::Kernel, SIGCHLD) => return false,
        // A write of our own raised SIGPIPE or SIGXFSZ.
        (Sender::Process(sender), _) if sender == getpid() => return false,
        (Sender::Kernel, SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH) => true,
        // A terminal that hangs up tells only its session's leader.
        (Sender::Kernel, SIGHUP | SIGCONT) => getsid(None) != Ok(getpid()),
        _ => false,
    };
    !(sent_to_the_whole_group && getpgid(Some(child)) == Ok(getpgrp()))
}

/// Dies by the signal that killed the job, or else returns its exit code.
pub fn end_like(job: ExitStatus) -> ExitCode {
    let Some(signal) = job.signal() else {
        return ExitCode::from(job.code().unwrap_or(1) as u8);
    };
    // A core of ours would overwrite the job's.
    let _ = prctl::set_dumpable(false);
    sys::take_default_action(signal);
    // A container's first process cannot be killed from inside.
    ExitCode::from(128 + signal as u8)
}
