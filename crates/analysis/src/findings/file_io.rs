//! A job whose ranks spend much of their time on files.

use super::wording::saved;
use super::{COSTLY, Facts, Finding};
use crate::causes::{Cause, ExtraPath, FileRow, Source};
use rankscope_trace::PathFrame;

/// `others` may have named a straggler for its I/O already.
pub fn find(facts: Facts, others: &[Finding]) -> Option<Finding> {
    let Facts { model, usage, .. } = facts;
    let saving = facts.saving(facts.experiments.without_io?);
    let told =
        others.iter().filter(|it| it.cause == Some(Cause::Io)).filter_map(|it| it.saving_ns).max();
    let more = saving.saturating_sub(told.unwrap_or(0));
    (facts.is_notable(more) && facts.share_of_run(more) >= COSTLY).then_some(())?;

    let times =
        Vec::from_iter(usage.0.iter().map(|it| {
            it.in_files.iter().fold(it.formatting_ns(), |sum, it| it.1.saturating_add(sum))
        }));
    let (index, &most) = times.iter().enumerate().max_by_key(|&(_, time)| time)?;
    let path = |source, least| ExtraPath::of(model, usage, source, (index, &[]), least);
    let (formatting, is_in_mpi) =
        (usage.0[index].formatting_ns(), usage.0[index].work.io < most / 2);
    let is_text = formatting > most / 2;
    // The kernel also counts I/O that no call shows, such as loading a library's code from a cold disk.
    let files = model.ranks[index].ledger.activities.threads.files.values();
    let in_known_files = files.fold(0, |sum, it| it.duration.saturating_add(sum));
    let is_in_known_files = is_text || is_in_mpi || in_known_files >= most / 4;
    // The call that follows a write says less of it than the samples that were taken in it.
    let sampled = match is_text {
        true => Some(Source::Formatting),
        false => (is_in_known_files && !is_in_mpi).then_some(Source::Sleep),
    };
    let files = match is_in_known_files {
        true => FileRow::describe(model.ranks.iter()),
        false => Some(
            "mostly outside calls such as read and write, as for mapped files and libraries".into(),
        ),
    };
    let path = sampled.and_then(|it| path(it, most / 4)).or_else(|| path(Source::Io, most / 4));
    let path = path.unwrap_or_default();
    // Formatting ends in small helpers, whose names say nothing.
    let place =
        PathFrame::describe(if is_text { path.phase(model, usage, index) } else { &path.frames });
    let text = format!(
        "The ranks spend much of their time in file I/O{}. Without it the job would save {}.{}{}",
        files.map_or(String::new(), |it| format!(", {it}")),
        saved(facts, saving),
        if place.is_empty() { String::new() } else { format!(" Most of it is in {place}.") },
        if is_text {
            " Cause: turning numbers into text, or back, takes longer than the file system does."
        } else {
            ""
        },
    );
    let advice = match is_text {
        true => "Use a binary format, or read or write less or less often.",
        false => {
            "Read or write less or less often, do it in the background, or use a faster file system."
        }
    };
    Some(Finding {
        saving_ns: Some(saving),
        scenario: facts.experiments.without_io,
        cause: Some(Cause::Io),
        place,
        path: PathFrame::names(&path.frames),
        advice: advice.into(),
        ..facts.finding(
            "io_bound",
            model.ranks[index].id,
            times.into_iter().fold(0, u64::saturating_add),
            None,
            text,
        )
    })
}
