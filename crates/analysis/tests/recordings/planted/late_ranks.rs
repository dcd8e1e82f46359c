//! Who is blamed, and for how much.

use rankscope_format::rank::CommRank;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Action, Delay, Message, Program};

use super::cases::{Case, ROUNDS, WORK};
use super::trial::{POINT, Trial, for_seeds, without_delays};

fn finds_the_planted(case: Case) -> Trial {
    let mut trial = case.trial();
    trial.expect_planted(&case.job);
    trial
}

fn finds_nothing(case: Case) -> Trial {
    let mut trial = case.trial();
    trial.expect_no_findings();
    trial
}

#[test]
fn one_slow_rank() {
    for_seeds(60, |seed| finds_the_planted(Case::mpi(seed).with_slow_rank()));
}

#[test]
fn one_slow_gpu() {
    for_seeds(24, |seed| finds_the_planted(Case::gpu(seed).with_slow_rank()));
}

#[test]
fn a_slow_rank_at_each_place_in_a_pipeline() {
    const SIZE: u32 = 5;
    type Pattern = fn(u32, u64, u64) -> Program;
    let pipelines: [(&str, Pattern, u64); 4] = [
        ("eager", patterns::pipeline, 256),
        ("rendezvous", patterns::pipeline, 64 << 10),
        ("serial", patterns::serial_pipeline, 256),
        ("GPU", patterns::pipeline_parallel, 64 << 10),
    ];
    for_seeds(4 * u64::from(SIZE), |seed| {
        let ((name, pattern, bytes), rank) = (pipelines[seed as usize % 4], seed as u32 / 4);
        let name = format!("{name} pipeline; rank {rank} is slow");
        let mut case = Case::new(seed, |_, _| (name, pattern(SIZE, WORK, bytes)));
        case.job.delays.push(Delay::of(rank, 2.0));
        finds_the_planted(case)
    });
}

#[test]
fn a_slow_rank_that_others_poll_for() {
    for_seeds(4, |seed| {
        let bytes = [256, 64 << 10][seed as usize % 2];
        let program = patterns::halo(&[3, 2], WORK, bytes, Exchange::Test);
        finds_the_planted(Case::new(seed, |_, _| ("halo by Test".into(), program)).with_slow_rank())
    });
}

/// One call site ends both a step's work and the short gaps between its exchanges.
#[test]
fn a_rank_that_is_a_few_percent_slow_is_found_among_few() {
    for_seeds(16, |seed| {
        let size = 2 + seed as u32 % 4;
        let mut program = Program::new(size);
        for rank in 0..size {
            let [to, from] = [1, size - 1].map(|by| CommRank(((rank + by) % size) as i32));
            let message = |peer| Message { comm: Program::WORLD, peer, tag: 0, bytes: 256 };
            for work in [WORK].into_iter().chain([WORK / 100; 5]) {
                program.push(rank, 10, Action::Compute(work));
                program.push(rank, 20, Action::Sendrecv(message(to), message(from)));
            }
        }
        let mut case = Case::new(seed, |_, _| ("halo by Sendrecv".into(), program));
        case.job.machine.noise = 0.01;
        case.job.delays.push(Delay::of(case.random.u32(..size), 0.04 + 0.04 * case.random.f64()));
        let mut trial = case.trial();
        trial.expect_blamed(&[case.job.delays[0].ranks.start]);
        trial
    });
}

#[test]
fn two_slow_ranks() {
    for_seeds(20, |seed| {
        let mut case = Case::in_step(seed);
        case.plant(0, 0..ROUNDS);
        case.plant(2, 0..ROUNDS);
        finds_the_planted(case)
    });
}

#[test]
fn the_slow_rank_changes_partway() {
    for_seeds(20, |seed| {
        let mut case = Case::in_step(seed);
        let change = case.random.u64(ROUNDS / 4..3 * ROUNDS / 4);
        case.plant(0, 0..change);
        case.plant(0, change..ROUNDS);
        finds_the_planted(case)
    });
}

