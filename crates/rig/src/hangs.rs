//! Jobs that are stuck, or seem to be. The analysis is tested for its verdict on each, and the
//! command for its words.

use rankscope_format::event::CommId;
use rankscope_format::rank::CommRank;

use crate::generated::SECOND;
use crate::scenario::{Process, Scenario, WORLD};

const SUM: &str = "ncclAllReduce";
pub const LONG: u64 = 94 * SECOND;

/// A communicator of all ranks, after three healthy steps.
pub fn warm_up(process: &mut Process) -> CommId {
    let comm = process.join(1);
    (0..3).for_each(|_| process.complete(SUM, comm));
    comm
}

pub fn absent_rank_among_64() -> Scenario {
    Scenario::of(64, LONG, |process| {
        let (all, rank) = (warm_up(process), process.rank);
        let few = process.join_as(2 + rank / 8, rank % 8, 8);
        if rank != 37 {
            process.start(SUM, if rank / 8 == 4 { few } else { all });
        }
        // What is open must survive a checkpoint.
        process.checkpoint();
    })
}

pub fn hosts_that_run_ahead() -> Scenario {
    Scenario::of(3, LONG, |process| {
        let comm = warm_up(process);
        if process.rank != 1 {
            process.start(SUM, comm);
            (0..50).for_each(|_| _ = process.enqueue(SUM, comm));
            process.enter(SUM, comm);
        }
    })
}

pub fn communicators_in_opposite_order() -> Scenario {
    Scenario::of(2, LONG, |process| {
        let mut comms = [process.join_as(1, process.rank, 2), process.join_as(2, process.rank, 2)];
        comms.rotate_left(process.rank as usize);
        process.start(SUM, comms[0]);
        process.enqueue(SUM, comms[1]);
    })
}

pub fn cycle_through_mpi_and_nccl() -> Scenario {
    Scenario::of(3, LONG, |process| {
        process.mpi_world();
        let comm = warm_up(process);
        process.peer = CommRank(0);
        match process.rank {
            1 => process.enter("MPI_Recv", WORLD),
            _ => _ = process.start(SUM, comm),
        }
    })
}

pub fn operation_held_back() -> Scenario {
    Scenario::of(3, LONG, |process| {
        let comm = warm_up(process);
        _ = if process.rank == 2 { process.enqueue(SUM, comm) } else { process.start(SUM, comm) };
    })
}

pub fn wrong_size_long_ago() -> Scenario {
    Scenario::of(3, LONG, |process| {
        let comm = warm_up(process);
        if process.rank == 1 {
            process.bytes = 64;
            process.complete(SUM, comm);
            process.bytes = 4096;
            (0..20).for_each(|_| process.complete(SUM, comm));
        }
        process.start(SUM, comm);
        (0..50).for_each(|_| _ = process.enqueue(SUM, comm));
    })
}

pub fn wrong_size_while_connecting() -> Scenario {
    Scenario::of(3, LONG, |process| {
        let comm = warm_up(process);
        if process.rank == 2 {
            process.bytes = 64;
            return process.enter(SUM, comm);
        }
        process.start(SUM, comm);
        for _ in 0..50 {
            process.bytes += 4;
            process.enqueue(SUM, comm);
        }
    })
}

pub fn two_sizes_in(name: &str) -> Scenario {
    Scenario::of(2, LONG, move |process| {
        process.mpi_world();
        process.bytes += u64::from(process.rank);
        process.enter(name, WORLD);
    })
}

pub fn mismatch_that_did_not_hang() -> Scenario {
    let scenario = Scenario::empty();
    for rank in 0..2 {
        let mut process = scenario.process(rank, 2);
        process.bytes <<= rank;
        process.run(|process| _ = warm_up(process)).exit(0);
    }
    scenario
}

pub fn operation_that_peers_completed() -> Scenario {
    Scenario::of(3, LONG, |process| {
        let comm = warm_up(process);
        if process.rank != 2 {
            process.complete(SUM, comm);
        }
        process.start(SUM, comm);
    })
}

/// A leaf of NCCL's tree reports an all-reduce's end once it has sent its part.
pub fn early_end_of(function: &'static str) -> Scenario {
    Scenario::of(3, LONG, move |process| {
        let comm = warm_up(process);
        process.peer = CommRank(1);
        if process.rank == 1 {
            process.complete(function, comm);
        }
    })
}

