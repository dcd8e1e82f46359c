//! What the user asked for. A flag beats a variable, which beats the configuration file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use bytesize::ByteSize;
use rankscope_format::settings::*;
use rankscope_launch::settings::{
    CONFIG, KILL_STUCK, ON_SLOW, ON_STUCK, QUIET, STUCK_AFTER, Settings, UPLOAD, variable,
};
use serde::Deserialize;

use super::values::{
    AnyDuration, LogLimit, PositiveDuration, SampleRate, Switch, one_or_many, parse_size,
};
use crate::Failure;
use crate::doctor::counters::vet;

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

    /// Do not time NCCL's operations on the GPU
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub no_gpu_timing: Option<bool>,

    /// Do not mark PyTorch's training steps, and their parts
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub no_torch_regions: Option<bool>,

    /// Sample all threads' stacks, this many times a second [default: 99]; 0 turns the usual slow sampling off
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub sample: Option<SampleRate>,

    /// Load this tool into each rank; may be given several times
    #[arg(long, value_name = "FILE")]
    #[serde(default, deserialize_with = "one_or_many")]
    pub tool: Vec<PathBuf>,

    /// Start recording only after this long, such as 2m
    #[arg(long, value_name = "DURATION")]
    pub delay: Option<AnyDuration>,

    /// Record for only this long
    #[arg(long, value_name = "DURATION")]
    pub duration: Option<PositiveDuration>,

    /// Print no summary when the job ends
    #[arg(short, long, num_args = 0, default_missing_value = "true")]
    pub quiet: Option<bool>,

    /// Say why the job is stuck once ranks have waited this long, such as 5m
    #[arg(long, value_name = "DURATION")]
    pub stuck_after: Option<PositiveDuration>,

    /// With --stuck-after, also end the job and exit with 124
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub kill_stuck: Option<bool>,

    /// Call this shell command once for each hang, with the JSON of `status` as its input
    #[arg(long, value_name = "COMMAND")]
    pub on_stuck: Option<String>,

    /// Call this shell command when a rank begins to slow the job, with the JSON of `report` as its input
    #[arg(long, value_name = "COMMAND")]
    pub on_slow: Option<String>,

    /// Also send this host's logs to object storage, such as s3://bucket/job
    #[arg(long, value_name = "URL")]
    pub upload: Option<String>,

    /// Waits in these functions, lines or regions are idle by design, such as 'next_request,server.c:42'
    #[arg(long, value_name = "GLOBS")]
    pub idle_at: Option<String>,

    /// Keep this much of each rank's log, or `all` [default: 1GB]
    #[arg(long, value_name = "SIZE")]
    pub keep_last: Option<LogLimit>,

    /// Start a new segment of a rank's log at this size [default: 16MiB]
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
        let given = self.flags.completed(file)?;
        let counters = given.counters.clone();
        let settings = given.check()?;
        if let Some(list) = counters {
            vet::before_job(&list, settings.cupti.as_deref())?;
        }
        Ok((settings, self.command))
    }
}

impl Layer {
    /// Fills in what these flags leave open. A bad variable is refused even if a flag beats it.
    fn completed(self, file: Self) -> Result<Self, Failure> {
        let path = |name| variable(name).map(PathBuf::from);
        let tools = variable(TOOL).iter().flat_map(env::split_paths).collect();
        let mut tools = [self.tool, tools, file.tool].into_iter();
        Ok(Self {
            output: self.output.or(path(OUTPUT)).or(file.output),
            only: self.only.or(parsed(ONLY, "MPI_Send")?).or(file.only),
            skip: self.skip.or(parsed(SKIP, "MPI_Test")?).or(file.skip),
            gpu: self.gpu.or(switch(GPU)?).or(file.gpu),
            cupti: self.cupti.or(path(CUPTI)).or(file.cupti),
            counters: self.counters.or(parsed(COUNTERS, "dram__bytes_read.sum")?).or(file.counters),
            counter_kernels: self
                .counter_kernels
                .or(parsed(COUNTER_KERNELS, "*gemm*")?)
                .or(file.counter_kernels),
            counter_dispatches: self
                .counter_dispatches
                .or(parsed(COUNTER_DISPATCHES, "100-199")?)
                .or(file.counter_dispatches),
            nccl_detail: self.nccl_detail.or(switch(NCCL_DETAIL)?).or(file.nccl_detail),
            no_gpu_timing: self.no_gpu_timing.or(switch(NO_GPU_TIMING)?).or(file.no_gpu_timing),
            no_torch_regions: self
                .no_torch_regions
                .or(switch(NO_TORCH_REGIONS)?)
                .or(file.no_torch_regions),
            sample: self.sample.or(parsed(SAMPLE, "99")?).or(file.sample),
            tool: tools.find(|list| !list.is_empty()).unwrap_or_default(),
            delay: self.delay.or(parsed(DELAY, "2m")?).or(file.delay),
            duration: self.duration.or(parsed(DURATION, "30s")?).or(file.duration),
            quiet: self.quiet.or(switch(QUIET)?).or(file.quiet),
            stuck_after: self.stuck_after.or(parsed(STUCK_AFTER, "5m")?).or(file.stuck_after),
            kill_stuck: self.kill_stuck.or(switch(KILL_STUCK)?).or(file.kill_stuck),
            on_stuck: self.on_stuck.or(parsed(ON_STUCK, "./page.sh")?).or(file.on_stuck),
            on_slow: self.on_slow.or(parsed(ON_SLOW, "./page.sh")?).or(file.on_slow),
            upload: self.upload.or(parsed(UPLOAD, "s3://bucket/job")?).or(file.upload),
            idle_at: self.idle_at.or(parsed(IDLE_AT, "next_request")?).or(file.idle_at),
            keep_last: self.keep_last.or(parsed(KEEP_LAST, "100MB")?).or(file.keep_last),
            segment_size: self
                .segment_size
                .or(parsed(SEGMENT_SIZE, "64MiB")?)
                .or(file.segment_size),
            ring_dir: self.ring_dir.or(path(RING_DIR)).or(file.ring_dir),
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
            let advice = "keys named like the options of `rankscope run --help`, such as \
                skip = \"MPI_Test*\"";
            Failure::usage(format!("{name}:{line}: {}\n  try: {advice}", error.message()))
        })
    }
}

/// The value of the variable `name`, if it is set.
fn parsed<T: FromStr>(name: &str, example: &str) -> Result<Option<T>, Failure> {
    let Some(value) = variable(name) else { return Ok(None) };
    if let Some(Ok(parsed)) = value.to_str().map(str::parse) {
        return Ok(Some(parsed));
    }
    let value = value.display();
    Err(Failure::usage(format!("invalid value '{value}' for {name}\n  try: {name}={example}")))
}

fn switch(name: &str) -> Result<Option<bool>, Failure> {
    Ok(parsed(name, "1")?.map(|Switch(on)| on))
}
