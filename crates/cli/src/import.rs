//! `rankscope import`, and the same on the way for commands that are given another tool's files.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use rankscope_format::layout;
use rankscope_import::{FORMATS, Files, Job};

use crate::draft::Draft;
use crate::export::destination::Folder;
use crate::{Failure, complain, text};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope import pytorch-traces/ -o job
  rankscope import nccl_trace_rank_* -o hang")]
pub struct Options {
    /// Traces or dumps of one job, or folders that hold them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The folder to make the recording in
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn execute(Options { paths, output }: Options) -> Result<ExitCode> {
    let shown = text::plain(&output.to_string_lossy());
    if layout::is_recording(&output) {
        bail!(Failure::usage(format!("{shown} is a recording already; name a new folder")));
    }
    let job = read(&paths)?.with_context(|| format!("found no trace. It takes {FORMATS}"))?;
    let passed_over = match job.passed_over {
        0 => String::new(),
        files => format!(", and passed over {}", text::counted(files as u64, "other file")),
    };
    let (ranks, tool) = (text::counted(job.ranks() as u64, "rank"), job.tool());
    let command = if job.is_dump() { "status" } else { "report" };
    write(job, &output).map_err(|error| {
        let cause = error.kind();
        anyhow!("cannot write the recording {shown}: {cause}\n  try: give -o another folder")
    })?;
    let quoted = shlex::try_quote(&shown).unwrap_or_default();
    complain(format_args!(
        "imported {ranks} from {tool}{passed_over}.\nNext: rankscope {command} {quoted}"
    ));
    Ok(ExitCode::SUCCESS)
}

/// Half a recording would open, and lack ranks.
fn write(job: Job, output: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(output)?;
    let folder = Folder::open(output)?;
    job.write(folder.draft())?;
    folder.keep(|_| false)
}

/// A recording that lasts as long as the command.
pub fn temporarily(job: Job) -> Result<Draft> {
    let place = env::temp_dir();
    let written = Draft::folder(&place).and_then(|draft| job.write(draft.path()).map(|()| draft));
    written.map_err(|error| {
        let (place, cause) = (place.display(), error.kind());
        anyhow!("cannot import the traces to {place}: {cause}\n  try: set TMPDIR to another folder")
    })
}

/// None if the paths hold no trace. The bar shows only on a terminal.
pub fn read(paths: &[PathBuf]) -> Result<Option<Job>> {
    let files = Files::find(paths)?;
    let style = ProgressStyle::with_template("importing {wide_bar} {bytes} of {total_bytes}")?;
    let bar = ProgressBar::new(files.bytes()).with_style(style);
    let job = files.read(&|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    // A message may quote a file's name or content.
    job.map_err(|error| anyhow!(text::plain(&format!("{error:#}"))))
}
