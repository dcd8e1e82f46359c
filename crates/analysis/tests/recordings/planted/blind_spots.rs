//! Jobs of which some was not seen: NCCL's operations have no times, or a rank has lost events.

use rankscope_format::rank::CommRank;
use rankscope_simulator::Action::{CclAllReduce, CclRecv, CclSend, Compute, Kernel, Synchronize};
use rankscope_simulator::Nccl::{self, Timed, Unreported, Untimed};
use rankscope_simulator::{Action, Collective, CommKind, Delay, Message, Program, Shape, patterns};

use super::cases::{Case, ROUNDS, WORK};
use super::trial::{Trial, for_seeds};

const REPORTS: [&[Nccl]; 4] =
    [&[Untimed], &[Unreported], &[Untimed, Unreported], &[Timed, Unreported]];

fn without_times(mut case: Case) -> Case {
    let reports = REPORTS[(case.job.seed / 4) as usize % REPORTS.len()];
    case.name += &format!("; {reports:?}");
    case.job.recorder.nccl = reports.into();
    case
}

/// `round` is given the rank, and an all-reduce among all.
fn on_gpus(size: u32, round: impl Fn(u32, Action) -> Vec<Action>) -> Program {
    let mut program = Program::new(size);
    let comm = program.communicator(CommKind::Ccl, 0..size);
    let all_reduce = CclAllReduce(Collective { comm, shape: Shape::AllReduce, bytes: 4096 });
    for rank in 0..size {
        (10..).zip(round(rank, all_reduce)).for_each(|(line, it)| program.push(rank, line, it));
    }
    program
}

impl Trial {
    fn expect_no_all_clear(&mut self) {
        self.expect(!self.report.undecided.is_empty(), "the answer is open".into());
        self.expect(self.report.efficiency.is_none(), "the efficiency is not known".into());
    }

    fn expect_tentative(&mut self, tentative: bool) {
        let holds = self.report.findings.iter().all(|finding| {
            finding.saving_ns.is_none() == tentative
                && finding.tentative == tentative
                && finding.text.contains("may have kept") == tentative
        });
        self.expect(holds, format!("tentative should be {tentative}"));
    }
}

#[test]
fn a_late_host_is_named_from_its_calls() {
    for_seeds(16, |seed| {
        let mut case = without_times(Case::new(seed, |size, _| {
            let buckets = [2, 4][seed as usize % 2];
            let round = |_, all_reduce| {
                [vec![Compute(WORK)], vec![all_reduce; buckets], vec![Synchronize]].concat()
            };
            (format!("{buckets} buckets"), on_gpus(size, round))
        }));
        case.job.delays.push(Delay::of(case.random.u32(..4), 1.0));
        let mut trial = case.trial();
        trial.expect_blamed(&[case.job.delays[0].ranks.start]);
        trial.expect_costs(&case.job);
        trial.expect_tentative(true);
        trial.expect(trial.report.efficiency.is_none(), "the efficiency is not known".into());
        trial
    });
}

#[test]
fn a_late_sender_is_named_from_its_calls() {
    for_seeds(2, |seed| {
        let message = |peer| Message { comm: 1, peer: CommRank(peer), tag: 0, bytes: 4096 };
        let round = |rank, _| match rank {
            0 => vec![Compute(WORK), CclSend(message(1)), Synchronize],
            _ => vec![Compute(WORK), CclRecv(message(0)), Synchronize],
        };
        let mut case = Case::new(seed, |_, _| ("a pair".into(), on_gpus(2, round)));
        case.job.recorder.nccl = REPORTS[seed as usize].into();
        case.job.delays.push(Delay::of(0, 1.0));
        let mut trial = case.trial();
        trial.expect_blamed(&[case.job.delays[0].ranks.start]);
        trial.expect_costs(&case.job);
        trial.expect_tentative(true);
        trial
    });
}

