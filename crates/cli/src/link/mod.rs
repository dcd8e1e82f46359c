//! `rankscope link`.

mod terminal;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::gethostname;
use rankscope_format::launch::Launch;
use rankscope_launch::folder::Folder;
use rankscope_link::plan::{GRAIN, Tuning};
use rankscope_link::sweep::{self, Results};
use rankscope_link::{Machine, Recording};
use serde::Serialize;

use crate::run::parse_size;
use crate::text;

const LARGEST_CHUNK: u64 = 64 << 20;
const CLEAR_LINE: &str = "\r\x1b[K";
const EPILOGUE: &str = "\
Examples:
  rankscope link
  CUDA_VISIBLE_DEVICES=2,5 rankscope link --sizes 1MiB,5GiB -o recording";

#[derive(clap::Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// Record the kernel's probes into this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print every run, as JSON
    #[arg(long)]
    json: bool,
    /// Such as 0,8,1MiB [default: 8 bytes to 1GiB]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = size)]
    sizes: Option<Vec<u64>>,
    /// Between two ranks [default: by size]
    #[arg(long)]
    protocol: Option<Protocol>,
    /// Register the receiver's buffer, so that Simple writes straight into it
    #[arg(long)]
    direct: bool,
    /// Misalign the sender's buffer by this many bytes
    #[arg(long, value_name = "N", default_value_t = 0)]
    send_offset: u16,
    /// The same for the receiver's
    #[arg(long, value_name = "N", default_value_t = 0)]
    recv_offset: u16,
    /// The most blocks for one transfer between two ranks
    #[arg(long, value_name = "N", default_value_t = Tuning::default().channels, value_parser = clap::value_parser!(u32).range(1..))]
    channels: u32,
    /// The data in one step, in bytes
    #[arg(long, value_name = "SIZE", default_value_t = Tuning::default().chunk, value_parser = chunk)]
    chunk: u32,
    /// How long a kernel may wait for its peer [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = crate::text::parse_duration)]
    timeout: Option<Duration>,
    /// Also time each transfer with its probes on
    #[arg(long)]
    time_probes: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Ll,
    Simple,
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    #[serde(flatten)]
    results: &'a Results,
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size(text.trim()).map(|size| size.as_u64())
}

fn chunk(text: &str) -> Result<u32, String> {
    let fits =
        |bytes: &u64| (1..=LARGEST_CHUNK).contains(bytes) && bytes.is_multiple_of(GRAIN.into());
    let expected =
        || format!("expected a multiple of {GRAIN} bytes, up to {}", text::bytes(LARGEST_CHUNK));
    size(text).ok().filter(fits).map(|bytes| bytes as u32).ok_or_else(expected)
}

impl Options {
    fn for_sweep(&self) -> sweep::Options {
        let usual = Tuning::default();
        let most_for_ll = match self.protocol {
            None => usual.most_for_ll,
            Some(Protocol::Ll) => Some(u64::MAX),
            Some(Protocol::Simple) => None,
        };
        let (channels, chunk, timeout) =
            (self.channels, self.chunk, self.timeout.unwrap_or(usual.timeout));
        sweep::Options {
            sizes: self.sizes.clone(),
            offsets: [self.send_offset, self.recv_offset].map(u64::from),
            is_registered: self.direct,
            times_probes: self.time_probes,
            tuning: Tuning { most_for_ll, channels, chunk, timeout },
        }
    }
}

pub fn execute(options: Options) -> Result<ExitCode> {
    let machine = Machine::open()?;
    let output = options.output.as_deref();
    let folder = output.map(|dir| Folder::create(Some(dir), &Launch::default())).transpose()?;
    let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let recording = folder.as_ref().map(|folder| Recording::create(folder.path(), host));
    let mut recording = recording.transpose().context("cannot write the recording")?;

    let progress = |line: &str| {
        _ = io::stderr().is_terminal().then(|| write!(io::stderr(), "{CLEAR_LINE}{line}"))
    };
    let mut results = Results::default();
    let swept = sweep::sweep(&machine, &options.for_sweep(), &mut results, |run, trace| {
        let title = terminal::title(run);
        progress(&title);
        Ok(recording.as_mut().map_or(Ok(()), |it| it.add(title, trace))?)
    });
    progress("");
    let closed = recording.map_or(Ok(()), |recording| recording.close(swept.is_ok()));

    let shown = match options.json {
        true => serde_json::to_string(&Json { schema: 1, results: &results })? + "\n",
        false => terminal::show(&results, swept.is_ok()),
    };
    io::stdout().write_all(shown.as_bytes()).context("cannot write the results")?;
    swept?;
    closed.context("cannot write the recording")?;
    let is_right = results.pairs.iter().all(|pair| pair.wrong_bytes == 0);
    ensure!(is_right, "some bytes arrived wrong; check those GPUs and their link for errors");
    Ok(ExitCode::SUCCESS)
}
