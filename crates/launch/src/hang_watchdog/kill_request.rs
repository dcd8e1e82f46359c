//! Inside a launcher, the `run` that finds the job stuck tells the others to end their ranks.
//!
//! The request is a file in the recording, with a line for each process. Not every launcher ends the
//! other ranks when one has ended.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::{Pid, gethostname};
use tempfile::NamedTempFile;

use super::process_tree::ProcessTree;

const NAME: &str = ".stuck";

/// Takes each process's host and id.
pub fn write(dir: &Path, processes: &[(String, u32)]) -> io::Result<()> {
    let lines = String::from_iter(processes.iter().map(|(host, pid)| format!("{pid} {host}\n")));
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(lines.as_bytes())?;
    Ok(file.persist(dir.join(NAME)).map(drop)?)
}

pub struct Reader {
    path: PathBuf,
    /// When the last request that we saw was written. One from before our start is for another job.
    last: Option<SystemTime>,
}

impl Reader {
    pub fn new(dir: &Path) -> Self {
        let mut reader = Self { path: dir.join(NAME), last: None };
        reader.take_new();
        reader
    }

    pub fn has_request_for(&mut self, command: Pid) -> bool {
        let Some(request) = self.take_new().and_then(|file| io::read_to_string(file).ok()) else {
            return false;
        };
        let (tree, here) = (ProcessTree::of(command), gethostname().unwrap_or_default());
        let mut processes = request.lines().filter_map(|line| line.split_once(' '));
        processes
            .any(|(pid, host)| *host == here && pid.parse().is_ok_and(|pid| tree.contains(pid)))
    }

    fn take_new(&mut self) -> Option<File> {
        let file = File::open(&self.path).ok()?;
        let written = file.metadata().ok()?.modified().ok()?;
        (self.last.replace(written) != Some(written)).then_some(file)
    }
}
