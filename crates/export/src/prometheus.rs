//! A job's totals and its verdict, in the text format that Prometheus's node exporter collects.

use crate::Cut;
use crate::text::spelled_out;
use rankscope_analysis::Report;
use rankscope_analysis::hang::{Diagnosis, Verdict};
use rankscope_analysis::recent::Shares;
use rankscope_format::activity::{Metric, Unit};
use rankscope_ledger::SiteTotals;
use rankscope_model::{Snapshot, SnapshotOfRank};
use rankscope_trace::End;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};

type Total = (&'static str, &'static str, fn(&SiteTotals) -> u64, fn(u64) -> String);

const OF_CALLS: [Total; 4] = [
    ("calls_total", "Calls of a function.", |site| site.calls, whole),
    ("call_seconds_total", "Time in calls that have returned.", |site| site.time, seconds),
    ("sent_bytes_total", "Bytes that those calls sent.", |site| site.sent, whole),
    ("received_bytes_total", "Bytes that those calls received.", |site| site.received, whole),
];

struct Page<W> {
    out: W,
    job: String,
    series: u64,
}

/// `job` tells its series from those of other jobs on the node. `recent` is of its last steps.
/// Returns the number of series.
pub fn write(
    job: &str,
    snapshot: &Snapshot,
    diagnosis: &Diagnosis,
    recent: Option<&Report>,
    cut: &Cut,
    out: impl Write,
) -> io::Result<u64> {
    let mut page = Page { out: BufWriter::new(out), job: label("recording", job), series: 0 };
    let verdicts = Verdict::ALL.map(|(it, name)| {
        (format!(",{}", label("verdict", name)), u8::from(it == diagnosis.verdict))
    });
    page.family("verdict", "1 for the verdict of rankscope status.", verdicts)?;
    let stuck = diagnosis.standstill.as_ref().and_then(|it| it.ns).unwrap_or(0);
    page.family("stuck_seconds", "How long the job has stood still.", [("", seconds(stuck))])?;

    let ranks = snapshot
        .ranks
        .iter()
        .filter(|it| snapshot.world.is_own(it.log.rank) && cut.includes(it.log.rank));
    let ranks = Vec::from_iter(ranks.map(|SnapshotOfRank { log, state }| {
        let labels = format!(",rank=\"{}\",{}", log.rank, label("host", &log.identity.host));
        (labels, log, &state.summary)
    }));
    let is_culprit = |rank| diagnosis.culprits.binary_search(&rank).is_ok();
    let culprit = ranks.iter().map(|(labels, log, _)| (labels, u8::from(is_culprit(log.rank))));
    page.family("culprit", "1 if the verdict blames the rank.", culprit)?;
    let running = ranks.iter().map(|(labels, log, _)| (labels, u8::from(log.end == End::Running)));
    page.family("running", "1 while the rank runs.", running)?;
    let wall = ranks.iter().map(|(labels, _, summary)| (labels, seconds(summary.wall_ns)));
    page.family("wall_seconds_total", "How long the rank has run.", wall)?;
    let lost = ranks.iter().map(|(labels, _, summary)| {
        (labels, summary.ledger.lost.saturating_add(summary.ledger.activities.discarded))
    });
    page.family("lost_events_total", "Events that are not in the recording.", lost)?;

    let step = recent.and_then(|it| it.iteration.as_ref()).map(|it| ("", seconds(it.median_ns)));
    page.family("step_seconds", "The median of the last steps.", step)?;
    let shares = recent.map(Shares::by_rank).unwrap_or_default();
    let of_ranks = |part: fn(&Shares) -> f64| {
        let shares = &shares;
        ranks
            .iter()
            .filter_map(move |(labels, log, _)| Some((labels, part(shares.get(&log.rank)?))))
    };
    let help = "The share of the last steps in which the rank waited.";
    page.family("waiting_ratio", help, of_ranks(|it| it.waiting))?;
    let help = "The share of the last steps in which the mean other rank waited for this one.";
    page.family("lateness_ratio", help, of_ranks(|it| it.lateness))?;

    for (name, help, of_site, show) in OF_CALLS {
        let series = ranks.iter().flat_map(|(labels, _, summary)| {
            let mut sums = BTreeMap::<&str, u64>::new();
            for site in summary.ledger.sites().filter(|site| site.calls > 0) {
                let sum = sums.entry(&site.function.name).or_default();
                *sum = sum.saturating_add(of_site(site));
            }
            sums.into_iter().map(move |(function, sum)| {
                (format!("{labels},{}", label("function", function)), show(sum))
            })
        });
        page.family(name, help, series)?;
    }
    for &metric in Metric::ALL.iter().filter(|&&it| it.is_of_gpu() && it != Metric::GpuThrottle) {
        let (name, unit) = metric.name_and_unit();
        let (unit, scale) = base_unit(unit);
        let series = ranks.iter().flat_map(|(labels, _, summary)| {
            let own =
                summary.ledger.activities.metrics.iter().filter(move |((_, it), _)| *it == metric);
            own.map(move |((device, _), totals)| {
                (format!("{labels},device=\"{device}\""), totals.last.1 as f64 * scale)
            })
        });
        page.family(&format!("{name}_{unit}"), "The latest sample.", series)?;
    }
    page.out.flush().map(|()| page.series)
}

impl<W: Write> Page<W> {
    /// Each series is its further labels, each after a comma, and its value.
    fn family(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> io::Result<()> {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (place, (labels, value)) in series.into_iter().enumerate() {
            if place == 0 {
                writeln!(self.out, "# HELP rankscope_{name} {help}")?;
                writeln!(self.out, "# TYPE rankscope_{name} {kind}")?;
            }
            writeln!(self.out, "rankscope_{name}{{{}{labels}}} {value}", self.job)?;
            self.series += 1;
        }
        Ok(())
    }
}

fn label(name: &str, text: &str) -> String {
    let escaped = spelled_out(text).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{escaped}\"")
}

fn whole(number: u64) -> String {
    number.to_string()
}

fn seconds(ns: u64) -> String {
    format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
}

fn base_unit(unit: Unit) -> (&'static str, f64) {
    match unit {
        Unit::Percent => ("ratio", 0.01),
        Unit::Milliwatts => ("watts", 0.001),
        Unit::Megahertz => ("hertz", 1e6),
        Unit::Celsius => ("celsius", 1.0),
        _ => ("bytes", 1.0),
    }
}
