//! Sampled metrics.

use rankscope_format::activity::Metric;
use rankscope_rig::generated::{Recording, SECOND};

#[test]
fn a_hosts_network_counts_once() {
    let recording = Recording::new();
    for rank in 0..8 {
        let mut rank = recording.rank(rank, 8);
        for step in 1..3 {
            rank.sample(Metric::NetworkSent, step << 20);
            rank.sample(Metric::UserTime, step * SECOND);
        }
        rank.exit();
    }
    let text = recording.text(&["--full"]);
    assert!(text.contains("2.00 MiB sent") && text.contains("8.00 s user"), "{text}");
}
