use serde_json::json;

use crate::{Folder, columns, warns};

const NOW: u64 = 1_700_000_000_000_000_000;

/// Each is an id, a size, the reserved field and a time.
fn buffer(events: &[(u8, u32, u32, u64)]) -> Vec<u8> {
    let bytes = |&(id, size, reserved, time): &(u8, u32, u32, u64)| {
        [&[id][..], &size.to_le_bytes(), &reserved.to_le_bytes()[..3], &time.to_le_bytes()].concat()
    };
    events.iter().flat_map(bytes).collect()
}

#[test]
fn nested_spans_are_timed_from_their_own_entries() {
    let folder = Folder::new();
    folder.write("gpu_clock_rate_rank_1", "100000.000000").write("gpu_events_rank_1_buf_0", "");
    folder
        .write("cpu_clock_period_num_rank_1", "1")
        .write("cpu_clock_period_den_rank_1", "1000000000\n");
    let run = |host, gpu| {
        [
            (0x34, 0, 0, host),
            (0x33, 0, 0, gpu),
            (0x4b, 4096, 0, gpu + 10),
            (0x23, 0, 0, gpu + 20),
            (0x24, 0, 0, gpu + 50),
            (0x25, 0, 0, gpu + 50),
            (0x26, 0, 0, gpu + 90),
            (0x4c, 4096, 40, gpu + 110),
        ]
    };
    let events = buffer(&[run(NOW, 500), run(NOW + 5000, 1000)].concat());
    folder.write("gpu_events_rank_1_buf_3", [&events[..], b"cut"].concat());
    let network = [
        (0x2f, 8, 0, NOW),
        (0x2f, 8, 1, NOW + 10),
        (0x30, 8, 0, NOW + 100),
        (0x30, 8, 1, NOW + 300),
    ];
    folder.write("cpu_events_rank_1_channel_2", buffer(&network));

    let report = folder.survives_damage("npkit", ".").json("report", ".");
    let mut spans = columns(&report["probes"], &["name", "count", "time_ns", "size", "value"]);
    spans.as_array_mut().unwrap().sort_by_key(|row| row[2].as_u64());
    let expected = json!([
        ["prim_simple_wait_peer", 2, 600, 0, 0],
        ["prim_simple_reduce_or_copy_multi", 2, 800, 0, 0],
        ["send_recv_send", 2, 2000, 8192, 800],
        [null, 2, 2200, 0, 0],
    ]);
    assert_eq!(spans, expected);
    assert_eq!(
        columns(&report["regions"], &["rank", "name", "count", "time_ns"]),
        json!([[1, "net_send", 2, 390]])
    );
    assert!(warns(&report, "cut off"));
    let (_, timeline, _) = folder.rankscope(&["export", ".", "--format", "chrome", "-o", "-"]);
    assert_eq!(timeline.matches("\"send_recv_send\"").count(), 2, "{timeline}");
}
