//! What ranks are called in the terms of their job, and what communicators are for.

use rankscope_analysis::layout::{CommunicatorRows, describe};
use rankscope_model::Model;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Action, CommKind, Job, MILLISECOND, Message, Program};
use serde_json::json;
use tempfile::TempDir;

const BYTES: u64 = 1024;

fn model_of(program: Program, ranks_a_host: u32) -> Model {
    let (folder, mut job) = (TempDir::new().unwrap(), Job::new(program, 20));
    job.machine.ranks_a_host = ranks_a_host;
    job.record(folder.path()).unwrap();
    Model::open(folder.path()).unwrap()
}

/// Each is empty if it has no name.
fn names<const N: usize>(model: &Model, sets: [&str; N]) -> [String; N] {
    sets.map(|ranks| describe(model, &ranks.parse().unwrap()).unwrap_or_default())
}

fn with(peer: u32) -> Message {
    let peer = rankscope_format::rank::CommRank(peer as i32);
    Message { comm: Program::WORLD, peer, tag: 0, bytes: BYTES }
}

/// Four ranks hand a message down from rank 3 to rank 0, and up again. They work before each send,
/// or else all at once.
fn there_and_back(works_in_between: bool) -> Program {
    let mut program = Program::new(4);
    for rank in 0..4u32 {
        let (upper, lower) = ((rank < 3).then_some(rank + 1), rank.checked_sub(1));
        let work = Some(Action::Compute(MILLISECOND));
        let mut actions = vec![work.filter(|_| !works_in_between)];
        for (from, to) in [(upper, lower), (lower, upper)] {
            actions.push(from.map(|peer: u32| Action::Recv(with(peer))));
            actions.push(work.filter(|_| works_in_between));
            actions.push(to.map(|peer| Action::Send(with(peer))));
        }
        for (line, action) in (10..).zip(actions) {
            action.into_iter().for_each(|action| program.push(rank, line, action));
        }
    }
    program
}

#[test]
fn stages_are_counted_in_the_direction_of_the_flow() {
    let stages =
        ["the first pipeline stage", "pipeline stage 2 of 4", "the last pipeline stage", ""];
    for pattern in [patterns::pipeline, patterns::serial_pipeline, patterns::pipeline_parallel] {
        let model = model_of(pattern(4, MILLISECOND, BYTES), 64);
        assert_eq!(names(&model, ["0", "1", "3", "2-3"]), stages);
    }
    assert_eq!(names(&model_of(there_and_back(true), 64), ["3", "2", "0", "0-1"]), stages);
}

#[test]
fn halos_rings_and_pairs_are_no_pipelines() {
    let mut open_halo = Program::new(4);
    for rank in 0..4u32 {
        open_halo.push(rank, 10, Action::Compute(MILLISECOND));
        for peer in (0..4).filter(|&peer| rank.abs_diff(peer) == 1) {
            open_halo.push(rank, 20, Action::Irecv(with(peer)));
            open_halo.push(rank, 30, Action::Isend(with(peer)));
        }
        open_halo.push(rank, 40, Action::Waitall);
    }
    let ring = patterns::halo(&[4], MILLISECOND, BYTES, Exchange::Sendrecv);
    let pairs = patterns::ping_pong(4, MILLISECOND, BYTES);
    for program in [open_halo, there_and_back(false), ring, pairs] {
        assert_eq!(names(&model_of(program, 64), ["0", "3", "0,2", "1,3"]), [""; 4]);
    }
}

#[test]
fn only_whole_hosts_are_named() {
    let model = model_of(patterns::all_reduce(10, MILLISECOND, BYTES), 2);
    assert_eq!(
        names(&model, ["2-3", "0-1,4-5", "0-7", "2", "1-2", "0-9"]),
        ["host node001", "hosts node000 and node002", "4 whole hosts", "", "", ""]
    );
}

#[test]
fn the_rows_of_a_grid_of_gpus_are_tensor_parallel() {
    let grid = |kind| model_of(patterns::tensor_parallel(kind, 6, 2, MILLISECOND, BYTES), 64);
    let (model, sets) = (grid(CommKind::Ccl), ["2-3", "1,3,5", "1-2"]);
    assert_eq!(names(&model, sets), ["a tensor-parallel group", "a data-parallel group", ""]);
    let rows = CommunicatorRows::of(&model).communicators;
    let roles =
        rows.iter().filter(|row| row.role.is_some()).map(|row| json!([row.ranks, row.role]));
    let expected = json!([
        [[0, 1], "tensor"],
        [[0, 2, 4], "data"],
        [[1, 3, 5], "data"],
        [[2, 3], "tensor"],
        [[4, 5], "tensor"]
    ]);
    assert_eq!(json!(Vec::from_iter(roles)), expected);
    // A solver's process grid looks the same.
    assert_eq!(names(&grid(CommKind::Mpi), sets), [""; 3]);
}
