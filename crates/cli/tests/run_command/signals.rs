//! Signals reach the job, and `run` ends as the job did.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::sandbox::{Sandbox, eventually, state_of};

const SHOW_PID_AND_WAIT: &str = "rankscope run -q -- sh -c 'echo $$; exec cat'";

#[test]
fn the_exit_code_is_the_jobs() {
    for code in [0, 1, 3, 127, 130, 255] {
        let outcome = Sandbox::new().attempt(&format!("rankscope run -- sh -c 'exit {code}'"));
        assert_eq!(outcome.status.code(), Some(code));
    }
}

#[test]
fn run_dies_by_the_jobs_signal_without_a_core() {
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGRTMIN()] {
        let outcome = Sandbox::new().attempt(&format!(
            "ulimit -c hard; exec rankscope run -- sh -c 'ulimit -c 0; kill -{signal} $$'"
        ));
        assert_eq!(outcome.status.signal(), Some(signal));
        assert!(!outcome.status.core_dumped());
    }
}

#[test]
fn trouble_after_the_job_does_not_change_the_exit_code() {
    let sandbox = Sandbox::new();
    let removed = sandbox.attempt("rankscope run -o out -- sh -c 'rm -r out; exit 5'");
    assert_eq!(removed.status.code(), Some(5));

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let unheard = sandbox.command("rankscope run -- sh -c 'exit 5'").stderr(writer).status();
    assert_eq!(unheard.unwrap().code(), Some(5));
}

#[test]
fn signals_to_run_reach_the_job() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGALRM] {
        let sandbox = Sandbox::new();
        let job = format!("trap \"exit 42\" {}; echo ready; read line", signal as i32);
        let mut run = sandbox.start(&format!("rankscope run -q -- sh -c '{job}'"));
        assert_eq!(run.line(), "ready");
        kill(run.pid(), signal).unwrap();
        assert_eq!(run.status().code(), Some(42), "{signal}");
    }
}

pub fn build_listener(sandbox: &Sandbox) {
    sandbox.write("listener.c", include_str!("listener.c"));
    sandbox.run("cc listener.c -o listener");
}

fn children_of(process: Pid) -> Vec<Pid> {
    let list = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap();
    list.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

/// `send` is given `run`, which is stopped meanwhile. That keeps a second copy from merging with
/// the first while that is pending.
#[track_caller]
fn assert_arrives_once(command: &str, is_direct: bool, send: impl Fn(Pid)) {
    let sandbox = Sandbox::new();
    build_listener(&sandbox);
    let mut run = sandbox.start(&format!("rankscope run -q -- {command}"));
    assert_eq!(run.line(), "ready");
    kill(run.pid(), Signal::SIGSTOP).unwrap();
    eventually("run is stopped", || state_of(run.pid()) == Some('T'));
    send(run.pid());
    if !is_direct {
        kill(run.pid(), Signal::SIGCONT).unwrap();
    }
    assert_eq!(run.line(), "got 2");
    kill(run.pid(), Signal::SIGCONT).unwrap();
    kill(run.pid(), Signal::SIGTERM).unwrap();
    assert_eq!(run.line(), "got 15");
}

fn interrupt(process: Pid) {
    kill(process, Signal::SIGINT).unwrap();
}

#[test]
fn a_signal_to_the_group_arrives_once() {
    let to_the_group = |run| killpg(run, Signal::SIGINT).unwrap();
    assert_arrives_once("./listener", true, to_the_group);
    assert_arrives_once("setsid ./listener", false, to_the_group);
    // As `timeout` does it.
    assert_arrives_once("./listener", true, |run| {
        interrupt(run);
        to_the_group(run);
    });
}

#[test]
fn a_signal_to_every_process_arrives_once() {
    assert_arrives_once("./listener", true, |run| {
        [run].into_iter().chain(children_of(run)).for_each(interrupt)
    });
}

#[test]
fn a_signal_to_every_rankscope_is_passed_on() {
    let program = |process: &Pid| fs::read_link(format!("/proc/{process}/exe")).ok();
    assert_arrives_once("./listener", false, |run| {
        let all = [run].into_iter().chain(children_of(run));
        all.filter(|process| program(process) == program(&run)).for_each(interrupt)
    });
}

#[test]
fn the_job_inherits_our_mask_and_ignored_signals() {
    let sandbox = Sandbox::new();
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for given in ["env --default-signal", "env --ignore-signal=HUP,PIPE,CHLD --block-signal=USR1"] {
        let bare = sandbox.run(&format!("{given} {show}"));
        assert_eq!(sandbox.run(&format!("{given} rankscope run -- {show}")), bare);
    }
}

#[test]
fn killing_run_kills_the_job() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start(SHOW_PID_AND_WAIT);
    let job = Pid::from_raw(run.line().parse().unwrap());
    kill(run.pid(), Signal::SIGKILL).unwrap();
    eventually("the job is gone", || state_of(job).is_none());
}

#[test]
fn run_stops_and_continues_with_the_job() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start(SHOW_PID_AND_WAIT);
    let both = [run.pid(), Pid::from_raw(run.line().parse().unwrap())];
    for _ in 0..2 {
        kill(run.pid(), Signal::SIGTSTP).unwrap();
        eventually("both are stopped", || both.map(state_of) == [Some('T'); 2]);
        kill(run.pid(), Signal::SIGCONT).unwrap();
        eventually("both run again", || both.map(state_of) == [Some('S'); 2]);
    }
}

#[test]
fn a_job_that_is_stopped_and_continued_alone_does_not_strand_run() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("rankscope run -q -- sh -c 'echo $$; kill -STOP $$; exit 9'");
    let job = Pid::from_raw(run.line().parse().unwrap());
    eventually("the job is stopped", || state_of(job) == Some('T'));
    kill(job, Signal::SIGCONT).unwrap();
    assert_eq!(run.status().code(), Some(9));
}

#[test]
fn the_tests_own_ignored_signals_do_not_reach_their_commands() {
    let tests = std::env::current_exe().unwrap();
    let given = "env --ignore-signal=HUP,INT --block-signal=TERM";
    let sandbox = Sandbox::new();
    let output = sandbox.run(&format!("{given} '{}' signals_to_run_reach", tests.display()));
    assert!(output.contains("1 passed"), "{output}");
}
