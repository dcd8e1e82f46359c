//! The calls, the ranks that made them, and their messages.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::profile::{RankRow, Subject, SummaryRow, Totals, TransferKind};
use rankscope_analysis::waits::TimeSplit;
use rankscope_format::functions::{self, Role};
use rankscope_trace::Place;

use super::{Evidence, Section, bytes_or_dash, or_dash, time_or_dash};
use crate::text::{bytes, count, counted, duration, percent};

const CALLS_NOTE: &str =
    "Over all ranks. Waiting is the time before the partner came, and transfer is the rest.";
const ON_GPU: &str = " For NCCL and RCCL, the times are those on the GPU.";
const ESTIMATED: &str = " Where NCCL gave no GPU times, waiting is an estimate.";
const BARE_ADDRESSES: &str = " A bare address lacks symbols. Build with -g, or get the debug file from \
    a -dbgsym or -debuginfo package or with `debuginfod-find debuginfo FILE`, and run the report again.";

/// One function at one call site.
struct CallRow<'a> {
    name: &'static str,
    place: &'a str,
    /// None for operations on a GPU whose calls are not known.
    summary: Option<&'a SummaryRow>,
    split: Option<TimeSplit>,
}

impl CallRow<'_> {
    fn on_gpu(&self) -> Option<TimeSplit> {
        self.split.filter(|_| functions::named(self.name).is_some_and(|it| it.api.runs_on_gpu()))
    }

    /// On the GPU, if that is where its work is done.
    fn time_ns(&self) -> u128 {
        let on_host = self.summary.map_or(0, |it| it.totals.time_ns);
        self.on_gpu().map_or(on_host, |it| it.total().into())
    }
}

impl<'a> Evidence<'a> {
    /// The costliest first.
    fn call_rows(self) -> Vec<CallRow<'a>> {
        let mut rows =
            BTreeMap::from_iter(self.report.profile.site_summaries.iter().map(|summary| {
                let Subject { name, ref site } = summary.subject;
                let place = site.as_ref().map_or("", |site| &site.text);
                ((name, place), CallRow { name, place, summary: Some(summary), split: None })
            }));
        for waited in self.report.waits.iter().flat_map(|rows| &rows.wait_sites) {
            let (name, place) = (waited.site.name, &*waited.site.place);
            // An imported operation does not know its call, which is plain only if the function has one site.
            let mut sites = rows.range((name, "")..).take_while(|(key, _)| key.0 == name);
            let only =
                sites.next().filter(|(_, row)| row.split.is_none() && sites.next().is_none());
            let key = only.map_or((name, place), |(&key, _)| key);
            let unknown = CallRow { name, place, summary: None, split: None };
            rows.entry(key).or_insert(unknown).split = Some(waited.split);
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by_key(|row| Reverse(row.time_ns()));
        rows
    }

    pub(super) fn costliest_call(self) -> Option<String> {
        let rows = self.call_rows();
        // Start-up and shutdown have their own part in the breakdown.
        let is_in_run = |row: &&CallRow| {
            !functions::named(row.name)
                .is_some_and(|it| matches!(it.role, Role::Init | Role::Finalize))
        };
        let row = rows.iter().find(is_in_run).or(rows.first())?;
        let is_placed = !row.place.ends_with(&Place::default().to_string());
        Some(format!(
            "Costliest call: {}{}, {} of the time{}",
            row.name,
            if is_placed { format!(" in {}", row.place) } else { String::new() },
            percent(row.time_ns(), self.all_ranks_time()),
            if row.on_gpu().is_some() { ", on the GPU" } else { "" },
        ))
    }

    pub(super) fn calls(self) -> Section {
        let (rows, whole) = (self.call_rows(), self.all_ranks_time());
        let mut sites =
            rows.iter().take(self.top).filter_map(|row| row.summary?.subject.site.as_ref());
        let notes = [
            (true, CALLS_NOTE),
            (rows.iter().any(|row| row.on_gpu().is_some()), ON_GPU),
            (
                self.report.waits.iter().flat_map(|it| &it.waits).any(|it| it.estimated_ns > 0),
                ESTIMATED,
            ),
            (
                sites.any(|site| site.function.is_none() && site.text.contains("+0x")),
                BARE_ADDRESSES,
            ),
        ];
        let cells = rows.iter().map(|row| {
            let (split, totals) = (row.split, row.summary.map(|it| &it.totals));
            [
                row.name.into(),
                or_dash(totals, |it| count(it.count)),
                percent(row.time_ns(), whole),
                or_dash(split, |it| time_or_dash(it.waiting())),
                split.and_then(latest_partner).unwrap_or_default().into(),
                or_dash(split, |it| time_or_dash(it.transfer_ns)),
                or_dash(totals, |it| volume(it.bytes_sent.max(it.bytes_received), it)),
                row.place.into(),
            ]
        });
        let headings =
            ["<Function", "Calls", "Share", "Waiting", "<For", "Transfer", "Bytes", "<Called from"];
        self.section(
            "Calls",
            String::from_iter(notes.iter().filter(|it| it.0).map(|it| it.1)),
            &headings,
            cells,
        )
    }

