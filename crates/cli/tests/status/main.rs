//! `rankscope status` on generated recordings: GPUs, many hosts, and flawed evidence.

mod endings;
mod progress;
mod story;

use rankscope_format::event::CommId;
use serde_json::json;
use story::{Actor, SECOND, Story, WORLD};

const SUM: &str = "ncclAllReduce";
const LONG: u64 = 94 * SECOND;

/// A communicator of all ranks, after three healthy steps.
fn warm_up(actor: &mut Actor) -> CommId {
    let comm = actor.join(1);
    (0..3).for_each(|_| actor.complete(SUM, comm));
    comm
}

#[test]
fn the_text_names_the_absent_rank_and_groups_the_rest() {
    let story = Story::of(64, LONG, |actor| {
        let (all, rank) = (warm_up(actor), actor.rank);
        let few = actor.join_as(2 + rank / 8, rank % 8, 8);
        if rank != 37 {
            actor.start(SUM, if rank / 8 == 4 { few } else { all });
        }
        // What is open must survive a checkpoint.
        actor.checkpoint();
    });
    let (code, text) = story.status(&[]);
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
    let story = Story::of(3, LONG, |actor| {
        let comm = warm_up(actor);
        if actor.rank != 1 {
            actor.start(SUM, comm);
            (0..50).for_each(|_| _ = actor.enqueue(SUM, comm));
            actor.enter(SUM, comm);
        }
    });
    let status = story.expect("absent", &[1], "never entered ncclAllReduce #3");
    assert_eq!(status["ranks"][0]["waits_for"], json!([1]));
}

#[test]
fn one_stream_with_two_communicators_in_opposite_order() {
    let story = Story::of(2, LONG, |actor| {
        let mut comms = [actor.join_as(1, actor.rank, 2), actor.join_as(2, actor.rank, 2)];
        comms.rotate_left(actor.rank as usize);
        actor.start(SUM, comms[0]);
        actor.enqueue(SUM, comms[1]);
    });
    story.expect(
        "deadlock",
        &[0, 1],
        "Rank 1 waits in ncclAllReduce #0 on communicator 1, for rank 0.",
    );
}

#[test]
fn a_cycle_through_mpi_and_nccl() {
    let story = Story::of(3, LONG, |actor| {
        actor.mpi_world();
        let comm = warm_up(actor);
        actor.peer = 0;
        match actor.rank {
            1 => actor.enter("MPI_Recv", WORLD),
            _ => _ = actor.start(SUM, comm),
        }
    });
    story.expect("deadlock", &[0, 1], "Rank 1 waits in MPI_Recv from rank 0");
}

#[test]
fn other_work_holds_an_operation_back() {
    let story = Story::of(3, LONG, |actor| {
        let comm = warm_up(actor);
        _ = if actor.rank == 2 { actor.enqueue(SUM, comm) } else { actor.start(SUM, comm) };
    });
    story.expect("absent", &[2], "never started ncclAllReduce #3");
}

#[test]
fn a_size_differs_on_a_rank_that_has_moved_far_on() {
    let story = Story::of(3, LONG, |actor| {
        let comm = warm_up(actor);
        if actor.rank == 1 {
            actor.bytes = 64;
            actor.complete(SUM, comm);
            actor.bytes = 4096;
            (0..20).for_each(|_| actor.complete(SUM, comm));
        }
        actor.start(SUM, comm);
        (0..50).for_each(|_| _ = actor.enqueue(SUM, comm));
    });
    story.expect("mismatch", &[1], "Rank 1 entered ncclAllReduce of 64 bytes.");
}

#[test]
fn a_size_differs_on_a_rank_that_blocks_to_connect() {
    let story = Story::of(3, LONG, |actor| {
        let comm = warm_up(actor);
        if actor.rank == 2 {
            actor.bytes = 64;
            return actor.enter(SUM, comm);
        }
        actor.start(SUM, comm);
        for _ in 0..50 {
            actor.bytes += 4;
            actor.enqueue(SUM, comm);
        }
    });
    story.expect("mismatch", &[2], "Ranks 0-1 entered ncclAllReduce of 4,096 bytes.");
}

#[test]
fn a_tie_blames_all_and_the_v_forms_may_differ() {
    let story = |name: &'static str| {
        Story::of(2, LONG, move |actor| {
            actor.mpi_world();
            actor.bytes += u64::from(actor.rank);
            actor.enter(name, WORLD);
        })
    };
    story("MPI_Alltoall").expect("mismatch", &[0, 1], "collective #0 on MPI_COMM_WORLD");
    story("MPI_Alltoallv").expect("stalled", &[], "Every member entered MPI_Alltoallv #0");
}

