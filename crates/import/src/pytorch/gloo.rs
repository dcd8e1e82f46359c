//! Gloo's collectives. A trace has the operator that queues each, and its span on one of Gloo's threads.
//!
//! It does not have the wait for it. A thread is taken to wait from its last event until a collective of its
//! own ends, unless it is in an operator meanwhile.
//!
//! Gloo's thread wakes the waiter before it closes its span, and may lose its core in between. So the span can
//! end some time after the waiter has gone on.

use super::collectives::Distributed;
use crate::names::Namer;
use crate::process::{Call, Group, Operation, Process, Progress};
use crate::vocabulary;
use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;
use std::ops::Range;

const NO_GROUP: &str = "the trace does not say which process group each of Gloo's collectives is of, \
    so no waiting is found in them. `rankscope run` records that";
const NO_PEERS: &str = "the trace does not have the peers of Gloo's sends and receives, so no waiting \
    is found in them. `rankscope run` records that";

/// How late a span may end: a few of the scheduler's time slices, and this many of the waiter's events.
const LONGEST_LAG_NS: u64 = 20_000_000;
const MOST_EDGES_IN_LAG: usize = 4096;

#[derive(Default)]
pub struct GlooCollectives {
    /// Each with its thread.
    queued: Vec<(Range<u64>, u32)>,
    ran: Vec<(Range<u64>, FunctionId)>,
    /// By thread: the start and the end of each operator and annotation, and the span that it belongs to.
    edges: FxHashMap<u32, Vec<(u64, u32)>>,
    spans: u32,
    has_messages: bool,
}

impl Distributed {
    /// The group that all of Gloo's collectives must be of, in a trace without kernels.
    pub fn only_gloo_group(&self) -> Option<&serde_json::Value> {
        let mut groups = self.groups();
        let only = groups.next().filter(|_| groups.next().is_none())?;
        only["backend_config"].as_str()?.contains("gloo").then_some(only)
    }
}

impl GlooCollectives {
    /// Any operator or annotation that is not Gloo's own.
    pub fn add_span(&mut self, name: &[u8], during: Range<u64>, thread: u32) {
        if let Some(operation) = name.strip_prefix(b"c10d::")
            && ![&b"send"[..], b"recv", b"monitored"].iter().any(|it| operation.starts_with(it))
        {
            self.queued.push((during.clone(), thread));
        }
        if !name.ends_with(b"::wait_tensor") {
            self.spans = self.spans.wrapping_add(1);
            let edges = [during.start, during.end].map(|time| (time, self.spans));
            self.edges.entry(thread).or_default().extend(edges);
        }
    }

    pub fn add_operation(&mut self, function: FunctionId, during: Range<u64>) {
        match function.function().is_collective() {
            true => self.ran.push((during, function)),
            false => self.has_messages = true,
        }
    }

