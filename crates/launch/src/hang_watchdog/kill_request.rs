//! Inside a launcher, the `run` that finds the job stuck tells the others to end their ranks.
//!
//! The request is a file in the recording, with a line for each process. Not every launcher ends the
//! other ranks when one has ended.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::unistd::{Pid, gethostname};
use rankscope_trace::RankLog;
use tempfile::NamedTempFile;

use crate::process_tree::ProcessTree;

const NAME: &str = ".stuck";

pub fn write(dir: &Path, ranks: &[RankLog]) -> io::Result<()> {
    let line = |rank: &RankLog| format!("{} {}\n", rank.identity.pid, rank.identity.host);
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(String::from_iter(ranks.iter().map(line)).as_bytes())?;
    Ok(file.persist(dir.join(NAME)).map(drop)?)
}

/// Returns when a request names `command` or one of its descendants. Looks again after each `pause`.
pub fn wait(dir: &Path, command: Pid, pause: Duration) {
    let mut last_written = None;
    let mut take_new = || {
        let file = File::open(dir.join(NAME)).ok()?;
        let written = file.metadata().ok()?.modified().ok()?;
        (last_written.replace(written) != Some(written)).then_some(file)
    };
    // One from before our start is for another job.
    take_new();
    while !take_new().is_some_and(|request| is_for(command, request)) {
        thread::sleep(pause);
    }
}

fn is_for(command: Pid, request: File) -> bool {
    let Ok(request) = io::read_to_string(request) else { return false };
    let (tree, here) = (ProcessTree::of(command), gethostname().unwrap_or_default());
    let mut processes = request.lines().filter_map(|line| line.split_once(' '));
    processes.any(|(pid, host)| *host == here && pid.parse().is_ok_and(|pid| tree.contains(pid)))
}
