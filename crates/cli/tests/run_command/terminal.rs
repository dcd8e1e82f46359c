//! `run` on a terminal, which sends its signals to the job and to `run` alike.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Child;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::openpty;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::sandbox::{Sandbox, eventually, state_of};
use crate::signals::build_listener;

/// Starts the listener under a `run` that leads the session of a new terminal.
fn start_on_a_terminal(sandbox: &Sandbox) -> (Child, BufReader<File>) {
    build_listener(sandbox);
    let terminal = openpty(None, None).unwrap();
    for end in [&terminal.master, &terminal.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    }
    let run = sandbox
        .command("stty -echo; exec setsid --ctty rankscope run -q -- ./listener")
        .stdin(terminal.slave.try_clone().unwrap())
        .stdout(terminal.slave)
        .spawn();
    let mut terminal = BufReader::new(File::from(terminal.master));
    assert_eq!(next_line(&mut terminal), "ready");
    (run.unwrap(), terminal)
}

fn next_line(terminal: &mut BufReader<File>) -> String {
    terminal.lines().next().unwrap().unwrap()
}

#[test]
fn ctrl_c_reaches_the_job_once() {
    let sandbox = Sandbox::new();
    let (mut run, mut terminal) = start_on_a_terminal(&sandbox);
    let pid = Pid::from_raw(run.id().cast_signed());

    // Holding `run` back keeps a second copy from merging with the first while that is pending.
    kill(pid, Signal::SIGSTOP).unwrap();
    eventually("run is stopped", || state_of(pid) == Some('T'));
    terminal.get_mut().write_all(b"\x03").unwrap();
    assert_eq!(next_line(&mut terminal), "got 2");
    kill(pid, Signal::SIGCONT).unwrap();
    kill(pid, Signal::SIGTERM).unwrap();
    assert_eq!(next_line(&mut terminal), "got 15");
    assert_eq!(run.wait().unwrap().code(), Some(libc::SIGTERM));
}

#[test]
fn a_hang_up_that_only_run_hears_is_passed_on() {
    let sandbox = Sandbox::new();
    let (mut run, terminal) = start_on_a_terminal(&sandbox);
    drop(terminal);
    assert_eq!(run.wait().unwrap().code(), Some(libc::SIGHUP));
}
