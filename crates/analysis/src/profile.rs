//! Time, counts and bytes: by rank, by function and by call site.

use crate::exit::Exit;
use crate::spread::{Spread, TimeByRank, all_ranks};
use rankscope_format::functions::{Function, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{SiteTotals, size_class_bounds};
use rankscope_model::{Model, Rank};
use rankscope_trace::{End, Place};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize)]
pub struct Profile {
    pub ranks: Vec<RankRow>,
    /// By rank, then name.
    pub calls: Vec<CallRow>,
    /// By rank, name and place.
    pub sites: Vec<CallRow>,
    /// These two are over all ranks, costliest first.
    pub functions: Vec<SummaryRow>,
    pub site_summaries: Vec<SummaryRow>,
    pub sizes: Vec<SizeRow>,
}

#[derive(Debug, Serialize)]
pub struct RankRow {
    pub rank: WorldRank,
    pub host: String,
    pub pid: Option<u32>,
    pub program: String,
    pub wall_ns: u64,
    pub paused_ns: u64,
    pub lost_events: u64,
    pub end: End,
    #[serde(flatten)]
    pub exit: Exit,
    #[serde(flatten)]
    pub totals: Totals,
}

impl RankRow {
    fn of(rank: &Rank, totals: Totals) -> Self {
        let &Rank { id, ref log, ref ledger, wall_ns, .. } = rank;
        // An import's log is closed as if its process had exited.
        let cause =
            log.exit().and_then(|exit| exit.cause).filter(|_| log.identity.import.is_none());
        Self {
            rank: id,
            host: log.identity.host.clone(),
            pid: log.identity.known_pid(),
            program: log.identity.program.clone(),
            wall_ns,
            paused_ns: ledger.activities.pauses.time_until(rank.last_seen()).min(wall_ns),
            lost_events: ledger.lost.saturating_add(ledger.activities.discarded),
            end: log.end,
            exit: Exit::of(cause),
            totals,
        }
    }

    pub fn recorded_ns(&self) -> u128 {
        (self.wall_ns - self.paused_ns).into()
    }
}

#[derive(Debug, Serialize)]
pub struct CallRow {
    pub rank: WorldRank,
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Serialize)]
pub struct SummaryRow {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub totals: Totals,
    pub time_per_rank: Spread,
}

/// A function, or one place from which it is called.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Subject {
    pub name: &'static str,
    #[serde(flatten)]
    pub site: Option<Site>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Site {
    #[serde(rename = "where")]
    pub text: String,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Sums are wider than their parts: a week on 100,000 ranks is more nanoseconds than 64 bits hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    pub count: u128,
    pub time_ns: u128,
    /// Among the calls that were timed one by one, which folded polls are not.
    pub shortest_ns: Option<u64>,
    pub longest_ns: Option<u64>,
    pub bytes_sent: u128,
    pub bytes_received: u128,
    pub failed: u128,
    pub of_unknown_size: u128,
}

