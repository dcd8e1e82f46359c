//! The tables of MPI's and NCCL's calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::profile::{RankRow, SummaryRow, TransferKind};

use super::{
    SPREAD, SPREAD_MEANS, View, paragraphs, put_extremes_first, section, shortened, spread,
};
use crate::report::table::table;
use crate::text::{bytes, count, counted, duration, percent};

const BAR: u128 = 30;
const BARE_ADDRESSES: &str = "\
A bare address lacks symbols. Build with -g, or get its file's debug file from a -dbgsym or -debuginfo
package or with `debuginfod-find debuginfo FILE`, and run the report again.
";

impl View<'_> {
    /// The columns that functions and sites share, and then those of `own`.
    fn times<const N: usize>(
        &self,
        title: &str,
        rows: &[SummaryRow],
        top: usize,
        own_headings: [&str; N],
        own: impl Fn(&SummaryRow) -> [String; N],
    ) -> String {
        let headings = ["<Function", "Calls", "Share"];
        let all_ranks_time = self.all_ranks_time();
        let rows = rows.iter().map(|row| {
            let share = percent(row.totals.time_ns, all_ranks_time);
            let shared = [row.subject.name.into(), count(row.totals.count), share];
            shared.into_iter().chain(spread(&row.time_per_rank)).chain(own(row))
        });
        let headings = [&headings[..], &SPREAD, &own_headings].concat();
        section(&format!("{title} ({SPREAD_MEANS})"), &headings, rows, top)
    }

    pub(super) fn functions(&self, top: usize) -> String {
        let rows = &self.report.profile.functions;
        self.times("Functions", rows, top, ["Sent", "Received"], |SummaryRow { totals, .. }| {
            [totals.bytes_sent, totals.bytes_received]
                .map(|known| volume(known, totals.of_unknown_size > 0))
        })
    }

    pub(super) fn sites(&self, rows: &[SummaryRow], top: usize) -> String {
        let table = self.times("Call sites", rows, top, ["<Called from"], |row| {
            [shortened(row.subject.site.as_ref().map_or("", |site| &site.text))]
        });
        let mut sites = rows.iter().take(top).filter_map(|row| row.subject.site.as_ref());
        let has_bare_address =
            sites.any(|site| site.function.is_none() && site.text.contains("+0x"));
        table + if has_bare_address { BARE_ADDRESSES } else { "" }
    }

    pub(super) fn ranks(&self, top: usize) -> String {
        let mut ranks: Vec<&RankRow> = self.report.profile.ranks.iter().collect();
        let mut title = "Ranks";
        if put_extremes_first(&mut ranks, top, |rank| rank.totals.time_ns) {
            title = "Ranks with the least and the most time in calls";
        }
        let headings =
            ["Rank", "<Host", "Wall", "In calls", "Share", "Calls", "Sent", "Received", "<End"];
        let rows = ranks.iter().map(|RankRow { rank, host, wall_ns, totals, end, .. }| {
            [
                rank.to_string(),
                host.clone(),
                duration(*wall_ns),
                duration(totals.time_ns),
                percent(totals.time_ns, *wall_ns),
                count(totals.count),
                volume(totals.bytes_sent, totals.of_unknown_size > 0),
                volume(totals.bytes_received, totals.of_unknown_size > 0),
                format!("{end:?}").to_lowercase(),
            ]
        });
        section(title, &headings, rows, top)
    }

    /// Receives are left out, since they repeat the sends.
    pub(super) fn sizes(&self) -> String {
        let mut kinds = BTreeMap::<_, BTreeMap<u64, u128>>::new();
        for row in &self.report.profile.sizes {
            *kinds.entry(row.kind).or_default().entry(row.min_bytes).or_default() += row.count;
        }
        let histogram = |(kind, sizes): (TransferKind, BTreeMap<u64, u128>)| {
            let title = match kind {
                TransferKind::Receive => return None,
                TransferKind::Send => "Message sizes",
                TransferKind::Persistent => "Sizes of persistent operations",
                TransferKind::Collective => "Collective sizes",
                TransferKind::OneSided => "One-sided sizes",
                TransferKind::File => "File access sizes",
            };
            let most = *sizes.values().max()?;
            let bar = |calls: u128| "#".repeat((calls * BAR).div_ceil(most) as usize);
            let rows = sizes.iter().map(|(&floor, &calls)| {
                [bytes(floor), bytes((2 * u128::from(floor)).max(1)), count(calls), bar(calls)]
            });
            Some(format!("{title}\n{}", table(&["At least", "Below", "Count", "<"], rows)))
        };
        paragraphs(kinds.into_iter().filter_map(histogram).collect())
    }

    pub(super) fn traffic(&self, top: usize) -> String {
        let mut pairs: Vec<_> = self.model.traffic.pairs.iter().collect();
        pairs.sort_by_key(|pair| Reverse((pair.bytes, pair.messages)));
        let rows = pairs.iter().map(|pair| {
            [pair.from.to_string(), pair.to.to_string(), count(pair.messages), bytes(pair.bytes)]
        });
        section("Traffic", &["From", "To", "Messages", "Bytes"], rows, top) + &self.messages()
    }

    pub(super) fn messages(&self) -> String {
        let traffic = &self.model.traffic;
        let messages: u128 = traffic.pairs.iter().map(|pair| u128::from(pair.messages)).sum();
        let sent = bytes(traffic.pairs.iter().map(|pair| u128::from(pair.bytes)).sum::<u128>());
        let matching = match (messages, traffic.unmatched_messages) {
            (0, 0) => return String::new(),
            // Those that were under way at its end seem to have none.
            _ if self.model.is_cut_short() => {
                return format!("{}, {sent}.\n", counted(messages, "message"));
            }
            (_, 0) => "every send has its receive".into(),
            (_, all) => {
                let sends = counted(traffic.unmatched_sends, "send");
                let receives = counted(all - traffic.unmatched_sends, "receive");
                format!("{sends} and {receives} have no partner")
            }
        };
        format!("{}, {sent}; {matching}.\n", counted(messages, "message"))
    }
}

fn volume(known: u128, has_unknown: bool) -> String {
    match (known, has_unknown) {
        (0, false) => "-".into(),
        (0, true) => "unknown".into(),
        (_, false) => bytes(known),
        (_, true) => format!(">{}", bytes(known)),
    }
}