#[test]
fn a_clock_that_is_ahead_is_no_late_host() {
    for_seeds(12, |seed| {
        let round = |_, all_reduce| vec![Compute(WORK), all_reduce, Synchronize];
        let mut case = Case::new(seed, |size, _| ("two ranks a host".into(), on_gpus(size, round)));
        case.job.recorder.nccl = vec![Unreported];
        (case.job.machine.ranks_a_host, case.job.machine.clock_error) = (2, WORK / 4);
        case.job.delays.extend((seed % 2 == 1).then(|| Delay::of(3, 3.0)));
        let mut trial = case.trial();
        trial.expect_blamed(if seed % 2 == 1 { &[3] } else { &[] });
        trial
    });
}

/// Rank 0's host is last to every call, by more and more, and no GPU ever waits for it.
#[test]
fn a_host_that_keeps_pace_with_its_gpu_is_not_late() {
    for_seeds(16, |seed| {
        let round = |rank, all_reduce| {
            let mut round = vec![Compute(WORK / 100), Kernel(WORK), all_reduce];
            round.extend((rank == 0).then_some(Synchronize));
            round
        };
        let case = Case::new(seed, |size, _| ("one host logs".into(), on_gpus(size, round)));
        let mut trial = without_times(case).trial();
        trial.expect_blamed(&[]);
        trial
    });
}

#[test]
fn a_slow_gpu_without_times_gives_no_all_clear_and_no_firm_wrong_name() {
    for_seeds(12, |seed| {
        let case = without_times(Case::gpu(seed).with_slow_rank());
        let (mut trial, slow) = (case.trial(), Some(case.job.delays[0].ranks.start));
        trial.expect_no_all_clear();
        let late = trial.findings("late_rank");
        trial.expect(late.iter().all(|it| it.tentative || it.rank == slow), "it is unfair".into());
        trial
    });
}

#[test]
fn a_balanced_job_without_times_blames_nobody() {
    for_seeds(16, |seed| {
        let mut trial = without_times(Case::gpu(seed)).trial();
        trial.expect_blamed(&[]);
        trial.expect_no_all_clear();
        trial
    });
}

#[test]
fn one_operation_without_times_in_a_long_job_changes_nothing() {
    for_seeds(2, |seed| {
        let program = patterns::data_parallel(4, WORK, 4096);
        let mut case = Case::new(seed, |_, _| ("data parallel".into(), program)).with_slow_rank();
        case.job.recorder.nccl = vec![Timed; 1000];
        case.job.recorder.nccl[10] = [Untimed, Unreported][seed as usize];
        let mut trial = case.trial();
        trial.expect_planted(&case.job);
        trial.expect_tentative(false);
        trial.expect(trial.report.efficiency.is_some(), "the efficiency is known".into());
        trial
    });
}

/// The slow rank loses a twentieth of the run, or another does.
#[test]
fn matching_goes_on_after_a_gap() {
    for_seeds(24, |seed| {
        let mut case = Case::in_step(seed);
        case.plant(0, 0..ROUNDS);
        let rank = (case.job.delays[0].ranks.start + seed as u32 % 2) % case.job.program.size();
        case.job.recorder.lost = Some((rank, 10..15));
        let mut trial = case.trial();
        let slow = case.job.delays[0].ranks.start;
        trial.expect_blamed(&[slow]);
        let cost = case.job.cost_of(slow) as f64;
        for finding in trial.findings("late_rank") {
            trial.expect_near("the cost", finding.cost_ns as f64, cost, 0.5 * cost);
        }
        trial
    });
}

#[test]
fn a_rank_that_was_late_unseen_gives_no_all_clear() {
    for_seeds(2, |seed| {
        let program = patterns::all_reduce(4, WORK, 8);
        let mut case = Case::new(seed, |_, _| ("all-reduce".into(), program));
        case.job.delays.push(Delay { rounds: 10..50, ..Delay::of(2, 2.0) });
        match seed {
            0 => case.job.recorder.lost = Some((2, 10..50)),
            _ => case.job.recorder.unrecorded.push(2),
        }
        let mut trial = case.trial();
        trial.expect(!trial.report.undecided.is_empty(), "the answer is open".into());
        trial
    });
}
