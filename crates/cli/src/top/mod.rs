//! `rankscope top`: a live view of a job's last steps.

mod frame;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use rankscope_analysis::recent::WindowLength;

use self::frame::Frame;
use self::screen::{Key, Screen};
use crate::recording::Choice;
use crate::status::Status;
use crate::{remote, text, window};

const REFRESH: Duration = Duration::from_secs(2);
/// So that a large job does not keep a login node busy.
const PAUSE_PER_READING: u32 = 2;
const SIZE_WITHOUT_TERMINAL: (usize, usize) = (100, 40);
const STEP_TIMES_KEPT: usize = 30;

#[derive(clap::Args)]
#[command(after_help = "\
The arrow keys scroll, and q quits. Without a terminal it prints one view.

Example:
  rankscope top job --last 1m")]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    /// Show at least this much of the job's end [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    last: Option<Duration>,
    /// How long a rank may wait on ranks that make no progress [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    stuck_after: Option<Duration>,
}

pub fn execute(Options { recording, last, stuck_after }: Options) -> Result<ExitCode> {
    let mut length = WindowLength::at_least(last.unwrap_or(window::RECENT));
    let mut step_times = Vec::new();
    let mut read = || -> Result<Frame> {
        let status = Status::of(recording.pick()?, stuck_after);
        window::with_recent_report(&recording, &mut length, |report| {
            step_times.extend(report.and_then(|it| it.iteration.as_ref()).map(|it| it.median_ns));
            step_times.drain(..step_times.len().saturating_sub(STEP_TIMES_KEPT));
            Frame::of(&status, report, &step_times)
        })
    };
    let (mut frame, mut size) = (read()?, SIZE_WITHOUT_TERMINAL);
    if io::stdout().is_terminal() && io::stdin().is_terminal() {
        size = screen::size();
        frame = follow(frame, read)?;
    }
    writeln!(io::stdout(), "{}", frame.lines(size, 0).join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the last frame, once the job has ended or the user has seen enough.
fn follow(mut frame: Frame, mut read: impl FnMut() -> Result<Frame>) -> Result<Frame> {
    let screen = Screen::open()?;
    let (mut due, mut first_row) = (Instant::now() + REFRESH, 0usize);
    while frame.may_change {
        let size @ (_, height) = screen::size();
        screen.draw(&frame.lines(size, first_row))?;
        match screen.next_key(due.saturating_duration_since(Instant::now()))? {
            Some(Key::Quit) => break,
            Some(Key::Rows(rows)) => first_row = first_row.saturating_add_signed(rows),
            Some(Key::Pages(pages)) => {
                first_row = first_row.saturating_add_signed(pages * height.cast_signed() / 3)
            }
            Some(Key::Other) => {}
            None => {
                let began = Instant::now();
                match remote::look_again(&mut read)? {
                    Ok(next) => frame = next,
                    Err(failure) => frame.show_failure(failure),
                }
                due = Instant::now() + REFRESH.max(began.elapsed() * PAUSE_PER_READING);
            }
        }
        first_row = first_row.min(frame.ranks().saturating_sub(1));
    }
    Ok(frame)
}
