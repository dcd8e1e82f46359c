//! `run --on-slow`, on a few simulated jobs. The benchmark has many.

pub mod trials;

use rankscope_simulator::MILLISECOND;
use trials::{alerts_of, alerts_of_a_healthy_job, is_named_in_time, noisy, slow};

#[test]
fn a_slowdown_of_5_percent_is_named_within_10_seconds_or_20_steps() {
    for seed in 100..105 {
        assert_eq!(is_named_in_time(seed), Ok(true), "seed {seed}");
    }
}

#[test]
fn noise_and_checkpoints_raise_no_alert() {
    assert_eq!(alerts_of_a_healthy_job(1, 15), []);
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
