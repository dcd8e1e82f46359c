//! `rankscope whatif`: how long a recorded job would have taken with a change.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use rankscope_analysis::whatif::{Answer, Error, WhatIf};
use rankscope_export::Cut;
use rankscope_model::RankSet;
use rankscope_trace::{Window, WorldInfo};
use serde::Serialize;

use crate::progress::Progress;
use crate::recording::{Choice, mention_other_worlds, read_model, warn};
use crate::text::{self, duration, percent};
use crate::{Failure, window};

/// Beyond this, a factor is surely a mistake, and the replay's sums lose their precision.
const LARGEST_FACTOR: f64 = 1e9;

#[derive(clap::Args)]
#[command(after_help = "\
The changes combine. Without any, the replay gives the measured time.

Examples:
  rankscope whatif job --mend 6-7
  rankscope whatif job --balance --ideal-network
  rankscope whatif job --faster forces=2 --latency 50us")]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    #[command(flatten)]
    window: window::Options,
    /// Make these ranks as fast as the others, at the same places, such as 3 or 0-3,8
    #[arg(long, value_name = "RANKS")]
    mend: Vec<RankSet>,
    /// Give each piece of work its mean time over all ranks and steps
    #[arg(long)]
    balance: bool,
    /// Make a region, a function or a kernel so many times as fast
    #[arg(long, value_name = "NAME=FACTOR", value_parser = parse_speedup)]
    faster: Vec<(String, f64)>,
    /// Let transfers take no time
    #[arg(long)]
    ideal_network: bool,
    /// Add this to each message between hosts, or on one host to each message, such as 50us
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    latency: Option<Duration>,
    /// Give the network so many times its bandwidth
    #[arg(long, value_name = "FACTOR", value_parser = parse_factor)]
    bandwidth: Option<f64>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    world: usize,
    worlds: usize,
    window: Option<Window>,
    #[serde(flatten)]
    answer: &'a Answer,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    let Options {
        recording,
        window,
        mend,
        balance,
        faster,
        ideal_network,
        latency,
        bandwidth,
        json,
    } = options;
    let latency_ns = latency.unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX);
    let mend = RankSet::union(&mend);
    let question = WhatIf { mend, balance, faster, ideal_network, latency_ns, bandwidth };

    let model = read_model(window.narrow(recording.pick_with_calls()?)?);
    let answer = Progress::of("replaying", &model, &Cut::ALL, 1).during(|| question.answer(&model));
    let answer = answer.map_err(|error| match error {
        Error::Dump | Error::Empty => anyhow::Error::from(error),
        _ => Failure::usage(error.to_string()).into(),
    })?;
    let mut out = io::stdout().lock();
    if json {
        let WorldInfo { number: world, worlds, window, .. } = model.world;
        writeln!(
            out,
            "{}",
            text::json(&Json { schema: 1, world, worlds, window, answer: &answer })?
        )?;
    } else {
        mention_other_worlds(&model.world);
        warn(&answer.warnings);
        write!(out, "{}", in_words(&answer, model.world.window))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn in_words(
    &Answer { measured_ns, predicted_ns, ref undecided, .. }: &Answer,
    window: Option<Window>,
) -> String {
    let change = percent(measured_ns.abs_diff(predicted_ns), measured_ns);
    let outcome = match predicted_ns <= measured_ns {
        true => {
            let speedup = measured_ns as f64 / predicted_ns.max(1) as f64;
            format!("That saves {change}, and is {speedup:.2} times as fast")
        }
        false => format!("That is {change} longer"),
    };
    let (measured, predicted) = (duration(measured_ns), duration(predicted_ns));
    let part =
        window.map_or("The run".into(), |it| format!("In {}, the work", window::describe(&it)));
    let mut text = format!("{part} took {measured}, and would take {predicted}. {outcome}.\n");
    if !undecided.is_empty() {
        text += &format!("This may be far off: {}.\n", undecided.join("; "));
    }
    text
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    let factor =
        text.parse().ok().filter(|it| (1.0 / LARGEST_FACTOR..=LARGEST_FACTOR).contains(it));
    factor.ok_or("expected a factor above 0, such as 2 for twice as fast or 0.5 for half")
}

/// A name may itself have an equals sign, as `operator==` does.
fn parse_speedup(text: &str) -> Result<(String, f64), &'static str> {
    let (name, factor) =
        text.rsplit_once('=').ok_or("expected a name and a factor, such as forces=2")?;
    Ok((name.into(), parse_factor(factor)?))
}
