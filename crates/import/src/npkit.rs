//! NPKit's dump folders. Their files have no header, so only their names tell what they are.

use crate::names::Namer;
use crate::process::{NO_THREAD, Process, Region, Tool};
use anyhow::{Context, Result, ensure};
use rankscope_format::activity::{GpuTime, Probed};
use rankscope_format::event::NameId;
use rankscope_format::rank::WorldRank;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::fs;
use std::path::Path;

const ANCHOR: &str = "gpu_clock_rate_rank_";
const OTHERS: [&str; 3] = ["gpu_events_rank_", "cpu_events_rank_", "cpu_clock_period_"];
const MOST_BUFFERS: u32 = 1024;
const MOST_CHANNELS: u32 = 64;
/// NPKit drops what comes after this many.
const GPU_CAPACITY: usize = 1 << 16;
const CPU_CAPACITY: usize = 1 << 21;
const DEEPEST: usize = 64;
const TIME_SYNC_CPU: u8 = 0x34;

/// Runs of entries' ids, each two after the one before. An exit's is its entry's plus one.
#[rustfmt::skip]
const SPANS: &[(u8, &str, &str)] = &[
    (0x01, "all_reduce_", "ring tree_updown tree_split"),
    (0x07, "", "copy_send direct_copy_send direct_recv direct_recv_copy_send direct_recv_reduce_copy_send \
        direct_send direct_send_from_output recv recv_copy_send recv_reduce_copy recv_reduce_copy_send \
        recv_reduce_send send send_from_output"),
    (0x23, "prim_", "simple_wait_peer simple_reduce_or_copy_multi ll_wait_send ll_data_process ll128_wait_send ll128_data_process"),
    (0x2f, "net_", "send recv"),
    (0x35, "all_reduce_ring_", "send recv_reduce_send direct_recv_reduce_copy_send direct_recv_copy_send direct_recv"),
    (0x3f, "all_reduce_tree_", "updown_reduce updown_broadcast split_reduce_broadcast split_reduce split_broadcast"),
    (0x49, "send_recv_", "local_copy send recv"),
    (0x50, "all_gather_", "ring ring_send ring_recv_copy_send ring_direct_recv"),
    (0x58, "net_", "test"),
    (0x5a, "msccl_", "generic_op reduce send recv run recv_reduce_copy init"),
    (0x68, "broadcast_", "ring"),
];

#[derive(Clone, Copy)]
struct Event {
    id: u8,
    size: u32,
    /// Ticks spent on data in a GPU's exits, and what pairs an entry with its exit on the CPU.
    reserved: u32,
    time: u64,
}

struct Rank {
    process: Process,
    /// By the id of its entry.
    spans: FxHashMap<u8, NameId>,
    /// The numerator and the denominator of a CPU's tick, in seconds.
    cpu_period: [u64; 2],
    gpu_khz: f64,
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn is_anchor(path: &Path) -> bool {
    name(path).strip_prefix(ANCHOR).is_some_and(|rank| rank.parse::<u32>().is_ok())
}

pub fn is_part(path: &Path) -> bool {
    is_anchor(path) || OTHERS.iter().any(|prefix| name(path).starts_with(prefix))
}

pub fn read(anchor: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    let number: u32 = name(anchor)[ANCHOR.len()..].parse()?;
    let figure = |file: String| {
        let text = fs::read_to_string(anchor.with_file_name(&file))
            .with_context(|| format!("cannot read {file} beside it"))?;
        let figure = text.trim().parse::<f64>().ok().filter(|figure| (1.0..1e18).contains(figure));
        figure.with_context(|| format!("{file} holds no rate"))
    };
    let [numerator, denominator] =
        ["num", "den"].map(|part| figure(format!("cpu_clock_period_{part}_rank_{number}")));
    let spans = SPANS.iter().flat_map(|&(first, prefix, rest)| {
        (first..).step_by(2).zip(rest.split_whitespace().map(move |it| [prefix, it].concat()))
    });
    let mut rank = Rank {
        process: Process { rank: Some(WorldRank(number)), ..Process::new(Tool::Npkit, anchor) },
        spans: spans.map(|(id, name)| (id, names.id(&name))).collect(),
        cpu_period: [numerator? as u64, denominator? as u64],
        gpu_khz: figure(name(anchor).into())?,
    };
    rank.process.note(
        "NPKit does not say which collective or peer a span belongs to, so no waiting is found",
    );
    let kernel = names.id("NPKit");
    for block in 0..MOST_BUFFERS {
        let events = rank.events(&format!("gpu_events_rank_{number}_buf_{block}"), GPU_CAPACITY)?;
        rank.add_buffer(&events, Probed { kernel, block, ..Probed::default() });
    }
    for channel in 0..MOST_CHANNELS {
        let file = format!("cpu_events_rank_{number}_channel_{channel}");
        let events = rank.events(&file, CPU_CAPACITY)?;
        rank.add_channel(&events, channel);
    }
    Ok(vec![rank.process])
}

impl Rank {
    fn events(&mut self, file: &str, capacity: usize) -> Result<Vec<Event>> {
        let path = &self.process.file.with_file_name(file);
        let Ok(metadata) = fs::metadata(path) else { return Ok(Vec::new()) };
        let fits = metadata.is_file() && metadata.len() <= 16 << 24;
        ensure!(fits, "{} is larger than any of NPKit's buffers", path.display());
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (events, rest) = bytes.as_chunks::<16>();
        if !rest.is_empty() {
            self.process.note(crate::json::CutOff);
        }
        if events.len() == capacity {
            self.process
                .note("one of NPKit's buffers is full, and it does not count what it drops");
        }
        let event = |&bytes| {
            let bits = u128::from_le_bytes(bytes);
            Event {
                id: bits as u8,
                size: (bits >> 8) as u32,
                reserved: (bits >> 40) as u32 & 0xff_ffff,
                time: (bits >> 64) as u64,
            }
        };
        Ok(events.iter().map(event).collect())
    }

