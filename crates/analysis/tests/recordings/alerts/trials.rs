//! Follows simulated jobs as `run --on-slow` does. The benchmark of alerts uses it too.

use rankscope_analysis::Report;
use rankscope_analysis::recent::Slowdowns;
use rankscope_format::definition::CommKind;
use rankscope_model::Model;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Delay, Job, MILLISECOND, Machine, Program, SECOND};
use rankscope_trace::{Part, Recording};
use std::ops::Range;
use std::time::Duration;

const RANKS: u32 = 8;

/// When each alert comes, and for which ranks. Each look sees the logs as they were at that time.
pub fn alerts_of(job: &Job) -> Vec<(u64, Vec<u32>)> {
    let dir = tempfile::tempdir().unwrap();
    let end = Duration::from_nanos(job.record(dir.path()).unwrap().runtime);
    let (mut slowdowns, mut alerts) = (Slowdowns::default(), Vec::new());
    let mut now = slowdowns.pause();
    while now < end {
        let mut world = Recording::open(dir.path()).unwrap().into_world(None).unwrap();
        world.narrow(Part::Between(now.saturating_sub(slowdowns.length.get()), Some(now))).unwrap();
        let ranks =
            Vec::from_iter(slowdowns.add(&Report::of(&Model::of(world))).iter().map(|it| it.0));
        alerts.extend((!ranks.is_empty()).then_some((now.as_nanos() as u64, ranks)));
        now += slowdowns.pause();
    }
    alerts
}

fn program(seed: u64, work: u64) -> Program {
    match seed % 5 {
        0 => patterns::all_reduce(RANKS, work, 4096),
        1 => patterns::halo(&[4, 2], work, 4096, Exchange::Waitall),
        3 => patterns::data_parallel(RANKS, work, 65536),
        4 => patterns::tensor_parallel(CommKind::Mpi, RANKS, 2, work, 4096),
        _ => patterns::halo(&[2, 2, 2], work, 65536, Exchange::Sendrecv),
    }
}

pub fn noisy(seed: u64, work: u64, rounds: u64, noise: f64) -> Job {
    let machine =
        Machine { ranks_a_host: 4, noise, clock_error: MILLISECOND, ..Machine::default() };
    Job { seed, machine, ..Job::new(program(seed, work), rounds) }
}

pub fn slow(rank: u32, rounds: Range<u64>, extra: f64) -> Delay {
    Delay { rounds, ..Delay::of(rank, extra) }
}

/// A rank slows a job by about 5%, with steps from 10 ms to 5 s. Returns whether it is named within 10 s or
/// 20 steps. An alert that is wrong or repeated is an error.
pub fn is_named_in_time(seed: u64) -> Result<bool, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (work, rank) = (10 * MILLISECOND * 2u64.pow(random.u32(..10)), random.u32(..RANKS));
    let allowed_rounds = (10 * SECOND / work).max(20);
    let first = random.u64(allowed_rounds..2 * allowed_rounds);
    let mut job = noisy(seed, work, first, 0.005);
    let began = job.truth().runtime;
    // The others' noise hides a part of the rank's extra work.
    job.delays.push(slow(rank, first..u64::MAX, 0.058));
    job.rounds += allowed_rounds;
    let slowed = job.truth().runtime - began;
    let slowdown = (slowed * first) as f64 / (began * allowed_rounds) as f64 - 1.0;
    assert!((0.04..0.06).contains(&slowdown), "seed {seed} is {slowdown} slower");
    let allowed = if allowed_rounds == 20 { slowed } else { 10 * SECOND };
    job.rounds += allowed_rounds / 4;

    match &alerts_of(&job)[..] {
        [] => Ok(false),
        [(time, ranks)] if *time > began && *ranks == [rank] => Ok(time - began <= allowed),
        alerts => {
            Err(format!("rank {rank} was slow from {began} on, and the alerts were {alerts:?}"))
        }
    }
}

/// Those of a job with noise, in which rank 0 writes a checkpoint for 10 s every 5 minutes.
pub fn alerts_of_a_healthy_job(seed: u64, minutes: u64) -> Vec<(u64, Vec<u32>)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let work = random.u64(500..3000) * MILLISECOND;
    let mut job = noisy(seed, work, minutes * 60 * SECOND / work, 0.02 + 0.08 * random.f64());
    let checkpoints = (1..minutes / 5).map(|number| number * 300 * SECOND / work);
    job.delays.extend(checkpoints.map(|round| slow(0, round..round + 1, 10e9 / work as f64)));
    alerts_of(&job)
}
