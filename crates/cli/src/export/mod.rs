//! `rankscope export`.

pub mod destination;
mod options;
mod shard;

pub use options::Options;

use std::io;
use std::path::Path;
use std::process::{self, ExitCode};

use anyhow::{Result, anyhow, bail, ensure};
use rankscope_analysis::recent::WindowLength;
use rankscope_export::chrome::Chrome;
use rankscope_export::otf2::{self, Otf2};
use rankscope_export::parquet::{self, Shard};
use rankscope_export::perfetto::Perfetto;
use rankscope_export::{Cut, csv, folded, prometheus, sqlite, tables, timeline};
use rankscope_model::{Model, RankSet};
use rankscope_trace::World;

use self::destination::{Destination, Folder, explain};
use self::options::Format;
use crate::progress::Progress;
use crate::recording::{mention_other_worlds, read_model, warn};
use crate::remote;
use crate::status::Status;
use crate::window;
use crate::{Failure, complain, draft, text};

/// How often a timeline reads each log, after the model has.
const PASSES_FOR_TIMELINE: u64 = 3;

pub fn execute(options: Options) -> Result<ExitCode> {
    let mut export = Export { cut: options.checked_cut()?, options };
    match export.options.format {
        Format::Perfetto | Format::Chrome => export.timeline(),
        Format::Folded => export.folded(),
        Format::Csv => export.csv(),
        Format::Parquet => export.parquet(),
        Format::Sqlite => export.sqlite(),
        Format::Otf2 => export.otf2(),
        Format::Prometheus => export.prometheus(),
    }?;
    Ok(ExitCode::SUCCESS)
}

struct Export {
    options: Options,
    cut: Cut,
}

impl Export {
    fn timeline(&self) -> Result<()> {
        let destination = self.written(Destination::open(&self.options.output))?;
        let (model, cut) = (self.open()?, &self.cut);
        let summary = self.write(&model, || match self.options.format {
            Format::Chrome => timeline::draw(&model, cut, Chrome::new(destination.file())),
            _ => timeline::draw(&model, cut, Perfetto::new(destination.file())),
        })?;
        warn(&summary.warnings[model.warnings.len()..]);
        if summary.slices == 0 && (cut.from, cut.to) != (Cut::ALL.from, Cut::ALL.to) {
            let ends = model.ranks.iter().map(|rank| rank.job_time(rank.ledger.latest));
            let last = text::duration(ends.max().unwrap_or_default().0);
            bail!(
                "no call falls between --from and --to\n  try: a wider window; the last call was {last} after the job's start"
            );
        }
        self.written(destination.keep())?;
        let ranks = text::counted(summary.ranks, "rank");
        let slices = text::counted(summary.slices, "slice");
        let arrows = text::counted(summary.arrows, "arrow");
        let hint = "; open it at https://ui.perfetto.dev";
        self.conclude(&format!("{ranks}, {slices} and {arrows}"), hint)
    }

    fn folded(&self) -> Result<()> {
        let destination = self.written(Destination::open(&self.options.output))?;
        let (model, cut) = (self.open()?, &self.cut);
        let stacks = self.write(&model, || folded::write(&model, cut, destination.file()))?;
        ensure!(
            stacks > 0,
            "there are no samples of call stacks to write\n  try: rankscope run --sample"
        );
        self.written(destination.keep())?;
        self.conclude(&text::counted(stacks, "stack"), ", in microseconds")
    }

    fn csv(&self) -> Result<()> {
        let (model, cut, wanted) = (self.open()?, &self.cut, self.options.tables());
        let folder = self.written(Folder::open(&self.options.output))?;
        let rows = self.write(&model, || csv::write(&model, cut, wanted, folder.draft()))?;
        self.written(folder.keep(|_| false))?;
        self.conclude(&text::counted(rows, "row"), "")
    }

    fn parquet(&mut self) -> Result<()> {
        let (world, shard) = (self.pick()?, self.options.shard()?);
        let folder = self.written(Folder::open(&self.options.output))?;
        let model = match shard {
            Shard::WHOLE => read_model(world),
            _ => shard::open(world, shard, &mut self.cut, &self.options.output)?,
        };
        let (cut, wanted, draft) = (&self.cut, self.options.tables(), folder.draft());
        let rows = self.write(&model, || parquet::write(&model, cut, wanted, shard, draft))?;
        self.written(folder.keep(|file| shard.supersedes(file)))?;
        let part =
            (shard != Shard::WHOLE).then(|| format!(", as shard {}/{}", shard.index, shard.count));
        self.conclude(&text::counted(rows, "row"), &part.unwrap_or_default())
    }