#[test]
fn a_mismatch_that_did_not_hang_is_mentioned() {
    let story = Story::empty();
    for rank in 0..2 {
        let mut actor = story.actor(rank, 2);
        actor.bytes <<= rank;
        actor.play(|actor| _ = warm_up(actor)).exit(0);
    }
    story.expect("finished", &[], "ranks differed at collective #0 on communicator 0");
}

#[test]
fn one_rank_holds_what_its_peers_completed() {
    let story = Story::of(3, LONG, |actor| {
        let comm = warm_up(actor);
        if actor.rank != 2 {
            actor.complete(SUM, comm);
        }
        actor.start(SUM, comm);
    });
    story.expect("stalled", &[2], "still holds what its peers have completed");
}

#[test]
fn a_pipeline_waits_for_its_first_stage() {
    let story = Story::of(4, LONG, |actor| {
        let comm = warm_up(actor);
        actor.peer = actor.rank as i32 - 1;
        if actor.rank > 0 {
            actor.start("ncclRecv", comm);
        }
    });
    story.expect("absent", &[0], "1 rank waits for it, and 2 more wait for that one.");
}

#[test]
fn a_group_blocks_while_it_connects() {
    let story = Story::of(3, LONG, |actor| {
        let comm = warm_up(actor);
        if actor.rank != 2 {
            actor.call("ncclGroupStart", CommId::NONE);
            for (name, step) in [("ncclSend", 1), ("ncclRecv", 2)] {
                actor.peer = (actor.rank as i32 + step) % 3;
                actor.call(name, comm);
            }
            actor.enter("ncclGroupEnd", CommId::NONE);
        }
    });
    let status = story.expect("absent", &[2], "2 ranks wait for it.");
    assert_eq!(status["ranks"][1]["waits_for"], json!([2]));
}

#[test]
fn a_rank_never_comes_to_make_the_communicator() {
    let story = Story::empty();
    for rank in [0, 1, 3] {
        let part = |actor: &mut Actor| {
            let comm = actor.join(1);
            actor.enter("ncclCommInitRank", comm);
        };
        story.actor(rank, 4).play(part).vanish(LONG);
    }
    story.expect("absent", &[2], "rank 2 never entered ncclCommInitRank");
}

#[test]
fn a_process_forgets_one_of_its_gpus() {
    let story = Story::of(2, LONG, |actor| {
        let comms = [0, 1].map(|gpu| actor.join_as(1, 2 * actor.rank + gpu, 4));
        comms.iter().for_each(|&comm| actor.complete(SUM, comm));
        comms[..2 - actor.rank as usize].iter().for_each(|&comm| _ = actor.start(SUM, comm));
    });
    story.expect("absent", &[1], "never entered ncclAllReduce #1");
}

#[test]
fn a_rank_that_has_left_is_still_needed() {
    for (status, words) in [(0, "ended normally, but never entered"), (1, "exited with status 1")] {
        let story = Story::empty();
        story.actor(0, 2).play(|actor| _ = warm_up(actor)).exit(status);
        let part = |actor: &mut Actor| {
            let comm = warm_up(actor);
            actor.start(SUM, comm);
        };
        story.actor(1, 2).play(part).vanish(LONG);
        story.expect("died", &[0], words);
    }
}

#[test]
fn a_short_standstill_counts_only_by_default() {
    let story = |quiet| {
        Story::of(2, quiet, |actor| {
            let comm = warm_up(actor);
            (0..actor.rank).for_each(|_| _ = actor.start(SUM, comm));
        })
    };
    story(4 * SECOND).expect("absent", &[0], "STUCK for 4.00 s when it ended");
    story(SECOND).expect("unknown", &[], "nothing recorded how they ended");
    assert!(story(4 * SECOND).status(&["--stuck-after", "5s"]).1.starts_with("UNKNOWN"));
}

#[test]
fn lost_calls_are_not_taken_for_calls_never_made() {
    let story = Story::of(3, LONG, |actor| {
        actor.mpi_world();
        match actor.rank {
            0 => actor.lose("MPI_Barrier"),
            _ => actor.call("MPI_Barrier", WORLD),
        }
        if actor.rank != 2 {
            actor.enter("MPI_Allreduce", WORLD);
        }
    });
    story.expect("absent", &[2], "1 event lost");
}

#[test]
fn an_empty_recording_is_unknown() {
    let story = Story::empty();
    story.expect("unknown", &[], "nothing has been recorded");
    assert_eq!(story.status(&[]).0, Some(0));
    assert_eq!(story.status(&["--world", "3"]).0, Some(2));
    assert_eq!(story.status(&["--stuck-after", "soon"]).0, Some(2));
}

#[test]
fn watching_ends_with_the_job() {
    let story = Story::empty();
    story.actor(0, 1).play(|actor| _ = warm_up(actor)).exit(0);
    let (code, text) = story.status(&["--watch"]);
    assert_eq!((code, text.matches("FINISHED").count()), (Some(0), 1));
}
