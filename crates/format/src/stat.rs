//! The fields of `/proc/PID/stat`.

use std::fmt::Display;
use std::str::FromStr;

/// What follows the process's name, which may itself hold anything.
pub struct Stat(String);

impl Stat {
    // Numbered as in proc_pid_stat(5).
    pub const STATE: usize = 3;
    pub const PARENT: usize = 4;
    pub const FLAGS: usize = 9;
    pub const THREADS: usize = 20;
    pub const START_TIME: usize = 22;
    pub const EXIT_STATUS: usize = 52;

    /// `process` is an id, or `self`.
    pub fn of(process: impl Display) -> Option<Self> {
        Some(Self::parse(&std::fs::read(format!("/proc/{process}/stat")).ok()?))
    }

    pub fn parse(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).rsplit(')').next().unwrap_or_default().into())
    }

    pub fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.0.split_whitespace().nth(number - Self::STATE)?.parse().ok()
    }
}
