//! A stretch of the timeline for each finding, with its replay, and one for the end of a stuck job.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rankscope_analysis::Report;
use rankscope_analysis::findings::Finding;
use rankscope_analysis::waits::Moment;
use rankscope_export::Cut;
use rankscope_export::excerpts::{
    self, Bandwidth, Excerpt, Lane, LaneKind, Request, Slice, SliceKind, Transfers,
};
use rankscope_format::rank::WorldRank;
use rankscope_model::{JobTime, Model};
use serde_json::{Value, json};

use super::data::{culprits, cut};
use crate::progress::Progress;
use crate::status::Status;

const MOST_FINDINGS: usize = 5;
const MOST_RANKS: usize = 6;
const MOST_SERIES: usize = 6;
const LONGEST_NAME: usize = 100;
const MOST_NAMES: usize = 2000;

/// What one timeline is about.
struct Subject<'a> {
    title: String,
    /// With its place among the findings.
    finding: Option<(usize, &'a Finding)>,
    blamed: &'a [WorldRank],
    moment: Moment,
}

/// The timelines, and the bandwidths that the same reading gives.
pub fn of(report: &Report, trouble: Option<&Status>) -> Result<(Value, Value)> {
    let (model, subjects) = (report.model, subjects(report, trouble));
    if subjects.is_empty() {
        return Ok((json!({ "list": [], "names": [] }), json!([])));
    }
    let mut scenarios = Vec::new();
    let requests = Vec::from_iter(subjects.iter().map(|subject| {
        let scenario = subject.finding.and_then(|(_, it)| it.scenario);
        scenarios.extend(scenario.map(|it| report.scenarios[it].clone()));
        Request {
            moment: subject.moment.time,
            ranks: subject.ranks(model),
            scenario: scenario.map(|_| scenarios.len() - 1),
        }
    }));
    let read = || excerpts::read(model, &requests, &scenarios);
    let (excerpts, bandwidth) = Progress::of("drawing", model, &Cut::ALL, 2)
        .during(read)
        .context("cannot sort the waits in TMPDIR")?;

    let mut names = Names::default();
    let timeline = |((subject, request), excerpt): ((&Subject, &Request), Excerpt)| {
        let Excerpt { window, focus, lanes, replay } = excerpt;
        let mut list =
            |lanes: &[Lane]| Vec::from_iter(lanes.iter().map(|it| names.lane(it, window.start)));
        let saving = subject.finding.and_then(|(_, it)| it.saving_ns);
        let replay = replay.zip(saving).zip(report.wait_analysis.as_ref()).map(|(([real, replayed], saving), waits)| {
            json!({ "real": list(&real), "replayed": list(&replayed), "run_ns": waits.measured_ns, "saving_ns": saving })
        });
        json!({
            "title": subject.title,
            "finding": subject.finding.map(|(place, _)| place),
            "ranks": request.ranks,
            "all_ranks": model.ranks.len(),
            "blamed": Vec::from_iter(request.ranks.iter().filter(|it| subject.blamed.contains(it))),
            "start_ns": window.start,
            "length_ns": window.end.since(window.start),
            "focus_ns": if subject.finding.is_none() && trouble.is_some() { window.end } else { focus }.since(window.start),
            "lanes": list(&lanes),
            "replay": replay,
        })
    };
    let list = Vec::from_iter(subjects.iter().zip(&requests).zip(excerpts).map(timeline));
    Ok((json!({ "list": list, "names": names.list }), series(bandwidth)))
}

fn subjects<'a>(report: &'a Report, trouble: Option<&'a Status>) -> Vec<Subject<'a>> {
    let Some(waits) = report.wait_analysis.as_ref().filter(|_| !report.model.ranks.is_empty())
    else {
        return Vec::new();
    };
    let end = trouble.map(|Status { diagnosis, .. }| {
        let waiters = diagnosis.ranks.iter().filter(|it| it.awaited.is_some()).map(|it| it.rank);
        let moment = Moment { time: JobTime::MAX, waiters: waiters.collect() };
        Subject {
            title: "The last calls".into(),
            finding: None,
            blamed: &diagnosis.culprits,
            moment,
        }
    });
    let findings = &report.findings[..report.findings.len().min(MOST_FINDINGS)];
    let of_finding = |(place, moment)| match findings.get(place) {
        Some(it) => Subject {
            title: format!("Finding {}", place + 1),
            finding: Some((place, it)),
            blamed: culprits(it),
            moment,
        },
        None => {
            Subject { title: "The middle of the run".into(), finding: None, blamed: &[], moment }
        }
    };
    let moments =
        waits.moments(findings).into_iter().filter(|_| !findings.is_empty() || end.is_none());
    let of_findings = Vec::from_iter(moments.enumerate().map(of_finding));
    end.into_iter().chain(of_findings).collect()
}

