//! Checks the options before the job starts.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;
use nix::unistd::{AccessFlags, eaccess};
use rankscope_analysis::hang::DEFAULT_STUCK_AFTER_NS;
use rankscope_format::functions::Selection;
use rankscope_format::settings;
use rankscope_launch::settings::Settings;
use rankscope_vendor::filter::{Dispatches, listed};
use rankscope_vendor::nvidia::cupti::Cupti;

use super::options::Layer;
use crate::Failure;
use crate::doctor::tools;
use crate::remote::parse_url;

impl Layer {
    pub fn check(self) -> Result<Settings, Failure> {
        let is_narrowed = self.counter_kernels.is_some() || self.counter_dispatches.is_some();
        let is_unnamed = self.counters.as_deref().map(|list| listed(list).next().is_none());
        if is_unnamed.unwrap_or(is_narrowed) {
            return Err(mistake("no counter is named", "--counters dram__bytes_read.sum"));
        }
        if let Some(range) = &self.counter_dispatches
            && range.parse::<Dispatches>().is_err()
        {
            let problem = format!("'{range}' is no range of dispatches");
            return Err(mistake(&problem, "7, 100-199 or 100-"));
        }
        let (only, skip) = (self.only.unwrap_or_default(), self.skip.unwrap_or_default());
        if let Some(pattern) = Selection::new(&only, &skip).unmatched_patterns().first() {
            let problem = format!("no function that rankscope records matches '{pattern}'");
            let advice = "C names and globs, separated by commas, such as 'MPI_Send,nccl*'";
            return Err(mistake(&problem, advice));
        }
        if self.kill_stuck == Some(true) && self.stuck_after.is_none() {
            let problem = "--kill-stuck needs to know how long a wait is too long";
            return Err(mistake(problem, "--stuck-after 10m"));
        }
        if self.segment_size == Some(ByteSize(0)) {
            return Err(mistake("the segment size cannot be 0", "--segment-size 64MiB"));
        }
        let usual_threshold =
            self.on_stuck.is_some().then_some(Duration::from_nanos(DEFAULT_STUCK_AFTER_NS));
        let switch = |flag| (flag == Some(true)).then(|| "1".into());
        Ok(Settings {
            output: self.output,
            gpu: self.gpu.unwrap_or(false) || self.counters.is_some(),
            cupti: self.cupti.as_deref().map(existing_cupti).transpose()?,
            tools: tools::vet(&self.tool)?,
            quiet: self.quiet.unwrap_or(false),
            stuck_after: self.stuck_after.map(|time| time.0).or(usual_threshold),
            on_stuck: self.on_stuck,
            on_slow: self.on_slow,
            upload: self.upload.as_deref().map(parse_url).transpose()?,
            kill_stuck: self.kill_stuck.unwrap_or(false),
            ring_dir: self.ring_dir.as_deref().map(usable_ring_dir).transpose()?,
            for_recorder: vec![
                (settings::ONLY, Some(only).filter(|globs| !globs.is_empty())),
                (settings::IDLE_AT, self.idle_at.filter(|globs| !globs.is_empty())),
                (settings::SKIP, Some(skip).filter(|globs| !globs.is_empty())),
                (settings::COUNTERS, self.counters),
                (settings::COUNTER_KERNELS, self.counter_kernels),
                (settings::COUNTER_DISPATCHES, self.counter_dispatches),
                (settings::NCCL_DETAIL, switch(self.nccl_detail)),
                (settings::NO_GPU_TIMING, switch(self.no_gpu_timing)),
                (settings::NO_TORCH_REGIONS, switch(self.no_torch_regions)),
                (settings::SAMPLE, self.sample.map(|rate| rate.0.unwrap_or(0).to_string())),
                (settings::DELAY, self.delay.map(|time| format_duration(time.0).to_string())),
                (settings::DURATION, self.duration.map(|time| format_duration(time.0).to_string())),
                (settings::KEEP_LAST, self.keep_last.map(|limit| limit.0)),
                (settings::SEGMENT_SIZE, self.segment_size.map(|size| size.as_u64().to_string())),
            ],
        })
    }
}

fn mistake(problem: &str, advice: &str) -> Failure {
    Failure::usage(format!("{problem}\n  try: {advice}"))
}

fn existing_cupti(path: &Path) -> Result<PathBuf, Failure> {
    let file = fs::canonicalize(path).ok().filter(|path| path.is_file());
    let expected = if file.is_some() { "a CUPTI library" } else { "a file" };
    file.filter(|file| Cupti::may_be_in(file)).ok_or_else(|| {
        let problem = format!("{} is not {expected}", path.display());
        mistake(&problem, "--cupti /usr/local/cuda/extras/CUPTI/lib64/libcupti.so")
    })
}

fn usable_ring_dir(dir: &Path) -> Result<PathBuf, Failure> {
    // The trailing dot makes the check fail on anything but a folder.
    let writable = eaccess(&dir.join("."), AccessFlags::W_OK).map_err(Into::into);
    writable.and_then(|()| path::absolute(dir)).map_err(|error| {
        let advice = "--ring-dir with a folder that every node has on a disk of its own";
        let message = format!("cannot keep rings in {}: {error}\n  try: {advice}", dir.display());
        Failure { code: 1, message }
    })
}