#[test]
fn a_balanced_job_has_no_findings() {
    for_seeds(60, |seed| finds_nothing(Case::any(seed)));
}

#[test]
fn a_thousand_noisy_jobs_blame_nobody() {
    for_seeds(1000, |seed| {
        let mut case = Case::any(seed);
        case.job.machine.noise = [0.02, 0.05, 0.1, 0.2][case.random.usize(..4)];
        case.job.rounds = [ROUNDS / 4, ROUNDS][case.random.usize(..2)];
        let mut trial = case.trial();
        let names_nobody = trial.report.findings.iter().all(|finding| finding.ranks.is_empty());
        trial.expect(names_nobody, "nobody is to blame".into());
        trial
    });
}

#[test]
fn ranks_that_are_slow_alike_are_one_finding() {
    for_seeds(30, |seed| {
        let mut case = Case::new(seed, |_, random| {
            let (name, program) = match seed % 3 {
                0 => ("all-reduce", patterns::all_reduce(8, WORK, 8)),
                1 => (
                    "halo",
                    patterns::halo(&[4, 2], WORK, 256 << random.u32(..9), Exchange::Waitall),
                ),
                _ => ("data parallel", patterns::data_parallel(8, WORK, 4096)),
            };
            (name.into(), program)
        });
        let slow = 0..2 + seed as u32 / 3 % 5;
        case.job
            .delays
            .push(Delay { ranks: slow.clone(), ..Delay::of(0, 0.5 + 4.0 * case.random.f64()) });
        let mut trial = case.trial();
        match &trial.report.findings.clone()[..] {
            [only] if only.kind == "late_group" && only.ranks.iter().copied().eq(slow.clone()) => {
                trial.expect_saving(only, &without_delays(&case.job, &[0]))
            }
            _ => trial.expect(false, format!("there is one finding, for ranks {slow:?}")),
        }
        trial
    });
}

#[test]
fn a_slower_rank_saves_only_as_much_as_the_next_allows() {
    for_seeds(6, |seed| {
        let program = |size, _: &mut _| ("all-reduce".into(), patterns::all_reduce(size, WORK, 8));
        let mut case = Case::new(seed, program);
        case.job.delays = vec![Delay::of(1, 2.0), Delay::of(3, 0.6 + 0.2 * seed as f64)];
        let mut trial = case.trial();
        let first = trial.report.findings[0].clone();
        trial.expect_saving(&first, &without_delays(&case.job, &first.ranks));
        let names_next =
            first.ranks == [1, 3] || first.text.contains("rank 3 would hold the job up");
        trial.expect(first.ranks.contains(&1) && names_next, "rank 3 is behind rank 1".into());
        trial
    });
}

#[test]
fn rare_stalls_are_counted_and_not_averaged() {
    for_seeds(12, |seed| {
        let program = |size, _: &mut _| ("all-reduce".into(), patterns::all_reduce(size, WORK, 8));
        let (mut case, every) = (Case::new(seed, program), 10 + seed);
        let rounds = Vec::from_iter((5..ROUNDS).step_by(every as usize));
        let stall = |&round: &u64| Delay { rounds: round..round + 1, ..Delay::of(2, 20.0) };
        case.job.delays.extend(rounds.iter().map(stall));
        let mut trial = case.trial();
        trial.expect_blamed(&[2]);
        let first = trial.report.findings[0].clone();
        trial.expect_saving(&first, &without_delays(&case.job, &[2]));
        let words = format!("{} stalls of 100 ms, every {every} steps", rounds.len());
        trial.expect(first.text.contains(&words), format!("it has {words}"));
        trial
    });
}

#[test]
fn bad_clocks_hide_no_slow_rank() {
    for_seeds(16, |seed| {
        finds_the_planted(Case::any(seed).with_slow_rank().on_hosts_with_bad_clocks())
    });
}

