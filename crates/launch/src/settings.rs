//! How a job is to be recorded and watched.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use rankscope_store::Url;

use crate::load_path::LoadPath;

// The variables that `rankscope run` reads, and the recorder does not.
pub const CONFIG: &str = "RANKSCOPE_CONFIG";
pub const STUCK_AFTER: &str = "RANKSCOPE_STUCK_AFTER";
pub const KILL_STUCK: &str = "RANKSCOPE_KILL_STUCK";
pub const ON_STUCK: &str = "RANKSCOPE_ON_STUCK";
pub const ON_SLOW: &str = "RANKSCOPE_ON_SLOW";
pub const UPLOAD: &str = "RANKSCOPE_UPLOAD";
pub const QUIET: &str = "RANKSCOPE_QUIET";

/// The options of `rankscope run`, whose help explains each. The caller has checked them.
pub struct Settings {
    pub output: Option<PathBuf>,
    pub gpu: bool,
    /// Absolute.
    pub cupti: Option<PathBuf>,
    /// Absolute.
    pub tools: Vec<PathBuf>,
    pub quiet: bool,
    pub stuck_after: Option<Duration>,
    pub kill_stuck: bool,
    pub on_stuck: Option<String>,
    pub on_slow: Option<String>,
    pub upload: Option<Url>,
    /// Absolute.
    pub ring_dir: Option<PathBuf>,
    /// The options that only the recorder acts on, as its variables. `None` unsets one.
    pub for_recorder: Vec<(&'static str, Option<String>)>,
}

impl Settings {
    /// Names the user's tools and CUPTI as safely as the recorder, for as long as the result lives.
    pub(crate) fn use_load_paths(&mut self) -> io::Result<Vec<LoadPath>> {
        let rename = |file: &mut PathBuf| {
            LoadPath::of(file).inspect(|load_path| *file = load_path.path.clone())
        };
        self.tools.iter_mut().chain(&mut self.cupti).map(rename).collect()
    }
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
