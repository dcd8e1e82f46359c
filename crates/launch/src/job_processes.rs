//! Tells this job's processes from others that record into the same folder.

use std::ffi::OsStr;

use rankscope_format::process::Identity;

#[derive(Clone, Copy)]
pub struct JobProcesses<'a> {
    /// None inside a launcher, where the host and the time decide.
    pub run_id: Option<&'a str>,
    pub host: &'a OsStr,
    pub since_ns: u64,
}

impl JobProcesses<'_> {
    pub fn contains(&self, process: &Identity) -> bool {
        match self.run_id {
            Some(id) => process.run == id,
            None => *process.host == *self.host && process.unix_ns >= self.since_ns,
        }
    }
}