    /// The times of `process` are `base_ns` later than ours.
    pub fn add_to(
        mut self,
        process: &mut Process,
        job: &Distributed,
        base_ns: u64,
        names: &mut Namer,
    ) {
        if self.has_messages {
            process.note(NO_PEERS);
        }
        if self.ran.is_empty() {
            return;
        }
        let config = job.only_gloo_group().filter(|_| process.kernels.is_empty());
        let Some(config) = config.filter(|_| !self.queued.is_empty()) else {
            return process.note(NO_GROUP);
        };
        let group = names.id(&config["pg_name"].to_string());
        let members = vocabulary::members(&config["ranks"].to_string()).unwrap_or_default();
        let given_name = config["pg_desc"].as_str().and_then(vocabulary::group_name);
        process.groups.insert(
            group,
            Group { members, next: None, given_name, is_on_host: true, place: None },
        );

        self.queued.sort_by_key(|(during, _)| during.start);
        self.ran.sort_by_key(|(during, _)| during.start);
        self.edges.values_mut().for_each(|edges| edges.sort_unstable());
        let (mut next, mut calls) = (0, Vec::new());
        for (ran, function) in &self.ran {
            // Gloo runs them in turn. One operator may queue several.
            let is_new = self.queued.get(next).is_some_and(|(it, _)| it.start <= ran.start);
            next += usize::from(is_new);
            let Some((queued, thread)) = self.queued[..next].last() else { continue };
            let during = if is_new { queued.clone() } else { queued.end..queued.end };
            let wait = self.wait(*thread, during.end, ran);
            let ran = ran.start..wait.as_ref().map_or(ran.end, |wait| wait.end);
            calls.push((ran, *function, *thread, during, wait));
        }
        // A thread's waits cannot overlap.
        calls.sort_by_key(|(ran, ..)| ran.end);
        let mut waited_until = FxHashMap::<u32, u64>::default();
        let late = |time: u64| time.saturating_add(base_ns);
        for (ran, function, thread, during, wait) in calls {
            let free = waited_until.insert(thread, ran.end).unwrap_or(0).saturating_add(1);
            let waited = wait.map_or(0, |wait| wait.end.saturating_sub(wait.start.max(free)));
            process.operations.push(Operation {
                group,
                function,
                peer: CommRank::NONE,
                sent: UNKNOWN_SIZE,
                received: UNKNOWN_SIZE,
                number: None,
                device: None,
                call: Some(Call {
                    thread,
                    during: late(during.start)..late(during.end),
                    site: None,
                    waited,
                }),
                progress: Progress::Ran { start: late(ran.start), duration: ran.end - ran.start },
            });
        }
    }

    /// The thread's longest idle stretch that lasts until `ran` ends, or nearly so. It is not idle in a
    /// span that has no other inside it.
    fn wait(&self, thread: u32, queued: u64, ran: &Range<u64>) -> Option<Range<u64>> {
        let edges = self.edges.get(&thread)?;
        let earliest_end = ran.end.saturating_sub(LONGEST_LAG_NS).max(ran.start).max(queued);
        let stretches = (0..edges.partition_point(|&(edge, _)| edge <= ran.end)).rev().map(|at| {
            let ((start, span), next) = (edges[at], edges.get(at + 1));
            let end = next.map_or(ran.end, |&(edge, _)| edge.min(ran.end));
            (start.max(queued)..end, next.is_none_or(|&(_, other)| other != span))
        });
        let length = |stretch: &Range<u64>| stretch.end - stretch.start;
        stretches
            .take(MOST_EDGES_IN_LAG)
            .take_while(|(stretch, _)| stretch.end >= earliest_end)
            .filter_map(|(stretch, is_idle)| is_idle.then_some(stretch))
            .filter(|stretch| ran.end - stretch.end <= length(stretch) / 2)
            .max_by_key(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Of a collective that was queued at 1 ms and ran until `end`. All is in milliseconds.
    fn wait(operators: &[(u64, u64)], end: u64) -> Option<Range<u64>> {
        let mut gloo = GlooCollectives::default();
        gloo.add_span(b"c10d::allreduce_", 0..MS, 7);
        for (start, end) in operators {
            gloo.add_span(b"aten::mm", start * MS..end * MS, 7);
        }
        gloo.wait(7, MS, &(MS..end * MS)).map(|wait| wait.start / MS..wait.end / MS)
    }

    #[test]
    fn a_wait_is_found_though_its_span_ends_late() {
        let operators = [(100, 102), (103, 110)];
        assert_eq!(wait(&operators, 99), Some(1..99));
        for end in 100..=120 {
            assert_eq!(wait(&operators, end), Some(1..100));
        }
    }

    #[test]
    fn a_collective_that_ends_behind_work_was_not_waited_for() {
        assert_eq!(wait(&[(1, 50)], 40), None);
        assert_eq!(wait(&[(3, 50)], 10), None);
        assert_eq!(wait(&[(200, 400)], 300), None);
    }
}
