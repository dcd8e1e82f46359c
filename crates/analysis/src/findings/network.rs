//! A job that an ideal network would make much faster, and what it is that it pays for.

use super::wording::{mostly_at, saved};
use super::{COSTLY, Facts, Finding};
use crate::profile::{CallRow, Subject, TransferKind};
use crate::units::{self, count};
use rankscope_format::functions::{Function, FunctionId, Mode, Role};
use rankscope_model::stream::CallSite;

const TINY_BYTES: u128 = 256;
/// A message costs about as much as this many bytes of one.
const BYTES_A_MESSAGE: u128 = 4096;
const FEWEST_CALLS: u128 = 100_000;

/// Very many calls of one sort, which do their work on the host.
struct ManyCalls {
    calls: u128,
    time: u128,
    bytes: u128,
    /// Where most of the time went.
    site: Option<CallSite>,
}

impl ManyCalls {
    fn of(facts: Facts, is_wanted: impl Fn(&Function, &CallRow) -> bool) -> Option<Self> {
        let rows = Vec::from_iter(facts.profile.sites.iter().filter(|row| {
            let function = FunctionId::of(row.subject.name.as_bytes()).function();
            !function.api.runs_on_gpu() && is_wanted(function, row)
        }));
        let sum = |part: fn(&CallRow) -> u128| rows.iter().map(|row| part(row)).sum::<u128>();
        let Subject { name, site } = &rows.iter().max_by_key(|row| row.totals.time_ns)?.subject;
        let many = Self {
            calls: sum(|row| row.totals.count),
            time: sum(|row| row.totals.time_ns),
            bytes: sum(|row| row.totals.bytes_sent),
            site: site.as_ref().map(|site| CallSite { name, place: site.text.clone() }),
        };
        (many.calls >= FEWEST_CALLS).then_some(many)
    }
}

pub fn find(facts: Facts) -> Option<Finding> {
    // Waiting for a partner that is not known passes for transfer, and slow links are named apart.
    let (saving, links) = (
        facts.saving(facts.experiments.ideal_network),
        facts.saving(facts.experiments.mended_links),
    );
    let is_known = facts.waits.blind_spots.undecided.is_empty();
    (is_known
        && facts.is_notable(saving)
        && facts.share_of_run(saving) >= COSTLY
        && links < saving / 3)
        .then_some(())?;

    let transfers = facts.waits.active().map(|(group, it)| (it.split.transfer_ns, group));
    let cost = transfers.clone().fold(0, |sum, (time, _)| time.saturating_add(sum));
    // A transfer also stands still while its other end has no core.
    let no_core = facts.usage.0.iter().fold(0, |sum, it| it.in_calls.no_core.saturating_add(sum));
    (no_core < cost / 2).then_some(())?;
    let sites = facts.waits.sites.iter().zip(&facts.waits.site_totals);
    let sites = sites.filter(|(site, _)| !site.name.starts_with("MPI_File_"));
    let (site, _) = sites.max_by_key(|(_, totals)| totals.split.transfer_ns)?;
    let runs_on_gpu = FunctionId::of(site.name.as_bytes()).function().api.runs_on_gpu();
    let (kind, site, what, advice) = if runs_on_gpu {
        let what =
            "The GPUs spend much of their time moving data, with no compute to hide it".into();
        (
            "exposed_communication",
            site.clone(),
            what,
            "Overlap it with compute, or check the links with `rankscope link`.",
        )
    } else if let Some(many) = tiny_messages(facts) {
        let (messages, size) = (count(many.calls), units::bytes(many.bytes / many.calls));
        let what = format!("The job sends {messages} messages of {size} on average");
        ("tiny_messages", many.site.unwrap_or(site.clone()), what, "Send fewer and larger ones.")
    } else if let Some(many) = polls(facts, cost) {
        let what =
            format!("The job makes {} polls while its data is on the way", count(many.calls));
        (
            "polling",
            many.site.unwrap_or(site.clone()),
            what,
            "Work between the polls, or send less.",
        )
    } else {
        let what = "The ranks spend much of their time moving data".into();
        (
            "network",
            site.clone(),
            what,
            "Send less, or overlap it with work. `rankscope whatif --bandwidth` says what a faster network gains.",
        )
    };
    let text = format!(
        "{what}{}. An ideal network would save {}.",
        mostly_at(Some(&site)),
        saved(facts, saving)
    );
    let worst = facts.waits.groups[transfers.max()?.1];
    let finding = facts.finding(kind, worst.rank, cost, Some(&site), text);
    Some(Finding {
        device: worst.device,
        saving_ns: Some(saving),
        scenario: Some(facts.experiments.ideal_network),
        advice: advice.into(),
        ..finding
    })
}

/// If they are most of the transfers, counting a large one as several.
fn tiny_messages(facts: Facts) -> Option<ManyCalls> {
    let many = ManyCalls::of(facts, |function, row| {
        matches!(function.role, Role::Send | Role::SendRecv)
            && row.totals.bytes_sent <= TINY_BYTES * row.totals.count
    })?;
    let transfers = facts.profile.sizes.iter().filter(|row| row.kind != TransferKind::Receive);
    let weight: u128 =
        transfers.map(|row| row.count * (1 + u128::from(row.min_bytes) / BYTES_A_MESSAGE)).sum();
    (2 * many.calls >= weight).then_some(many)
}

/// If they are most of the time in transfer.
fn polls(facts: Facts, transfer_ns: u64) -> Option<ManyCalls> {
    let many = ManyCalls::of(facts, |function, _| function.mode == Mode::Poll)?;
    (2 * many.time >= transfer_ns.into()).then_some(many)
}
