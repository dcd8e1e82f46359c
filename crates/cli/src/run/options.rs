//! What the user asked for. A flag beats a variable, which beats the configuration file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use bytesize::ByteSize;
use rankscope_format::settings::*;
use rankscope_launch::settings::{CONFIG, KILL_STUCK, QUIET, STUCK_AFTER, Settings, variable};
use serde::Deserialize;

use super::values::{
    AnyDuration, LogLimit, PositiveDuration, SampleRate, Switch, one_or_many, parse_size,
};
use crate::Failure;

const EPILOGUE: &str = "\
Each option is also a variable (--ring-dir is RANKSCOPE_RING_DIR) and a key in the --config file.

Examples:
  rankscope run -- mpirun -n 4 ./solver
  rankscope run --skip 'MPI_Test*' -- torchrun --nproc-per-node 4 train.py
  srun rankscope run -o recording -- ./solver";

#[derive(clap::Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    #[command(flatten)]
    flags: Layer,

    /// Read options from this TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The job, as you would start it without rankscope
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The options that one source gives.
#[derive(clap::Args, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Layer {
    /// The folder to record into [default: rankscope-DATE-TIME]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,

    /// Record only these functions, such as 'MPI_*reduce,nccl*'
    #[arg(long, value_name = "GLOBS")]
    pub only: Option<String>,

    /// Do not record these functions
    #[arg(long, value_name = "GLOBS")]
    pub skip: Option<String>,

    /// Also record every kernel, copy and runtime call
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub gpu: Option<bool>,

    /// Use this CUPTI library for --gpu, unless the job has loaded one
    #[arg(long, value_name = "FILE")]
    pub cupti: Option<PathBuf>,

    /// Read these hardware counters for each kernel; implies --gpu
    #[arg(long, value_name = "LIST")]
    pub counters: Option<String>,

    /// Read counters only for these kernels, such as '*gemm*'
    #[arg(long, value_name = "GLOBS")]
    pub counter_kernels: Option<String>,

    /// Read counters only for these of their dispatches, from 0, such as 100-199
    #[arg(long, value_name = "RANGE")]
    pub counter_dispatches: Option<String>,

    /// Also record each channel and each proxy step of NCCL's operations
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub nccl_detail: Option<bool>,

    /// Do not have NCCL time its operations on the GPU
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub no_gpu_timing: Option<bool>,

    /// Sample call stacks, this many times a second [default: 99]
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub sample: Option<SampleRate>,

    /// Load this tool into each rank; may be given several times
    #[arg(long, value_name = "FILE")]
    #[serde(default, deserialize_with = "one_or_many")]
    pub tool: Vec<PathBuf>,

    /// Leave out what each rank does in its first stretch of this length, such as 2m
    #[arg(long, value_name = "DURATION")]
    pub delay: Option<AnyDuration>,

    /// Then record for only this long
    #[arg(long, value_name = "DURATION")]
    pub duration: Option<PositiveDuration>,

    /// Print no summary when the job ends
    #[arg(short, long, num_args = 0, default_missing_value = "true")]
    pub quiet: Option<bool>,

    /// Say why the job is stuck once ranks have waited this long, such as 5m
    #[arg(long, value_name = "DURATION")]
    pub stuck_after: Option<PositiveDuration>,

    /// Then end the job, and exit with 124
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub kill_stuck: Option<bool>,

    /// Keep this much of each rank's log, or `all` [default: 1GB]
    #[arg(long, value_name = "SIZE")]
    pub keep_last: Option<LogLimit>,

    /// Start a new segment of a rank's log at this size, such as 64MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub segment_size: Option<ByteSize>,

    /// Keep each process's newest events in this node-local folder
    #[arg(long, value_name = "DIR")]
    pub ring_dir: Option<PathBuf>,
}

impl Options {
    /// Returns the settings and the job's command line.
    pub fn resolve(self) -> Result<(Settings, Vec<OsString>), Failure> {
        let file = match self.config.or_else(|| variable(CONFIG).map(PathBuf::from)) {
            Some(path) => Layer::from_file(&path)?,
            None => Layer::default(),
        };
        let settings = self.flags.over(Layer::from_variables()?).over(file).check()?;
        Ok((settings, self.command))
    }
}

