//! Suspensions of the whole job that lie further back than a snapshot reads each rank's log.
//!
//! A job may have stood still for hours, on thousands of ranks. Two of their logs tell when it was
//! suspended in that time.

use rankscope_trace::{RankLog, RankSnapshot, Suspensions};

/// Adds them to the past of each rank that was not read back to its last progress.
pub fn add(logs: &[RankLog], states: &mut [RankSnapshot]) {
    let all = logs.iter().zip(states.iter_mut().map(|state| &mut state.past));
    let unread = Vec::from_iter(all.filter(|(_, past)| !past.unread.is_empty()));
    let since = unread.iter().map(|(log, past)| log.unix_ns(past.unread.start)).min();
    let Some(since) = since else { return };
    let in_unix_time = |log: &RankLog| {
        let spans = log.suspensions_since(log.time_at(since)).0.into_iter();
        Suspensions(spans.map(|it| log.unix_ns(it.start)..log.unix_ns(it.end)).collect())
    };
    // The first and the last are the least likely to share a host.
    let (first, last) = (unread[0].0, unread[unread.len() - 1].0);
    let of_job = in_unix_time(first).intersect(in_unix_time(last));
    for (log, past) in unread {
        let spans = of_job.0.iter().map(|it| log.time_at(it.start)..log.time_at(it.end));
        let mut spans = Vec::from_iter(Suspensions(spans.collect()).overlaps(past.unread.clone()));
        spans.append(&mut past.suspensions.0);
        past.suspensions = Suspensions(spans);
    }
}