    fn cpu_ns(&self, ticks: u64) -> u64 {
        let [numerator, denominator] = self.cpu_period.map(u128::from);
        let time = (u128::from(ticks) * numerator).saturating_mul(1_000_000_000) / denominator;
        time.try_into().unwrap_or(u64::MAX)
    }

    fn gpu_ns(&self, ticks: u64) -> u64 {
        (ticks as f64 * 1e6 / self.gpu_khz).round() as u64
    }

    /// Each operation begins with the host's time, and the event after that ties the GPU's to it.
    fn add_buffer(&mut self, events: &[Event], lane: Probed) {
        let mut ended = 0;
        for run in events.chunk_by(|_, next| next.id != TIME_SYNC_CPU) {
            let [host, first, ..] = run else { continue };
            if host.id != TIME_SYNC_CPU {
                self.process.note("some spans have no host time before them, and are left out; build with ENABLE_NPKIT_EVENT_TIME_SYNC_CPU");
                continue;
            }
            // The host's time can be stale, but a buffer's operations come one after another.
            let start = self.cpu_ns(host.time).max(ended);
            let span = |rank: &Self, from: &Event, to: &Event| {
                let [from, to] = [from, to].map(|it| {
                    start.saturating_add(rank.gpu_ns(it.time.saturating_sub(first.time)))
                });
                Probed { start: GpuTime(from), duration: to.saturating_sub(from), ..lane }
            };
            let (mut open, mut spans) = (Vec::<&Event>::new(), Vec::new());
            for event in &run[1..] {
                if self.spans.contains_key(&event.id) && open.len() < DEEPEST {
                    open.push(event);
                } else if let Some(depth) = open.iter().rposition(|entry| entry.id + 1 == event.id)
                {
                    let (name, size) =
                        (self.spans[&open[depth].id], open[depth].size.max(event.size).into());
                    let timed = span(self, open[depth], event);
                    let value = self.gpu_ns(event.reserved.into());
                    spans.push(Probed { name, size, value, depth: depth as u32 + 1, ..timed });
                    open.truncate(depth);
                }
            }
            let last = run[1..].iter().max_by_key(|event| event.time).unwrap_or(first);
            let whole = span(self, first, last);
            let end = whole.start.0 + whole.duration;
            spans.push(whole);
            spans.into_iter().for_each(|span| self.process.point_event(end, NO_THREAD, span));
            let lifetime = self.process.lifetime.take().unwrap_or(start..end);
            self.process.lifetime = Some(lifetime.start.min(start)..lifetime.end.max(end));
            ended = end;
        }
    }

    fn add_channel(&mut self, events: &[Event], thread: u32) {
        let mut open = FxHashMap::<(u8, u32), VecDeque<u64>>::default();
        for &Event { id, reserved: slot, time, .. } in events {
            let (time, entry) = (self.cpu_ns(time), id.wrapping_sub(1));
            if self.spans.contains_key(&id) {
                open.entry((id, slot)).or_default().push_back(time);
            } else if let Some(start) = open.get_mut(&(entry, slot)).and_then(VecDeque::pop_front) {
                self.process.threads.entry(thread).or_insert_with(|| format!("channel {thread}"));
                let name = self.spans[&entry];
                self.process.regions.push(Region { start, end: time.max(start), name, thread });
            }
        }
    }
}
