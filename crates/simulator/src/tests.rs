//! The simulator's own answers, against ones that can be worked out by hand.

use crate::patterns::{self, Exchange};
use crate::{Delay, Job, MILLISECOND, Program};

const ROUNDS: u64 = 100;
const EAGER: u64 = 8;
const RENDEZVOUS: u64 = 32 << 10;

fn with_slow(rank: u32, program: Program) -> Job {
    Job { delays: vec![Delay::of(rank, 1.0)], ..Job::new(program, ROUNDS) }
}

/// In milliseconds: for late senders, for late receivers and at collectives, on host and GPU.
fn waits(job: &Job) -> Vec<[u64; 3]> {
    let of_rank = |rank: crate::RankTruth| {
        assert!(rank.has_finished);
        let (host, gpu) = (rank.host, rank.gpu);
        let senders = host.late_sender + gpu.late_sender;
        [senders, host.late_receiver + gpu.late_receiver, host.collective + gpu.collective]
            .map(|time| (time + MILLISECOND / 2) / MILLISECOND)
    };
    job.truth().ranks.into_iter().map(of_rank).collect()
}

#[test]
fn only_a_large_message_waits_for_its_receiver() {
    let waits = |bytes| waits(&with_slow(1, patterns::pipeline(2, MILLISECOND, bytes)));
    // The sender of small ones runs ahead, and waits in MPI_Finalize.
    assert_eq!(waits(EAGER), [[0, 0, 101], [1, 0, 0]]);
    assert_eq!(waits(RENDEZVOUS), [[0, 99, 2], [1, 0, 0]]);
}

#[test]
fn a_root_waits_for_a_reduction_and_the_others_for_its_broadcast() {
    let job = with_slow(2, patterns::broadcast_and_reduce(3, 0, MILLISECOND, EAGER));
    assert_eq!(waits(&job).iter().map(|kinds| kinds[2] / 10).collect::<Vec<_>>(), [10, 10, 0]);
}

#[test]
fn a_delay_costs_every_other_rank_its_length() {
    let halo = |exchange| patterns::halo(&[2, 3], MILLISECOND, RENDEZVOUS, exchange);
    let halos = [Exchange::Waitall, Exchange::Wait, Exchange::Test, Exchange::Sendrecv].map(halo);
    let others = [patterns::serial_pipeline, patterns::master_and_workers, patterns::data_parallel];
    for program in halos.into_iter().chain(others.map(|pattern| pattern(6, MILLISECOND, EAGER))) {
        let cost = with_slow(3, program).cost_of(3) as f64 / (5 * ROUNDS * MILLISECOND) as f64;
        assert!((0.98..1.02).contains(&cost), "{cost}");
    }
}

#[test]
fn nobody_finishes_without_an_absent_rank() {
    let job = Job::new(patterns::all_reduce(3, MILLISECOND, EAGER), ROUNDS);
    let truth = Job { absent: Some((1, 7)), ..job }.truth();
    assert!(truth.ranks.iter().all(|rank| !rank.has_finished));
    assert_eq!(truth.runtime / MILLISECOND, 8);
}
