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

    let times = Vec::from_iter(
        usage.0.iter().map(|it| it.in_files.iter().fold(0, |sum, it| it.1.saturating_add(sum))),
    );
    let (index, &most) = times.iter().enumerate().max_by_key(|&(_, time)| time)?;
    let path = |source, least| ExtraPath::of(model, usage, source, (index, &[]), least);
    // The call that follows a write says less of it than the samples that were taken in it.
    let is_in_mpi = usage.0[index].work.io < most / 2;
    let path = (!is_in_mpi)
        .then(|| path(Source::Sleep, most / 4))
        .flatten()
        .or_else(|| path(Source::Io, most / 4));
    let frames = path.map(|path| path.frames).unwrap_or_default();
    let place = PathFrame::describe(&frames);
    let text = format!(
        "The ranks spend much of their time in file I/O{}. Without it the job would save {}.{}",
        FileRow::describe(model.ranks.iter()).map_or(String::new(), |it| format!(", {it}")),
        saved(facts, saving),
        if place.is_empty() { String::new() } else { format!(" Most of it is in {place}.") },
    );
    Some(Finding {
        saving_ns: Some(saving),
        cause: Some(Cause::Io),
        place,
        path: PathFrame::names(&frames),
        advice: "Read or write less or less often, do it beside the other work, or use a faster file system.".into(),
        ..facts.finding("io_bound", model.ranks[index].id, times.into_iter().fold(0, u64::saturating_add), None, text)
    })
}
