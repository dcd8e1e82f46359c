//! Follows simulated jobs as `run --on-slow` does.

use rankscope_analysis::Report;
use rankscope_analysis::recent::Slowdowns;
use rankscope_model::Model;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Delay, Job, MILLISECOND, Machine, Program, SECOND};
use rankscope_trace::{Part, Recording};
use std::ops::Range;
use std::time::Duration;

const RANKS: u32 = 8;

/// When each alert comes, and for which ranks. Each look sees the logs as they were at that time.
fn alerts_of(job: &Job) -> Vec<(u64, Vec<u32>)> {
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
    match seed % 3 {
        0 => patterns::all_reduce(RANKS, work, 4096),
        1 => patterns::halo(&[4, 2], work, 4096, Exchange::Waitall),
        _ => patterns::halo(&[2, 2, 2], work, 65536, Exchange::Sendrecv),
    }
}

fn noisy(seed: u64, work: u64, rounds: u64, noise: f64) -> Job {
    let machine =
        Machine { ranks_a_host: 4, noise, clock_error: MILLISECOND, ..Machine::default() };
    Job { seed, machine, ..Job::new(program(seed, work), rounds) }
}

fn slow(rank: u32, rounds: Range<u64>, extra: f64) -> Delay {
    Delay { rounds, ..Delay::of(rank, extra) }
}

#[test]
fn a_slowdown_of_5_percent_is_named_within_10_seconds_or_20_steps() {
    let trials = 60;
    let late = Vec::from_iter((100..100 + trials).filter_map(|seed| {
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

        let alerts = alerts_of(&job);
        assert!(
            alerts.len() <= 1 && alerts.iter().all(|it| it.0 > began && it.1 == [rank]),
            "{seed} {alerts:?}"
        );
        let delay = alerts.first().map(|alert| alert.0 - began);
        delay.is_none_or(|delay| delay > allowed).then_some((seed, work, delay, allowed))
    }));
    println!("{} of {trials} were late", late.len());
    assert!(late.len() as u64 <= trials / 20, "{late:?}");
}

#[test]
fn an_hour_of_noise_and_checkpoints_raises_no_alert() {
    for (seed, work, noise) in [(0, 2 * SECOND, 0.02), (1, 3 * SECOND, 0.1), (2, 2 * SECOND, 0.05)]
    {
        let mut job = noisy(seed, work, 3600 * SECOND / work, noise);
        let checkpoints = (1..12).map(|number| number * job.rounds / 12);
        job.delays.extend(checkpoints.map(|round| slow(0, round..round + 1, 10e9 / work as f64)));
        assert_eq!(alerts_of(&job), [], "seed {seed}");
    }
}

#[test]
fn each_episode_raises_one_alert() {
    let mut job = noisy(0, 100 * MILLISECOND, 2500, 0.01);
    // The second follows too soon to be another.
    job.delays = [(3, 100..400), (3, 500..700), (6, 900..1100), (3, 2000..2300)]
        .map(|(rank, rounds)| slow(rank, rounds, 0.2))
        .into();
    assert_eq!(Vec::from_iter(alerts_of(&job).into_iter().map(|it| it.1)), [[3], [6], [3]]);
}
