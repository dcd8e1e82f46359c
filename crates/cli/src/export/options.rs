//! `export`'s options, and which of them go together.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rankscope_export::Cut;
use rankscope_export::parquet::Shard;
use rankscope_export::tables::Table;
use rankscope_format::launch::Launch;
use rankscope_format::rank::WorldRank;
use rankscope_model::{JobTime, RankSet};

use crate::recording::Choice;
use crate::{Failure, text};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope export --format perfetto -o job.pftrace --ranks 0-7 --from 10s --to 12s
  srun -n 64 rankscope export big-job --format parquet -o tables
  rankscope export --format prometheus --watch -o /var/lib/node_exporter/job.prom")]
pub struct Options {
    #[command(flatten)]
    pub(super) recording: Choice,
    /// What to write
    #[arg(long)]
    pub(super) format: Format,
    /// The file to write, or - for stdout. For csv, parquet and otf2, a folder
    #[arg(short, long, value_name = "PATH")]
    pub(super) output: PathBuf,
    /// Only these tables, such as calls,regions
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = table())]
    tables: Vec<Table>,
    /// Only these ranks, such as 0-3,8
    #[arg(long)]
    ranks: Option<RankSet>,
    /// Leave out what ended before this time since the job began, such as 1.5s
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    from: Option<Duration>,
    /// Leave out what began after this time, such as 2m30s
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    to: Option<Duration>,
    /// parquet: write only the Ith of N shares, counted from 0 [default: the launcher's rank and size]
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<Shard>,
    /// prometheus: write it again this often, until the job has ended [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "5s")]
    pub(super) watch: Option<Duration>,
    /// prometheus: as for status [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    pub(super) stuck_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// The same timeline as Chrome's JSON trace events
    Chrome,
    /// Sampled call stacks, for flame graphs
    Folded,
    /// Tables of events, a file for each
    Csv,
    /// The same tables, a folder for each
    Parquet,
    /// The same tables, in one database
    Sqlite,
    /// An archive for Vampir and Scalasca
    Otf2,
    /// Totals and the verdict, for the node exporter
    Prometheus,
}

impl Options {
    fn check_format(&self) -> Result<(), Failure> {
        use Format::{Csv, Otf2, Parquet, Prometheus, Sqlite};
        let mistake = if self.is_for_stdout() && matches!(self.format, Csv | Parquet) {
            "tables go in a folder\n  try: -o tables"
        } else if self.is_for_stdout() && self.format == Otf2 {
            "an archive is a folder\n  try: -o archive"
        } else if !self.tables.is_empty() && !matches!(self.format, Csv | Parquet | Sqlite) {
            "this format has no tables\n  try: --format csv"
        } else if self.shard.is_some() && self.format != Parquet {
            "this format has no shards\n  try: --format parquet"
        } else if self.watch.or(self.stuck_after).is_some() && self.format != Prometheus {
            "this format does not follow a job\n  try: --format prometheus"
        } else if self.from.or(self.to).is_some() && self.format == Prometheus {
            "this format has only totals\n  try: it without --from and --to"
        } else {
            return Ok(());
        };
        Err(Failure::usage(mistake.into()))
    }

    pub(super) fn checked_cut(&self) -> Result<Cut, Failure> {
        self.check_format()?;
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let (from, to) = (self.from.map_or(0, nanoseconds), self.to.map_or(u64::MAX, nanoseconds));
        if from > to {
            let (from, to) = (text::duration(from), text::duration(to));
            return Err(Failure::usage(format!(
                "--from {from} is after --to {to}\n  try: swap them; both count from the job's start"
            )));
        }
        Ok(Cut { ranks: self.ranks.clone(), from: JobTime(from), to: JobTime(to) })
    }

    pub(super) fn is_for_stdout(&self) -> bool {
        self.output.as_os_str() == "-"
    }

    pub(super) fn tables(&self) -> &[Table] {
        if self.tables.is_empty() { Table::ALL } else { &self.tables }
    }

    pub(super) fn shard(&self) -> Result<Shard, Failure> {
        let Launch { rank, size, .. } = Launch::detect();
        match (self.shard, rank, size) {
            (Some(shard), ..) => Ok(shard),
            (None, None, _) => Ok(Shard::WHOLE),
            (None, Some(WorldRank(index)), Some(count)) if index < count => {
                Ok(Shard { index, count })
            }
            _ => Err(Failure::usage(
                "the launcher gives a rank, but no size to go with it\n  try: --shard I/N".into(),
            )),
        }
    }
}

fn table() -> impl TypedValueParser<Value = Table> {
    let named = |name: String| {
        Table::ALL.iter().copied().find(|table| table.name() == name).ok_or("no such table")
    };
    PossibleValuesParser::new(Table::ALL.iter().map(|table| table.name())).try_map(named)
}

fn parse_shard(text: &str) -> Result<Shard, &'static str> {
    let parse = |(index, count): (&str, &str)| {
        Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? })
    };
    let shard = text.split_once('/').and_then(parse).filter(|shard| shard.index < shard.count);
    shard.ok_or("of 8 shards, the first is 0/8 and the last 7/8")
}
