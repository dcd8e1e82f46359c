//! Inside a launcher, the `run` that finds the job stuck tells the others to end their ranks.
//!
//! The order is a file in the recording, with a line for each process. Not every launcher ends the
//! other ranks when one has ended.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::{Pid, gethostname};
use tempfile::NamedTempFile;

use super::family::Family;

const NAME: &str = ".stuck";

/// Takes each process's host and id.
pub fn give(dir: &Path, processes: &[(String, u32)]) -> io::Result<()> {
    let lines = String::from_iter(processes.iter().map(|(host, pid)| format!("{pid} {host}\n")));
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(lines.as_bytes())?;
    Ok(file.persist(dir.join(NAME)).map(drop)?)
}

pub struct Inbox {
    path: PathBuf,
    /// When the last order that we saw was written. One from before our start is for another job.
    last: Option<SystemTime>,
}

impl Inbox {
    pub fn new(dir: &Path) -> Self {
        let mut inbox = Self { path: dir.join(NAME), last: None };
        inbox.take_new();
        inbox
    }

    pub fn has_order_for(&mut self, command: Pid) -> bool {
        let Some(order) = self.take_new().and_then(|file| io::read_to_string(file).ok()) else {
            return false;
        };
        let (family, here) = (Family::of(command), gethostname().unwrap_or_default());
        let mut processes = order.lines().filter_map(|line| line.split_once(' '));
        processes.any(|(pid, host)| *host == here && pid.parse().is_ok_and(|pid| family.has(pid)))
    }

    fn take_new(&mut self) -> Option<File> {
        let file = File::open(&self.path).ok()?;
        let written = file.metadata().ok()?.modified().ok()?;
        (self.last.replace(written) != Some(written)).then_some(file)
    }
}
