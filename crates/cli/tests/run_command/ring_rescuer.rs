//! The process that outlives a killed job, when its rings are outside the recording.

use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getsid};

use crate::sandbox::{Sandbox, eventually, state_of};

fn rescuers_of(recording: &Path) -> Vec<Pid> {
    let arguments = format!("\0ring-rescuer\0{}\0", recording.display());
    let is_rescuer = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.contains(&arguments))
    };
    let processes = fs::read_dir("/proc").unwrap();
    let pids = processes.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(is_rescuer).map(Pid::from_raw).collect()
}

#[test]
fn a_local_recording_needs_no_rescuer() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("rankscope run -q -o out -- sh -c 'echo ready; exec cat'");
    assert_eq!(run.line(), "ready");
    assert_eq!(rescuers_of(&sandbox.path("out")), []);
}

#[test]
fn the_rescuer_is_detached_and_ends_after_the_job() {
    let sandbox = Sandbox::new();
    let mut run =
        sandbox.start("rankscope run -o out --ring-dir ../tmp sh -c 'echo ready; exec cat' 7>&1");
    assert_eq!(run.line(), "ready");
    let [rescuer] = rescuers_of(&sandbox.path("out"))[..] else {
        panic!("not exactly one rescuer")
    };

    assert_ne!(getsid(Some(rescuer)), getsid(Some(run.pid())));
    eventually("the rescuer holds no pipe of the job's", || {
        let descriptors = fs::read_dir(format!("/proc/{rescuer}/fd")).unwrap();
        let mut targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
        targets.all(|target| !target.to_string_lossy().starts_with("pipe:"))
    });
    kill(rescuer, Signal::SIGTERM).unwrap();
    assert!(state_of(rescuer).is_some());

    killpg(run.pid(), Signal::SIGKILL).unwrap();
    run.status();
    eventually("the rescuer ends", || state_of(rescuer).is_none());
}
