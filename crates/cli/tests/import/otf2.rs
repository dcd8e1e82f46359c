//! Archives that our own export has written, and one of Score-P's.

use std::fs;

use rankscope_rig::job::{RECORDING, binary, in_project};
use rankscope_rig::mpi::Mpi;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Delay, MILLISECOND};
use serde_json::{Value, json};

use crate::{Folder, columns, warns};

const WAITS: [&str; 5] =
    ["rank", "waiting_ns", "late_sender_ns", "late_receiver_ns", "collective_ns"];

/// The report of a real job, and its archive in the folder `archive`.
fn exported(source: &str, ranks: u32) -> Option<(Value, Folder)> {
    let (job, folder) = (Mpi::openmpi()?.record(source, &[], ranks), Folder::new());
    let archive = folder.path("archive");
    job.execute(&[
        binary(),
        "export",
        RECORDING,
        "--format",
        "otf2",
        "-o",
        archive.to_str().unwrap(),
    ])
    .expect_success();
    Some((job.json(), folder))
}

#[test]
fn an_export_that_is_read_back_has_the_same_waits_and_findings() {
    for exchange in [Exchange::Waitall, Exchange::Wait, Exchange::Sendrecv] {
        let program = patterns::halo(&[2, 3], MILLISECOND, 64 << 10, exchange)
            .then(patterns::broadcast_and_reduce(6, 1, MILLISECOND, 256))
            .then(patterns::overlapped_all_reduce(6, MILLISECOND, 8));
        let (job, folder) = (rankscope_simulator::Job::new(program, 50), Folder::new());
        rankscope_simulator::Job { delays: vec![Delay::of(4, 0.5)], ..job }
            .record(&folder.path("job"))
            .unwrap();
        assert_eq!(folder.rankscope(&["export", "job", "--format", "otf2", "-o", "archive"]).0, 0);
        let [recorded, read] = ["job", "archive"].map(|it| folder.json("report", it));
        assert_eq!(columns(&read["waits"], &WAITS), columns(&recorded["waits"], &WAITS));
        assert_eq!(columns(&read["findings"], &["kind", "rank"]), json!([["late_rank", 4]]));
    }
}

#[test]
fn collectives_that_the_format_cannot_hold_are_named() {
    let Some((_, folder)) = exported("collectives.c", 3) else { return };
    assert!(warns(&folder.json("report", "archive"), "neighbourhood"));
}

#[test]
fn a_real_jobs_messages_come_back() {
    for (source, ranks) in [("blocking.c", 2), ("nonblocking.c", 3), ("persistent.c", 2)] {
        let Some((recorded, folder)) = exported(source, ranks) else { return };
        let read = folder.json("report", "archive");
        assert_eq!(
            [&read["traffic"], &read["unmatched_messages"]],
            [&recorded["traffic"], &json!(0)],
            "{source}"
        );
    }
}

fn ping_pong() -> Folder {
    let folder = Folder::new();
    folder.tool(
        "tar",
        &["-xf", in_project("crates/cli/tests/import/files/ping-pong.tar.gz").to_str().unwrap()],
    );
    folder
}

#[test]
fn score_ps_ping_pong_has_its_known_answers() {
    let folder = ping_pong();
    let report = folder.survives_damage("otf2", "ping-pong").json("report", "ping-pong");
    // Eight sizes, which double from 16 KiB on.
    let bytes = 255 * 16384;
    assert_eq!(
        columns(&report["traffic"], &["from", "to", "messages", "bytes"]),
        json!([[0, 1, 8, bytes], [1, 0, 8, bytes]])
    );
    assert_eq!(
        columns(&report["ranks"], &["rank", "host"]),
        json!([[0, "quartz10"], [1, "quartz10"]])
    );
    assert!(
        report["sites"][0]["where"].as_str().unwrap().ends_with("(ping-pong.c:5)"),
        "{report:#}"
    );
    assert_eq!(folder.rankscope(&["whatif", "ping-pong", "--ideal-network"]).0, 0);
}

#[test]
fn a_cut_rank_yields_what_it_has_and_cut_definitions_are_refused() {
    let folder = ping_pong();
    let cut = |name: &str| {
        let bytes = fs::read(folder.path(name)).unwrap();
        folder.write(name, &bytes[..bytes.len() / 2]);
    };
    cut("ping-pong/traces/1.evt");
    let report = folder.json("report", "ping-pong");
    let messages = report["traffic"][1]["messages"].as_u64().unwrap();
    assert!(
        warns(&report, "rank 1: its events are cut off") && (1..8).contains(&messages),
        "{report:#}"
    );
    cut("ping-pong/traces.def");
    assert!(folder.refusal("ping-pong").contains("copy the whole archive again"));
}

#[test]
fn a_trace_that_lacks_its_receives_is_not_blamed_on_the_network() {
    let folder = ping_pong();
    folder.write(
        "ping-pong/traces/1.evt",
        &fs::read(folder.path("ping-pong/traces/1.evt")).unwrap()[..200],
    );
    let report = folder.json("report", "ping-pong");
    assert!(
        report["undecided"].to_string().contains("where many of its messages were received"),
        "{report:#}"
    );
}
