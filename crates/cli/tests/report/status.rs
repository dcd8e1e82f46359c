//! The words, exit codes and JSON of `status`, on jobs that are stuck in known ways.

use std::process::Command;

use rankscope_analysis::hang::Diagnosis;
use rankscope_model::Snapshot;
use rankscope_rig::generated::SECOND;
use rankscope_rig::hangs::{self, ABORTED, LONG};
use rankscope_rig::job::binary;
use rankscope_rig::scenario::Scenario;
use serde_json::{Value, json};

pub trait Status {
    /// The exit code and the output.
    fn status(&self, options: &[&str]) -> (Option<i32>, String);

    /// Returns the JSON, which must have the library's verdict and these words.
    fn expect(&self, words: &str) -> Value;
}

impl Status for Scenario {
    fn status(&self, options: &[&str]) -> (Option<i32>, String) {
        let mut command = Command::new(binary());
        let output = command.arg("status").arg(self.path()).args(options).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    fn expect(&self, words: &str) -> Value {
        let status: Value = self.status(&["--json"]).1.parse().unwrap();
        let snapshot = Snapshot::open(self.path(), None).unwrap();
        let diagnosis = Diagnosis::of(&snapshot);
        let printed = json!([status["verdict"], status["culprits"]]);
        assert_eq!(printed, json!([diagnosis.verdict, diagnosis.culprits]), "{status}");
        assert!(status["text"].as_str().unwrap().contains(words), "{}", self.status(&[]).1);
        status
    }
}

#[test]
fn the_text_names_the_absent_rank_and_groups_the_rest() {
    let (code, text) = hangs::absent_rank_among_64().status(&[]);
    assert_eq!(code, Some(3));
    assert!(
        text.starts_with(
            "STUCK for 94 s when it ended: rank 37 (node37\\u{1b}[2J) never entered ncclAllReduce #"
        ),
        "{text}"
    );
    assert!(
        text.contains("\nranks 32-36,38-39  on the GPU: ncclAllReduce #0 on communicator "),
        "{text}"
    );
    assert!(text.contains("#3 on communicator 0; waiting for ranks 32-39\n"), "{text}");
    assert!(!text.contains('\x1b'));
}

#[test]
fn a_host_that_runs_ahead_changes_nothing() {
    let status = hangs::hosts_that_run_ahead().expect("never entered ncclAllReduce #3");
    assert_eq!(status["ranks"][0]["waits_for"], json!([1]));
}

#[test]
fn one_stream_with_two_communicators_in_opposite_order() {
    hangs::communicators_in_opposite_order()
        .expect("Rank 1 waits in ncclAllReduce #0 on communicator 1, for rank 0.");
}

#[test]
fn a_cycle_through_mpi_and_nccl() {
    hangs::cycle_through_mpi_and_nccl().expect("Rank 1 waits in MPI_Recv from rank 0");
}

#[test]
fn other_work_holds_an_operation_back() {
    hangs::operation_held_back().expect("never started ncclAllReduce #3");
}

#[test]
fn a_size_differs_on_a_rank_that_has_moved_far_on() {
    hangs::wrong_size_long_ago().expect("Rank 1 entered ncclAllReduce of 64 bytes.");
}

#[test]
fn a_size_differs_on_a_rank_that_blocks_to_connect() {
    hangs::wrong_size_while_connecting().expect("Ranks 0-1 entered ncclAllReduce of 4,096 bytes.");
}

#[test]
fn a_tie_blames_all_and_the_v_forms_may_differ() {
    hangs::two_sizes_in("MPI_Alltoall").expect("collective #0 on MPI_COMM_WORLD");
    hangs::two_sizes_in("MPI_Alltoallv").expect("Every member entered MPI_Alltoallv #0");
}

#[test]
fn a_mismatch_that_did_not_hang_is_mentioned() {
    hangs::mismatch_that_did_not_hang().expect("ranks differed at collective #0 on communicator 0");
}

#[test]
fn one_rank_holds_what_its_peers_completed() {
    hangs::operation_that_peers_completed().expect("still holds what its peers have completed");
}

#[test]
fn a_pipeline_waits_for_its_first_stage() {
    hangs::pipeline_without_first_stage()
        .expect("1 rank waits for it, and 2 more wait for that one.");
}

#[test]
fn a_group_blocks_while_it_connects() {
    let status = hangs::group_that_connects().expect("2 ranks wait for it.");
    assert_eq!(status["ranks"][1]["waits_for"], json!([2]));
}

#[test]
fn a_rank_never_comes_to_make_the_communicator() {
    hangs::absent_from_init().expect("rank 2 never entered ncclCommInitRank");
}

#[test]
fn a_process_forgets_one_of_its_gpus() {
    hangs::forgotten_gpu().expect("never entered ncclAllReduce #1");
}

#[test]
fn a_rank_that_has_left_is_still_needed() {
    for (status, words) in [(0, "ended normally, but never entered"), (1, "exited with status 1")] {
        hangs::early_exit(status).expect(words);
    }
}

#[test]
fn a_short_standstill_counts_only_by_default() {
    hangs::standstill(4 * SECOND).expect("STUCK for 4.00 s when it ended");
    hangs::standstill(SECOND).expect("nothing recorded how they ended");
    assert!(
        hangs::standstill(4 * SECOND).status(&["--stuck-after", "5s"]).1.starts_with("UNKNOWN")
    );
}

#[test]
fn lost_calls_are_not_taken_for_calls_never_made() {
    hangs::lost_call().expect("1 event lost");
}

#[test]
fn an_empty_recording_is_unknown() {
    let scenario = Scenario::empty();
    let status = scenario.expect("nothing has been recorded");
    assert_eq!(json!([status["verdict"], status["culprits"]]), json!(["unknown", []]));
    assert_eq!(scenario.status(&[]).0, Some(0));
    assert_eq!(scenario.status(&["--world", "3"]).0, Some(2));
    assert_eq!(scenario.status(&["--stuck-after", "soon"]).0, Some(2));
}

#[test]
fn watching_ends_with_the_job() {
    let scenario = Scenario::empty();
    scenario.process(0, 1).run(|process| _ = hangs::warm_up(process)).exit(0);
    let (code, text) = scenario.status(&["--watch"]);
    assert_eq!((code, text.matches("FINISHED").count()), (Some(0), 1));
}

#[test]
fn a_watchdog_does_not_undo_the_hang() {
    for status in [ABORTED, 1, 0] {
        let scenario = hangs::ended_by_watchdog(status);
        let words = "STUCK for 10 s when it ended: rank 1";
        let rank = &scenario.expect(words)["ranks"][0];
        assert_eq!(json!([rank["state"], rank["exit_status"]]), json!(["on_gpu", status]));
        assert!(
            scenario.status(&[]).1.contains(&format!("Ranks 0,2 exited with status {status}."))
        );
    }
}

#[test]
fn the_absent_rank_comes_when_it_is_too_late() {
    hangs::arrival_after_abort().expect("never entered ncclAllReduce #3");
}

#[test]
fn a_waiter_may_also_time_out_without_an_abort() {
    hangs::timeout_without_abort().expect("Rank 0 exited with status 134.");
}

#[test]
fn exiting_with_0_on_a_signal_does_not_finish_a_stuck_job() {
    hangs::exit_with_0_on_signal().expect("Ranks 0-1 exited with status 0.");
}

#[test]
fn a_job_that_recovers_has_left_the_hang_behind() {
    hangs::recovery().expect("while it made progress");
}

#[test]
fn ranks_that_abort_because_one_has_left_are_its_victims() {
    hangs::aborts_after_an_exit().expect("ended normally, but never entered ncclAllReduce #3");
}

#[test]
fn a_rank_that_fails_is_to_blame_only_if_it_cannot_have_timed_out() {
    hangs::late_failure(true).expect("status 1");
    hangs::late_failure(false).expect("no rank had moved for 12 s when rank 1");
}

#[test]
fn a_failure_after_finalize_is_not_a_normal_end() {
    let status =
        hangs::failure_after_finalize().expect("Rank 1 exited with status 3 after MPI_Finalize");
    assert_eq!([0, 1].map(|rank| status["ranks"][rank]["exit_status"].clone()), [0, 3]);
}

#[test]
fn a_rank_that_alone_is_killed_after_finalize_has_died() {
    hangs::kill_after_finalize().expect("Rank 1 exited with status 137 after MPI_Finalize");
}

#[test]
fn a_suspension_is_nobodys_wait() {
    let status = hangs::suspension(10 * SECOND).status(&["--json", "--stuck-after", "30s"]).1;
    assert_eq!(status.parse::<Value>().unwrap()["stuck_ns"], Value::Null, "{status}");
    hangs::suspension(30 * SECOND).expect("STUCK for 40 s");
}

#[test]
fn calls_for_which_nccl_reports_nothing_are_counted() {
    let scenario = hangs::unreported_calls();
    scenario.expect("never entered ncclAllReduce #7");
    assert!(!scenario.status(&[]).1.contains("nothing lost"));
}

#[test]
fn without_gpu_times_the_counts_speak() {
    hangs::untimed_operations(6).expect("never entered ncclAllReduce #5");
    // These hosts do not wait for their GPUs, so #4 may be what is stuck.
    let status = hangs::untimed_operations(7).expect("has not issued ncclAllReduce #5");
    assert_eq!(status["suspects"], json!([0]));
    hangs::untimed_operations(5).expect("no rank had moved for 94 s");
    assert_eq!(hangs::untimed_operations(5).status(&[]).0, Some(3));
}

#[test]
fn replays_are_counted_whether_or_not_times_were_promised() {
    for is_timed in [false, true] {
        hangs::graph_replays(is_timed, 1, LONG).expect("never entered ncclAllReduce #59");
        hangs::graph_replays(is_timed, 0, LONG).expect("no rank had moved for 94 s");
        hangs::graph_replays(is_timed, 1, 0).expect("while it made progress");
    }
}

#[test]
fn a_second_busy_core_may_be_a_thread_that_will_send() {
    hangs::busy_receivers("MPI_Init_thread", 2, false).expect("Other threads are at work");
}
