//! `rankscope status`, and the diagnosis that `run` prints.

mod busy_threads;
mod endings;
mod graph;
mod groups;
mod json;
mod names;
mod prose;
mod stacks;
mod undecided;

pub use endings::failures;
pub use graph::Graph;
pub use stacks::HOW_TO_ALLOW_STACKS;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rankscope_analysis::evidence;
use rankscope_analysis::hang::{self, Diagnosis, Finding, Verdict};
use rankscope_trace::{Glimpse, Symbols, World};

use self::stacks::Stacks;
use crate::recording::{Choice, Picked};
use crate::text;

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
const EXIT_IN_TROUBLE: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope status --watch
  rankscope status job --stuck-after 5m --stacks")]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    /// Print the verdict and every rank's state, as JSON
    #[arg(long)]
    json: bool,
    /// Look again every 2 s, until the job has ended
    #[arg(long)]
    watch: bool,
    /// Also show the call stacks of the ranks on this host
    #[arg(long)]
    stacks: bool,
    /// How long a rank may wait on ranks that make no progress [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = crate::text::parse_duration)]
    stuck_after: Option<Duration>,
}

/// One world of a recording, as it stands.
pub struct Status {
    pub diagnosis: Diagnosis,
    pub warnings: Vec<String>,
    pub world: World,
    number: usize,
    worlds: usize,
    pub glimpses: Vec<Glimpse>,
    symbols: Symbols,
    stacks: Option<Stacks>,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    loop {
        let picked = options.recording.pick()?;
        let dir = picked.dir.clone();
        let mut status = Status::of(picked, options.stuck_after);
        status.stacks = options.stacks.then(|| Stacks::read(&dir, &status.world));
        let mut out = BufWriter::new(io::stdout().lock());
        if options.json {
            crate::text::write_json(&mut out, &status.json())?;
            writeln!(out)?;
        } else if options.watch && io::stdout().is_terminal() {
            write!(out, "{CLEAR_SCREEN}{}", status.text())?;
        } else {
            write!(out, "{}{}", status.text(), if options.watch { "\n" } else { "" })?;
        }
        out.flush().context("cannot write the status")?;
        if !options.watch || !status.may_change() {
            let code = if status.is_in_trouble() { EXIT_IN_TROUBLE } else { 0 };
            // Freeing thousands of ledgers would take a good part of the command's time.
            std::mem::forget(status);
            return Ok(code.into());
        }
        thread::sleep(REFRESH);
    }
}

impl Status {
    pub fn of(picked: Picked, stuck_after: Option<Duration>) -> Self {
        let Picked { dir, world, number, worlds, mut warnings } = picked;
        let stuck_after = stuck_after.map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX));
        let mut glimpses = world.glimpses(stuck_after.unwrap_or(hang::DEFAULT_STUCK_AFTER_NS));
        let mut diagnosis = hang::diagnose(&world, &glimpses, stuck_after);
        if diagnosis.standstill.is_some() && busy_threads::look(&world, &mut glimpses) {
            diagnosis = hang::diagnose(&world, &glimpses, stuck_after);
        }

        for (state, index) in diagnosis.ranks.iter().filter_map(|one| Some((one, one.index?))) {
            let is_shown = |id| [state.call, state.left].iter().flatten().any(|call| call.1 == id);
            glimpses[index].history.ledger.definitions.sites.retain(|&id, _| is_shown(id));
            glimpses[index].history.ledger.definitions.frames.clear();
        }
        let definitions = glimpses.iter().map(|glimpse| &glimpse.history.ledger.definitions);
        let symbols = Symbols::resolve(&dir, definitions);
        warnings.extend(evidence::of_glimpses(&world, &glimpses));
        warnings.extend(
            (worlds == 0 && warnings.is_empty()).then(|| evidence::NOTHING_RECORDED.into()),
        );
        warnings.extend(symbols.warnings.iter().cloned());
        Self { diagnosis, warnings, world, number, worlds, glimpses, symbols, stacks: None }
    }

    /// The job lives, or has yet to make its first call.
    pub fn may_change(&self) -> bool {
        self.diagnosis.is_live || self.world.ranks.is_empty()
    }

    /// The job is stuck, dead or killed, even if the evidence does not say why.
    pub fn is_in_trouble(&self) -> bool {
        !matches!(self.diagnosis.verdict, Verdict::Finished | Verdict::Running)
            && !matches!(self.diagnosis.finding, Finding::NothingRecorded | Finding::Imported)
    }

    /// The verdict, the ranks by state, and the warnings. It is safe for a terminal.
    pub fn text(&self) -> String {
        let mut lines = self.prose();
        if self.worlds > 1 {
            let (number, worlds) = (self.number, self.worlds);
            lines.push(format!(
                "This is world {number} of {worlds}, counted from 0; --world N shows another."
            ));
        }
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
        let stacks =
            self.stacks.iter().flat_map(|stacks| stacks.paragraphs(&self.diagnosis.culprits));
        for paragraph in [self.groups()]
            .into_iter()
            .chain(stacks)
            .chain([warnings])
            .filter(|lines| !lines.is_empty())
        {
            lines.extend([String::new()].into_iter().chain(paragraph));
        }
        lines.iter().map(|line| text::plain(line) + "\n").collect()
    }
}
