//! The findings that are not about one late rank.

use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Delay, MICROSECOND, SlowLink};

use super::cases::{Case, ROUNDS, WORK};
use super::trial::{Finding, Trial, for_seeds};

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
    for_seeds(9, |seed| {
        let exchange = [Exchange::Waitall, Exchange::Wait, Exchange::Sendrecv][seed as usize % 3];
        let mut case = halo(seed, &[4, 3], WORK, 2 << 20, exchange);
        let first = case.random.u32(..8);
        let ranks = [first, first + 4];
        case.name += &format!("; the link {ranks:?} is slow");
        case.job.machine.slow_link = Some(SlowLink { ranks, factor: 10.0 });
        case.job.machine.ranks_a_host = if seed < 6 { 1 } else { 12 };
        let mut trial = case.trial();
        expect_one(&mut trial, "slow_link", |link| ranks.map(Some).contains(&link.rank));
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
        expect_one(&mut trial, "slow_host", |finding| finding.text.contains(&host));
        let blamed = trial.findings("late_rank").into_iter().filter_map(|finding| finding.rank);
        let strangers = Vec::from_iter(blamed.filter(|rank| !(first..first + 4).contains(rank)));
        trial.expect(strangers.is_empty(), format!("{strangers:?} are on other hosts"));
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