/// How many of a function's transfers were of a size.
#[derive(Debug, Serialize)]
pub struct SizeRow {
    pub name: &'static str,
    pub kind: TransferKind,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub count: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TransferKind {
    Send,
    Receive,
    /// Persistent requests of any kind: their bytes are credited to the call that starts them.
    Persistent,
    Collective,
    OneSided,
    File,
}

impl Profile {
    pub(crate) fn of(model: &Model) -> Self {
        let mut profile = Self::default();
        let mut sizes = BTreeMap::<_, u128>::new();
        // The region around all of a site's calls on all ranks. Empty if there is no such one.
        let mut regions = BTreeMap::<Subject, &str>::new();
        for rank in &model.ranks {
            let mut calls = BTreeMap::<_, Totals>::new();
            let mut sites = BTreeMap::<_, Totals>::new();
            let mut totals = Totals::default();
            for site in rank.ledger.sites().filter(|site| site.calls > 0) {
                let (name, own) = (site.function.name.as_str(), Totals::from(site));
                let place = Site::from(model.symbols.place(rank.definitions(), site.site));
                calls.entry(Subject { name, site: None }).or_default().add(&own);
                // The compiler may have made several calls out of one line.
                let subject = Subject { name, site: Some(place) };
                let region = rank.definitions().name(site.region);
                let common = regions.entry(subject.clone()).or_insert(region);
                *common = if *common == region { region } else { "" };
                sites.entry(subject).or_default().add(&own);
                totals.add(&own);
                let kind = TransferKind::of(site.function);
                for (class, &count) in site.sizes.iter().enumerate().filter(|it| *it.1 > 0) {
                    *sizes.entry((name, class, kind)).or_default() += u128::from(count);
                }
            }
            let row = |(subject, totals)| CallRow { rank: rank.id, subject, totals };
            profile.calls.extend(calls.into_iter().map(row));
            profile.sites.extend(sites.into_iter().map(row));
            profile.ranks.push(RankRow::of(rank, totals));
        }
        for CallRow { subject, .. } in &mut profile.sites {
            let region = regions.get(subject).filter(|region| !region.is_empty());
            if let Some((region, site)) = region.zip(subject.site.as_mut()) {
                site.text = format!("{region}: {}", site.text);
            }
        }
        // These tables would show a dump's unknown times as 0.
        if model.world.is_dump() {
            profile.calls.clear();
            profile.sites.clear();
        }
        profile.functions = summarise(model, &profile.calls);
        profile.site_summaries = summarise(model, &profile.sites);
        for ((name, class, kind), count) in sizes {
            let (min_bytes, max_bytes) = size_class_bounds(class);
            profile.sizes.push(SizeRow { name, kind, min_bytes, max_bytes, count });
        }
        profile
    }
}

fn summarise(model: &Model, rows: &[CallRow]) -> Vec<SummaryRow> {
    let mut subjects = BTreeMap::<&Subject, (Totals, TimeByRank)>::new();
    for row in rows {
        let (totals, times) = subjects.entry(&row.subject).or_default();
        totals.add(&row.totals);
        times.add(row.rank, row.totals.time_ns);
    }
    let mut summaries = Vec::new();
    for (subject, (totals, times)) in subjects {
        let time_per_rank = times.spread(all_ranks(model));
        summaries.push(SummaryRow { subject: subject.clone(), totals, time_per_rank });
    }
    summaries.sort_by_key(|row| Reverse(row.totals.time_ns));
    summaries
}

impl Totals {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.time_ns += other.time_ns;
        self.shortest_ns = self.shortest_ns.into_iter().chain(other.shortest_ns).min();
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.failed += other.failed;
        self.of_unknown_size += other.of_unknown_size;
    }
}

impl From<&SiteTotals> for Totals {
    fn from(site: &SiteTotals) -> Self {
        let was_timed = site.shortest <= site.longest;
        Self {
            count: site.calls.into(),
            time_ns: site.time.into(),
            shortest_ns: was_timed.then_some(site.shortest),
            longest_ns: was_timed.then_some(site.longest),
            bytes_sent: site.sent.into(),
            bytes_received: site.received.into(),
            failed: site.failed.into(),
            of_unknown_size: site.of_unknown_size.into(),
        }
    }
}

impl From<Place> for Site {
    fn from(place: Place) -> Self {
        let text = place.to_string();
        Self { text, function: place.function, file: place.file, line: place.line }
    }
}

impl TransferKind {
    fn of(function: &Function) -> Self {
        match function.role {
            Role::Send | Role::SendRecv => Self::Send,
            Role::Recv | Role::MatchedRecv => Self::Receive,
            Role::Start => Self::Persistent,
            Role::Put | Role::Get | Role::GetAccumulate => Self::OneSided,
            Role::Read | Role::Write => Self::File,
            _ => Self::Collective,
        }
    }
}
