//! What the report says of all that it did not see, in each of its forms.

use rankscope_format::activity::{Enqueued, Finished, GpuTime, Issued};
use rankscope_format::definition::Definition;
use rankscope_format::event::{CommId, Enter, LaneId, NO_PEER, Sink};
use rankscope_format::functions::FunctionId;
use serde_json::json;

use crate::generated::{COMM, GPU_AHEAD, Process, Recording, assert_warns_of, columns};

const MILLISECOND: u64 = 1_000_000;
const STEP: u64 = 40 * MILLISECOND;
const STEPS: u64 = 30;
const ALL_CLEAR: [&str; 3] = ["No rank stands out", "Parallel efficiency", "Critical path"];

fn job(rank: impl Fn(&mut Process, u32)) -> Recording {
    let recording = Recording::new();
    for number in 0..3 {
        let mut process = recording.rank(number, 3);
        process.call("ncclCommInitRank", CommId::NONE, 0, |_| {});
        rank(&mut process, number);
        process.exit();
    }
    recording
}

impl Process {
    fn all_reduce(&mut self, ticket: u64, captured: bool) {
        let issued = Issued { ticket, captured, ..Issued::default() };
        self.call("ncclAllReduce", COMM, 0, |process| process.record(issued));
    }

    /// It has times if it has an end.
    fn launch(&mut self, ticket: u64, end: Option<u64>) {
        let (operation, function) = (self.now, FunctionId::of(b"ncclAllReduce"));
        let what = Enqueued { operation, ticket, function, comm: COMM, ..Enqueued::default() };
        self.record(Enqueued { peer: NO_PEER, is_timed: end.is_some(), ..what });
        if let Some(end) = end {
            let (start, duration) = (GpuTime(self.now + GPU_AHEAD), end - self.now);
            self.now = end;
            self.record(Finished { operation, start, duration });
        }
    }

    /// Rank 1 comes 25 ms after the others.
    fn begin_step(&mut self, step: u64, rank: u32) {
        self.now = step * STEP + if rank == 1 { 30 } else { 5 } * MILLISECOND;
    }
}

#[track_caller]
fn assert_open(recording: &Recording, words: &str) {
    let text = recording.text(&[]).replace('\n', " ");
    assert!(text.contains(words) && !ALL_CLEAR.iter().any(|it| text.contains(it)), "{text}");
    let page = recording.text(&["--html", "-"]);
    assert!(page.contains(words) && page.contains(r#""efficiency":null"#));
    let report = recording.json();
    assert!(report["efficiency"].is_null() && report["undecided"] != json!([]), "{report}");
}

#[test]
fn calls_that_nccl_does_not_report_are_declared() {
    let recording = job(|process, _| {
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
    let recording = job(|process, rank| {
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
    let recording = job(|process, _| {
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

/// A nonblocking communicator launches its work on another thread.
#[test]
fn an_operation_may_be_reported_after_its_call_has_returned() {
    let recording = job(|process, rank| {
        for step in 0..STEPS {
            process.begin_step(step, rank);
            process.all_reduce(step + 1, false);
            process.call("ncclCommGetAsyncError", COMM, 0, |_| {});
            process.launch(step + 1, Some(step * STEP + 31 * MILLISECOND));
        }
    });
    let report = recording.json();
    assert_eq!(columns(&report["findings"], "rank tentative"), json!([[1, false]]));
    assert_eq!((&report["undecided"], &report["warnings"]), (&json!([]), &json!([])));
}

/// A ledger keeps 16,384 freed communicators.
#[test]
fn waiting_is_seen_on_communicators_that_the_ledger_has_retired() {
    const COMMS: u64 = 17_000;
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        for step in 1..=COMMS {
            let comm = CommId(step as u32 + 1);
            process.define_mpi_comm(comm);
            process.begin_step(step, rank);
            process.call("MPI_Barrier", comm, step * STEP + 31 * MILLISECOND, |_| {});
            process.define(Definition::CommFreed(comm));
            if step % 20 == 0 {
                process.author.beat(process.now).unwrap();
            }
        }
        process.exit();
    }
    let findings = columns(&recording.json()["findings"], "rank cost_ns");
    assert_eq!(findings, json!([[1, COMMS * 25 * MILLISECOND]]));
}

#[test]
fn a_job_that_got_stuck_gets_no_all_clear() {
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        process.call("MPI_Barrier", COMM, STEP, |_| {});
        process.author.standing.closed = false;
        (1..=300).for_each(|step| process.author.beat(step * STEP).unwrap());
    }
    assert!(recording.text(&[]).starts_with("Cannot tell"));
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
        assert!(text.contains(words) && text.starts_with("Cannot tell"), "{text}");
    }
}

#[test]
fn a_job_that_ended_in_a_short_wait_gets_no_all_clear() {
    let recording = |steps_in_the_wait| {
        let recording = Recording::new();
        for rank in 0..2 {
            let mut process = recording.mpi_rank(rank, 2);
            process.call("MPI_Barrier", COMM, STEP, |_| {});
            process.author.standing.closed = false;
            let (function, peer) = (FunctionId::of(b"MPI_Recv"), 1 - rank as i32);
            let enter = Enter { time: STEP, function, comm: COMM, peer, ..Enter::default() };
            process.author.events().enter(LaneId(0), &enter, &[]);
            (0..=steps_in_the_wait)
                .for_each(|step| process.author.beat((1 + step) * STEP).unwrap());
        }
        recording
    };
    assert!(recording(25).text(&[]).starts_with("Cannot tell"));
    assert_eq!(recording(1).json()["undecided"], json!([]));
}

#[test]
fn a_failure_after_finalize_is_told() {
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        process.call("MPI_Barrier", COMM, STEP, |_| {});
        process.author.exit(STEP, 3 * rank as i32).unwrap();
    }
    let ranks = columns(&recording.json()["ranks"], "end exit_status signal");
    assert_eq!(ranks, json!([["finished", 0, null], ["unfinished", 3, null]]));
    assert!(recording.text(&[]).contains("Rank 1 exited with status 3."));
}
