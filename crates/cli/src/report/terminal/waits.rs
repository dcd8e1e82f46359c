//! Findings, and the waiting behind them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::waits::{Efficiency, WaitRows};
use rankscope_model::stream::LocationGroup;

use super::{View, paragraph, paragraphs, section, shortened};
use crate::report::sentences;
use crate::text::{count, duration, percent, whole_percent};

/// The critical path's tail is long, and says little.
const PATH_ROWS: usize = 6;
const MUCH_WITHOUT_A_CORE: f64 = 0.1;
const WAITING_HEADINGS: [&str; 6] =
    ["<Function", "Late sender", "Late receiver", "At collective", "Transfer", "<Called from"];

impl View<'_> {
    pub(super) fn findings(&self, most: usize) -> String {
        let findings = &self.report.findings;
        let mut texts = Vec::from_iter(findings.iter().take(most).map(sentences::finding));
        if findings.len() > most {
            texts.push(format!("There are {} more findings.", findings.len() - most));
        }
        texts.extend(sentences::conclusion(self.report));
        paragraphs(texts.iter().map(|text| paragraph(text)).collect())
    }

    pub(super) fn efficiency(&self) -> String {
        let Some(rows) = self.report.waits.as_ref().filter(|rows| rows.waits.len() > 1) else {
            return String::new();
        };
        let time = sentences::time_spent(self.report).map(|time| format!("Time: {time}.\n"));
        let mut efficiency =
            time.unwrap_or_default() + &rows.efficiency.map_or(String::new(), in_words);
        if let Some(time) = self.report.breakdown.filter(|_| rows.efficiency.is_some()) {
            let useful = rows.waits.iter().map(|row| row.useful_ns as f64).sum::<f64>();
            let share = time.no_core_ns as f64 / useful.max(1.0);
            if share >= MUCH_WITHOUT_A_CORE {
                efficiency += &format!(
                    "But for {} of the time that this counts as useful, the ranks had no core.\n",
                    whole_percent(share)
                );
            }
        }
        match rows.clock_violations {
            0 => efficiency,
            messages => format!(
                "{efficiency}Messages that arrive before they are sent, by the fitted clocks: {}.\n",
                count(messages)
            ),
        }
    }

    pub(super) fn waiting(&self, top: usize) -> String {
        let Some(rows) = &self.report.waits else { return String::new() };
        let waited = Vec::from_iter(rows.wait_sites.iter().filter(|row| row.waiting_ns > 0));
        let cells = waited.into_iter().map(|row| {
            let it = &row.split;
            let times = [it.late_sender_ns, it.late_receiver_ns, it.collective_ns, it.transfer_ns];
            let times = times.map(|time| if time == 0 { "-".into() } else { duration(time) });
            [row.site.name.into()].into_iter().chain(times).chain([shortened(&row.site.place)])
        });
        let title = match rows.waits.iter().any(|row| row.estimated_ns > 0) {
            true => "Waiting (over all ranks; estimated where NCCL gave no GPU times)",
            false => "Waiting (over all ranks)",
        };
        section(title, &WAITING_HEADINGS, cells, top)
    }

    /// Only those that the call site alone does not tell.
    pub(super) fn wait_paths(&self, top: usize) -> String {
        let paths = self.report.waits.iter().flat_map(|rows| &rows.wait_paths);
        // Paths that differ only further out look the same here.
        let mut shown = BTreeMap::<_, u64>::new();
        for row in paths.filter(|row| row.says_more) {
            let all = shown.entry((row.site.name, shortened(&row.callers))).or_default();
            *all = all.saturating_add(row.waiting_ns);
        }
        let mut shown = Vec::from_iter(shown);
        shown.sort_by_key(|&(_, waiting)| Reverse(waiting));
        let cells = shown
            .into_iter()
            .map(|((name, callers), waiting)| [name.into(), duration(waiting), callers]);
        section("Waiting by call path", &["<Function", "Waiting", "<Called from"], cells, top)
    }

    pub(super) fn critical_path(&self, top: usize) -> String {
        // Like the efficiency, it needs work to be told from waiting.
        let is_known = |rows: &&WaitRows| rows.waits.len() > 1 && rows.efficiency.is_some();
        let Some(rows) = self.report.waits.as_ref().filter(is_known) else {
            return String::new();
        };
        let (path, top) =
            (&rows.critical_path, if top > 2 * PATH_ROWS { top } else { top.min(PATH_ROWS) });
        let shares = path.ranks.iter().take(3).map(|row| {
            format!("{} on rank {}", percent(row.time_ns, path.length_ns), who(row.group))
        });
        let shares = Vec::from_iter(shares).join(", ");
        let title = format!("Critical path ({}: {shares})", duration(path.length_ns));
        let cells = path.sites.iter().map(|row| {
            let (work, inside) =
                (duration(row.time_ns - row.transfer_ns), duration(row.transfer_ns));
            let share = percent(row.time_ns, path.length_ns);
            [who(row.group), share, work, inside, row.site.name.into(), shortened(&row.site.place)]
        });
        let headings = ["Rank", "Share", "Work before", "In the call", "<Function", "<Called from"];
        section(&title, &headings, cells, top)
    }
}

fn in_words(efficiency: Efficiency) -> String {
    let Efficiency { parallel, load_balance, communication, serialisation, transfer } = efficiency;
    let [parallel, balance, communication] =
        [parallel, load_balance, communication].map(whole_percent);
    let parts = serialisation.zip(transfer).map(|(serialisation, transfer)| {
        let [serialisation, transfer] = [serialisation, transfer].map(whole_percent);
        format!("Communication efficiency {communication} = serialisation {serialisation} x transfer {transfer}.\n")
    });
    format!(
        "Parallel efficiency {parallel} = load balance {balance} x communication efficiency {communication}.\n{}",
        parts.unwrap_or_default()
    )
}

fn who(LocationGroup { rank, device, .. }: LocationGroup) -> String {
    device.map_or(rank.to_string(), |device| format!("{rank} GPU {device}"))
}
