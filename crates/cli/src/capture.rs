//! `rankscope capture`: asks a running job to record more for a while, and says what came of it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use rankscope_format::capture::{
    Capture, Kind, LONGEST_CAPTURE, LONGEST_VALID, REQUEST_FILE, Request,
};
use rankscope_format::layout;
use rankscope_format::rank::WorldRank;
use rankscope_launch::capture_request;
use rankscope_model::RankSet;
use rankscope_trace::{End, World};

use crate::recording::Choice;
use crate::{Failure, complain, text};

/// It allows for two uploads, and for loading CUPTI.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").required(true).multiple(true),
    after_help = "Example:\n  rankscope capture job --gpu --for 10s"
)]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    /// Record every kernel and copy. Launches then stay a little slower until the job ends
    #[arg(long, group = "what")]
    gpu: bool,
    /// Sample all threads' stacks, 99 times a second
    #[arg(long, group = "what")]
    sample: bool,
    /// For how long, in whole seconds, such as 10s
    #[arg(long = "for", value_name = "DURATION", value_parser = text::parse_duration)]
    length: Duration,
}

/// What the ranks have made of one request. Times are in nanoseconds from the job's start.
#[derive(Default)]
struct Answers {
    remarks: BTreeMap<(Kind, String), Vec<WorldRank>>,
    captured: BTreeMap<Kind, Vec<WorldRank>>,
    /// Running ranks that have not answered, and that are still capturing.
    silent: Vec<WorldRank>,
    busy: Vec<WorldRank>,
    latest_start: u64,
    earliest_end: Option<u64>,
}

pub fn execute(Options { recording, gpu, sample, length }: Options) -> Result<ExitCode> {
    if length > LONGEST_CAPTURE {
        bail!(Failure::usage("a capture lasts at most an hour\n  try: --for 10s".into()));
    }
    let world = recording.pick_with_calls()?;
    let place = recording.place(&world.info);
    ensure!(
        world.ranks.iter().any(|rank| rank.end == End::Running),
        "the job in {place} is not running"
    );

    let kinds = [(gpu, Kind::Gpu), (sample, Kind::Sample)];
    let request = Request {
        unix_ns: SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as u64,
        seconds: length.as_secs_f64().ceil() as u32,
        kinds: kinds
            .into_iter()
            .filter_map(|(is_wanted, kind)| is_wanted.then_some(kind))
            .collect(),
    };
    let dir = &world.info.dir;
    match recording.remote()? {
        Some(remote) => remote.request_capture(&request)?,
        None => write_request(dir, &request)?,
    }
    let wait_until = |expected: Instant, is_done: fn(&Answers) -> bool| -> Result<Answers> {
        loop {
            let answers = Answers::of(&recording.pick()?, &request);
            if is_done(&answers) || Instant::now() > expected + ANSWER_TIMEOUT {
                return Ok(answers);
            }
            thread::sleep(
                POLL_INTERVAL.max(expected.saturating_duration_since(Instant::now()) / 4),
            );
        }
    };
    let began = Instant::now();
    let mut answers = wait_until(began, |answers| answers.silent.is_empty())?;
    let _ = fs::remove_file(dir.join(REQUEST_FILE));
    if !answers.busy.is_empty() {
        complain(format_args!("capturing for {} s", request.seconds));
        answers = wait_until(began + length, |answers| answers.busy.is_empty())?;
    }
    let lines = answers.describe(&place);
    writeln!(
        io::stdout(),
        "{}",
        Vec::from_iter(lines.iter().map(|it| text::plain(it))).join("\n")
    )?;
    Ok(if answers.captured.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn write_request(dir: &Path, request: &Request) -> Result<()> {
    let owner = dir.join(layout::MARKER).metadata().map(|marker| marker.uid());
    ensure!(
        owner.is_ok_and(|owner| owner == geteuid().as_raw()),
        "only the user whose job records into {} can ask for a capture",
        dir.display()
    );
    capture_request::write(dir, request)
        .with_context(|| format!("cannot write to {}", dir.display()))
}

impl Answers {
    fn of(world: &World, request: &Request) -> Self {
        let (mut answers, origin) = (Self::default(), world.start_unix_ns().unwrap_or(0));
        for (log, definitions) in world.ranks.iter().zip(world.definitions()) {
            let own = Vec::from_iter(
                definitions.captures.iter().filter(|it| it.request == request.unix_ns),
            );
            if log.end == End::Running {
                answers.silent.extend((own.len() < request.kinds.len()).then_some(log.rank));
                answers.busy.extend(own.iter().any(|it| it.until.is_none()).then_some(log.rank));
            }
            for capture @ Capture { kind, from, until, remark, .. } in own {
                if let Some(remark) = remark {
                    let remark = if capture.is_declined() {
                        format!("declined: {remark}")
                    } else {
                        remark.clone()
                    };
                    answers.remarks.entry((*kind, remark)).or_default().push(log.rank);
                }
                if !capture.is_declined() {
                    let in_job = |time| log.unix_ns(time).saturating_sub(origin);
                    answers.captured.entry(*kind).or_default().push(log.rank);
                    answers.latest_start = answers.latest_start.max(in_job(*from));
                    answers.earliest_end =
                        answers.earliest_end.into_iter().chain(until.map(in_job)).min();
                }
            }
        }
        answers
    }

    fn describe(&self, place: &str) -> Vec<String> {
        let ranks = |ranks: &[WorldRank]| RankSet::from_iter(ranks.iter().copied()).describe();
        let mut lines = Vec::new();
        for (kind, captured) in &self.captured {
            lines.push(format!("--{}, {}: captured", kind.name(), ranks(captured)));
        }
        for ((kind, remark), remarking) in &self.remarks {
            lines.push(format!("--{}, {}: {remark}", kind.name(), ranks(remarking)));
        }
        if !self.silent.is_empty() {
            lines.push(format!(
                "No answer from {}. The job's hosts must see the recording, and their clocks must be within {} s of this one's.",
                ranks(&self.silent),
                LONGEST_VALID.as_secs()
            ));
        }
        if !self.captured.is_empty() {
            let from = self.latest_start.div_ceil(1_000_000);
            let to = self.earliest_end.map(|end| end / 1_000_000).filter(|&to| to > from);
            let to = to.map(|to| format!(" --to {to}ms")).unwrap_or_default();
            let place = shlex::try_quote(place).unwrap_or_default();
            lines.push(format!("Read it with: rankscope report {place} --from {from}ms{to}"));
        }
        lines
    }
}
