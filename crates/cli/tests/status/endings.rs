//! A job keeps the verdict that it had while alive, and each rank's end is told.

use rankscope_format::event::CommId;
use serde_json::json;

use crate::story::{Actor, SECOND, Story, WORLD};
use crate::{SUM, warm_up};

/// As a shell gives it for SIGABRT.
const ABORTED: i32 = 134;

/// As PyTorch does it: on a thread of its own, in a group.
fn abort(actor: &mut Actor, comm: CommId) {
    actor.on_other_thread(|actor| {
        actor.call("ncclGroupStart", CommId::NONE);
        actor.call("ncclCommAbort", comm);
        actor.call("ncclGroupEnd", CommId::NONE);
    });
}

/// Starts a collective, which only the abort ends.
fn wait_and_abort(actor: &mut Actor, seconds: u64) {
    let comm = warm_up(actor);
    let operation = actor.start(SUM, comm);
    actor.run_for(seconds * SECOND);
    abort(actor, comm);
    actor.finish(operation);
    actor.checkpoint();
}

#[test]
fn a_watchdog_does_not_undo_the_hang() {
    for status in [ABORTED, 1, 0] {
        let story = Story::empty();
        for rank in [0, 2] {
            story.actor(rank, 3).play(|actor| wait_and_abort(actor, 10)).exit(status);
        }
        story.actor(1, 3).play(|actor| _ = warm_up(actor)).vanish(11 * SECOND);
        let words = "STUCK for 10 s when it ended: rank 1";
        let rank = &story.expect("absent", &[1], words)["ranks"][0];
        assert_eq!(json!([rank["state"], rank["exit_status"]]), json!(["on_gpu", status]));
        assert!(story.status(&[]).1.contains(&format!("Ranks 0,2 exited with status {status}.")));
    }
}

#[test]
fn the_absent_rank_comes_when_it_is_too_late() {
    let story = Story::empty();
    story.actor_beside(0, 0, 2).play(|actor| wait_and_abort(actor, 10)).exit(ABORTED);
    let come_late = |actor: &mut Actor| {
        let comm = warm_up(actor);
        actor.run_for(11 * SECOND);
        actor.start(SUM, comm);
    };
    story.actor_beside(0, 1, 2).play(come_late).vanish(SECOND);
    story.expect("absent", &[1], "never entered ncclAllReduce #3");
}

#[test]
fn a_waiter_may_also_time_out_without_an_abort() {
    let story = Story::empty();
    let wait = |actor: &mut Actor| {
        let comm = warm_up(actor);
        actor.start(SUM, comm);
        actor.run_for(10 * SECOND);
    };
    story.actor(0, 2).play(wait).exit(ABORTED);
    story.actor(1, 2).play(|actor| _ = warm_up(actor)).vanish(11 * SECOND);
    story.expect("absent", &[1], "Rank 0 exited with status 134.");
}

#[test]
fn exiting_with_0_on_a_signal_does_not_finish_a_stuck_job() {
    let story = Story::empty();
    for rank in 0..2 {
        let wait = |actor: &mut Actor| {
            let comm = warm_up(actor);
            (0..actor.rank).for_each(|_| _ = actor.start(SUM, comm));
            actor.run_for(41 * SECOND);
        };
        story.actor_beside(0, rank, 2).play(wait).exit(0);
    }
    story.interrupt(40 * SECOND);
    story.expect("absent", &[0], "Ranks 0-1 exited with status 0.");
}

#[test]
fn a_job_that_recovers_has_left_the_hang_behind() {
    let story = Story::of(2, 0, |actor| {
        match actor.rank {
            0 => wait_and_abort(actor, 10),
            _ => _ = warm_up(actor),
        }
        let comm = actor.join(2);
        actor.call("ncclCommInitRank", comm);
        actor.complete(SUM, comm);
    });
    story.expect("unknown", &[], "while it made progress");
}

#[test]
fn ranks_that_abort_because_one_has_left_are_its_victims() {
    let story = Story::empty();
    for rank in [0, 1] {
        story.actor(rank, 3).play(|actor| wait_and_abort(actor, 0)).exit(ABORTED);
    }
    story.actor(2, 3).play(|actor| _ = warm_up(actor)).exit(0);
    story.expect("died", &[2], "ended normally, but never entered ncclAllReduce #3");
}

/// Rank 1 does nothing for 12 s, and fails.
fn with_late_failure(others: impl Fn(&mut Actor, CommId)) -> Story {
    let story = Story::empty();
    let fail = |actor: &mut Actor| {
        let comm = warm_up(actor);
        actor.run_for(12 * SECOND);
        abort(actor, comm);
    };
    story.actor(1, 2).play(fail).exit(1);
    let other = |actor: &mut Actor| {
        let comm = warm_up(actor);
        others(actor, comm);
    };
    story.actor(0, 2).play(other).vanish(13 * SECOND);
    story
}

#[test]
fn a_rank_that_fails_is_to_blame_only_if_it_cannot_have_timed_out() {
    with_late_failure(|actor, comm| _ = actor.start(SUM, comm)).expect("died", &[1], "status 1");
    with_late_failure(|_, _| ()).expect("unknown", &[], "no rank had moved for 12 s when rank 1");
}

#[test]
fn a_failure_after_finalize_is_not_a_normal_end() {
    let story = Story::empty();
    for (rank, status) in [(0, 0), (1, 3)] {
        let finalize = |actor: &mut Actor| {
            actor.mpi_world();
            actor.call("MPI_Finalize", WORLD);
            actor.close();
        };
        story.actor(rank, 2).play(finalize).exit(status);
    }
    let status = story.expect("died", &[1], "Rank 1 exited with status 3 after MPI_Finalize");
    assert_eq!([0, 1].map(|rank| status["ranks"][rank]["exit_status"].clone()), [0, 3]);
}

#[test]
fn a_rank_that_alone_is_killed_after_finalize_has_died() {
    const KILLED: i32 = 137;
    let story = Story::empty();
    for (rank, status) in [(0, 0), (1, KILLED), (2, 0)] {
        let finalize = |actor: &mut Actor| {
            actor.mpi_world();
            actor.call("MPI_Finalize", WORLD);
            actor.close();
        };
        story.actor_beside(0, rank, 3).play(finalize).exit(status);
    }
    story.expect("died", &[1], "Rank 1 exited with status 137 after MPI_Finalize");
}