/// Far from the slow rank, both ends of a link wait, and only one of them for the other.
#[test]
fn a_wave_of_waiting_crosses_many_clocks() {
    for_seeds(2, |seed| {
        let program = patterns::halo(&[6, 6], WORK, 64 << 10, Exchange::Waitall);
        let mut case = Case::new(seed, |_, _| ("halo".into(), program)).on_hosts_with_bad_clocks();
        case.job.delays.push(Delay::of(7, 1.0));
        finds_the_planted(case)
    });
}

#[test]
fn bad_clocks_make_no_findings() {
    for_seeds(16, |seed| finds_nothing(Case::any(seed).on_hosts_with_bad_clocks()));
}

#[test]
fn trimmed_logs_hide_no_slow_rank() {
    for_seeds(24, |seed| {
        let case = Case::any(seed).with_slow_rank().trimmed();
        let (mut trial, rank) = (case.trial(), case.job.delays[0].ranks.start);
        trial.expect_blamed(&[rank]);
        // Between half of the run and all of it is left.
        let cost = case.job.cost_of(rank) as f64;
        for finding in trial.findings("late_rank") {
            trial.expect_near("the cost", finding.cost_ns as f64, 0.75 * cost, 0.35 * cost);
        }
        trial
    });
}

#[test]
fn trimmed_logs_make_no_findings() {
    for_seeds(24, |seed| finds_nothing(Case::any(seed).trimmed()));
}

#[test]
fn nobody_takes_the_blame_for_an_unrecorded_rank() {
    for_seeds(24, |seed| {
        let mut case = Case::any(seed).with_slow_rank();
        let rank = case.job.delays[0].ranks.start;
        case.job.recorder.unrecorded.push(rank);
        let mut trial = case.trial();
        let is_fair = trial.findings("late_rank").iter().all(|finding| finding.rank == Some(rank));
        trial.expect(is_fair, format!("only rank {rank}, which is not recorded, is late"));
        trial
    });
}

#[test]
fn a_slow_rank_that_alone_is_recorded_gives_no_all_clear() {
    for_seeds(4, |seed| {
        let program = |size, _: &mut _| ("all-reduce".into(), patterns::all_reduce(size, WORK, 8));
        let mut case = Case::new(seed, program);
        case.job.delays.push(Delay::of(0, 1.0));
        case.job.recorder.unrecorded.extend(1..case.job.program.size());
        let mut trial = case.trial();
        let is_said = trial.report.undecided == ["some ranks have no recording"];
        trial.expect(is_said, "the others may be waiting".into());
        trial
    });
}

/// Wherever the idle rank has its few microseconds, they say nothing of where its share would go.
#[test]
fn a_rank_with_all_the_work_would_save_half_by_sharing_it_with_its_idle_peer() {
    for_seeds(6, |seed| {
        let message = |peer| patterns::message(peer, 0, 8);
        let (mut program, little_work) = (Program::new(2), Action::Compute(WORK / 200));
        let (send, receive) = (Action::Send(message(1)), Action::Recv(message(0)));
        let (answer, await_answer) = (Action::Send(message(0)), Action::Recv(message(1)));
        let busy = [Action::Compute(WORK), send, Action::Compute(2 * WORK), send, await_answer];
        let mut idle = vec![receive, receive, answer];
        idle.insert(seed as usize % 3, little_work);
        (10..).zip(busy).for_each(|(line, it)| program.push(0, line, it));
        (30..).zip(idle).for_each(|(line, it)| program.push(1, line, it));

        let mut trial = Case::new(seed, |_, _| ("an idle peer".into(), program)).trial();
        let runtime = trial.truth.runtime as f64;
        let savings = Vec::from_iter(trial.report.findings.iter().map(|it| it.saving_ns));
        trial.expect_blamed(&[0]);
        trial.expect(savings.len() == 1, "there is one finding".into());
        trial.expect_near("the saving", savings[0].unwrap_or(0) as f64 / runtime, 0.5, POINT);
        trial
    });
}
