//! Choosing a part of a job's time.

use std::time::Duration;

use anyhow::Result;
use rankscope_analysis::Report;
use rankscope_analysis::recent::WindowLength;
use rankscope_model::Model;
use rankscope_trace::{Part, Window, World};

use crate::Failure;
use crate::recording::Choice;
use crate::text::{duration, parse_duration};

/// What a live view shows at least.
pub const RECENT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "window")]
pub struct Options {
    /// Read only this much of the job's end, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["from", "to"])]
    last: Option<Duration>,
    /// Read only from this time since the job began, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Read only up to this time since the job began, such as 2h5m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    to: Option<Duration>,
}

impl Options {
    pub fn narrow(&self, mut world: World) -> Result<World> {
        let part = match (self.last, self.from, self.to) {
            (None, None, None) => return Ok(world),
            (Some(length), ..) => Part::Last(length),
            (None, from, to) => Part::Between(from.unwrap_or_default(), to),
        };
        world.narrow(part).map_err(|error| Failure::usage(error.to_string()))?;
        Ok(world)
    }
}

pub fn describe(&Window { from_ns, to_ns, job_ns }: &Window) -> String {
    match to_ns == job_ns {
        true => format!("the last {} of {}", duration(to_ns - from_ns), duration(job_ns)),
        false => {
            let (length, from) = (duration(to_ns - from_ns), duration(from_ns));
            format!("the {length} from {from} on, of {}", duration(job_ns))
        }
    }
}

/// Gives `take` the report of the job's last steps, or None if it has yet to run.
pub fn with_recent_report<T>(
    recording: &Choice,
    length: &mut WindowLength,
    take: impl FnOnce(Option<&Report>) -> T,
) -> Result<T> {
    loop {
        let mut world = recording.pick()?;
        if world.ranks.is_empty() || world.narrow(Part::Last(length.get())).is_err() {
            return Ok(take(None));
        }
        let model = Model::of(world);
        let report = Report::of(&model);
        if !length.adapt(&report) {
            return Ok(take(Some(&report)));
        }
    }
}
