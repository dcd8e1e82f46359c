//! The report for a terminal. Its length does not depend on the number of ranks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rankscope_analysis::RankSet;
use rankscope_analysis::profile::{Profile, RankRow, SummaryRow, TransferKind};
use rankscope_trace::End;

use super::table::{remainder, table};
use crate::recording::Opened;
use crate::text::{self, bytes, count, counted, duration, percent};

const SUMMARY_ROWS: usize = 5;
const SUMMARY_WARNINGS: usize = 3;
const BAR: u128 = 30;
const LONGEST_PLACE: usize = 64;

pub struct View<'a> {
    pub opened: &'a Opened,
    pub profile: &'a Profile,
}

impl View<'_> {
    pub fn report(&self, top: usize) -> String {
        let (functions, sites) = (self.profile.functions.len(), self.profile.site_summaries.len());
        let mut parts = vec![self.overview(), self.warnings(usize::MAX)];
        if functions > 0 {
            parts.extend([
                self.functions(top) + &remainder(functions, top),
                self.sites(top) + &remainder(sites, top),
                self.ranks(top),
                self.sizes(),
                self.traffic(top),
            ]);
        }
        paragraphs(parts)
    }

    /// Fits on one screen.
    pub fn summary(&self) -> String {
        let mut parts = vec![format!("\nrankscope: {}", self.overview())];
        if !self.profile.functions.is_empty() {
            parts.push(self.sites(SUMMARY_ROWS) + &self.messages());
        }
        parts.push(self.warnings(SUMMARY_WARNINGS));
        if !self.profile.ranks.is_empty() {
            let dir = text::plain(&self.opened.dir.to_string_lossy());
            let world = if self.opened.worlds > 1 {
                format!(" --world {}", self.opened.number)
            } else {
                String::new()
            };
            parts.push(format!(
                "More: rankscope report {}{world}\n",
                shlex::try_quote(&dir).unwrap_or_default()
            ));
        }
        paragraphs(parts)
    }

    fn all_ranks_time(&self) -> u128 {
        self.profile.ranks.iter().map(|rank| u128::from(rank.wall_ns)).sum()
    }

    fn overview(&self) -> String {
        let (Opened { dir, number, worlds, .. }, ranks) = (self.opened, &self.profile.ranks);
        let Some(longest) = ranks.iter().map(|rank| rank.wall_ns).max() else {
            return format!("no calls in {}.\n", text::plain(&dir.to_string_lossy()));
        };
        let hosts: BTreeSet<_> = ranks.iter().map(|rank| &rank.host).collect();
        let in_state = |end| {
            RankSet::from_iter(ranks.iter().filter(|rank| rank.end == end).map(|rank| rank.rank))
        };
        let states = [
            (in_state(End::Unfinished), "did not finish"),
            (in_state(End::Running), "still running"),
        ];
        let states = states
            .iter()
            .filter(|(ranks, _)| !ranks.is_empty())
            .map(|(ranks, state)| format!("{} {state}", ranks.describe()));
        let mut overview = format!(
            "{}, {} on {}, {}; {}.\n{} took {} of the ranks' time{}.\n",
            text::plain(&ranks[0].program),
            counted(ranks.len() as u64, "rank"),
            counted(hosts.len() as u64, "host"),
            duration(longest),
            states.reduce(|a, b| format!("{a}, {b}")).unwrap_or("finished".into()),
            counted(ranks.iter().map(|rank| rank.totals.count).sum::<u128>(), "call"),
            percent(
                ranks.iter().map(|rank| rank.totals.time_ns).sum::<u128>(),
                self.all_ranks_time()
            ),
            if ranks.iter().any(|rank| rank.totals.time_ns > rank.wall_ns.into()) {
                ", summed over threads"
            } else {
                ""
            },
        );
        if *worlds > 1 {
            overview += &format!(
                "This is world {number} of {worlds} launches; --world 0 to {} chooses.\n",
                worlds - 1
            );
        }
        overview
    }

    fn warnings(&self, most: usize) -> String {
        let warnings = &self.opened.warnings;
        let more = (warnings.len() > most)
            .then(|| format!("and {} more in the report\n", warnings.len() - most));
        let lines = warnings
            .iter()
            .take(most)
            .map(|warning| format!("Warning: {}.\n", text::plain(warning)));
        lines.chain(more).collect()
    }

    /// The columns that functions and sites share, and then those of `own`.
    fn times<const N: usize>(
        &self,
        title: &str,
        rows: &[SummaryRow],
        top: usize,
        own_headings: [&str; N],
        own: impl Fn(&SummaryRow) -> [String; N],
    ) -> String {
        let headings = ["<Function", "Calls", "Share", "Min", "Mean", "Max", "on rank", "Spread"];
        let all_ranks_time = self.all_ranks_time();
        let rows = rows.iter().take(top).map(|row| {
            let spread = &row.time_per_rank;
            let shared = [
                row.subject.name.into(),
                count(row.totals.count),
                percent(row.totals.time_ns, all_ranks_time),
                duration(spread.min_ns),
                duration(spread.mean_ns),
                duration(spread.max_ns),
                spread.max_rank.to_string(),
                format!("{:.0}%", 100.0 * spread.relative()),
            ];
            shared.into_iter().chain(own(row))
        });
        let table = table(&[&headings[..], &own_headings].concat(), rows);
        format!("{title} (min, mean and max are of each rank's total time)\n{table}")
    }

    fn functions(&self, top: usize) -> String {
        self.times(
            "Functions",
            &self.profile.functions,
            top,
            ["Sent", "Received"],
            |SummaryRow { totals, .. }| {
                [totals.bytes_sent, totals.bytes_received]
                    .map(|known| volume(known, totals.of_unknown_size > 0))
            },
        )
    }

    fn sites(&self, top: usize) -> String {
        self.times("Call sites", &self.profile.site_summaries, top, ["<Called from"], |row| {
            [shortened(row.subject.site.as_ref().map_or("", |site| &site.text))]
        })
    }

    /// All ranks if they fit, else those at both ends: the odd ones out are at one or the other.
    fn ranks(&self, top: usize) -> String {
        let mut ranks: Vec<&RankRow> = self.profile.ranks.iter().collect();
        let (all, mut title) = (ranks.len(), "Ranks");
        if all > top {
            ranks.sort_by_key(|rank| rank.totals.time_ns);
            ranks.drain(top.div_ceil(2)..all - top / 2);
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
        format!("{title}\n{}{}", table(&headings, rows), remainder(all, top))
    }

    /// Receives are left out, since they repeat the sends.
    fn sizes(&self) -> String {
        let mut kinds = BTreeMap::<_, BTreeMap<u64, u128>>::new();
        for row in &self.profile.sizes {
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

    fn traffic(&self, top: usize) -> String {
        let mut pairs: Vec<_> = self.opened.traffic.pairs.iter().collect();
        if pairs.is_empty() {
            return self.messages();
        }
        pairs.sort_by_key(|pair| Reverse((pair.bytes, pair.messages)));
        let rows = pairs.iter().take(top).map(|pair| {
            [pair.from.to_string(), pair.to.to_string(), count(pair.messages), bytes(pair.bytes)]
        });
        let table = table(&["From", "To", "Messages", "Bytes"], rows);
        format!("Traffic\n{table}{}{}", remainder(pairs.len(), top), self.messages())
    }

    fn messages(&self) -> String {
        let traffic = &self.opened.traffic;
        let messages: u128 = traffic.pairs.iter().map(|pair| u128::from(pair.messages)).sum();
        let sent = bytes(traffic.pairs.iter().map(|pair| u128::from(pair.bytes)).sum::<u128>());
        let matching = match (messages, traffic.unmatched_messages) {
            (0, 0) => return String::new(),
            (_, 0) => "every send has its receive".into(),
            (_, all) => {
                let (sends, receives) = (traffic.unmatched_sends, all - traffic.unmatched_sends);
                format!(
                    "{} and {} have no partner",
                    counted(sends, "send"),
                    counted(receives, "receive")
                )
            }
        };
        format!("{}, {sent}; {matching}.\n", counted(messages, "message"))
    }
}

fn paragraphs(mut parts: Vec<String>) -> String {
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn volume(known: u128, has_unknown: bool) -> String {
    match (known, has_unknown) {
        (0, false) => "-".into(),
        (0, true) => "unknown".into(),
        (_, false) => bytes(known),
        (_, true) => format!(">{}", bytes(known)),
    }
}

/// Keeps the end, where the function's own name and its line are.
fn shortened(place: &str) -> String {
    match place.char_indices().rev().nth(LONGEST_PLACE) {
        Some(_) => format!(
            "...{}",
            String::from_iter(place.chars().skip(place.chars().count() + 3 - LONGEST_PLACE))
        ),
        None => place.into(),
    }
}