pub fn pipeline_without_first_stage() -> Scenario {
    Scenario::of(4, LONG, |process| {
        let comm = warm_up(process);
        process.peer = CommRank(process.rank as i32 - 1);
        if process.rank > 0 {
            process.start("ncclRecv", comm);
        }
    })
}

pub fn group_that_connects() -> Scenario {
    Scenario::of(3, LONG, |process| {
        let comm = warm_up(process);
        if process.rank != 2 {
            process.call("ncclGroupStart", CommId::NONE);
            for (name, step) in [("ncclSend", 1), ("ncclRecv", 2)] {
                process.peer = CommRank((process.rank as i32 + step) % 3);
                process.call(name, comm);
            }
            process.enter("ncclGroupEnd", CommId::NONE);
        }
    })
}

pub fn absent_from_init() -> Scenario {
    let scenario = Scenario::empty();
    for rank in [0, 1, 3] {
        let part = |process: &mut Process| {
            let comm = process.join(1);
            process.enter("ncclCommInitRank", comm);
        };
        scenario.process(rank, 4).run(part).kill_after(LONG);
    }
    scenario
}

pub fn forgotten_gpu() -> Scenario {
    Scenario::of(2, LONG, |process| {
        let comms = [0, 1].map(|gpu| process.join_as(1, 2 * process.rank + gpu, 4));
        comms.iter().for_each(|&comm| process.complete(SUM, comm));
        comms[..2 - process.rank as usize].iter().for_each(|&comm| _ = process.start(SUM, comm));
    })
}

pub fn early_exit(status: i32) -> Scenario {
    let scenario = Scenario::empty();
    scenario.process(0, 2).run(|process| _ = warm_up(process)).exit(status);
    let part = |process: &mut Process| {
        let comm = warm_up(process);
        process.start(SUM, comm);
    };
    scenario.process(1, 2).run(part).kill_after(LONG);
    scenario
}

pub fn standstill(quiet: u64) -> Scenario {
    Scenario::of(2, quiet, |process| {
        let comm = warm_up(process);
        (0..process.rank).for_each(|_| _ = process.start(SUM, comm));
    })
}

pub fn lost_call() -> Scenario {
    Scenario::of(3, LONG, |process| {
        process.mpi_world();
        match process.rank {
            0 => process.lose("MPI_Barrier"),
            _ => process.call("MPI_Barrier", WORLD),
        }
        if process.rank != 2 {
            process.enter("MPI_Allreduce", WORLD);
        }
    })
}

/// As a shell gives it for SIGABRT.
pub const ABORTED: i32 = 134;

/// As PyTorch does it: on a thread of its own, in a group.
fn abort(process: &mut Process, comm: CommId) {
    process.on_other_thread(|process| {
        process.call("ncclGroupStart", CommId::NONE);
        process.call("ncclCommAbort", comm);
        process.call("ncclGroupEnd", CommId::NONE);
    });
}

/// Starts a collective, which only the abort ends.
fn wait_and_abort(process: &mut Process, seconds: u64) {
    let comm = warm_up(process);
    let operation = process.start(SUM, comm);
    process.run_for(seconds * SECOND);
    abort(process, comm);
    process.finish(operation);
    process.checkpoint();
}

pub fn ended_by_watchdog(status: i32) -> Scenario {
    let scenario = Scenario::empty();
    for rank in [0, 2] {
        scenario.process(rank, 3).run(|process| wait_and_abort(process, 10)).exit(status);
    }
    scenario.process(1, 3).run(|process| _ = warm_up(process)).kill_after(11 * SECOND);
    scenario
}

pub fn arrival_after_abort() -> Scenario {
    let scenario = Scenario::empty();
    scenario.process_on_host(0, 0, 2).run(|process| wait_and_abort(process, 10)).exit(ABORTED);
    let come_late = |process: &mut Process| {
        let comm = warm_up(process);
        process.run_for(11 * SECOND);
        process.start(SUM, comm);
    };
    scenario.process_on_host(0, 1, 2).run(come_late).kill_after(SECOND);
    scenario
}

pub fn timeout_without_abort() -> Scenario {
    let scenario = Scenario::empty();
    let wait = |process: &mut Process| {
        let comm = warm_up(process);
        process.start(SUM, comm);
        process.run_for(10 * SECOND);
    };
    scenario.process(0, 2).run(wait).exit(ABORTED);
    scenario.process(1, 2).run(|process| _ = warm_up(process)).kill_after(11 * SECOND);
    scenario
}