    fn sqlite(&self) -> Result<()> {
        let destination = self.written(Destination::open(&self.options.output))?;
        let Some(draft) = destination.draft() else {
            bail!(Failure::usage(
                "a database needs a file of its own\n  try: -o job.sqlite".into()
            ));
        };
        let (model, cut, wanted) = (self.open()?, &self.cut, self.options.tables());
        let rows = self.write(&model, || sqlite::write(&model, cut, wanted, draft, &|_| Ok(())))?;
        self.written(destination.keep())?;
        self.conclude(&text::counted(rows, "row"), "")
    }

    fn otf2(&self) -> Result<()> {
        let output = self.options.output.clone();
        let abort = Box::new(move |error| {
            draft::remove_all_for_exit();
            complain(explain(&output, "-o", error));
            process::exit(1)
        });
        let library = Otf2::load(abort).map_err(|error| {
            anyhow!("this format needs libotf2, version 3: {error}\n  try: load Score-P's or OTF2's module, or install otf2-tools")
        })?;
        let (model, cut) = (self.open()?, &self.cut);
        let folder = self.written(Folder::open(&self.options.output))?;
        let events = self.write(&model, || otf2::write(library, &model, cut, folder.draft()))?;
        self.written(folder.keep(otf2::is_of_location))?;
        self.conclude(&text::counted(events, "event"), "; open traces.otf2 there")
    }

    fn prometheus(&self) -> Result<()> {
        let Options { recording, output, watch, stuck_after, .. } = &self.options;
        let mut length = WindowLength::at_least(window::RECENT);
        remote::watch(watch.unwrap_or_default(), || {
            let destination = self.written(Destination::open(output))?;
            // A job that is watched from its start has no calls yet.
            let world = if watch.is_some() { recording.pick() } else { self.pick() }?;
            let name = recording.name(&world.info.dir);
            let status = Status::of(world, *stuck_after);
            let Status { snapshot, diagnosis, .. } = &status;
            let series = window::with_recent_report(recording, &mut length, |recent| {
                prometheus::write(&name, snapshot, diagnosis, recent, &self.cut, destination.file())
            })?;
            let series = self.written(series)?;
            self.written(destination.keep())?;
            if watch.is_some() && status.may_change() {
                return Ok(None);
            }
            warn(&status.warnings);
            self.conclude(&format!("{} series", text::count(series)), "").map(Some)
        })
    }

    fn pick(&self) -> Result<World> {
        let world = self.options.recording.pick_with_calls()?;
        let recorded = || world.ranks.iter().map(|rank| rank.rank);
        if !recorded().any(|rank| self.cut.includes(rank)) {
            let recorded = RankSet::from_iter(recorded()).describe();
            bail!(Failure::usage(format!(
                "--ranks selects no recorded rank\n  try: some of {recorded}"
            )));
        }
        mention_other_worlds(&world.info);
        Ok(world)
    }

    fn open(&self) -> Result<Model> {
        self.pick().map(read_model)
    }

    fn write<T>(&self, model: &Model, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let passes = match self.options.format {
            Format::Perfetto | Format::Chrome => PASSES_FOR_TIMELINE,
            Format::Parquet if self.options.shard()? != Shard::WHOLE => 1,
            Format::Csv | Format::Parquet | Format::Sqlite => {
                1 + u64::from(tables::have_waits(model, self.options.tables()))
            }
            _ => 1,
        };
        let outcome = Progress::of("writing", model, &self.cut, passes).during(work);
        self.written(outcome).inspect(|_| warn(&model.warnings))
    }

    fn shown_as(&self) -> &Path {
        if self.options.is_for_stdout() { Path::new("stdout") } else { &self.options.output }
    }

    fn written<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| explain(self.shown_as(), "-o", error))
    }

    fn conclude(&self, what: &str, hint: &str) -> Result<()> {
        complain(format_args!("wrote {what} to {}{hint}", self.shown_as().display()));
        Ok(())
    }
}
