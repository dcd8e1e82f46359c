//! Each of torchrun's attempts is one world, whatever its agents' counts of restarts say.

use rankscope_format::launch::Launch;
use rankscope_format::process::{RankInfo, RankSource};
use rankscope_format::rank::WorldRank;
use rankscope_rig::generated::{Process, Recording, SECOND, torchrun};

const SIZE: u32 = 4;
const MILLISECOND: u64 = SECOND / 1000;

/// Hosts have two ranks each. Its id is its attempt, and it lives for ten seconds.
fn worker(recording: &Recording, attempt: u32, rank: u32, restarts: u32, delay: u64) -> Process {
    let launch = Launch { key: format!("torchrun job {restarts} 29500"), ..torchrun(rank, SIZE) };
    let start = u64::from(attempt) * 10_500 * MILLISECOND + delay * MILLISECOND;
    let mut process =
        recording.process(&format!("node{}", rank / 2), 10 * attempt + rank, start, launch);
    let name = process.name("scale");
    process.kernel(name, start, 10 * SECOND);
    process
}

fn communicate_and_die(mut process: Process, rank: u32) {
    process.writer.rank_info =
        RankInfo { source: RankSource::Ccl, rank: WorldRank(rank), size: SIZE, closed: false };
    process.kill();
}

/// Ten times the attempt plus the rank, for each rank of each world.
fn worlds(recording: &Recording) -> Vec<Vec<u32>> {
    let worlds = rankscope_trace::Recording::open(recording.path()).unwrap().worlds;
    worlds.iter().map(|world| world.ranks.iter().map(|rank| rank.identity.pid).collect()).collect()
}

#[test]
fn the_counts_neither_split_an_attempt_nor_join_two() {
    let recording = Recording::new();
    // An agent counts only the failures of its own workers.
    for (attempt, restarts) in (0..).zip([[0, 0], [1, 0], [1, 1]]) {
        for rank in 0..SIZE {
            let delay = u64::from((rank + attempt) % SIZE) * 20;
            let process = worker(&recording, attempt, rank, restarts[rank as usize / 2], delay);
            communicate_and_die(process, rank);
        }
    }
    assert_eq!(worlds(&recording), [[0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]]);
}

#[test]
fn a_rank_that_an_attempt_lacks_is_not_taken_from_the_next() {
    let recording = Recording::new();
    (0..3).for_each(|rank| communicate_and_die(worker(&recording, 0, rank, 0, 0), rank));
    for rank in 0..SIZE {
        let delay = u64::from(SIZE - rank);
        communicate_and_die(worker(&recording, 1, rank, u32::from(rank < 2), delay), rank);
    }
    assert_eq!(worlds(&recording), [&[0, 1, 2][..], &[10, 11, 12, 13]]);
}

#[test]
fn an_attempt_that_failed_before_it_communicated_is_a_world_too() {
    let recording = Recording::new();
    for rank in 0..SIZE {
        worker(&recording, 0, rank, 0, 0).kill();
        communicate_and_die(worker(&recording, 1, rank, u32::from(rank < 2), 0), rank);
    }
    assert_eq!(worlds(&recording), [[0, 1, 2, 3], [10, 11, 12, 13]]);
}
