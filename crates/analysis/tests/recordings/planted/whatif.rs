//! Each prediction is held against the simulator's rerun of the changed job.

use rankscope_analysis::whatif::WhatIf;
use rankscope_format::rank::WorldRank;
use rankscope_model::Model;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Delay, Job, MICROSECOND};

use super::cases::{Case, WORK};
use super::trial::{for_seeds, without_delays};

pub fn mend(ranks: &[u32]) -> WhatIf {
    WhatIf { mend: ranks.iter().copied().map(WorldRank).collect(), ..WhatIf::default() }
}

#[test]
fn no_change_gives_the_measured_time() {
    for_seeds(30, |seed| {
        let case = Case::any(seed).with_slow_rank();
        let case = if seed % 5 == 0 { case.on_hosts_with_bad_clocks() } else { case };
        let mut trial = case.trial();
        trial.expect_prediction(WhatIf::default(), &case.job);
        trial
    });
}

#[test]
fn mending_one_of_two_slow_ranks_or_both() {
    for_seeds(40, |seed| {
        let mut case = Case::any(seed + 1000).with_slow_rank();
        case.job.delays[0].phase = None;
        let first = case.job.delays[0].ranks.start;
        let second = 1 + first % (case.job.program.size() - 1);
        case.job.delays.push(Delay::of(second, case.random.f64()));
        let mut trial = case.trial();
        trial.expect_prediction(
            mend(&[first, second]),
            &without_delays(&case.job, &[first, second]),
        );
        if case.job.program.size() > 4 {
            trial.expect_prediction(mend(&[first]), &without_delays(&case.job, &[first]));
        }
        trial
    });
}

#[test]
fn balancing_gives_all_the_mean() {
    for_seeds(12, |seed| {
        let mut case = Case::new(seed, |size, _| match seed % 4 {
            0 => ("all-reduce".into(), patterns::all_reduce(size, WORK, 8)),
            1 => ("halo".into(), patterns::halo(&[size], WORK, 256, Exchange::Sendrecv)),
            2 => ("pipeline".into(), patterns::pipeline(size, WORK, 256)),
            _ => ("data parallel".into(), patterns::data_parallel(size, WORK, 4096)),
        });
        let (size, extra) = (case.job.program.size(), 1.0 + case.random.f64());
        case.job.machine.noise = 0.0;
        case.job.delays.push(Delay::of(case.random.u32(..size), extra));
        let delays = vec![Delay { ranks: 0..size, ..Delay::of(0, extra / f64::from(size)) }];
        let mut trial = case.trial();
        let even = Job { delays, ..case.job };
        trial.expect_prediction(WhatIf { balance: true, ..WhatIf::default() }, &even);
        trial
    });
}

#[test]
fn another_bandwidth_and_an_ideal_network() {
    for_seeds(24, |seed| {
        let mut case = Case::new(seed, |size, _| match seed % 4 {
            0 => ("all-reduce".into(), patterns::all_reduce(size, WORK, 8 << 20)),
            1 => ("halo".into(), patterns::halo(&[size], WORK, 8 << 20, Exchange::Sendrecv)),
            2 => ("ping-pong".into(), patterns::ping_pong(size, WORK, 8 << 20)),
            _ => ("data parallel".into(), patterns::data_parallel(size, WORK, 8 << 20)),
        });
        case.job.delays.extend((seed % 3 == 0).then(|| Delay::of(1, 1.0)));
        let mut trial = case.trial();
        for factor in [0.5, 4.0] {
            let mut job = case.job.clone();
            job.machine.bytes_a_nanosecond *= factor;
            trial.expect_prediction(WhatIf { bandwidth: Some(factor), ..WhatIf::default() }, &job);
        }
        (case.job.machine.latency, case.job.machine.bytes_a_nanosecond) = (0, f64::INFINITY);
        trial.expect_prediction(WhatIf { ideal_network: true, ..WhatIf::default() }, &case.job);
        trial
    });
}

#[test]
fn more_latency_costs_only_where_nothing_hides_it() {
    for_seeds(24, |seed| {
        let mut case = Case::new(seed, |size, _| match seed % 4 {
            0 => ("halo".into(), patterns::halo(&[size], WORK, 256, Exchange::Waitall)),
            1 => ("ping-pong".into(), patterns::ping_pong(size, WORK, 256)),
            2 => ("pipeline".into(), patterns::pipeline(size, WORK, 256)),
            _ => ("master and workers".into(), patterns::master_and_workers(size, WORK, 256)),
        });
        case.job.delays.extend((seed % 3 == 0).then(|| Delay::of(1, 1.0)));
        let (mut trial, latency_ns) = (case.trial(), case.random.u64(100..2000) * MICROSECOND);
        case.job.machine.latency += latency_ns;
        trial.expect_prediction(WhatIf { latency_ns, ..WhatIf::default() }, &case.job);
        trial
    });
}

#[test]
fn what_the_recording_cannot_show_is_said() {
    let doubts = |program, question: WhatIf| {
        let folder = tempfile::TempDir::new().unwrap();
        Job::new(program, 10).record(folder.path()).unwrap();
        question.answer(&Model::open(folder.path()).unwrap()).unwrap().undecided.join("; ")
    };
    let latency = || WhatIf { latency_ns: 1000, ..WhatIf::default() };
    assert!(doubts(patterns::all_reduce(32, WORK, 1 << 20), latency()).contains("as a ring"));
    assert_eq!(doubts(patterns::all_reduce(32, WORK, 8), latency()), "");
    assert!(doubts(patterns::data_parallel(4, WORK, 8 << 20), mend(&[1])).contains("--gpu"));
    assert_eq!(doubts(patterns::data_parallel(4, WORK, 8), mend(&[1])), "");
}
