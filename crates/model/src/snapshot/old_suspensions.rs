//! Suspensions of the whole job that lie further back than a snapshot reads each rank's log.
//!
//! A job may have stood still for hours, on thousands of ranks. Two of their logs tell when it was
//! suspended in that time.

use rankscope_trace::{RankLog, RankSnapshot, Suspensions};

/// Adds them to the past of each rank that was not read back to its last progress.
pub fn add(logs: &[RankLog], states: &mut [RankSnapshot]) {
    let all = logs.iter().zip(states.iter_mut().map(|state| &mut state.past));
    let mut unread = Vec::from_iter(all.filter(|(_, past)| !past.unread.is_empty()));
    // Those that have stood still the longest have the least to read, and reach back the furthest.
    unread.sort_by_key(|(log, past)| log.unix_ns(past.unread.start));
    let [first, others @ ..] = &unread[..] else { return };
    let on_other_host = others.iter().find(|(log, _)| log.clock() != first.0.clock());
    let (second, past) = on_other_host.or(others.first()).unwrap_or(first);
    let since = second.unix_ns(past.unread.start);
    let in_unix_time = |log: &RankLog| {
        let spans = log.suspensions_since(log.time_at(since)).0.into_iter();
        Suspensions(spans.map(|it| log.unix_ns(it.start)..log.unix_ns(it.end)).collect())
    };
    let of_job = in_unix_time(first.0).intersect(in_unix_time(second));
    for (log, past) in unread {
        let spans = of_job.0.iter().map(|it| log.time_at(it.start)..log.time_at(it.end));
        past.add_unread(&Suspensions(spans.collect()));
    }
}
