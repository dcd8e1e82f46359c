//! Where the GPUs' time went, and NCCL's operations on them.

use std::collections::BTreeMap;

use rankscope_analysis::gpu::{GpuRow, OperationKind, OperationState, OperationTimes};
use rankscope_model::RankSet;

use super::{Evidence, Section, or_dash};
use crate::text::{bytes, count, counted, duration, percent};

const GPU_HEADINGS: [&str; 9] =
    ["Rank", "Device", "Kernels", "Span", "Busy", "Compute", "Communication", "Exposed", "<"];

impl Evidence<'_> {
    pub(super) fn time_on_gpus(self) -> Option<String> {
        let gpus = &self.report.gpu.gpus;
        let sum = |part: fn(&GpuRow) -> Option<u64>| -> u128 {
            gpus.iter().filter_map(part).map(u128::from).sum()
        };
        let span = sum(|gpu| gpu.span_ns);
        let exposed = percent(sum(|gpu| gpu.exposed_communication_ns), span);
        let communication = match sum(|gpu| gpu.communication_ns) {
            0 => String::new(),
            time => format!("; communication {}, exposed {exposed}", percent(time, span)),
        };
        let (kernels, busy) = (
            counted(sum(|gpu| Some(gpu.kernels)), "kernel"),
            percent(sum(|gpu| gpu.busy_ns), span),
        );
        (span > 0).then(|| format!("GPUs: busy {busy} of the time, with {kernels}{communication}"))
    }

    pub(super) fn gpus(self) -> Section {
        let mut gpus = Vec::from_iter(&self.report.gpu.gpus);
        let choice = self.put_extremes_first(&mut gpus, "compute", |gpu| gpu.compute_ns);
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
                gpu.name.clone().unwrap_or_default(),
            ]
        });
        let note = "The span is from a GPU's first work to its last. Exposed is communication with no compute to hide it.";
        self.section("GPUs", format!("{note}{choice}"), &GPU_HEADINGS, rows)
    }

    /// For a job whose calls are not seen.
    pub(super) fn costliest_operation(self) -> Option<String> {
        let row = self.report.gpu.operations.summaries.first()?;
        let share = percent(row.time_ns?, self.all_ranks_time());
        Some(format!("Costliest operation: {}, {share} of the time, on the GPU", row.kind.name))
    }

    pub(super) fn operations(self) -> Section {
        let kind_headings = ["<Function", "Ranks", "Size", "<Algorithm"];
        let time_headings = ["Count", "Shortest", "Mean", "Longest", "Bus GB/s"];
        let rows = self.report.gpu.operations.summaries.iter().map(operation);
        let note = "Times are over all ranks, and include waiting for late peers, which lowers the bandwidth too. \
            The shortest has the least of that.";
        self.section("NCCL on the GPU", note, &[&kind_headings[..], &time_headings].concat(), rows)
    }

    pub(super) fn untimed_operations(self) -> Option<String> {
        let rows = &self.report.gpu.operations.summaries;
        let (all, timed) =
            rows.iter().fold((0, 0), |sum, row| (sum.0 + row.count, sum.1 + row.timed));
        (timed < all).then(|| {
            format!(
                "{} of {} had no times on the GPU.",
                count(all - timed),
                counted(all, "NCCL operation")
            )
        })
    }

    pub(super) fn gpu_clocks(self) -> Option<String> {
        // An unknown error is the worst.
        let clocks = self.report.gpu.clocks.iter().rev();
        let worst = clocks.max_by_key(|clock| (clock.error_ns.is_none(), clock.error_ns))?;
        let error = worst.error_ns.map_or("an unknown error".into(), |error| {
            format!("an error of at most {}", duration(error))
        });
        Some(format!(
            "GPU times are placed on the host's clock with {error} (rank {}).",
            worst.rank
        ))
    }

    /// Only the oldest on each rank, since the others may just be queued behind it.
    pub(super) fn in_flight(self) -> Section {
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
                    or_dash(place.as_deref(), String::from),
                ]
            });
        let headings = ["<On", "<Oldest", "Number", "Size", "<State", "Later", "<Called from"];
        let note = match self.model.is_cut_short() {
            true => "These were under way at the window's end.",
            false => "These were not seen to finish on the GPU.",
        };
        self.section("Unfinished NCCL operations", note, &headings, rows)
    }
}

fn operation(row: &OperationTimes) -> [String; 9] {
    let OperationKind { name, ranks, min_bytes, max_bytes, algorithm, protocol, channels } =
        &row.kind;
    let how = [algorithm.clone(), protocol.clone(), channels.map(|count| format!("x{count}"))];
    [
        name.to_string(),
        or_dash(*ranks, count),
        or_dash(*min_bytes, bytes) + if min_bytes < max_bytes { "+" } else { "" },
        Vec::from_iter(how.into_iter().flatten()).join(" "),
        count(row.count),
        or_dash(row.shortest_ns, duration),
        or_dash(row.time_ns, |time| duration(time / row.timed)),
        or_dash(row.longest_ns, duration),
        or_dash(row.bus_bandwidth, |rate| format!("{rate:.2}")),
    ]
}
