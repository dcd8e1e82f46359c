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
        let mut files = path.frames.iter().filter_map(|frame| frame.source);
        let is_socket = match path.service {
            Some(Service::Select) => !files.any(|(file, _)| file.ends_with(".py")),
            service => service == Some(Service::Socket),
        };
        (is_socket && path.is_main_thread && !path.is_in_call)
            && !is_in_data_loader(&path.frames)
            && !(idle_at.has_globs() && idle_at.has_path(&model.symbols, innermost))
    };
    let samples = rank.ledger.activities.stacks.iter();
    let samples =
        samples.filter(|((path, state), _)| *state == ThreadState::Asleep && is_on_socket(*path));
    let in_start_up = |path| rank.notes.start_up_sleep.get(path).copied().unwrap_or(0);
    let in_run = samples.map(|((path, _), time)| time.saturating_sub(in_start_up(path)));
    let sampled = in_run.fold(0, u64::saturating_add);
    // Samples are also of calls on files, and of the time after the run.
    let asleep = usage.by_site.values().fold(0, |sum, it| it.asleep.saturating_add(sum));
    sampled.saturating_sub(usage.work.io).min(asleep)
}