    pub(super) fn ranks(self) -> Section {
        let mut caused = BTreeMap::<_, u64>::new();
        for row in self.report.waits.iter().flat_map(|rows| &rows.waits) {
            let sum = caused.entry(row.group.rank).or_default();
            *sum = sum.saturating_add(row.caused_ns);
        }
        let times = self.report.rank_breakdowns.iter().map(Some).chain(std::iter::repeat(None));
        let mut ranks = Vec::from_iter(self.report.profile.ranks.iter().zip(times));
        let choice = self.put_extremes_first(&mut ranks, "waiting", |(rank, time)| {
            (time.map(|it| it.waiting_ns), rank.totals.time_ns)
        });
        let rows = ranks.iter().map(|&(RankRow { rank, host, wall_ns, totals, end, .. }, time)| {
            [
                rank.to_string(),
                host.clone(),
                duration(*wall_ns),
                or_dash(time, |it| time_or_dash(it.compute_ns)),
                or_dash(time, |it| time_or_dash(it.waiting_ns)),
                or_dash(time, |it| time_or_dash(it.transfer_ns)),
                or_dash(caused.get(rank).copied(), time_or_dash),
                volume(totals.bytes_sent, totals),
                format!("{end:?}").to_lowercase(),
            ]
        });
        let headings =
            ["Rank", "<Host", "Wall", "Compute", "Waiting", "Transfer", "Caused", "Sent", "<End"];
        let note = format!(
            "Caused is the waiting of other ranks that began with this rank's work.{choice}"
        );
        self.section("Ranks", note, &headings, rows)
    }

    /// Receives are left out, since they repeat the sends.
    pub(super) fn sizes(self) -> Section {
        let mut sizes = BTreeMap::<_, u128>::new();
        for row in &self.report.profile.sizes {
            let kind = match row.kind {
                TransferKind::Receive => continue,
                TransferKind::Send => "message",
                TransferKind::Persistent => "persistent",
                TransferKind::Collective => "collective",
                TransferKind::OneSided => "one-sided",
                TransferKind::File => "file",
            };
            *sizes.entry((kind, row.min_bytes)).or_default() += row.count;
        }
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_by_key(|&(_, calls)| Reverse(calls));
        let shown = sizes.len().min(self.top);
        sizes[..shown].sort();
        let rows = sizes.into_iter().map(|((kind, floor), calls)| {
            [kind.into(), bytes(floor), bytes((2 * u128::from(floor)).max(1)), count(calls)]
        });
        self.section("Sizes", "", &["<Kind", "At least", "Below", "Count"], rows)
    }

    pub(super) fn traffic(self) -> Section {
        let mut pairs: Vec<_> = self.model.traffic.pairs.iter().collect();
        pairs.sort_by_key(|pair| Reverse((pair.bytes, pair.messages)));
        let rows = pairs.iter().map(|pair| {
            [pair.from.to_string(), pair.to.to_string(), count(pair.messages), bytes(pair.bytes)]
        });
        self.section("Traffic", "", &["From", "To", "Messages", "Bytes"], rows)
    }

    pub(super) fn messages(self) -> Option<String> {
        let traffic = &self.model.traffic;
        let messages: u128 = traffic.pairs.iter().map(|pair| u128::from(pair.messages)).sum();
        let sent = bytes(traffic.pairs.iter().map(|pair| u128::from(pair.bytes)).sum::<u128>());
        let matching = match (messages, traffic.unmatched_messages.zip(traffic.unmatched_sends)) {
            (0, None | Some((0, _))) => return None,
            (_, None) => String::new(),
            (_, Some((0, _))) => " Every send has its receive.".into(),
            (_, Some((all, sends))) => {
                let (sends, receives) = (counted(sends, "send"), counted(all - sends, "receive"));
                format!(" {sends} and {receives} have no partner.")
            }
        };
        Some(format!("The ranks sent {sent} in {}.{matching}", counted(messages, "message")))
    }
}

/// Whom most of the waiting was for.
fn latest_partner(split: TimeSplit) -> Option<&'static str> {
    let kinds = [
        (split.late_sender_ns, "sender"),
        (split.late_receiver_ns, "receiver"),
        (split.collective_ns, "others"),
    ];
    kinds.into_iter().max().filter(|&(time, _)| time > 0).map(|(_, partner)| partner)
}

fn volume(known: u128, totals: &Totals) -> String {
    match (known, totals.of_unknown_size > 0) {
        (_, false) => bytes_or_dash(known),
        (0, true) => "unknown".into(),
        (_, true) => format!(">{}", bytes(known)),
    }
}
