//! The verdict and the culprits of jobs that are stuck in known ways.

use rankscope_rig::generated::SECOND;
use rankscope_rig::hangs::{self, ABORTED, LONG};
use rankscope_rig::scenario::Scenario;
use serde_json::json;

#[track_caller]
fn assert_verdict(scenario: &Scenario, verdict: &str, culprits: &[u32]) {
    assert_eq!(crate::verdict_of(scenario.path()), json!([verdict, culprits]));
}

#[test]
fn a_host_that_runs_ahead_changes_nothing() {
    assert_verdict(&hangs::hosts_that_run_ahead(), "absent", &[1]);
}

#[test]
fn one_stream_with_two_communicators_in_opposite_order() {
    assert_verdict(&hangs::communicators_in_opposite_order(), "deadlock", &[0, 1]);
}

#[test]
fn a_cycle_through_mpi_and_nccl() {
    assert_verdict(&hangs::cycle_through_mpi_and_nccl(), "deadlock", &[0, 1]);
}

#[test]
fn other_work_holds_an_operation_back() {
    assert_verdict(&hangs::operation_held_back(), "absent", &[2]);
}

#[test]
fn a_size_differs_on_a_rank_that_has_moved_far_on() {
    assert_verdict(&hangs::wrong_size_long_ago(), "mismatch", &[1]);
}

#[test]
fn a_size_differs_on_a_rank_that_blocks_to_connect() {
    assert_verdict(&hangs::wrong_size_while_connecting(), "mismatch", &[2]);
}

#[test]
fn a_tie_blames_all_and_the_v_forms_may_differ() {
    assert_verdict(&hangs::two_sizes_in("MPI_Alltoall"), "mismatch", &[0, 1]);
    assert_verdict(&hangs::two_sizes_in("MPI_Alltoallv"), "stalled", &[]);
}

#[test]
fn a_mismatch_that_did_not_hang_is_mentioned() {
    assert_verdict(&hangs::mismatch_that_did_not_hang(), "finished", &[]);
}

#[test]
fn one_rank_holds_what_its_peers_completed() {
    assert_verdict(&hangs::operation_that_peers_completed(), "stalled", &[2]);
}

#[test]
fn only_a_root_can_have_ended_what_its_peers_never_called() {
    assert_verdict(&hangs::early_end_of("ncclAllReduce"), "absent", &[0, 2]);
    assert_verdict(&hangs::early_end_of("ncclBroadcast"), "unknown", &[]);
}

#[test]
fn a_pipeline_waits_for_its_first_stage() {
    assert_verdict(&hangs::pipeline_without_first_stage(), "absent", &[0]);
}

#[test]
fn a_group_blocks_while_it_connects() {
    assert_verdict(&hangs::group_that_connects(), "absent", &[2]);
}

#[test]
fn a_rank_never_comes_to_make_the_communicator() {
    assert_verdict(&hangs::absent_from_init(), "absent", &[2]);
}

#[test]
fn a_process_forgets_one_of_its_gpus() {
    assert_verdict(&hangs::forgotten_gpu(), "absent", &[1]);
}

#[test]
fn a_rank_that_has_left_is_still_needed() {
    for status in [0, 1] {
        assert_verdict(&hangs::early_exit(status), "died", &[0]);
    }
}

#[test]
fn a_short_standstill_counts_only_by_default() {
    assert_verdict(&hangs::standstill(4 * SECOND), "absent", &[0]);
    assert_verdict(&hangs::standstill(SECOND), "unknown", &[]);
}

#[test]
fn lost_calls_are_not_taken_for_calls_never_made() {
    assert_verdict(&hangs::lost_call(), "absent", &[2]);
}

#[test]
fn a_watchdog_does_not_undo_the_hang() {
    for status in [ABORTED, 1, 0] {
        assert_verdict(&hangs::ended_by_watchdog(status), "absent", &[1]);
    }
}

#[test]
fn the_absent_rank_comes_when_it_is_too_late() {
    assert_verdict(&hangs::arrival_after_abort(), "absent", &[1]);
}

#[test]
fn a_waiter_may_also_time_out_without_an_abort() {
    assert_verdict(&hangs::timeout_without_abort(), "absent", &[1]);
}

#[test]
fn exiting_with_0_on_a_signal_does_not_finish_a_stuck_job() {
    assert_verdict(&hangs::exit_with_0_on_signal(), "absent", &[0]);
}

#[test]
fn a_job_that_recovers_has_left_the_hang_behind() {
    assert_verdict(&hangs::recovery(), "unknown", &[]);
}

#[test]
fn ranks_that_abort_because_one_has_left_are_its_victims() {
    assert_verdict(&hangs::aborts_after_an_exit(), "died", &[2]);
}

#[test]
fn a_rank_that_fails_is_to_blame_only_if_it_cannot_have_timed_out() {
    assert_verdict(&hangs::late_failure(true), "died", &[1]);
    assert_verdict(&hangs::late_failure(false), "unknown", &[]);
}

#[test]
fn a_failure_after_finalize_is_not_a_normal_end() {
    assert_verdict(&hangs::failure_after_finalize(), "died", &[1]);
}

#[test]
fn a_rank_that_alone_is_killed_after_finalize_has_died() {
    assert_verdict(&hangs::kill_after_finalize(), "died", &[1]);
}

#[test]
fn a_suspension_is_nobodys_wait() {
    assert_verdict(&hangs::suspension(30 * SECOND), "absent", &[0]);
}

#[test]
fn calls_for_which_nccl_reports_nothing_are_counted() {
    assert_verdict(&hangs::unreported_calls(), "absent", &[1]);
}

#[test]
fn without_gpu_times_the_counts_speak() {
    assert_verdict(&hangs::untimed_operations(6), "absent", &[0]);
    assert_verdict(&hangs::untimed_operations(7), "stalled", &[]);
    assert_verdict(&hangs::untimed_operations(5), "unknown", &[]);
}

#[test]
fn replays_are_counted_whether_or_not_times_were_promised() {
    for is_timed in [false, true] {
        assert_verdict(&hangs::graph_replays(is_timed, 1, LONG), "absent", &[1]);
        assert_verdict(&hangs::graph_replays(is_timed, 0, LONG), "unknown", &[]);
        assert_verdict(&hangs::graph_replays(is_timed, 1, 0), "unknown", &[]);
    }
}

#[test]
fn a_second_busy_core_may_be_a_thread_that_will_send() {
    assert_verdict(&hangs::busy_receivers("MPI_Init_thread", 2, false), "unknown", &[]);
    assert_verdict(&hangs::busy_receivers("MPI_Init_thread", 1, false), "deadlock", &[0, 1]);
    assert_verdict(&hangs::busy_receivers("MPI_Init_thread", 2, true), "deadlock", &[0, 1]);
    assert_verdict(&hangs::busy_receivers("MPI_Init", 2, false), "deadlock", &[0, 1]);
}