impl Subject<'_> {
    /// Up to half are those that it names. The others waited most.
    fn ranks(&self, model: &Model) -> Vec<WorldRank> {
        let finding = self.finding.map(|(_, it)| it).filter(|it| !it.ranks.is_empty());
        let named = finding
            .iter()
            .flat_map(|it| [&it.rank].into_iter().chain(&it.ranks))
            .chain(self.blamed);
        let others = self.moment.waiters.iter().chain(model.ranks.iter().map(|it| &it.id));
        let mut ranks = Vec::new();
        for &rank in named.take(MOST_RANKS / 2).chain(others) {
            if ranks.len() < MOST_RANKS && !ranks.contains(&rank) && model.rank(rank).is_some() {
                ranks.push(rank);
            }
        }
        ranks[usize::from(finding.is_some() || !self.blamed.is_empty())..].sort();
        ranks
    }
}

/// For the functions that took the most time. Each point is bytes, bytes a second, and a count.
fn series(Bandwidth(functions): Bandwidth) -> Value {
    let point = |it: &Transfers| {
        (it.time_ns > 0.0).then(|| [it.bytes / it.count, it.bytes / it.time_ns * 1e9, it.count])
    };
    let mut all = Vec::from_iter(functions.iter().map(|(name, sizes)| {
        (
            sizes.values().map(|it| it.time_ns).sum::<f64>(),
            name,
            Vec::from_iter(sizes.values().filter_map(point)),
        )
    }));
    all.retain(|(.., points)| !points.is_empty());
    all.sort_by(|a, b| b.0.total_cmp(&a.0));
    all.into_iter()
        .take(MOST_SERIES)
        .map(|(_, name, points)| json!({ "name": name, "points": points }))
        .collect()
}

/// Slices refer to their names and sites by number.
#[derive(Default)]
struct Names {
    numbers: HashMap<String, usize>,
    list: Vec<String>,
}

impl Names {
    fn lane(&mut self, Lane { rank, kind, slices, is_thinned }: &Lane, origin: JobTime) -> Value {
        let kind = match kind {
            LaneKind::Regions => "regions",
            LaneKind::Calls(_) => "calls",
            LaneKind::Kernels => "kernels",
            LaneKind::Operations => "NCCL",
        };
        let slices = Vec::from_iter(slices.iter().map(|it| self.slice(it, origin)));
        json!({ "rank": rank, "kind": kind, "is_thinned": is_thinned, "slices": slices })
    }

    fn slice(&mut self, slice: &Slice, origin: JobTime) -> Value {
        let Slice { kind, during, name, site, waiting_ns, waited_for, peer, bytes } = slice;
        let kind = match kind {
            SliceKind::Work => "work",
            SliceKind::Exchange => "exchange",
            SliceKind::OtherCall => "call",
            SliceKind::EmptyPolls => "polls",
            SliceKind::Unended => "unended",
            SliceKind::Region => "region",
            SliceKind::Kernel => "kernel",
        };
        let (start, length) =
            (during.start.0.wrapping_sub(origin.0) as i64, during.end.since(during.start));
        json!([
            kind,
            start,
            length,
            self.number(name),
            self.number(site),
            waiting_ns,
            waited_for,
            peer,
            bytes
        ])
    }

    fn number(&mut self, name: &str) -> usize {
        let name = cut(name, LONGEST_NAME);
        let has_room = self.list.len() < MOST_NAMES || self.numbers.contains_key(&name);
        let name = if has_room { name } else { "(other names)".into() };
        *self.numbers.entry(name).or_insert_with_key(|name| {
            self.list.push(name.clone());
            self.list.len() - 1
        })
    }
}