impl Layer {
    fn from_variables() -> Result<Self, Failure> {
        Ok(Self {
            output: variable(OUTPUT).map(PathBuf::from),
            only: parsed_variable(ONLY, "MPI_Send")?,
            skip: parsed_variable(SKIP, "MPI_Test")?,
            gpu: switch(GPU)?,
            cupti: variable(CUPTI).map(PathBuf::from),
            counters: parsed_variable(COUNTERS, "dram__bytes_read.sum")?,
            counter_kernels: parsed_variable(COUNTER_KERNELS, "*gemm*")?,
            counter_dispatches: parsed_variable(COUNTER_DISPATCHES, "100-199")?,
            nccl_detail: switch(NCCL_DETAIL)?,
            no_gpu_timing: switch(NO_GPU_TIMING)?,
            sample: parsed_variable(SAMPLE, "99")?,
            tool: variable(TOOL).iter().flat_map(env::split_paths).collect(),
            delay: parsed_variable(DELAY, "2m")?,
            duration: parsed_variable(DURATION, "30s")?,
            quiet: switch(QUIET)?,
            stuck_after: parsed_variable(STUCK_AFTER, "5m")?,
            kill_stuck: switch(KILL_STUCK)?,
            keep_last: parsed_variable(KEEP_LAST, "100MB")?,
            segment_size: parsed_variable(SEGMENT_SIZE, "64MiB")?,
            ring_dir: variable(RING_DIR).map(PathBuf::from),
        })
    }

    fn from_file(path: &Path) -> Result<Self, Failure> {
        let name = path.display();
        let text = fs::read_to_string(path).map_err(|error| {
            Failure::usage(format!(
                "cannot read the configuration file {name}: {error}\n  \
                 try: check the path given by --config or {CONFIG}"
            ))
        })?;
        toml::from_str(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            Failure::usage(format!(
                "{name}:{line}: {}\n  \
                 try: keys named like the options of `rankscope run --help`, such as \
                 skip = \"MPI_Test*\"",
                error.message()
            ))
        })
    }

    fn over(self, weaker: Self) -> Self {
        Self {
            output: self.output.or(weaker.output),
            only: self.only.or(weaker.only),
            skip: self.skip.or(weaker.skip),
            gpu: self.gpu.or(weaker.gpu),
            cupti: self.cupti.or(weaker.cupti),
            counters: self.counters.or(weaker.counters),
            counter_kernels: self.counter_kernels.or(weaker.counter_kernels),
            counter_dispatches: self.counter_dispatches.or(weaker.counter_dispatches),
            nccl_detail: self.nccl_detail.or(weaker.nccl_detail),
            no_gpu_timing: self.no_gpu_timing.or(weaker.no_gpu_timing),
            sample: self.sample.or(weaker.sample),
            tool: if self.tool.is_empty() { weaker.tool } else { self.tool },
            delay: self.delay.or(weaker.delay),
            duration: self.duration.or(weaker.duration),
            quiet: self.quiet.or(weaker.quiet),
            stuck_after: self.stuck_after.or(weaker.stuck_after),
            kill_stuck: self.kill_stuck.or(weaker.kill_stuck),
            keep_last: self.keep_last.or(weaker.keep_last),
            segment_size: self.segment_size.or(weaker.segment_size),
            ring_dir: self.ring_dir.or(weaker.ring_dir),
        }
    }
}

fn parsed_variable<T: FromStr>(name: &str, example: &str) -> Result<Option<T>, Failure> {
    let Some(value) = variable(name) else { return Ok(None) };
    match value.to_str().map(str::parse) {
        Some(Ok(parsed)) => Ok(Some(parsed)),
        _ => Err(Failure::usage(format!(
            "invalid value '{}' for {name}\n  try: {name}={example}",
            value.display()
        ))),
    }
}

fn switch(name: &str) -> Result<Option<bool>, Failure> {
    Ok(parsed_variable(name, "1")?.map(|Switch(on)| on))
}
