//! The findings that are not about one late rank.

use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Delay, Job, MICROSECOND, SlowLink};

use super::cases::{Case, ROUNDS, WORK};
use super::trial::{Finding, Trial, for_seeds, without_delays};

fn halo(seed: u64, sides: &[u32], work: u64, bytes: u64, exchange: Exchange) -> Case {
    let name = format!("halo {sides:?} by {exchange:?}");
    Case::new(seed, |_, _| (name, patterns::halo(sides, work, bytes, exchange)))
}

fn expect_one(trial: &mut Trial, kind: &str, fits: impl Fn(&Finding) -> bool) {
    let is_right = matches!(&trial.findings(kind)[..], [only] if fits(only));
    trial.expect(is_right, format!("there should be one fitting {kind} finding"));
}

#[test]
fn a_slow_link() {
    for_seeds(12, |seed| {
        let exchange = [Exchange::Waitall, Exchange::Wait, Exchange::Sendrecv][seed as usize % 3];
        let mut case = halo(seed, &[4, 3], WORK, 2 << 20, exchange);
        let first = case.random.u32(..8);
        let ranks = [first, first + 4];
        case.name += &format!("; the link {ranks:?} is slow");
        case.job.machine.slow_link = Some(SlowLink { ranks, factor: 10.0 });
        case.job.machine.ranks_a_host = if seed < 6 { 1 } else { 12 };
        let mut trial = case.trial();
        expect_one(&mut trial, "slow_link", |link| link.ranks == ranks);
        case.job.machine.slow_link = None;
        let first = trial.report.findings[0].clone();
        trial.expect(first.kind == "slow_link", "the link comes first".into());
        // No small message aligns the clocks here, and waits one by one pull their fit to one side.
        if exchange == Exchange::Wait && seed < 6 {
            let saving = first.saving_ns.unwrap() as f64 / trial.truth.runtime as f64;
            let is_a_floor = first.tentative && saving <= trial.true_saving(&case.job);
            trial.expect(is_a_floor, "the saving is said to be a lower bound".into());
        } else {
            trial.expect_saving(&first, &case.job);
        }
        trial.expect(seed < 6 || !first.tentative, "one clock leaves no doubt".into());
        trial.expect_blamed(&[]);
        trial
    });
}

#[test]
fn a_slow_host() {
    for_seeds(6, |seed| {
        let mut case = match seed % 3 {
            0 => halo(seed, &[4, 4], WORK, 4096, Exchange::Waitall),
            1 => Case::new(seed, |_, _| ("all-reduce".into(), patterns::all_reduce(16, WORK, 8))),
            _ => Case::new(seed, |_, _| ("on GPUs".into(), patterns::data_parallel(16, WORK, 8))),
        };
        let first = 4 * case.random.u32(..4);
        case.job.machine.ranks_a_host = 4;
        case.job.delays.push(Delay { ranks: first..first + 4, ..Delay::of(first, 0.5) });
        let host = case.job.machine.host_name(first);
        case.name += &format!("; {host} is slow");

        let mut trial = case.trial();
        expect_one(&mut trial, "late_group", |finding| finding.text.contains(&host));
        trial.expect_blamed(&Vec::from_iter(first..first + 4));
        trial
            .expect_saving(&trial.report.findings[0].clone(), &without_delays(&case.job, &[first]));
        trial
    });
}

#[test]
fn everybody_slows_down_partway() {
    for_seeds(9, |seed| {
        let mut case = Case::any(seed);
        case.job.rounds = 4 * ROUNDS;
        let rounds = case.random.u64(ROUNDS..3 * ROUNDS)..u64::MAX;
        case.job.delays.push(Delay { ranks: 0..u32::MAX, rounds, phase: None, extra: 1.0 });
        let mut trial = case.trial();
        expect_one(&mut trial, "slowdown", |_| true);
        trial.expect_blamed(&[]);
        trial
    });
}

#[test]
fn another_rank_is_slow_in_every_round() {
    for_seeds(4, |seed| {
        let program = |size, _: &mut _| ("all-reduce".into(), patterns::all_reduce(size, WORK, 8));
        let mut case = Case::new(seed, program);
        let ranks = (0..case.job.program.size()).cycle();
        let delay = |(round, rank)| Delay { rounds: round..round + 1, ..Delay::of(rank, 1.0) };
        case.job.delays.extend((0..ROUNDS).zip(ranks).map(delay));
        let mut trial = case.trial();
        expect_one(&mut trial, "shifting_imbalance", |_| true);
        trial.expect_blamed(&[]);
        trial
    });
}

