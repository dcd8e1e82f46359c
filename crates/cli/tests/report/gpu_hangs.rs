//! What `status` says beyond NCCL's own terms: PyTorch's, other libraries' kernels, and connections.

use rankscope_format::activity::ProxyCount;
use rankscope_format::definition::Definition;
use rankscope_format::rank::CommRank;
use rankscope_rig::hangs::LONG;
use rankscope_rig::scenario::{Process, Scenario};
use serde_json::json;

use crate::status::Status;

const MILLISECOND: u64 = 1_000_000;

#[test]
fn pytorchs_names_and_numbers_are_used() {
    let status = Scenario::of(3, LONG, |it| {
        let comm = it.join(1);
        it.define(Definition::CommName(comm, "mesh_tp".into()));
        it.describe_next("all_reduce", 7);
        it.complete("ncclAllReduce", comm);
        if it.rank != 1 {
            it.describe_next("barrier", 8);
            it.start("ncclAllReduce", comm);
        }
    })
    .expect("never entered barrier (ncclAllReduce) with SeqNum 8 on process group \"mesh_tp\"");
    let waiter = &status["ranks"][0];
    assert_eq!(json!([waiter["operation"], waiter["seq_num"]]), json!(["barrier", 8]));
}

#[test]
fn a_message_has_a_seq_num_only_as_part_of_a_collective() {
    for (name, words) in [("all_to_all_single", "with SeqNum 4 from"), ("recv", "(ncclRecv) from")]
    {
        Scenario::of(2, LONG, |it| {
            let comm = it.join(1);
            it.peer = CommRank(1 - it.rank as i32);
            it.describe_next(name, 4);
            it.start("ncclRecv", comm);
        })
        .expect(words);
    }
}

/// Ranks 0 and 1 are one replica, and the others another, with requests of its own. The odd ranks come
/// late to every kernel.
fn serve(it: &mut Process) {
    let (requests, pause) = if it.rank < 2 { (20, 10) } else { (9, 30) };
    let lateness = u64::from(it.rank % 2) * 5 * MILLISECOND;
    for _ in 0..requests {
        it.run_for(pause * MILLISECOND + lateness);
        it.collective_kernel(Some(6 * MILLISECOND - lateness));
    }
}

#[test]
fn a_collective_kernel_waits_only_for_its_own_replica() {
    let status = Scenario::of(4, LONG, |it| {
        serve(it);
        if it.rank == 0 {
            it.collective_kernel(None);
        }
    })
    .expect("never entered kernel cross_device_reduce_1stage #20 on vLLM's group 0");
    assert_eq!(status["culprits"], json!([1]));
}

#[test]
fn nobody_is_blamed_while_a_rank_fits_no_replica() {
    let status = Scenario::of(3, LONG, |it| {
        serve(it);
        if it.rank == 0 {
            it.collective_kernel(None);
        }
    })
    .expect("UNKNOWN");
    assert_eq!(status["culprits"], json!([]));
}

#[test]
fn the_connection_that_does_not_move_is_named() {
    let status = Scenario::of(3, LONG, |it| {
        let comm = it.join(1);
        it.start("ncclAllReduce", comm);
        let [next, previous] = [1, 2].map(|step| CommRank((it.rank as i32 + step) % 3));
        it.record(ProxyCount { steps: 40, comm, peer: next, is_send: true });
        let steps = if it.rank == 2 { 32 } else { 40 };
        it.record(ProxyCount { steps, comm, peer: previous, is_send: false });
    })
    .expect("does not move: of 40 pieces handed to the network, 32 arrived.");
    let text = status["text"].as_str().unwrap();
    assert_eq!(
        (text.matches("The connection").count(), &status["verdict"]),
        (1, &json!("stalled"))
    );
    assert!(text.contains("from rank 1 (") && text.contains(" to rank 2 ("), "{text}");
}
