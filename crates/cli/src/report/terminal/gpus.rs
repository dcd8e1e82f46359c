//! Where the GPUs' time went, and NCCL's operations on them.

use std::collections::BTreeMap;

use rankscope_analysis::gpu::{GpuRow, OperationKind, OperationState, OperationTimes};
use rankscope_model::RankSet;

use super::{View, or_dash, put_extremes_first, section, shortened};
use crate::text::{bytes, count, counted, duration, percent};

const GPU_HEADINGS: [&str; 9] =
    ["Rank", "Device", "Kernels", "Span", "Busy", "Compute", "Communication", "Exposed", "<"];

impl View<'_> {
    /// A mean and no share, since a group's operations and those of two streams overlap.
    pub(super) fn time_in_operations(&self) -> String {
        let rows = &self.report.gpu.operations.summaries;
        let sum = |part: fn(&OperationTimes) -> u128| rows.iter().map(part).sum::<u128>();
        let (all, timed) = (sum(|row| row.count), sum(|row| row.timed));
        let Some(mean) = sum(|row| row.time_ns.unwrap_or(0)).checked_div(timed) else {
            return String::new();
        };
        let (operations, mean) = (counted(timed, "NCCL operation"), duration(mean));
        let untimed = match all.saturating_sub(timed) {
            0 => String::new(),
            others => format!(", and {} had no times", count(others)),
        };
        format!("{operations} took {mean} on average on the GPU{untimed}.\n")
    }

    pub(super) fn time_on_gpus(&self) -> String {
        let gpus = &self.report.gpu.gpus;
        let sum = |part: fn(&GpuRow) -> Option<u64>| -> u128 {
            gpus.iter().filter_map(part).map(u128::from).sum()
        };
        let span = sum(|gpu| gpu.span_ns);
        if span == 0 {
            return String::new();
        }
        let exposed = percent(sum(|gpu| gpu.exposed_communication_ns), span);
        let communication = match sum(|gpu| gpu.communication_ns) {
            0 => String::new(),
            time => format!("; communication {}, exposed {exposed}", percent(time, span)),
        };
        format!(
            "{}. GPU work filled {} of the time from first to last{communication}.\n",
            counted(sum(|gpu| Some(gpu.kernels)), "kernel"),
            percent(sum(|gpu| gpu.busy_ns), span),
        )
    }

    pub(super) fn gpus(&self, top: usize) -> String {
        let mut gpus = Vec::from_iter(&self.report.gpu.gpus);
        let mut title = "GPUs";
        if put_extremes_first(&mut gpus, top, |gpu| gpu.compute_ns) {
            title = "GPUs with the least and the most compute";
        }
        let rows = gpus.iter().map(|gpu| {
            let share = |part: Option<u64>| or_dash(part.zip(gpu.span_ns), |(a, b)| percent(a, b));
            [
                gpu.rank.to_string(),
                gpu.device.to_string(),
                count(gpu.kernels),
                or_dash(gpu.span_ns, duration),
                share(gpu.busy_ns),
                share(gpu.compute_ns),
                share(gpu.communication_ns),
                share(gpu.exposed_communication_ns),
                shortened(gpu.name.as_deref().unwrap_or("")),
            ]
        });
        let legend = "shares are of the span; exposed is communication that no compute covers";
        section(&format!("{title} ({legend})"), &GPU_HEADINGS, rows, top)
    }

    pub(super) fn operations(&self, top: usize) -> String {
        operations(&self.report.gpu.operations.summaries, top)
    }

    pub(super) fn costliest_operations(&self, most: usize) -> String {
        let all = &self.report.gpu.operations.summaries;
        let timed = all.iter().take(most).take_while(|row| row.timed > 0);
        operations(&all[..timed.count()], most)
    }

    pub(super) fn clock_error(&self) -> String {
        // An unknown error is the worst.
        let clocks = self.report.gpu.clocks.iter().rev();
        let Some(worst) = clocks.max_by_key(|clock| (clock.error_ns.is_none(), clock.error_ns))
        else {
            return String::new();
        };
        let error = worst.error_ns.map_or("an unknown error".into(), |error| {
            format!("an error of at most {}", duration(error))
        });
        format!("These are placed on the host's clock with {error} (rank {}).\n", worst.rank)
    }

    /// Only the oldest on each rank, since the others may just be queued behind it.
    pub(super) fn in_flight(&self, top: usize) -> String {
        let mut alike = BTreeMap::<_, (Vec<_>, u64)>::new();
        for own in self.report.gpu.operations.in_flight.chunk_by(|a, b| a.rank == b.rank) {
            let it = &own[0];
            let (ranks, later) =
                alike.entry((it.sequence, it.name, it.bytes, it.state, &it.place)).or_default();
            ranks.push(it.rank);
            *later += own.len() as u64 - 1;
        }
        let rows =
            alike.into_iter().map(|((sequence, name, size, state, place), (ranks, later))| {
                [
                    RankSet::from_iter(ranks).describe(),
                    name.into(),
                    or_dash(sequence, count),
                    or_dash(size, bytes),
                    if state == OperationState::Started { "started" } else { "not started" }.into(),
                    count(later),
                    or_dash(place.as_deref(), shortened),
                ]
            });
        let headings = ["<On", "<Oldest", "Number", "Size", "<State", "Later ones", "<Called from"];
        let title = match self.model.is_cut_short() {
            true => "NCCL operations that were under way at the window's end",
            false => "NCCL operations that were not seen to finish on the GPU",
        };
        section(title, &headings, rows, top)
    }
}

fn operations(rows: &[OperationTimes], top: usize) -> String {
    let kind_headings = ["<Function", "Ranks", "Size", "<Algorithm"];
    let time_headings = ["Count", "Mean", "Longest", "Alg GB/s", "Bus GB/s"];
    let bandwidth = |value| or_dash(value, |value: f64| format!("{value:.2}"));
    let rows = rows.iter().map(|row| {
        let OperationKind { name, ranks, min_bytes, max_bytes, algorithm, protocol, channels } =
            &row.kind;
        let how = [algorithm.clone(), protocol.clone(), channels.map(|count| format!("x{count}"))];
        [
            name.to_string(),
            or_dash(*ranks, count),
            or_dash(*min_bytes, bytes) + if min_bytes < max_bytes { "+" } else { "" },
            shortened(&Vec::from_iter(how.into_iter().flatten()).join(" ")),
            count(row.count),
            or_dash(row.time_ns, |time| duration(time / row.timed)),
            or_dash(row.longest_ns, duration),
            bandwidth(row.algorithm_bandwidth),
            bandwidth(row.bus_bandwidth),
        ]
    });
    let title = "NCCL on the GPU (over all ranks; times include waiting for late peers)";
    section(title, &[&kind_headings[..], &time_headings].concat(), rows, top)
}