#[test]
fn a_flood_of_tiny_messages() {
    for_seeds(2, |seed| {
        let exchange = [Exchange::Sendrecv, Exchange::Waitall][seed as usize];
        let mut case = halo(seed, &[3], MICROSECOND, 8, exchange);
        case.job.rounds = 30_000;
        let mut trial = case.trial();
        expect_one(&mut trial, "tiny_messages", |_| true);
        trial.expect_blamed(&[]);
        trial
    });
}

#[test]
fn ranks_poll_for_large_messages() {
    for_seeds(2, |seed| {
        let mut trial = halo(seed, &[3, 2], WORK, 32 << 20, Exchange::Test).trial();
        expect_one(&mut trial, "polling", |_| true);
        trial.expect_blamed(&[]);
        trial
    });
}

#[test]
fn ranks_that_take_turns_are_serialised_and_not_late() {
    for_seeds(14, |seed| {
        let mut case = Case::new(seed, |size, _| match seed % 7 {
            0 | 1 => ("serial pipeline".into(), patterns::serial_pipeline(size, WORK, 256)),
            2 | 3 => ("ping-pong".into(), patterns::ping_pong(size, WORK, 256)),
            4 => ("ping-pong".into(), patterns::ping_pong(2, WORK, 256)),
            5 => ("a long pipeline".into(), patterns::pipeline(64, WORK, 1 << 20)),
            _ => ("a long pipeline".into(), patterns::pipeline_parallel(64, WORK, 1 << 16)),
        });
        (case.job.machine.bytes_a_nanosecond, case.job.machine.noise) = (1000.0, 0.0);
        case.job.rounds = 4 * ROUNDS;
        let mut trial = case.trial();
        trial.expect_no_findings();
        expect_one(&mut trial, "serialised", |_| true);
        // If they all worked at once, the job would take as long as one rank's work.
        let at_once = Job { program: patterns::all_reduce(2, WORK, 0), ..case.job };
        trial.findings("serialised").iter().for_each(|it| trial.expect_saving(it, &at_once));
        trial
    });
}

#[test]
fn stalls_on_one_rank_after_another_blame_none_of_them() {
    for_seeds(12, |seed| {
        let program = |size, _: &mut _| ("all-reduce".into(), patterns::all_reduce(size, WORK, 8));
        let mut case = Case::new(seed, program);
        let (size, rounds) = (case.job.program.size(), 4 * ROUNDS);
        let healthy = Job { rounds, ..case.job.clone() };
        case.job.rounds = rounds;
        for round in (4..rounds).step_by(8) {
            let stall = Delay::of(case.random.u32(..size), 10.0);
            case.job.delays.push(Delay { rounds: round..round + 1, ..stall });
        }
        let mut trial = case.trial();
        trial.expect_blamed(&[]);
        expect_one(&mut trial, "shifting_imbalance", |it| it.text.contains("50 stalls of 50"));
        trial
            .findings("shifting_imbalance")
            .iter()
            .for_each(|it| trial.expect_saving(it, &healthy));
        trial
    });
}

#[test]
fn large_messages_are_the_networks_cost() {
    for_seeds(4, |seed| {
        let mut case = match seed % 2 {
            0 => halo(seed, &[3, 2], WORK, 32 << 20, Exchange::Waitall),
            _ => Case::new(seed, |size, _| {
                ("on GPUs".into(), patterns::data_parallel(size, WORK, 4 << 20))
            }),
        };
        let mut trial = case.trial();
        let kind = ["network", "exposed_communication"][seed as usize % 2];
        expect_one(&mut trial, kind, |it| it.ranks.is_empty());
        (case.job.machine.latency, case.job.machine.bytes_a_nanosecond) = (0, f64::INFINITY);
        trial.findings(kind).iter().for_each(|it| trial.expect_saving(it, &case.job));
        trial
    });
}

#[test]
fn waiting_for_a_slow_gpu_is_not_exposed_communication() {
    for_seeds(8, |seed| {
        let mut trial = Case::gpu(seed).with_slow_rank().trial();
        trial.expect(
            trial.findings("exposed_communication").is_empty(),
            "it is only waiting".into(),
        );
        trial
    });
}
