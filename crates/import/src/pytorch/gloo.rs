//! Gloo's collectives. A trace has the operator that queues each, and its span on one of Gloo's threads.
//!
//! It does not have the wait for it. A thread is taken to wait from its last event until a collective of its
//! own ends, unless it is in an operator meanwhile.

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
        process.groups.insert(group, Group { members, next: None, given_name, is_on_host: true });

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
            calls.push((ran, *function, *thread, during));
        }
        // A thread's waits cannot overlap.
        calls.sort_by_key(|(ran, ..)| ran.end);
        let mut waited_until = FxHashMap::<u32, u64>::default();
        let late = |time: u64| time.saturating_add(base_ns);
        for (ran, function, thread, during) in calls {
            let free = waited_until.insert(thread, ran.end).unwrap_or(0).saturating_add(1);
            let since = self.idle_since(thread, ran.end).map(|it| it.max(free).max(during.end));
            let waited = since.map_or(0, |since| ran.end.saturating_sub(since));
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

    /// None if the thread is then in a span that has no other inside it.
    fn idle_since(&self, thread: u32, time: u64) -> Option<u64> {
        let edges = self.edges.get(&thread)?;
        let next = edges.partition_point(|&(edge, _)| edge <= time);
        let &(since, span) = edges[..next].last()?;
        edges.get(next).is_none_or(|&(_, other)| other != span).then_some(since)
    }
}
