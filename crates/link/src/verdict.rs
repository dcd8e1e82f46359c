//! Sums up each pair, and finds those that are slower than their like.

use crate::sweep::Run;
use serde::Serialize;

/// Of the usual bandwidth, and times the usual latency.
const SLOW_BANDWIDTH: f64 = 0.8;
const SLOW_LATENCY: u64 = 2;
/// A smaller message's time is mostly its launch, and says little of the link.
const LEAST_TELLING_BYTES: u64 = 16 << 20;

/// One way between two ranks, or a rank with itself.
#[derive(Debug, Default, Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    /// For 8 bytes, inside a running kernel. None for a rank with itself.
    pub latency_ns: Option<u64>,
    /// The best of any size. None if no size was large enough to tell.
    pub bytes_per_second: Option<u64>,
    pub wrong_bytes: u64,
    /// The medians of the pairs that are like it, if there are others.
    pub usual_latency_ns: Option<u64>,
    pub usual_bytes_per_second: Option<u64>,
    pub slow: bool,
}

impl Pair {
    /// `ping_pong` has its latency and its wrong bytes.
    pub(crate) fn of(from: u32, to: u32, runs: &[Run], ping_pong: Option<(u64, u64)>) -> Self {
        let (latency_ns, wrong) = ping_pong.unzip();
        let telling = runs.iter().filter(|run| run.bytes >= LEAST_TELLING_BYTES);
        let bytes_per_second = telling.map(Run::bytes_per_second).max();
        let wrong_bytes = runs.iter().map(|run| run.wrong_bytes).chain(wrong).sum();
        Self { from, to, latency_ns, bytes_per_second, wrong_bytes, ..Self::default() }
    }
}

impl Run {
    pub fn bytes_per_second(&self) -> u64 {
        (self.bytes as f64 * 1e9 / self.time_ns.max(1) as f64) as u64
    }
}

/// Pairs are alike if they join the same two models of GPU.
pub fn flag_slow<'a>(pairs: &mut [Pair], model: impl Fn(u32) -> &'a str) {
    let kind = |pair: &Pair| (pair.from == pair.to, model(pair.from), model(pair.to));
    for at in 0..pairs.len() {
        let others =
            pairs.iter().enumerate().filter(|&(place, _)| place != at).map(|(_, other)| other);
        let alike = Vec::from_iter(others.filter(|other| kind(other) == kind(&pairs[at])));
        let usual =
            |figure: fn(&&Pair) -> Option<u64>| median(alike.iter().filter_map(figure).collect());
        let (latency, bandwidth) =
            (usual(|pair| pair.latency_ns), usual(|pair| pair.bytes_per_second));
        let pair = &mut pairs[at];
        (pair.usual_latency_ns, pair.usual_bytes_per_second) = (latency, bandwidth);
        let is_late = |(own, usual): (u64, u64)| own > SLOW_LATENCY * usual;
        let is_narrow = |(own, usual)| (own as f64) < SLOW_BANDWIDTH * usual as f64;
        pair.slow = pair.latency_ns.zip(latency).is_some_and(is_late)
            || pair.bytes_per_second.zip(bandwidth).is_some_and(is_narrow);
    }
}

/// Of an even number of values, the greater of the two in the middle.
pub fn median(mut values: Vec<u64>) -> Option<u64> {
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flagged(
        models: &[&'static str],
        figures: impl Fn(u32, u32) -> (u64, u64),
    ) -> Vec<(u32, u32)> {
        let size = models.len() as u32;
        let mut pairs = Vec::from_iter((0..size * size).map(|both| {
            let (from, to) = (both / size, both % size);
            let (time_ns, latency) = if from == to { (1000, 0) } else { figures(from, to) };
            let runs = [(8, 3000), (1 << 30, time_ns)].map(|(bytes, time_ns)| Run {
                bytes,
                time_ns,
                ..Run::default()
            });
            Pair::of(from, to, &runs, (from != to).then_some((latency, 0)))
        }));
        flag_slow(&mut pairs, |rank| models[rank as usize]);
        pairs.iter().filter(|pair| pair.slow).map(|pair| (pair.from, pair.to)).collect()
    }

    #[test]
    fn only_a_pair_that_is_slower_than_its_like_is_flagged() {
        let four = ["H100"; 4];
        assert_eq!(
            flagged(&four, |from, to| (9000 + u64::from(100 * from), 900 + u64::from(to))),
            []
        );
        assert_eq!(
            flagged(&four, |from, to| (if (from, to) == (2, 1) { 12_000 } else { 9000 }, 900)),
            [(2, 1)]
        );
        assert_eq!(
            flagged(&four, |from, to| (9000, if (from, to) == (0, 3) { 2000 } else { 900 })),
            [(0, 3)]
        );
        assert_eq!(flagged(&four[..2], |from, _| (9000 << from, 900)), [(1, 0)]);
        let mixed = ["H100", "H100", "L4", "L4"];
        assert_eq!(
            flagged(&mixed, |from, to| (if from.max(to) > 1 { 90_000 } else { 9000 }, 900)),
            []
        );
    }
}
