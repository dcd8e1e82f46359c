//! Waits on sockets and pipes. They pass for work, though the rank may be waiting for another.

use super::paths::is_in_data_loader;
use super::{RankUsage, Usage};
use crate::findings::COSTLY;
use rankscope_format::activity::ThreadState;
use rankscope_model::{IdleAt, Model, Rank, RankSet};
use rankscope_trace::Service;
use rayon::prelude::*;

/// Why the answer is open, if some ranks spend much of their time so.
pub fn doubt_of_sockets(model: &Model, usage: &Usage) -> Option<String> {
    let waits_much = |(rank, usage): &(&Rank, &RankUsage)| {
        asleep_on_sockets(model, rank, usage) as f64 > COSTLY * usage.all().duration as f64
    };
    let ranks = model.ranks.par_iter().zip(&usage.0).filter(waits_much);
    let ranks = RankSet::from_iter(ranks.map(|(rank, _)| rank.id).collect::<Vec<_>>());
    (model.ranks.len() > 1 && !ranks.is_empty()).then(|| {
        format!(
            "{} often waited on a socket or a pipe, where the other end is not traced",
            ranks.describe()
        )
    })
}

/// By its main thread's samples.
fn asleep_on_sockets(model: &Model, rank: &Rank, usage: &RankUsage) -> u64 {
    let idle_at = IdleAt::of(rank.definitions());
    let is_on_socket = |innermost| {
        let path = model.symbols.path(rank.definitions(), innermost);
        (path.is_main_thread && !path.is_in_call && path.service == Some(Service::Socket))
            && !is_in_data_loader(&path.frames)
            && !(idle_at.has_globs() && idle_at.has_path(&model.symbols, innermost))
    };
    let samples = rank.ledger.activities.stacks.iter();
    let samples =
        samples.filter(|((path, state), _)| *state == ThreadState::Asleep && is_on_socket(*path));
    let sampled = samples.fold(0, |sum, (_, time)| time.saturating_add(sum));
    // Samples are also of reads from files, and of the time before and after the run.
    let asleep = usage.by_site.values().fold(0, |sum, it| it.asleep.saturating_add(sum));
    sampled.saturating_sub(usage.work.io).min(asleep)
}
