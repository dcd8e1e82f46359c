//! What `top` shows at one moment, and how that is fitted to a screen.

use std::collections::BTreeSet;

use console::{style, truncate_str};
use rankscope_analysis::Report;
use rankscope_analysis::recent::Shares;
use rankscope_format::rank::WorldRank;

use crate::report::sentences::notable_shares;
use crate::report::table::table;
use crate::status::Status;
use crate::text::{counted, duration, plain, whole_percent};
use crate::window;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The lateness at which a rank's bar is full, unless some rank has more.
const FULL_BAR: f64 = 0.2;
/// A rank with less has no bar.
const LEAST_BAR: f64 = 0.005;
const LABEL_WIDTH: usize = 8;
/// The message and the bars each get at most one of so many lines.
const PARTS_OF_THE_SCREEN: usize = 4;

pub struct Frame {
    pub may_change: bool,
    heading: Vec<String>,
    /// The hang, or else the findings.
    message: Vec<String>,
    is_trouble: bool,
    /// In the order of their ranks.
    rows: Vec<Row>,
}

struct Row {
    rank: WorldRank,
    host: String,
    shares: Option<Shares>,
    is_blamed: bool,
    state: String,
}

impl Frame {
    /// The next frame could not be read.
    pub fn show_failure(&mut self, failure: String) {
        (self.message, self.is_trouble) =
            (vec![format!("This view is out of date: {failure}")], true);
    }

    /// `step_times` has the median of each of the last frames.
    pub fn of(status: &Status, report: Option<&Report>, step_times: &[u64]) -> Self {
        let Status { snapshot, diagnosis, .. } = status;
        let findings = report.map_or(&[][..], |report| &report.findings);
        let (message, blamed): (Vec<_>, BTreeSet<_>) = match report {
            Some(report) if !status.is_in_trouble() => {
                let costly = findings.iter().filter(|it| it.saving_ns.is_some());
                (of_findings(report), costly.flat_map(|it| &it.ranks).collect())
            }
            _ => (status.prose(), diagnosis.culprits.iter().collect()),
        };
        let shares = report.map(Shares::by_rank).unwrap_or_default();
        let logs = || snapshot.ranks.iter().map(|rank| &rank.log);
        let row = |(rank, state)| {
            let place = snapshot.ranks.binary_search_by_key(&rank, |it| it.log.rank);
            let host = place.map_or("", |place| &snapshot.ranks[place].log.identity.host).into();
            Row {
                rank,
                host,
                shares: shares.get(&rank).copied(),
                is_blamed: blamed.contains(&rank),
                state,
            }
        };

        let hosts = BTreeSet::from_iter(logs().map(|log| &log.identity.host)).len();
        let job = logs().next().map(|log| {
            let ranks = counted(diagnosis.ranks.len() as u64, "rank");
            let part =
                report.and_then(|it| it.window).map(|it| format!("; {}", window::describe(&it)));
            let (program, hosts) = (&log.identity.program, counted(hosts as u64, "host"));
            let end = if status.may_change() { "" } else { "; ended" };
            format!("{program}, {ranks} on {hosts}{}{end}", part.unwrap_or_default())
        });
        let steps = report.and_then(|report| of_steps(report, step_times));
        Self {
            may_change: status.may_change(),
            heading: [job, steps, report.and_then(of_time)].into_iter().flatten().collect(),
            message,
            is_trouble: status.is_in_trouble(),
            rows: status.activities().map(row).collect(),
        }
    }

    pub fn ranks(&self) -> usize {
        self.rows.len()
    }

    /// The table has the ranks that are blamed, then the latest, and begins with `first_row`.
    pub fn lines(&self, (width, height): (usize, usize), first_row: usize) -> Vec<String> {
        let most = (height / PARTS_OF_THE_SCREEN).max(1);
        let mut lines = Vec::from_iter(self.heading.iter().map(|line| plain(line)));
        lines.push(String::new());
        let wrapped = |text: &String| {
            Vec::from_iter(textwrap::fill(&plain(text), width.max(1)).lines().map(String::from))
        };
        let paint =
            |line: String| if self.is_trouble { style(line).red().to_string() } else { line };
        lines.extend(self.message.iter().flat_map(wrapped).take(most).map(paint));
        if !self.rows.is_empty() {
            lines.push(String::new());
            lines.extend(self.bars(width, most));
            lines.push(String::new());
            lines.extend(self.table(first_row, height.saturating_sub(lines.len() + 2)));
        }
        lines.truncate(height);
        lines.iter().map(|line| truncate_str(line, width, "…").into()).collect()
    }

