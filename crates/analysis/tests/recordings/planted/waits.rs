//! The figures behind the findings.

use rankscope_simulator::{Delay, patterns};

use super::cases::{Case, WORK};
use super::trial::{Share, Trial, Waits, for_seeds};

/// Of the run's length.
const SLACK: f64 = 0.005;

fn with_or_without_a_slow_rank(case: Case) -> Trial {
    if case.job.seed % 5 < 3 { case.with_slow_rank() } else { case }.trial()
}

/// Over its host and its GPU.
fn reported(trial: &Trial, rank: u32, field: fn(&Waits) -> u64) -> f64 {
    trial.report.waits.iter().filter(|row| row.rank == rank).map(field).sum::<u64>() as f64
}

#[test]
fn each_rank_waits_as_long_as_it_really_did() {
    for_seeds(48, |seed| {
        let mut trial = with_or_without_a_slow_rank(Case::any(seed));
        let slack = SLACK * trial.truth.runtime as f64;
        for (rank, truth) in (0..).zip(trial.truth.ranks.clone()) {
            let mut compare = |name, field, truth: u64| {
                let reported = reported(&trial, rank, field);
                trial.expect_near(&format!("rank {rank}'s {name}"), reported, truth as f64, slack);
            };
            let (host, gpu) = (truth.host, truth.gpu);
            compare("waiting", |row| row.waiting_ns, host.total() + gpu.total());
            compare("late senders", |row| row.late_sender_ns, host.late_sender + gpu.late_sender);
            let late_receiver = host.late_receiver + gpu.late_receiver;
            compare("late receivers", |row| row.late_receiver_ns, late_receiver);
            compare("collectives", |row| row.collective_ns, host.collective + gpu.collective);
        }
        let sum = |field: fn(&Waits) -> u64| trial.report.waits.iter().map(field).sum::<u64>();
        let (caused, waiting) = (sum(|row| row.caused_ns), sum(|row| row.waiting_ns));
        trial.expect(caused <= waiting, format!("{caused} ns were caused, and {waiting} waited"));
        trial
    });
}

#[test]
fn the_efficiencies_are_those_of_pop() {
    for_seeds(32, |seed| {
        let mut trial = with_or_without_a_slow_rank(Case::mpi(seed));
        let runtime = trial.truth.runtime as f64;
        let useful = Vec::from_iter(trial.truth.ranks.iter().map(|rank| rank.useful as f64));
        for (rank, &useful) in (0..).zip(&useful) {
            let own = reported(&trial, rank, |row| row.useful_ns);
            let all =
                reported(&trial, rank, |row| row.useful_ns + row.transfer_ns + row.waiting_ns);
            trial.expect_near(&format!("rank {rank}'s useful time"), own, useful, SLACK * runtime);
            trial.expect_near(&format!("rank {rank}'s time"), all, runtime, SLACK * runtime);
        }

        let mean = useful.iter().sum::<f64>() / useful.len() as f64;
        let most = useful.into_iter().fold(0.0, f64::max);
        let efficiency = trial.report.efficiency.expect("there is no efficiency");
        trial.expect_near("load balance", efficiency.load_balance, mean / most, SLACK);
        trial.expect_near("communication", efficiency.communication, most / runtime, SLACK);
        trial.expect_near("parallel efficiency", efficiency.parallel, mean / runtime, SLACK);
        trial
    });
}

fn time_of(shares: &[Share], rank: u32) -> f64 {
    shares.iter().filter(|share| share.rank == rank).map(|share| share.time_ns as f64).sum()
}

#[test]
fn the_critical_path_runs_through_the_work_that_others_wait_for() {
    const SIZE: u32 = 4;
    const SLOW: u32 = 2;
    for_seeds(4, |seed| {
        let mostly_slow = [0.0, 0.0, 1.0, 0.0];
        let (name, program, shares) = match seed {
            0 => ("all-reduce", patterns::all_reduce(SIZE, WORK, 8), mostly_slow),
            1 => ("pipeline", patterns::pipeline(SIZE, WORK, 64 << 10), mostly_slow),
            2 => ("data parallel", patterns::data_parallel(SIZE, WORK, 8), mostly_slow),
            _ => ("serial", patterns::serial_pipeline(SIZE, WORK, 8), [0.2, 0.2, 0.4, 0.2]),
        };
        let mut case = Case::new(seed, |_, _| (name.into(), program));
        case.job.delays.push(Delay::of(SLOW, 1.0));
        let mut trial = case.trial();

        let runtime = trial.truth.runtime as f64;
        let path = trial.report.critical_path.take().expect("there is no critical path");
        trial.expect_near("the path's length", path.length_ns as f64, runtime, 0.02 * runtime);
        for (rank, share) in (0..).zip(shares) {
            for (name, rows) in [("time", &path.ranks), ("sites", &path.sites)] {
                let what = format!("rank {rank}'s {name} on the path");
                trial.expect_near(&what, time_of(rows, rank), share * runtime, 0.02 * runtime);
            }
        }
        trial
    });
}
