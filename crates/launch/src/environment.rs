//! The variables that load the recorder into the job and tell it what to do.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use rankscope_format::layout::RECORDER_NAME;
use rankscope_format::settings::*;

use crate::library::Library;
use crate::settings::{
    CONFIG, KILL_STUCK, ON_SLOW, ON_STUCK, STUCK_AFTER, Settings, UPLOAD, variable,
};

/// AddressSanitizer refuses to start behind a preloaded library unless it is told this.
pub const ASAN_OPTION: &str = "verify_asan_link_order=0";

pub struct Environment<'a> {
    pub settings: &'a Settings,
    pub output: &'a Path,
    pub library: &'a Library,
    pub run_id: Option<&'a str>,
}

impl Environment<'_> {
    /// What the recorder reads. `None` removes a value that the user or an outer `run` had set.
    pub fn recorder_variables(&self) -> Vec<(&'static str, Option<OsString>)> {
        let settings = self.settings;
        let stuck_after = settings.stuck_after.map(humantime::format_duration);
        let switch = |is_on: bool| is_on.then(|| "1".into());
        let mut variables = vec![
            (OUTPUT, Some(self.output.into())),
            (RUN, self.run_id.map(OsString::from)),
            (RING_DIR, settings.ring_dir.as_ref().map(OsString::from)),
            (GPU, switch(settings.gpu)),
            (CUPTI, settings.cupti.as_ref().map(OsString::from)),
            (TOOL, env::join_paths(&settings.tools).ok().filter(|list| !list.is_empty())),
            // These three are for a `run` inside this one.
            (STUCK_AFTER, stuck_after.map(|time| time.to_string().into())),
            (KILL_STUCK, switch(settings.kill_stuck)),
            (UPLOAD, settings.upload.as_ref().map(|url| url.to_string().into())),
        ];
        for (name, value) in &settings.for_recorder {
            variables.push((name, value.as_ref().map(OsString::from)));
        }
        variables.extend(self.plugin_variables());
        variables
    }

    /// The variables by which libraries load a tool. Each takes one, and the user's stays.
    fn plugin_variables(&self) -> impl Iterator<Item = (&'static str, Option<OsString>)> {
        let gpu = self.settings.gpu;
        [
            ("NCCL_PROFILER_PLUGIN", true),
            ("CUDA_INJECTION64_PATH", gpu),
            ("NVTX_INJECTION64_PATH", true),
            (KOKKOS_TOOL, variable(OLD_KOKKOS_TOOL).is_none()),
        ]
        .into_iter()
        .filter(|(name, _)| variable(name).is_none_or(|tool| is_recorder(tool.as_bytes())))
        .map(|(name, is_wanted)| (name, is_wanted.then(|| self.library.load_path().into())))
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
        // A nested `run` would send each alert again.
        command.env_remove(ON_STUCK).env_remove(ON_SLOW);
        command.env("LD_PRELOAD", self.preload()).env("ASAN_OPTIONS", asan_options());
    }

    /// Ours, then the job's own. The recorder of an outer `run` would count each call again.
    fn preload(&self) -> OsString {
        let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
        let mut entries = vec![self.library.load_path().as_os_str().as_bytes()];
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
    file_name.is_some_and(|name| name.as_bytes().starts_with(RECORDER_NAME.as_bytes()))
}

fn asan_options() -> OsString {
    match variable("ASAN_OPTIONS") {
        None => ASAN_OPTION.into(),
        Some(options) if options.to_string_lossy().contains(ASAN_OPTION) => options,
        Some(options) => [&options, OsStr::new(ASAN_OPTION)].join(OsStr::new(":")),
    }
}
