//! Stands between the job and whoever started `run`, so that neither notices.
//!
//! Every signal is blocked and taken from the queue in turn, so there are no handlers and no races.

use std::cell::RefCell;
use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, SystemTime};
use std::{io, iter};

use libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH,
};
use nix::sys::prctl;
use nix::sys::signal::{SIGXFSZ, SigSet, SigmaskHow};
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getsid};

use crate::signal_detector::SignalDetector;
use crate::sys::{self, Received, Sender};

/// How long the detector remembers a signal that has not come to us: between once and twice this.
const DETECTOR_MEMORY: Duration = Duration::from_secs(1);

pub struct Supervisor {
    inherited_mask: SigSet,
    detector: RefCell<SignalDetector>,
}

impl Supervisor {
    /// Signals that come before the job has started are held for it.
    pub fn take_over_signals() -> io::Result<Self> {
        // While SIGCHLD is ignored, the kernel discards exit statuses.
        sys::restore_default_action(SIGCHLD);
        let inherited_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { inherited_mask, detector: SignalDetector::start().into() })
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        // What came to our group before the job was in it will not be passed on later.
        let came_to_the_group = self.detector.borrow().reader();
        // A child that stopped before its exec would leave us waiting for that.
        let missed = move || came_to_the_group().into_iter().filter(|&it| !is_stop(it)).collect();
        sys::prepare_exec(&mut command, self.inherited_mask, missed);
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
            let Some(received) = sys::next_signal(DETECTOR_MEMORY) else {
                self.detector.borrow_mut().forget_unmatched(child);
                continue;
            };
            let came_at = SystemTime::now();
            match received.signal {
                signal if is_stop(signal) => stop_request = Some(signal),
                SIGCONT => stop_request = None,
                _ => {}
            }
            if self.should_pass_on(&received, child) {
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
            // Stopping would discard a SIGCONT that has come meanwhile.
            if child_is_stopped
                && !sys::is_pending(SIGCONT)
                && let Some(signal) = stop_request.take()
            {
                sys::take_default_action(signal);
            }
        }
    }

    fn should_pass_on(&self, received: &Received, child: Pid) -> bool {
        let is_from_the_terminal = match (received.sender, received.signal) {
            (Sender::Kernel, SIGCHLD) => return false,
            // A write of our own raised SIGPIPE or SIGXFSZ.
            (Sender::Process(sender), _) if sender == getpid() => return false,
            (Sender::Kernel, SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH) => true,
            // A terminal that hangs up tells only its session's leader.
            (Sender::Kernel, SIGHUP | SIGCONT) => getsid(None) != Ok(getpid()),
            _ => false,
        };
        let has_reached = self.detector.borrow_mut().has_reached(child, received.signal);
        !(has_reached || is_from_the_terminal && getpgid(Some(child)) == Ok(getpgrp()))
    }

    /// Does `work` in a child, so that no crash or interruption of it can change our exit status.
    /// Signals wait until `work` calls the function that it is given.
    pub fn run_in_child(&self, work: impl FnOnce(&dyn Fn())) -> io::Result<()> {
        let allow_interruption = || _ = (self.inherited_mask | SIGXFSZ).thread_set_mask();
        let child = sys::fork(|| work(&allow_interruption))?;
        self.wait_for(child, |_, _| ());
        Ok(())
    }
}

fn is_stop(signal: c_int) -> bool {
    matches!(signal, SIGTSTP | SIGTTIN | SIGTTOU)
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
