//! `rankscope export`.

mod destination;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rankscope_analysis::RankSet;
use rankscope_export::chrome::Chrome;
use rankscope_export::csv::Csv;
use rankscope_export::folded;
use rankscope_export::perfetto::Perfetto;
use rankscope_export::tables::{self, Table};
use rankscope_export::timeline::{self, Cut, Source};

use self::destination::{Destination, Folder, explain};
use crate::recording::{Choice, Opened};
use crate::{Failure, complain, text};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    /// What to write
    #[arg(long)]
    format: Format,
    /// The file to write, or - for stdout. For tables, a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Only these tables, such as calls,regions
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = table())]
    tables: Vec<Table>,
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
    /// Sampled call stacks, for flame graphs
    Folded,
    /// Tables of events, a file for each
    Csv,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    let Options { recording, format, output, tables, ranks, from, to } = options;
    let cut = Cut { ranks, from: from.unwrap_or(0), to: to.unwrap_or(u64::MAX) };
    if cut.from > cut.to {
        let (from, to) = (text::duration(cut.from), text::duration(cut.to));
        let message = format!(
            "--from {from} is after --to {to}\n  try: swap them; both count from the job's start"
        );
        return Err(Failure::usage(message).into());
    }
    let is_stdout = output.as_os_str() == "-";
    match (format, is_stdout, tables.is_empty()) {
        (Format::Csv, true, _) => {
            bail!(Failure::usage("tables go in a folder\n  try: -o tables".into()))
        }
        (Format::Csv, ..) | (_, _, true) => {}
        _ => bail!(Failure::usage("this format has no tables\n  try: --format csv".into())),
    }
    let shown_as = if is_stdout { Path::new("stdout") } else { &output };
    let export = Export { recording: &recording, cut: &cut, output: &output, shown_as };
    match format {
        Format::Perfetto | Format::Chrome => export.timeline(format),
        Format::Folded => export.folded(),
        Format::Csv => export.csv(if tables.is_empty() { Table::ALL } else { &tables }),
    }?;
    Ok(ExitCode::SUCCESS)
}

struct Export<'a> {
    recording: &'a Choice,
    cut: &'a Cut,
    output: &'a Path,
    shown_as: &'a Path,
}

impl Export<'_> {
    fn timeline(&self, format: Format) -> Result<()> {
        let destination = self.written(Destination::open(self.output))?;
        let (opened, cut) = (self.open()?, self.cut);
        let summary = self.written(match format {
            Format::Chrome => {
                timeline::draw(&source(&opened), cut, &mut Chrome::new(destination.file()))
            }
            _ => timeline::draw(&source(&opened), cut, &mut Perfetto::new(destination.file())),
        })?;
        warn(&summary.warnings);
        if summary.slices == 0 && (cut.from, cut.to) != (0, u64::MAX) {
            let ranks = opened.world.ranks.iter().zip(&opened.histories);
            let lengths = ranks.map(|(rank, history)| rank.world_time(history.ledger.latest));
            let last = text::duration(lengths.max().unwrap_or(0));
            bail!(
                "no call falls between --from and --to\n  try: a wider window; the last call was {last} after the job's start"
            );
        }
        self.written(destination.keep())?;
        let [ranks, slices, arrows] =
            [(summary.ranks, "rank"), (summary.slices, "slice"), (summary.arrows, "arrow")]
                .map(|(number, noun)| text::counted(number, noun));
        self.conclude(
            &opened,
            &format!("{ranks}, {slices} and {arrows}"),
            "; open it at https://ui.perfetto.dev",
        );
        Ok(())
    }

    fn folded(&self) -> Result<()> {
        let destination = self.written(Destination::open(self.output))?;
        let opened = self.open()?;
        let stacks = self.written(folded::write(&source(&opened), self.cut, destination.file()))?;
        warn(&opened.warnings);
        ensure!(
            stacks > 0,
            "there are no samples of call stacks to write\n  try: rankscope run --sample"
        );
        self.written(destination.keep())?;
        self.conclude(&opened, &text::counted(stacks, "stack"), ", in microseconds");
        Ok(())
    }

    fn csv(&self, wanted: &[Table]) -> Result<()> {
        let opened = self.open()?;
        let folder = self.written(Folder::open(self.output))?;
        let mut csv = self.written(Csv::create(folder.draft(), wanted))?;
        self.written(
            tables::fill(&source(&opened), self.cut, &mut csv).and_then(|()| csv.finish()),
        )?;
        warn(&opened.warnings);
        self.written(folder.keep())?;
        self.conclude(&opened, &text::counted(csv.rows, "row"), "");
        Ok(())
    }

    fn open(&self) -> Result<Opened> {
        let opened = self.recording.open()?;
        check_ranks(&opened, self.cut).map(|()| opened)
    }

    fn written<T>(&self, outcome: std::io::Result<T>) -> Result<T> {
        outcome.map_err(|error| explain(self.shown_as, error))
    }

    fn conclude(&self, Opened { number, worlds, .. }: &Opened, what: &str, hint: &str) {
        if *worlds > 1 {
            complain(format_args!(
                "this is world {number} of {worlds}, counted from 0; --world N picks another"
            ));
        }
        complain(format_args!("wrote {what} to {}{hint}", self.shown_as.display()));
    }
}

fn source(Opened { world, histories, membership, symbols, warnings, .. }: &Opened) -> Source<'_> {
    Source { world, histories, membership, symbols, warnings }
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| complain(format_args!("warning: {}", text::plain(warning))));
}

fn table() -> impl TypedValueParser<Value = Table> {
    let named = |name: String| {
        Table::ALL.iter().copied().find(|table| table.name() == name).ok_or("no such table")
    };
    PossibleValuesParser::new(Table::ALL.iter().map(|table| table.name())).try_map(named)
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
