//! A job that a scheduler suspends as a whole gets the answer of one that runs through.

use rankscope_simulator::SECOND;

use super::cases::Case;
use super::trial::{Trial, for_seeds};

const LENGTH: u64 = 60 * SECOND;

fn suspended(case: &mut Case) -> Trial {
    // After the first heartbeat.
    case.job.rounds *= 4;
    let at = case.random.u64(SECOND + SECOND / 10..case.job.truth().runtime);
    case.job.machine.suspension = (at, LENGTH);
    let mut trial = case.trial();
    let reported = trial.report.suspended_ns as f64;
    trial.expect_near("the suspension", reported, LENGTH as f64, SECOND as f64);
    trial
}

#[test]
fn a_suspension_is_nobodys_wait_or_work() {
    for_seeds(12, |seed| {
        let mut trial = suspended(&mut Case::any(seed));
        trial.expect_no_findings();
        let all = trial.report.waits.iter().map(|it| it.useful_ns + it.waiting_ns + it.transfer_ns);
        let (longest, runtime) = (all.max().unwrap() as f64, trial.truth.runtime as f64);
        trial.expect_near("the longest rank's time", longest, runtime, 0.02 * runtime);
        trial
    });
}

#[test]
fn a_suspension_hides_no_slow_rank() {
    for_seeds(12, |seed| {
        let mut case = Case::any(seed).with_slow_rank();
        let mut trial = suspended(&mut case);
        trial.expect_planted(&case.job);
        trial
    });
}
