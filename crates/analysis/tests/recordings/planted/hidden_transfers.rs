//! Rank 0 is late with a small message for each of the others, who meanwhile exchange large ones.

use rankscope_simulator::Action::{self, *};
use rankscope_simulator::patterns::message;
use rankscope_simulator::{Collective, CommKind, Delay, Program, Shape};

use super::cases::{Case, ROUNDS, WORK};
use super::trial::{Trial, for_seeds, without_delays};
use super::whatif::mend;

const WAYS: u64 = 5;
const IN_A_COLLECTIVE: u64 = WAYS - 1;
const LATE_NS: u64 = 2 * WORK;

/// The large messages take `share` of the time by which rank 0 is late.
fn case(seed: u64, share: f64) -> Case {
    let bytes = (share * LATE_NS as f64 * 10.0) as u64;
    let mut case = Case::new(seed, |size, _| {
        let mut program = Program::new(size);
        let others = program.communicator(CommKind::Mpi, 1..size);
        let barrier = Collective { comm: Program::WORLD, shape: Shape::Barrier, bytes: 0 };
        for rank in 0..size {
            program.push(rank, 10, Compute(WORK));
            program.push(rank, 11, Icollective(barrier));
            if rank == 0 {
                (1..size).for_each(|to| program.push(0, 20, Send(message(to, 0, 8))));
            } else {
                let exchange = exchange(seed % WAYS, rank, size, others, bytes);
                (30..).zip(exchange).for_each(|(line, it)| program.push(rank, line, it));
            }
            program.push(rank, 50, Waitall);
            program.push(rank, 60, Action::Collective(barrier));
        }
        (format!("way {} of hiding {bytes} bytes", seed % WAYS), program)
    });
    case.job.delays.push(Delay::of(0, (LATE_NS / WORK) as f64));
    case
}

/// The barrier that is open is the oldest request, and the first that `Wait` ends.
fn exchange(way: u64, rank: u32, size: u32, others: usize, bytes: u64) -> Vec<Action> {
    let [next, previous] = [rank, rank + size - 3].map(|it| 1 + it % (size - 1));
    let (receive, send) = (Irecv(message(previous, 1, bytes)), Isend(message(next, 1, bytes)));
    let (late, rounds) = (message(0, 0, 8), u64::from((size - 1).next_power_of_two().ilog2()));
    let reduce = Collective { comm: others, shape: Shape::AllReduce, bytes: bytes / rounds };
    match way {
        0 => vec![Irecv(late), receive, send],
        1 => vec![Irecv(late), receive, send, Wait, Wait, Wait, Wait],
        2 => vec![Irecv(late), receive, send, Wait, Wait, Compute(50_000), Wait, Wait],
        3 => vec![receive, send, Recv(late)],
        _ => vec![Icollective(reduce), Recv(late)],
    }
}

fn doubts_its_saving(trial: &Trial) -> [bool; 2] {
    let doubts = trial.ask(&mend(&[0])).undecided;
    [
        doubts.iter().any(|it| it.contains("large messages")),
        trial.findings("late_rank").iter().any(|it| it.tentative && it.text.contains("far less")),
    ]
}

#[test]
fn a_transfer_that_outlasts_the_wait_leaves_nothing_to_save() {
    for_seeds(3 * WAYS, |seed| {
        let case = case(seed, 1.3);
        let mut trial = case.trial();
        // A collective has no one partner, so nothing shows since when its members were moving it.
        if seed % WAYS == IN_A_COLLECTIVE {
            trial.expect(doubts_its_saving(&trial) == [true; 2], "the saving is in doubt".into());
            return trial;
        }
        trial.expect_prediction(mend(&[0]), &without_delays(&case.job, &[0]));
        trial.expect_blamed(&[]);
        trial
    });
}

#[test]
fn a_transfer_takes_as_long_as_in_the_steps_where_nothing_hid_it() {
    for_seeds(4 * WAYS, |seed| {
        let mut case = case(seed, [0.02, 0.3, 0.7, 1.3][(seed / WAYS) as usize]);
        case.job.delays[0].rounds = 2..ROUNDS;
        let mut trial = case.trial();
        trial.expect_prediction(mend(&[0]), &without_delays(&case.job, &[0]));
        trial.expect(doubts_its_saving(&trial) == [false; 2], "nothing is in doubt".into());
        trial
    });
}

#[test]
fn a_transfer_that_is_always_hidden_puts_the_saving_in_doubt_unless_it_is_too_small() {
    for_seeds(2 * WAYS, |seed| {
        let is_large = seed < WAYS;
        let mut trial = case(seed, if is_large { 0.7 } else { 0.002 }).trial();
        let doubts = doubts_its_saving(&trial);
        trial.expect(doubts == [is_large; 2], format!("the doubts are {doubts:?}"));
        trial
    });
}

#[test]
fn a_rank_whose_saving_is_in_doubt_still_raises_an_alert() {
    let mut job = case(0, 0.7).job;
    job.rounds = 40 * ROUNDS;
    let alerts = crate::alerts::trials::alerts_of(&job);
    assert_eq!(Vec::from_iter(alerts.into_iter().map(|it| it.1)), [[0]]);
}
