//! Waiting that is easy to miss is seen.

use rankscope_format::definition::Definition;
use rankscope_format::event::CommId;
use rankscope_format::rank::CommRank;
use rankscope_rig::generated::{COMM, Recording, columns};
use rankscope_rig::stragglers::{MILLISECOND, STEP, STEPS, nccl_job};
use rankscope_simulator::{Action, CommKind, Delay, Job, Message, Program, patterns};
use serde_json::json;

use crate::report_of;

/// A nonblocking communicator launches its work on another thread.
#[test]
fn an_operation_may_be_reported_after_its_call_has_returned() {
    let recording = nccl_job(|process, rank| {
        for step in 0..STEPS {
            process.begin_step(step, rank);
            process.all_reduce(step + 1, false);
            process.call("ncclCommGetAsyncError", COMM, 0, |_| {});
            process.launch(step + 1, Some(step * STEP + 31 * MILLISECOND));
        }
    });
    let report = report_of(recording.path());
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
                process.heartbeat(process.now);
            }
        }
        process.exit();
    }
    let findings = columns(&report_of(recording.path())["findings"], "rank cost_ns");
    assert_eq!(findings, json!([[1, COMMS * 25 * MILLISECOND]]));
}

#[test]
fn waiting_for_a_rank_without_a_recording_is_no_transfer() {
    let on_gpus = patterns::tensor_parallel(CommKind::Ccl, 4, 4, 5 * MILLISECOND, 8);
    for (program, least_ratio) in
        [(patterns::all_reduce(4, 5 * MILLISECOND, 8), 100), (on_gpus, 20)]
    {
        let mut job = Job { delays: vec![Delay::of(2, 1.0)], ..Job::new(program, 50) };
        job.recorder.unrecorded.push(2);
        let folder = tempfile::tempdir().unwrap();
        job.record(folder.path()).unwrap();

        let breakdown = &crate::report_of(folder.path())["breakdown"];
        let [compute, transfer, unseen] =
            ["compute_ns", "transfer_ns", "unseen_ns"].map(|key| breakdown[key].as_u64().unwrap());
        assert!(transfer < compute / least_ratio, "{breakdown}");
        assert!(unseen.abs_diff(compute) < compute / 10, "{breakdown}");
    }
}

/// Rank 1 works twice as long as the others, and its ring is full for four fifths of the run.
#[test]
fn waiting_for_a_rank_whose_events_are_lost_is_no_transfer() {
    let work = 5 * MILLISECOND;
    let halo = |bytes| patterns::halo(&[3], work, bytes, patterns::Exchange::Waitall);
    for program in [patterns::all_reduce(3, work, 8), halo(8), halo(1 << 18)] {
        let mut job = Job { delays: vec![Delay::of(1, 1.0)], ..Job::new(program, 50) };
        let breakdown = |job: &Job| {
            let folder = tempfile::tempdir().unwrap();
            job.record(folder.path()).unwrap();
            let breakdown = &report_of(folder.path())["breakdown"];
            ["transfer_ns", "unseen_ns"].map(|key| breakdown[key].as_u64().unwrap())
        };
        let [true_transfer, _] = breakdown(&job);
        job.recorder.lost = Some((1, 5..45));
        let [transfer, unseen] = breakdown(&job);
        assert!(transfer <= true_transfer, "{transfer} against {true_transfer}");
        assert!(unseen >= 2 * 40 * work, "{unseen}");
    }
}

/// Ranks 0 and 2 each send to the next, whose receives are posted only after the sends are over.
#[test]
fn a_buffered_send_is_transfer_though_another_rank_has_lost_events() {
    let mut program = Program::new(4);
    for rank in 0..4 {
        let (comm, peer) = (Program::WORLD, CommRank(rank as i32 ^ 1));
        let message = Message { comm, peer, tag: 0, bytes: 8 << 10 };
        program.push(rank, 3, Action::Compute(u64::from(5 + rank % 2) * MILLISECOND));
        program.push(rank, 4, [Action::Send, Action::Recv][rank as usize % 2](message));
    }
    let mut job = Job::new(program, 50);
    let [whole, with_losses] = [None, Some((3, 20..22))].map(|lost| {
        let folder = tempfile::tempdir().unwrap();
        job.recorder.lost = lost;
        job.record(folder.path()).unwrap();
        report_of(folder.path())["waits"][0]["transfer_ns"].as_u64()
    });
    assert!(whole > Some(0));
    assert_eq!(with_losses, whole);
}
