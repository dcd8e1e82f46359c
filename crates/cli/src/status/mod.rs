//! `rankscope status`, and the diagnosis that `run` prints.

mod exceptions;
mod exits;
mod facts;
mod graph;
mod groups;
mod json;
mod mentions;
mod names;
mod paths;
mod prose;
mod stacks;
mod undecided;

pub use exits::failures;
pub use stacks::HOW_TO_ALLOW_STACKS;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use console::Style;
use rankscope_analysis::hang::{Diagnosis, Explanation, Verdict};
use rankscope_model::Snapshot;
use rankscope_trace::{Symbols, World, WorldInfo};

use self::mentions::Mentions;
use self::stacks::Stacks;
use crate::recording::Choice;
use crate::{remote, text};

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
    /// Also show the call stacks of the ranks' threads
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
    pub snapshot: Snapshot,
    symbols: Symbols,
    stacks: Option<Stacks>,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    remote::watch(REFRESH, || {
        let mut status = Status::of(options.recording.pick()?, options.stuck_after);
        status.stacks = options.stacks.then(|| Stacks::read(&status.snapshot, &status.diagnosis));
        let mut out = BufWriter::new(io::stdout().lock());
        if options.json {
            status.stacks.iter_mut().for_each(|stacks| stacks.keep_own(&status.snapshot));
            crate::text::write_json(&mut out, &status.json())?;
            writeln!(out)?;
        } else if options.watch && io::stdout().is_terminal() {
            write!(out, "{CLEAR_SCREEN}{}", status.coloured(console::colors_enabled()))?;
        } else {
            write!(
                out,
                "{}{}",
                status.coloured(console::colors_enabled()),
                if options.watch { "\n" } else { "" }
            )?;
        }
        out.flush().context("cannot write the status")?;
        if !options.watch || !status.may_change() {
            let code = if status.is_in_trouble() { EXIT_IN_TROUBLE } else { 0 };
            // Freeing thousands of ledgers would take a good part of the command's time.
            std::mem::forget(status);
            return Ok(Some(code.into()));
        }
        Ok(None)
    })
}

impl Status {
    pub fn of(world: World, stuck_after: Option<Duration>) -> Self {
        let snapshot = Snapshot::of(world, stuck_after);
        let diagnosis = Diagnosis::of(&snapshot);
        Self::with_symbols(snapshot, diagnosis)
    }

    pub fn with_symbols(mut snapshot: Snapshot, diagnosis: Diagnosis) -> Self {
        let excerpts = Mentions::of(&diagnosis).excerpts(&snapshot, &diagnosis);
        let symbols = Symbols::resolve(&snapshot.world.dir, &excerpts);
        for rank in &mut snapshot.ranks {
            symbols.name_functions(&mut rank.state.summary.ledger.definitions);
        }
        let warnings = snapshot.warnings.iter().chain(&symbols.warnings).cloned().collect();
        Self { diagnosis, warnings, snapshot, symbols, stacks: None }
    }

    /// The job lives or may do so, or has yet to make its first call.
    pub fn may_change(&self) -> bool {
        self.diagnosis.is_live || self.snapshot.is_cut_off() || self.snapshot.ranks.is_empty()
    }

    /// The job is stuck, dead or killed, even if the evidence does not say why.
    pub fn is_in_trouble(&self) -> bool {
        let Diagnosis { verdict, explanation, .. } = &self.diagnosis;
        !matches!(verdict, Verdict::Finished | Verdict::Running)
            && !matches!(explanation, Explanation::NothingRecorded | Explanation::Imported)
    }

    /// The verdict, the ranks by state, and the warnings. It is safe for a terminal.
    pub fn coloured(&self, has_colour: bool) -> String {
        let text = self.text();
        let (verdict, rest) = text.split_once('\n').unwrap_or_default();
        let style = if self.is_in_trouble() { Style::new().red() } else { Style::new().green() };
        format!("{}\n{rest}", style.bold().force_styling(has_colour).apply_to(verdict))
    }

    fn text(&self) -> String {
        let mut lines = self.prose();
        let wrong_launcher = self.snapshot.world.wrong_launcher();
        let WorldInfo { number, worlds, .. } = self.snapshot.world;
        if worlds > 1 {
            lines.push(format!(
                "This is world {number} of {worlds}, counted from 0; --world N shows another."
            ));
        }
        let warnings = self.warnings.iter().filter(|&it| Some(it) != wrong_launcher.as_ref());
        let warnings = warnings.map(|warning| format!("warning: {warning}")).collect();
        let stacks = self.stacks.iter().flat_map(|stacks| stacks.paragraphs(self));
        let paragraphs = [self.groups(), self.paths()].into_iter().chain(stacks).chain([warnings]);
        for paragraph in paragraphs.filter(|lines| !lines.is_empty()) {
            lines.push(String::new());
            lines.extend(paragraph);
        }
        lines.iter().map(|line| text::plain(line) + "\n").collect()
    }
}
