//! The efficiencies, the waiting by call path, and the critical path.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::waits::{Efficiency, WaitRows};
use rankscope_model::stream::LocationGroup;

use super::{Evidence, OVER_ALL_RANKS, Section, time_or_dash};
use crate::text::{count, duration, percent, whole_percent};

const MUCH_WITHOUT_A_CORE: f64 = 0.1;
/// The critical path's tail is long, and says little.
const LEAST_ON_PATH: u64 = 200;

impl<'a> Evidence<'a> {
    /// None where there is only one rank, or work cannot be told from waiting.
    fn compared_waits(self) -> Option<&'a WaitRows> {
        self.report.waits.as_ref().filter(|rows| rows.waits.len() > 1 && rows.efficiency.is_some())
    }

    pub(super) fn efficiency(self) -> Vec<String> {
        let Some(rows) = self.compared_waits() else { return Vec::new() };
        let mut lines = rows.efficiency.map(in_words).unwrap_or_default();
        let useful = rows.waits.iter().map(|row| row.useful_ns as f64).sum::<f64>();
        let without_core =
            self.report.breakdown.map_or(0.0, |it| it.no_core_ns as f64 / useful.max(1.0));
        if without_core >= MUCH_WITHOUT_A_CORE {
            let share = whole_percent(without_core);
            lines.push(format!(
                "For {share} of the time that these count as useful, the ranks had no core."
            ));
        }
        if let messages @ 1.. = rows.clock_violations {
            lines.push(format!(
                "By the aligned clocks, {} messages arrive before they are sent.",
                count(messages)
            ));
        }
        lines
    }

    /// Only those that the call site alone does not tell.
    pub(super) fn wait_paths(self) -> Section {
        let paths = self.report.waits.iter().flat_map(|rows| &rows.wait_paths);
        // Paths that differ only further out look the same here.
        let mut shown = BTreeMap::<_, u64>::new();
        for row in paths.filter(|row| row.says_more) {
            let all = shown.entry((row.site.name, &row.callers)).or_default();
            *all = all.saturating_add(row.waiting_ns);
        }
        let mut shown = Vec::from_iter(shown);
        shown.sort_by_key(|&(_, waiting)| Reverse(waiting));
        let cells = shown
            .into_iter()
            .map(|((name, callers), waiting)| [name.into(), duration(waiting), callers.clone()]);
        self.section(
            "Waiting by call path",
            OVER_ALL_RANKS,
            &["<Function", "Waiting", "<Called from"],
            cells,
        )
    }

    pub(super) fn critical_path(self) -> Section {
        let path = self.compared_waits().map(|rows| &rows.critical_path);
        let length = path.map_or(0, |path| path.length_ns);
        let ranks = path.iter().flat_map(|path| &path.ranks).take(3);
        let shares =
            ranks.map(|row| format!("{} on rank {}", percent(row.time_ns, length), who(row.group)));
        let note = format!(
            "The chain of work that set the run's length of {}: {}.",
            duration(length),
            Vec::from_iter(shares).join(", "),
        );
        let sites = path.map_or(&[][..], |path| &path.sites);
        let cells = sites[..sites.partition_point(|row| row.time_ns >= length / LEAST_ON_PATH)]
            .iter()
            .map(|row| {
                let [work, inside] =
                    [row.time_ns - row.transfer_ns, row.transfer_ns].map(time_or_dash);
                [
                    who(row.group),
                    percent(row.time_ns, length),
                    work,
                    inside,
                    row.site.name.into(),
                    row.site.place.clone(),
                ]
            });
        let headings = ["Rank", "Share", "Work before", "In the call", "<Function", "<Called from"];
        self.section("Critical path", note, &headings, cells)
    }
}

fn in_words(efficiency: Efficiency) -> Vec<String> {
    let Efficiency { parallel, load_balance, communication, serialisation, transfer } = efficiency;
    let [parallel, balance, communication] =
        [parallel, load_balance, communication].map(whole_percent);
    let parts = serialisation.zip(transfer).map(|(serialisation, transfer)| {
        let [serialisation, transfer] = [serialisation, transfer].map(whole_percent);
        format!("Communication efficiency {communication} = serialisation {serialisation} x transfer {transfer}.")
    });
    let whole = format!(
        "Parallel efficiency {parallel} = load balance {balance} x communication efficiency {communication}."
    );
    [whole].into_iter().chain(parts).collect()
}

fn who(LocationGroup { rank, device, .. }: LocationGroup) -> String {
    device.map_or(rank.to_string(), |device| format!("{rank} GPU {device}"))
}
