//! What the report says of all that it did not see, in each of its forms.

use rankscope_format::event::{CommId, Enter, LaneId, Sink};
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_rig::generated::{COMM, Recording, assert_warns_of, columns};
use rankscope_rig::stragglers::{MILLISECOND, STEP, STEPS, nccl_job};
use serde_json::json;

const ALL_CLEAR: [&str; 3] = ["No rank stands out", "Parallel efficiency", "Critical path"];

#[track_caller]
fn assert_open(recording: &Recording, words: &str) {
    let text = recording.text(&["--full"]).replace("\n   ", " ").replace('\n', " ");
    assert!(text.contains(words) && !ALL_CLEAR.iter().any(|it| text.contains(it)), "{text}");
    let page = recording.text(&["--html", "-"]);
    assert!(page.contains(words) && !ALL_CLEAR.iter().any(|it| page.contains(it)));
    let report = recording.json();
    assert!(report["efficiency"].is_null() && report["undecided"] != json!([]), "{report}");
}

#[test]
fn calls_that_nccl_does_not_report_are_declared() {
    let recording = nccl_job(|process, _| {
        for step in 1..=STEPS {
            process.now = step * STEP;
            process.all_reduce(step, false);
            if step == 1 {
                process.launch(step, Some(STEP + MILLISECOND));
            }
        }
    });
    assert_open(&recording, "Cannot tell whether a rank kept the others waiting: 87 of 90 NCCL");
    assert_warns_of(&recording.json(), "ranks 0-2: NCCL reported no operation for 87 calls");
}

#[test]
fn replays_without_times_name_a_rank_tentatively() {
    let recording = nccl_job(|process, rank| {
        process.all_reduce(1, true);
        for step in 0..STEPS {
            process.begin_step(step, rank);
            process.launch(1, None);
        }
    });
    assert_open(&recording, "Rank 1 (node0) may have kept 2 ranks waiting");
    let findings = columns(&recording.json()["findings"], "rank tentative cost_ns");
    // Nothing shows that the hosts waited in the last step.
    assert_eq!(findings, json!([[1, true, 2 * (STEPS - 1) * 25 * MILLISECOND]]));
}

#[test]
fn a_graph_whose_replays_are_not_reported_leaves_the_answer_open() {
    let recording = nccl_job(|process, _| {
        for step in 1..=STEPS {
            process.now = step * STEP;
            process.all_reduce(step, false);
            process.launch(step, Some(step * STEP + MILLISECOND));
        }
        process.all_reduce(STEPS + 1, true);
        process.now += 100 * STEP;
    });
    assert_open(&recording, "NCCL reported no replay of some captured calls");
}

#[test]
fn a_job_that_got_stuck_gets_no_all_clear() {
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        process.call("MPI_Barrier", COMM, STEP, |_| {});
        process.writer.rank_info.closed = false;
        (1..=300).for_each(|step| process.heartbeat(step * STEP));
    }
    assert!(recording.text(&[]).contains("\nCannot tell"));
}

#[test]
fn what_the_analysis_leaves_out_is_declared() {
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        for (function, comm, calls) in [("MPI_Ibarrier", COMM, 1030), ("MPI_Barrier", CommId(9), 2)]
        {
            (0..calls).for_each(|_| process.call(function, comm, process.now + 1000, |_| {}));
        }
        process.call("MPI_Barrier", COMM, process.now + 1000, |_| {});
        process.exit();
    }
    let (report, text) = (recording.json(), recording.text(&[]));
    for words in ["left out 12 nonblocking collectives", "left out 4 calls and operations"] {
        assert_warns_of(&report, words);
        assert!(text.contains(words) && text.contains("\nCannot tell"), "{text}");
    }
}

#[test]
fn a_job_that_ended_in_a_short_wait_gets_no_all_clear() {
    let recording = |steps_in_the_wait| {
        let recording = Recording::new();
        for rank in 0..2 {
            let mut process = recording.mpi_rank(rank, 2);
            process.call("MPI_Barrier", COMM, STEP, |_| {});
            process.writer.rank_info.closed = false;
            let (function, peer) = (FunctionId::of(b"MPI_Recv"), CommRank(1 - rank as i32));
            let enter =
                Enter { time: LocalTime(STEP), function, comm: COMM, peer, ..Enter::default() };
            process.writer.events().enter(LaneId(0), &enter, &[]);
            (0..=steps_in_the_wait).for_each(|step| process.heartbeat((1 + step) * STEP));
        }
        recording
    };
    let (text, report) = (recording(25).text(&[]), recording(25).json());
    assert!(text.contains("deadlock") && !text.contains("No rank stands out"), "{text}");
    assert!(report["undecided"][0].as_str().unwrap().starts_with("ranks ended while they waited"));
    assert!(report["breakdown"]["waiting_ns"].as_u64() >= Some(2 * 24 * STEP), "{report}");
    assert_eq!(recording(1).json()["undecided"], json!([]));
}

#[test]
fn a_failure_after_finalize_is_told() {
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        process.call("MPI_Barrier", COMM, STEP, |_| {});
        process.writer.exit(LocalTime(STEP), 3 * rank as i32).unwrap();
    }
    let ranks = columns(&recording.json()["ranks"], "end exit_status signal");
    assert_eq!(ranks, json!([["finished", 0, null], ["unfinished", 3, null]]));
    assert!(recording.text(&[]).contains("Rank 1 exited with status 3."));
}
