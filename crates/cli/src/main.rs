//! The `rankscope` command: a module per subcommand.

#![deny(unsafe_code)]

mod capture;
mod compare;
mod doctor;
mod draft;
mod export;
mod import;
mod link;
mod manual;
mod progress;
mod query;
mod recording;
mod remote;
mod report;
mod run;
mod status;
mod text;
mod top;
mod whatif;
mod window;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fmt};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use nix::sys::signal::{SIGXFSZ, SigSet};
use rankscope_import::otf2;
use rankscope_launch::library::EmbeddedRecorder;
use rankscope_launch::{CannotStart, ring_rescuer};

use compare::{diff, scaling};

/// Reading a large job is bound by cache and TLB misses, and this allocator uses huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static RECORDER: EmbeddedRecorder = EmbeddedRecorder {
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/librankscope_recorder.so")),
    file_name: concat!("librankscope_recorder-", env!("RECORDER_HASH"), ".so"),
};

/// Tells you which rank made an MPI or NCCL/RCCL job slow or stuck, and where
#[derive(Parser)]
#[command(
    name = "rankscope",
    version,
    after_help = "\
Examples:
  rankscope run -- mpirun -n 4 ./solver
  rankscope report --html report.html
  rankscope status --watch

Exit status: 0 on success, 1 on failure, 2 for wrong usage, and 3 if status finds the job in
trouble or diff passes its threshold. run exits as its job did."
)]
enum Command {
    /// Run a job and record its MPI and NCCL/RCCL calls
    Run(Box<run::Options>),
    /// Say what made a job slow, and what a fix would gain
    Report(report::Options),
    /// Say whether a job is stuck, and which rank is to blame
    Status(status::Options),
    /// Watch a running job's step time, late ranks and hangs
    Top(top::Options),
    /// Trace kernels or sample stacks in a running job, for a while
    Capture(capture::Options),
    /// Replay a job with a change, and say how long it would take
    Whatif(whatif::Options),
    /// Show what changed between two runs
    Diff(diff::Options),
    /// Compare runs of different sizes, and say which phase stops scaling
    Scaling(scaling::Options),
    /// Ask a recording a question in SQL
    Query(query::Options),
    /// Convert a recording for another tool
    Export(export::Options),
    /// Make a recording of another tool's traces
    Import(import::Options),
    /// Measure the links between this machine's GPUs
    Link(link::Options),
    /// Show what can be recorded here, and why not
    Doctor(doctor::Options),
    /// Print a script that completes commands in a shell
    Completions(manual::Completions),
    /// Print the manual page
    #[command(after_help = "Example:\n  rankscope man | man -l -")]
    Man,
    #[command(hide = true)]
    Probe(doctor::probe::Options),
    #[command(hide = true)]
    VetCounters(doctor::counters::vet::Options),
    #[command(hide = true)]
    VetTool(doctor::tools::Options),
    #[command(hide = true, name = ring_rescuer::SUBCOMMAND)]
    RingRescuer(run::RescuerOptions),
    #[command(hide = true, name = otf2::SUBCOMMAND)]
    DumpOtf2 { anchor: PathBuf },
}

fn main() -> ExitCode {
    // Like other filters, end quietly when the reader of our output has seen enough.
    rankscope_launch::die_on_closed_pipe();

    remote::catch_failure(|| execute(parse()?)).unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Failure { code, .. }), _) | (_, Some(CannotStart { code, .. })) => (*code).into(),
            _ => ExitCode::FAILURE,
        }
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    // Past `ulimit -f`, a write then fails like any other. `run` must hand its mask on unchanged.
    if !matches!(command, Command::Run(_)) {
        SigSet::from(SIGXFSZ).thread_block()?;
    }
    match command {
        Command::Run(options) => run::execute(*options),
        Command::Report(options) => report::execute(options),
        Command::Status(options) => status::execute(options),
        Command::Top(options) => top::execute(options),
        Command::Capture(options) => capture::execute(options),
        Command::Whatif(options) => whatif::execute(options),
        Command::Diff(options) => diff::execute(options),
        Command::Scaling(options) => scaling::execute(options),
        Command::Query(options) => query::execute(options),
        Command::Export(options) => export::execute(options),
        Command::Import(options) => import::execute(options),
        Command::Link(options) => link::execute(options),
        Command::Doctor(options) => doctor::execute(options),
        Command::Completions(options) => manual::completions(options),
        Command::Man => manual::man(),
        Command::Probe(options) => doctor::probe::execute(options),
        Command::VetCounters(options) => doctor::counters::vet::execute(options),
        Command::VetTool(options) => doctor::tools::execute(options),
        Command::RingRescuer(options) => run::rescue_rings(options),
        Command::DumpOtf2 { anchor } => otf2::dump(&anchor).map(|()| ExitCode::SUCCESS),
    }
}

fn parse() -> anyhow::Result<Command> {
    Command::try_parse().map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        | ErrorKind::DisplayVersion => error.exit(),
        _ => Failure::usage(condense(&error)).into(),
    })
}

/// Turns clap's paragraphs into the cause on one line, and what to try.
fn condense(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let mut cause = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let mut tips = text.lines().filter_map(|line| line.trim().strip_prefix("tip: "));
    if let Some(tip) = tips.find(|tip| tip.contains("similar")) {
        cause = format!("{cause}; {tip}");
    }
    match env::args_os().nth(1).filter(|name| Command::command().find_subcommand(name).is_some()) {
        Some(name) => format!("{cause}\n  try: rankscope {} --help", name.display()),
        None => format!("{cause}\n  try: rankscope --help"),
    }
}

/// Unlike `eprintln!`, does not panic when stderr has gone away.
fn complain(message: impl fmt::Display) {
    // It may quote a path or a name from a job.
    let message = Vec::from_iter(message.to_string().split('\n').map(text::plain)).join("\n");
    // One write, so that the lines of ranks that share a stderr stay whole.
    let _ = io::stderr().write_all(format!("rankscope: {message}\n").as_bytes());
}

/// An error that asks for a particular exit code. Any other error exits with 1.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    fn usage(message: String) -> Self {
        Self { code: 2, message }
    }
}
