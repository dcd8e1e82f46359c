//! The link test's results for a terminal.

use rankscope_link::sweep::{Pair, Results, Run};

use crate::report::table::table;
use crate::text::{self, bytes, counted, duration};

pub fn title(run: &Run) -> String {
    format!("{} to {}, {}, {}", run.from, run.to, protocol(run), bytes(run.bytes))
}

pub fn show(results: &Results, is_complete: bool) -> String {
    let mut parts = vec![overview(results)];
    // Other pairs' sizes would only repeat these. The JSON has them.
    let ends = || results.runs.iter().map(|run| (run.from, run.to));
    let faulty = results.pairs.iter().filter(|pair| pair.slow || pair.wrong_bytes > 0);
    let mut shown = Vec::from_iter(faulty.clone().map(|pair| (pair.from, pair.to)));
    shown.extend(ends().find(|(from, to)| from == to));
    shown.extend(ends().find(|(from, to)| from != to));
    let by_pair = results.runs.chunk_by(|a, b| (a.from, a.to) == (b.from, b.to));
    parts.extend(by_pair.filter(|runs| shown.contains(&(runs[0].from, runs[0].to))).map(sizes));
    parts.extend((!results.pairs.is_empty()).then(|| pairs(&results.pairs)));

    let warnings = results.warnings.iter().map(|warning| format!("Warning: {warning}.\n"));
    let is_well = is_complete && faulty.clone().next().is_none();
    let all_well = is_well
        .then(|| "Every byte arrived, and no pair is slower than the others of its kind.\n".into());
    parts.push(warnings.chain(faulty.map(fault)).chain(all_well).collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn overview(Results { ranks, .. }: &Results) -> String {
    let mut models = Vec::from_iter(ranks.iter().map(|rank| text::plain(&rank.name)));
    models.sort();
    models.dedup();
    if matches!(&ranks[..], [a, b] if a.device == b.device) {
        return format!("1 GPU ({}), which ranks 0 and 1 share.\n", models[0]);
    }
    let gpus = counted(ranks.len() as u64, "GPU");
    format!("{gpus} ({}), with a rank on each.\n", models.join(", "))
}

fn sizes(runs: &[Run]) -> String {
    let share =
        |share: Option<f64>| share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
    let rows = runs.iter().map(|run| {
        let of_memcpy = run.memcpy_ns.map(|memcpy| memcpy as f64 / run.time_ns.max(1) as f64);
        let figures = [
            bytes(run.bytes),
            protocol(run).into(),
            duration(run.time_ns),
            rate(run.bytes_per_second()),
        ];
        let shares = [of_memcpy, run.send_waiting, run.recv_waiting].map(share);
        figures.into_iter().chain(shares).chain(run.probed_ns.map(duration))
    });
    let mut headings = vec![
        "Size",
        "<Protocol",
        "Time",
        "Bandwidth",
        "Of memcpy's",
        "Sender waits",
        "Receiver waits",
    ];
    headings.extend(runs.iter().find_map(|run| run.probed_ns).map(|_| "With probes"));
    format!("{}\n{}", heading(runs[0].from, runs[0].to), table(&headings, rows))
}

fn pairs(pairs: &[Pair]) -> String {
    let rows = pairs.iter().map(|pair| {
        let latency = pair.latency_ns.map_or("-".into(), duration);
        let bandwidth = pair.bytes_per_second.map_or("-".into(), rate);
        [pair.from.to_string(), pair.to.to_string(), latency, bandwidth]
    });
    let table = table(&["From", "To", "Latency", "Bandwidth"], rows);
    format!("Pairs (latency is for 8 bytes one way, inside a running kernel)\n{table}")
}

fn fault(pair: &Pair) -> String {
    let heading = heading(pair.from, pair.to);
    if pair.wrong_bytes > 0 {
        return format!("{heading}: {} arrived WRONG.\n", counted(pair.wrong_bytes, "byte"));
    }
    let beside = |own: Option<u64>, usual, show: fn(u64) -> String| {
        own.zip(usual).map(|(own, usual)| format!("{} against {}", show(own), show(usual)))
    };
    let figures = [
        beside(pair.bytes_per_second, pair.usual_bytes_per_second, rate),
        beside(pair.latency_ns, pair.usual_latency_ns, duration),
    ];
    let figures = Vec::from_iter(figures.into_iter().flatten()).join(", and ");
    format!("{heading} is SLOW beside its like: {figures}.\n")
}

fn heading(from: u32, to: u32) -> String {
    if from == to { format!("Rank {from} to itself") } else { format!("Rank {from} to rank {to}") }
}

fn protocol(run: &Run) -> &'static str {
    if run.direct { "direct" } else { run.protocol }
}

fn rate(bytes_per_second: u64) -> String {
    text::bytes(bytes_per_second) + "/s"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_named_with_its_figures() {
        let (bytes_per_second, usual_bytes_per_second) = (Some(20 << 30), Some(300 << 30));
        let slow = Pair {
            from: 2,
            to: 5,
            bytes_per_second,
            usual_bytes_per_second,
            slow: true,
            ..Pair::default()
        };
        let pairs = vec![slow, Pair { from: 1, to: 1, wrong_bytes: 3, ..Pair::default() }];
        let shown = show(&Results { pairs, ..Results::default() }, true);
        let faults = "Rank 2 to rank 5 is SLOW beside its like: 20.0 GiB/s against 300 GiB/s.\n\
                      Rank 1 to itself: 3 bytes arrived WRONG.\n";
        assert!(shown.ends_with(faults), "{shown}");
    }
}
