//! `rankscope export`.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rankscope_analysis::RankSet;
use rankscope_export::chrome::Chrome;
use rankscope_export::perfetto::Perfetto;
use rankscope_export::timeline::{self, Cut, Source};
use tempfile::NamedTempFile;

use crate::recording::{Choice, Opened};
use crate::{Failure, complain, text};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    /// What to write
    #[arg(long)]
    format: Format,
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Only these ranks, such as 0-3,8
    #[arg(long)]
    ranks: Option<RankSet>,
    /// Leave out what ended before this time since the job began, such as 1.5s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    from: Option<u64>,
    /// Leave out what began after this time, such as 2m30s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    to: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// The same timeline as Chrome's JSON trace events
    Chrome,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    let Options { recording, format, output, ranks, from, to } = options;
    let cut = Cut { ranks, from: from.unwrap_or(0), to: to.unwrap_or(u64::MAX) };
    if cut.from > cut.to {
        let (from, to) = (text::duration(cut.from), text::duration(cut.to));
        let message = format!(
            "--from {from} is after --to {to}\n  try: swap them; both count from the job's start"
        );
        return Err(Failure::usage(message).into());
    }
    let shown_as = if output.as_os_str() == "-" { Path::new("stdout") } else { &output };
    let cannot_write = |error| explain(shown_as, error);
    let destination = Destination::open(&output).map_err(cannot_write)?;
    let opened = recording.open()?;
    check_ranks(&opened, &cut)?;

    let Opened { world, histories, membership, symbols, warnings, .. } = &opened;
    let source = Source { world, histories, membership, symbols, warnings };
    let summary = match format {
        Format::Perfetto => timeline::draw(&source, &cut, &mut Perfetto::new(destination.file())),
        Format::Chrome => timeline::draw(&source, &cut, &mut Chrome::new(destination.file())),
    };
    let summary = summary.map_err(cannot_write)?;
    summary
        .warnings
        .iter()
        .for_each(|warning| complain(format_args!("warning: {}", text::plain(warning))));
    if summary.slices == 0 && from.or(to).is_some() {
        let lengths = world
            .ranks
            .iter()
            .zip(histories)
            .map(|(rank, history)| rank.world_time(history.ledger.latest));
        let last = text::duration(lengths.max().unwrap_or(0));
        bail!(
            "no call falls between --from and --to\n  try: a wider window; the last call was {last} after the job's start"
        );
    }
    destination.keep().map_err(cannot_write)?;

    if opened.worlds > 1 {
        complain(format_args!(
            "this is world {} of {}, counted from 0; --world N picks another",
            opened.number, opened.worlds
        ));
    }
    let [ranks, slices, arrows] =
        [(summary.ranks, "rank"), (summary.slices, "slice"), (summary.arrows, "arrow")]
            .map(|(number, noun)| text::counted(number, noun));
    complain(format_args!(
        "wrote {ranks}, {slices} and {arrows} to {}; open it at https://ui.perfetto.dev",
        shown_as.display()
    ));
    Ok(ExitCode::SUCCESS)
}

fn parse_duration(text: &str) -> Result<u64, String> {
    let nanoseconds = |duration: Duration| duration.as_nanos().try_into().unwrap_or(u64::MAX);
    humantime::parse_duration(text)
        .map(nanoseconds)
        .map_err(|_| "write a time with its unit, like 250ms, 1.5s or 2m30s".into())
}

fn check_ranks(opened: &Opened, cut: &Cut) -> Result<()> {
    let recorded = || opened.world.ranks.iter().map(|rank| rank.rank);
    if opened.world.ranks.is_empty() {
        let dir = opened.dir.display();
        bail!("{dir} holds no calls\n  try: rankscope report {dir}, which gives the likely cause");
    }
    if !recorded().any(|rank| cut.includes(rank)) {
        let recorded = RankSet::from_iter(recorded()).describe();
        return Err(Failure::usage(format!(
            "--ranks selects no recorded rank\n  try: some of {recorded}"
        ))
        .into());
    }
    Ok(())
}

enum Destination {
    /// Takes the path's place once it is whole.
    Draft(NamedTempFile, PathBuf),
    /// A pipe, a device or a file that the caller has opened, which must not be replaced.
    Stream(File),
}

impl Destination {
    fn open(path: &Path) -> io::Result<Self> {
        match if path.as_os_str() == "-" { Some(1) } else { descriptor_named_by(path) } {
            // Opened anew, it would not share the caller's place in the file.
            Some(1) => return Ok(Self::Stream(io::stdout().as_fd().try_clone_to_owned()?.into())),
            Some(_) => return File::options().append(true).open(path).map(Self::Stream),
            None => {}
        }
        let names_a_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if names_a_folder || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return File::create(path).map(Self::Stream);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let mut draft = tempfile::Builder::new();
        draft.prefix(".rankscope-").permissions(Permissions::from_mode(0o666));
        Ok(Self::Draft(draft.tempfile_in(path.parent().unwrap_or(&path))?, path))
    }

    fn file(&self) -> &File {
        match self {
            Self::Draft(draft, _) => draft.as_file(),
            Self::Stream(file) => file,
        }
    }

    fn keep(self) -> io::Result<()> {
        if let Self::Draft(draft, path) = self {
            draft.persist(path)?;
        }
        Ok(())
    }
}

/// The number of the open file that a path such as `/dev/stdout` or `/dev/fd/3` leads to.
fn descriptor_named_by(path: &Path) -> Option<u32> {
    const MOST_LINKS: usize = 40;
    let descriptors = fs::canonicalize("/proc/self/fd").ok()?;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let mut links = std::iter::successors(std::path::absolute(path).ok(), follow).take(MOST_LINKS);
    let is_descriptor = |link: &PathBuf| {
        link.parent().and_then(|folder| fs::canonicalize(folder).ok()).as_ref()
            == Some(&descriptors)
    };
    links.find(is_descriptor)?.file_name()?.to_str()?.parse().ok()
}

fn explain(path: &Path, error: io::Error) -> anyhow::Error {
    // The error's own text would name the temporary file.
    let (cause, next_step) = match error.kind() {
        ErrorKind::NotFound => {
            ("its folder does not exist".into(), "make the folder, or give -o another path")
        }
        ErrorKind::IsADirectory => ("it is a folder".into(), "give -o the name of a file"),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => (
            "there is no room for it".into(),
            "another disk, or less of the job with --ranks, --from and --to",
        ),
        kind => (kind.to_string(), "give -o a path that you can write to"),
    };
    anyhow!("cannot write {}: {cause}\n  try: {next_step}", path.display())
}
