//! How a job is to be recorded and watched.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, io};

use rankscope_format::settings::KEEP_ALL;

use crate::load_path::LoadPath;

// The variables that `rankscope run` reads, and the recorder does not.
pub const CONFIG: &str = "RANKSCOPE_CONFIG";
pub const STUCK_AFTER: &str = "RANKSCOPE_STUCK_AFTER";
pub const KILL_STUCK: &str = "RANKSCOPE_KILL_STUCK";
pub const QUIET: &str = "RANKSCOPE_QUIET";

/// The options of `rankscope run`, whose help explains each. The caller has checked them.
#[derive(Default)]
pub struct Settings {
    pub output: Option<PathBuf>,
    pub only: Option<String>,
    pub skip: Option<String>,
    pub gpu: bool,
    /// Absolute.
    pub cupti: Option<PathBuf>,
    pub counters: Option<String>,
    pub counter_kernels: Option<String>,
    pub counter_dispatches: Option<String>,
    pub nccl_detail: bool,
    pub no_gpu_timing: bool,
    pub sample_hz: Option<u32>,
    /// Absolute.
    pub tools: Vec<PathBuf>,
    pub delay: Option<Duration>,
    pub duration: Option<Duration>,
    pub quiet: bool,
    pub stuck_after: Option<Duration>,
    pub kill_stuck: bool,
    pub keep_last: Option<KeepLast>,
    pub segment_size: Option<u64>,
    /// Absolute.
    pub ring_dir: Option<PathBuf>,
}

impl Settings {
    /// Names the user's tools and CUPTI as safely as the recorder, for as long as the result lives.
    pub(crate) fn use_load_paths(&mut self) -> io::Result<Vec<LoadPath>> {
        let rename = |file: &mut PathBuf| {
            LoadPath::of(file).inspect(|load_path| *file = load_path.path().into())
        };
        self.tools.iter_mut().chain(&mut self.cupti).map(rename).collect()
    }
}

/// How much of each rank's log is kept.
#[derive(Clone, Copy)]
pub enum KeepLast {
    All,
    Bytes(u64),
}

impl fmt::Display for KeepLast {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str(KEEP_ALL),
            Self::Bytes(bytes) => bytes.fmt(f),
        }
    }
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
