//! Suspensions, GPUs whose work is not seen, and jobs in which nothing moves.

use rankscope_format::event::CommId;
use serde_json::{Value, json};

use crate::story::{SECOND, Story, WORLD};
use crate::{LONG, SUM, warm_up};

#[test]
fn a_suspension_is_nobodys_wait() {
    let story = |afterwards| {
        Story::of(2, afterwards, |actor| {
            let comm = warm_up(actor);
            (0..actor.rank).for_each(|_| _ = actor.start(SUM, comm));
            actor.run_for(10 * SECOND);
            actor.be_suspended(LONG);
            actor.checkpoint();
        })
    };
    let status = story(10 * SECOND).status(&["--json", "--stuck-after", "30s"]).1;
    assert_eq!(status.parse::<Value>().unwrap()["stuck_ns"], Value::Null, "{status}");
    story(30 * SECOND).expect("absent", &[0], "STUCK for 40 s");
}

#[test]
fn calls_for_which_nccl_reports_nothing_are_counted() {
    let story = Story::of(3, LONG, |actor| {
        let comm = warm_up(actor);
        (0..if actor.rank == 1 { 4 } else { 5 }).for_each(|_| actor.call(SUM, comm));
    });
    story.expect("absent", &[1], "never entered ncclAllReduce #7");
    assert!(!story.status(&[]).1.contains("nothing lost"));
}

#[test]
fn without_gpu_times_the_counts_speak() {
    let story = |most| {
        Story::of(3, LONG, move |actor| {
            let comm = actor.join(1);
            actor.is_timed = false;
            (0..if actor.rank == 0 { 5 } else { most }).for_each(|_| _ = actor.enqueue(SUM, comm));
        })
    };
    story(6).expect("absent", &[0], "never entered ncclAllReduce #5");
    // These hosts do not wait for their GPUs, so #4 may be what is stuck.
    let status = story(7).expect("stalled", &[], "has not issued ncclAllReduce #5");
    assert_eq!(status["suspects"], json!([0]));
    story(5).expect("unknown", &[], "no rank had moved for 94 s");
    assert_eq!(story(5).status(&[]).0, Some(3));
}

#[test]
fn replays_are_counted_whether_or_not_times_were_promised() {
    for is_timed in [false, true] {
        let story = |behind: u32, quiet| {
            Story::of(3, quiet, move |actor| {
                let comm = actor.join(1);
                actor.is_timed = is_timed;
                let graph = actor.capture(SUM, comm);
                for _ in 0..if actor.rank == 1 { 60 - behind } else { 60 } {
                    actor.run_for(SECOND);
                    actor.launch(SUM, comm, graph);
                }
                actor.checkpoint();
            })
        };
        story(1, LONG).expect("absent", &[1], "never entered ncclAllReduce #59");
        story(0, LONG).expect("unknown", &[], "no rank had moved for 94 s");
        story(1, 0).expect("unknown", &[], "while it made progress");
    }
}

#[test]
fn a_second_busy_core_may_be_a_thread_that_will_send() {
    let story = |init, cores, uses_nccl| {
        Story::of(2, 0, move |actor| {
            actor.mpi_world();
            actor.call(init, CommId::NONE);
            if uses_nccl {
                warm_up(actor);
            }
            actor.peer = 1 - actor.rank as i32;
            actor.enter("MPI_Recv", WORLD);
            actor.compute_for(40, cores);
        })
    };
    story("MPI_Init_thread", 2, false).expect("unknown", &[], "Other threads are at work");
    story("MPI_Init_thread", 1, false).expect("deadlock", &[0, 1], "");
    story("MPI_Init_thread", 2, true).expect("deadlock", &[0, 1], "");
    story("MPI_Init", 2, false).expect("deadlock", &[0, 1], "");
}