pub fn exit_with_0_on_signal() -> Scenario {
    let scenario = Scenario::empty();
    for rank in 0..2 {
        let wait = |process: &mut Process| {
            let comm = warm_up(process);
            (0..process.rank).for_each(|_| _ = process.start(SUM, comm));
            process.run_for(41 * SECOND);
        };
        scenario.process_on_host(0, rank, 2).run(wait).exit(0);
    }
    scenario.interrupt(40 * SECOND);
    scenario
}

pub fn recovery() -> Scenario {
    Scenario::of(2, 0, |process| {
        match process.rank {
            0 => wait_and_abort(process, 10),
            _ => _ = warm_up(process),
        }
        let comm = process.join(2);
        process.call("ncclCommInitRank", comm);
        process.complete(SUM, comm);
    })
}

pub fn aborts_after_an_exit() -> Scenario {
    let scenario = Scenario::empty();
    for rank in [0, 1] {
        scenario.process(rank, 3).run(|process| wait_and_abort(process, 0)).exit(ABORTED);
    }
    scenario.process(2, 3).run(|process| _ = warm_up(process)).exit(0);
    scenario
}

/// Rank 1 does nothing for 12 s, and fails.
pub fn late_failure(does_rank_0_wait: bool) -> Scenario {
    let scenario = Scenario::empty();
    let fail = |process: &mut Process| {
        let comm = warm_up(process);
        process.run_for(12 * SECOND);
        abort(process, comm);
    };
    scenario.process(1, 2).run(fail).exit(1);
    let other = |process: &mut Process| {
        let comm = warm_up(process);
        if does_rank_0_wait {
            process.start(SUM, comm);
        }
    };
    scenario.process(0, 2).run(other).kill_after(13 * SECOND);
    scenario
}

pub fn failure_after_finalize() -> Scenario {
    let scenario = Scenario::empty();
    for (rank, status) in [(0, 0), (1, 3)] {
        let finalize = |process: &mut Process| {
            process.mpi_world();
            process.call("MPI_Finalize", WORLD);
            process.close();
        };
        scenario.process(rank, 2).run(finalize).exit(status);
    }
    scenario
}

pub fn kill_after_finalize() -> Scenario {
    const KILLED: i32 = 137;
    let scenario = Scenario::empty();
    for (rank, status) in [(0, 0), (1, KILLED), (2, 0)] {
        let finalize = |process: &mut Process| {
            process.mpi_world();
            process.call("MPI_Finalize", WORLD);
            process.close();
        };
        scenario.process_on_host(0, rank, 3).run(finalize).exit(status);
    }
    scenario
}

pub fn suspension(afterwards: u64) -> Scenario {
    Scenario::of(2, afterwards, |process| {
        let comm = warm_up(process);
        (0..process.rank).for_each(|_| _ = process.start(SUM, comm));
        process.run_for(10 * SECOND);
        process.be_suspended(LONG);
        process.checkpoint();
    })
}

pub fn unreported_calls() -> Scenario {
    Scenario::of(3, LONG, |process| {
        let comm = warm_up(process);
        (0..if process.rank == 1 { 4 } else { 5 }).for_each(|_| process.call(SUM, comm));
    })
}

pub fn untimed_operations(most: u32) -> Scenario {
    Scenario::of(3, LONG, move |process| {
        let comm = process.join(1);
        process.is_timed = false;
        (0..if process.rank == 0 { 5 } else { most }).for_each(|_| _ = process.enqueue(SUM, comm));
    })
}

pub fn graph_replays(is_timed: bool, behind: u32, quiet: u64) -> Scenario {
    Scenario::of(3, quiet, move |process| {
        let comm = process.join(1);
        process.is_timed = is_timed;
        let graph = process.capture(SUM, comm);
        for _ in 0..if process.rank == 1 { 60 - behind } else { 60 } {
            process.run_for(SECOND);
            process.launch(SUM, comm, graph);
        }
        process.checkpoint();
    })
}

pub fn busy_receivers(init: &str, cores: u64, uses_nccl: bool) -> Scenario {
    Scenario::of(2, 0, move |process| {
        process.mpi_world();
        process.call(init, CommId::NONE);
        if uses_nccl {
            warm_up(process);
        }
        process.peer = CommRank(1 - process.rank as i32);
        process.enter("MPI_Recv", WORLD);
        process.compute_for(40, cores);
    })
}