    fn bars(&self, width: usize, most_lines: usize) -> Vec<String> {
        let columns = (width.saturating_sub(LABEL_WIDTH) / 8 * 8).max(1);
        let each = self.rows.len().div_ceil(columns * most_lines);
        let full = self.rows.iter().map(Row::lateness).fold(FULL_BAR, f64::max);
        let bar = |rows: &[Row]| {
            let lateness = rows.iter().map(Row::lateness).fold(0.0, f64::max);
            match rows.iter().any(|row| row.is_blamed) {
                true if self.is_trouble => style('!').red().to_string(),
                true => style(bar_of(lateness / full)).red().to_string(),
                false if lateness < LEAST_BAR => style('·').dim().to_string(),
                false => bar_of(lateness / full).into(),
            }
        };
        let line = |rows: &[Row]| {
            let (first, bars) = (rows[0].rank.0, String::from_iter(rows.chunks(each).map(bar)));
            format!("{first:>width$}  {bars}", width = LABEL_WIDTH - 2)
        };
        let unit = if each == 1 { "rank".into() } else { format!("{each} ranks") };
        let legend = format!(
            "How long others waited for each {unit}; a full bar is {:.0}% of the time",
            100.0 * full
        );
        [legend].into_iter().chain(self.rows.chunks(columns * each).map(line)).collect()
    }

    fn table(&self, first_row: usize, most_rows: usize) -> Vec<String> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by(|a, b| {
            b.is_blamed.cmp(&a.is_blamed).then(b.lateness().total_cmp(&a.lateness()))
        });
        let first_row = first_row.min(rows.len().saturating_sub(most_rows));
        let cells = rows.iter().skip(first_row).take(most_rows).map(|row| {
            let share = |part: fn(Shares) -> f64| {
                row.shares.map_or(String::new(), |it| format!("{:.1}%", 100.0 * part(it)))
            };
            [
                row.rank.to_string(),
                row.host.clone(),
                share(|it| it.lateness),
                share(|it| it.waiting),
                row.state.clone(),
            ]
        });
        let table = table(&["Rank", "<Host", "Waited for", "Waiting", "<Now"], cells);
        let mut lines = Vec::from_iter(table.lines().map(String::from));
        if rows.len() > most_rows {
            let (first, last) = (first_row + 1, first_row + most_rows);
            lines.push(format!("  Rows {first} to {last} of {}", rows.len()));
        }
        lines
    }
}

impl Row {
    fn lateness(&self) -> f64 {
        self.shares.map_or(0.0, |it| it.lateness)
    }
}

fn bar_of(share: f64) -> char {
    BARS[((share * BARS.len() as f64) as usize).min(BARS.len() - 1)]
}

fn of_findings(report: &Report) -> Vec<String> {
    let findings = report.findings.iter().map(|finding| finding.text.clone());
    let undecided = report.undecided.iter().map(|why| format!("A slow rank may be missed: {why}."));
    let lines = Vec::from_iter(findings.chain(undecided));
    if lines.is_empty() { vec!["No finding in this window.".into()] } else { lines }
}

fn of_steps(report: &Report, history: &[u64]) -> Option<String> {
    let steps = report.iteration.as_ref()?;
    let longest = *history.iter().max()? as f64;
    let bars = String::from_iter(history.iter().map(|&time| bar_of(time as f64 / longest)));
    let bars = if history.len() > 1 { &bars } else { "" };
    let (median, p95) = (duration(steps.median_ns), duration(steps.p95_ns));
    Some(format!("Step: {median}, and 95% within {p95}  {bars}").trim_end().into())
}

fn of_time(report: &Report) -> Option<String> {
    let parts = notable_shares(report)?.into_iter();
    let parts = parts.map(|(name, share)| format!("{name} {}", whole_percent(share)));
    Some(format!("Time: {}", Vec::from_iter(parts).join(", ")))
}
