//! The variables that load the recorder into the job and tell it what to do.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use rankscope_format::settings::{ONLY, OUTPUT, RING_DIR, RUN, SEGMENT_SIZE, SKIP};

use super::library::NAME_PREFIX;
use super::options::{CONFIG, Settings, variable};

/// AddressSanitizer refuses to start behind a preloaded library unless it is told this.
pub const ASAN_OPTION: &str = "verify_asan_link_order=0";

pub struct Environment<'a> {
    pub settings: &'a Settings,
    pub output: &'a Path,
    pub library: &'a Path,
    pub run_id: Option<String>,
}

impl Environment<'_> {
    /// What the recorder reads. `None` removes a value that the user or an outer `run` had set.
    pub fn recorder_variables(&self) -> [(&'static str, Option<OsString>); 6] {
        let Settings { only, skip, ring_dir, segment_size, .. } = self.settings;
        [
            (OUTPUT, Some(self.output.into())),
            (RUN, self.run_id.as_ref().map(Into::into)),
            (ONLY, only.as_ref().map(Into::into)),
            (SKIP, skip.as_ref().map(Into::into)),
            (RING_DIR, ring_dir.as_ref().map(Into::into)),
            (SEGMENT_SIZE, segment_size.map(|bytes| bytes.to_string().into())),
        ]
    }

    pub fn apply(&self, command: &mut Command) {
        for (name, value) in self.recorder_variables() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // Its keys are variables by now, and a nested `run` may start in another folder.
        command.env_remove(CONFIG);
        command.env("LD_PRELOAD", self.preload()).env("ASAN_OPTIONS", asan_options());
    }

    /// Ours, then the job's own. The recorder of an outer `run` would count each call again.
    fn preload(&self) -> OsString {
        let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
        let mut entries = vec![self.library.as_os_str().as_bytes()];
        for entry in inherited.as_bytes().split(|byte| b" :".contains(byte)) {
            if !entry.is_empty() && !is_recorder(entry) && !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        OsString::from_vec(entries.join(&b':'))
    }
}

fn is_recorder(entry: &[u8]) -> bool {
    let file_name = Path::new(OsStr::from_bytes(entry)).file_name();
    file_name.is_some_and(|name| name.as_bytes().starts_with(NAME_PREFIX.as_bytes()))
}

fn asan_options() -> OsString {
    match variable("ASAN_OPTIONS") {
        None => ASAN_OPTION.into(),
        Some(options) if options.to_string_lossy().contains(ASAN_OPTION) => options,
        Some(options) => [&options, OsStr::new(ASAN_OPTION)].join(OsStr::new(":")),
    }
}
