//! Checks the options before the job starts.

use std::fs;
use std::path::{self, Path, PathBuf};

use bytesize::ByteSize;
use nix::unistd::{AccessFlags, eaccess};
use rankscope_format::functions::Selection;
use rankscope_launch::settings::Settings;
use rankscope_vendor::filter::{Dispatches, listed};
use rankscope_vendor::nvidia::cupti::Cupti;

use super::options::Layer;
use super::values::{AnyDuration, LogLimit, PositiveDuration, SampleRate};
use crate::Failure;
use crate::doctor::tools;

impl Layer {
    fn check_counters(&self) -> Result<(), Failure> {
        let is_narrowed = self.counter_kernels.is_some() || self.counter_dispatches.is_some();
        let is_unnamed = self.counters.as_deref().map(|list| listed(list).next().is_none());
        if is_unnamed.unwrap_or(is_narrowed) {
            return Err(Failure::usage(
                "no counter is named\n  try: --counters dram__bytes_read.sum".into(),
            ));
        }
        match &self.counter_dispatches {
            Some(range) if range.parse::<Dispatches>().is_err() => Err(Failure::usage(format!(
                "'{range}' is no range of dispatches\n  try: 7, 100-199 or 100-"
            ))),
            _ => Ok(()),
        }
    }

    pub fn check(self) -> Result<Settings, Failure> {
        self.check_counters()?;
        let (only, skip) = (self.only.unwrap_or_default(), self.skip.unwrap_or_default());
        if let Some(pattern) = Selection::new(&only, &skip).unmatched_patterns().first() {
            return Err(Failure::usage(format!(
                "no function that rankscope records matches '{pattern}'\n  \
                 try: C names and globs, separated by commas, such as 'MPI_Send,nccl*'"
            )));
        }
        if self.kill_stuck == Some(true) && self.stuck_after.is_none() {
            return Err(Failure::usage(
                "--kill-stuck needs to know how long a wait is too long\n  try: --stuck-after 10m"
                    .into(),
            ));
        }
        if self.segment_size == Some(ByteSize(0)) {
            return Err(Failure::usage(
                "the segment size cannot be 0\n  try: --segment-size 64MiB".into(),
            ));
        }
        Ok(Settings {
            output: self.output,
            only: Some(only).filter(|globs| !globs.is_empty()),
            skip: Some(skip).filter(|globs| !globs.is_empty()),
            gpu: self.gpu.unwrap_or(false) || self.counters.is_some(),
            cupti: self.cupti.as_deref().map(existing_cupti).transpose()?,
            counters: self.counters,
            counter_kernels: self.counter_kernels,
            counter_dispatches: self.counter_dispatches,
            nccl_detail: self.nccl_detail.unwrap_or(false),
            no_gpu_timing: self.no_gpu_timing.unwrap_or(false),
            sample_hz: self.sample.and_then(|SampleRate(hz)| hz),
            tools: tools::vet(&self.tool)?,
            delay: self.delay.map(|AnyDuration(time)| time),
            duration: self.duration.map(|PositiveDuration(time)| time),
            quiet: self.quiet.unwrap_or(false),
            stuck_after: self.stuck_after.map(|PositiveDuration(time)| time),
            kill_stuck: self.kill_stuck.unwrap_or(false),
            keep_last: self.keep_last.map(|LogLimit(limit)| limit),
            segment_size: self.segment_size.map(|size| size.as_u64()),
            ring_dir: self.ring_dir.as_deref().map(usable_ring_dir).transpose()?,
        })
    }
}

fn existing_cupti(path: &Path) -> Result<PathBuf, Failure> {
    let file = fs::canonicalize(path).ok().filter(|path| path.is_file());
    let expected = if file.is_some() { "a CUPTI library" } else { "a file" };
    file.filter(|file| Cupti::may_be_in(file)).ok_or_else(|| {
        Failure::usage(format!(
            "{} is not {expected}\n  try: --cupti /usr/local/cuda/extras/CUPTI/lib64/libcupti.so",
            path.display()
        ))
    })
}

fn usable_ring_dir(dir: &Path) -> Result<PathBuf, Failure> {
    // The trailing dot makes the check fail on anything but a folder.
    let writable = eaccess(&dir.join("."), AccessFlags::W_OK).map_err(Into::into);
    writable.and_then(|()| path::absolute(dir)).map_err(|error| Failure {
        code: 1,
        message: format!(
            "cannot keep rings in {}: {error}\n  \
             try: --ring-dir with a folder that every node has on a disk of its own",
            dir.display()
        ),
    })
}
