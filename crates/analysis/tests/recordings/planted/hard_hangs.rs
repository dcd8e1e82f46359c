//! One divergence, lost message or held lock in a random program is traced to its rank and its line.

use fastrand::Rng;
use rankscope_analysis::hang::{
    Caller, Diagnosis, Divergence, DivergencePoint, Explanation, Fact, Verdict,
};
use rankscope_format::definition::CodeLocation;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_model::Snapshot;
use rankscope_simulator::{
    Action, Collective, CommKind, Job, Message, Program, Shape, Target, patterns,
};
use tempfile::TempDir;

use super::cases::{Case, WORK};

const SUM: Action =
    Action::Collective(Collective { comm: Program::WORLD, shape: Shape::AllReduce, bytes: 8 });
const PLANTED_LINE: u32 = 99;

struct Outcome {
    name: String,
    snapshot: Snapshot,
    diagnosis: Diagnosis,
    folder: TempDir,
}

impl Outcome {
    fn of(case: &Case) -> Self {
        let folder = TempDir::new().unwrap();
        case.job.record(folder.path()).unwrap();
        let snapshot = Snapshot::open(folder.path(), None).unwrap();
        let name = format!("seed {}, {}", case.job.seed, case.name);
        Self { name, diagnosis: Diagnosis::of(&snapshot), snapshot, folder }
    }

    fn culprits(&self) -> Vec<u32> {
        self.diagnosis.culprits.iter().map(|rank| rank.0).collect()
    }

    /// The rank, and the line of its main function.
    fn source(&self, caller: Caller) -> (u32, u32) {
        let definitions =
            &self.snapshot.rank(caller.rank).unwrap().state.summary.ledger.definitions;
        let outermost = definitions.stack(caller.path).filter_map(|(_, it)| it.location()).last();
        match outermost.unwrap_or(&definitions.sites[&caller.site]) {
            CodeLocation::Source { line, .. } => (caller.rank.0, *line),
            other => panic!("{other:?}"),
        }
    }

    fn divergence(&self) -> Option<&Divergence> {
        let among_facts = self.diagnosis.facts.iter().find_map(|fact| match fact {
            Fact::Divergence(found) => Some(found),
            _ => None,
        });
        match &self.diagnosis.explanation {
            Explanation::Divergence(found) => Some(found),
            _ => among_facts,
        }
    }

    fn warnings(&self) -> Vec<String> {
        serde_json::from_value(crate::report_of(self.folder.path())["warnings"].take()).unwrap()
    }
}

/// All-reduces of one size from a few lines, with or without a halo exchange. At one of them, rank 0 or
/// all odd ranks may have a line of their own.
fn solver(seed: u64) -> Case {
    let mut case = Case::new(seed, |size, random| {
        let (lines, has_halo, roles) = (random.u32(1..=4), random.bool(), random.u32(..3));
        let repeats = Vec::from_iter((0..lines).map(|_| random.u32(1..=5)));
        let mut program = match has_halo {
            true => patterns::halo(&[size], WORK, 256, patterns::Exchange::Waitall),
            false => Program::new(size),
        };
        for rank in 0..size {
            for (line, &times) in (50..).zip(&repeats) {
                (0..times).for_each(|_| program.push(rank, line, SUM));
            }
            let has_own = [false, rank == 0, rank % 2 == 1][roles as usize];
            program.push(rank, if has_own { 61 } else { 60 }, SUM);
        }
        (format!("sums {repeats:?}, halo {has_halo}, roles {roles}"), program)
    });
    (case.job.rounds, case.job.recorder.wraps_collectives) = (300, seed.is_multiple_of(2));
    case
}

/// The places of a rank's all-reduces.
fn sums(job: &Job, rank: u32) -> Vec<usize> {
    let statements = job.program.statements(rank).into_iter().enumerate();
    statements
        .filter(|(_, (_, action))| matches!(action, Action::Collective(_)))
        .map(|it| it.0)
        .collect()
}

/// Returns the rank, and the number of its extra collective.
fn plant_extra_sum(case: &mut Case, rounds: std::ops::Range<u64>) -> (u32, u64) {
    let (rank, round) = (case.random.u32(..case.job.program.size()), case.random.u64(rounds));
    let places = sums(&case.job, rank);
    let nth = case.random.usize(..places.len());
    case.job.program.insert_once(rank, places[nth], round, PLANTED_LINE, SUM);
    (rank, round * places.len() as u64 + nth as u64)
}

#[test]
fn an_extra_collective_is_found_however_long_ago() {
    for seed in 0..150 {
        let mut case = solver(seed);
        let (rank, number) = plant_extra_sum(&mut case, 0..300);
        let outcome = Outcome::of(&case);
        let (name, found) = (&outcome.name, outcome.divergence());
        let found = found.unwrap_or_else(|| panic!("{name}"));
        assert_eq!(
            (outcome.diagnosis.verdict, outcome.culprits()),
            (Verdict::Mismatch, vec![rank]),
            "{name}"
        );
        assert_eq!((found.point, found.behind), (DivergencePoint::At(number), Some(1)), "{name}");
        let call = found.minority.call.as_ref().unwrap();
        assert_eq!(outcome.source(call.caller), (rank, PLANTED_LINE), "{name}");
        assert!(
            (50..=61).contains(&outcome.source(found.majority.call.as_ref().unwrap().caller).1)
        );
    }
}

/// Rank `r` makes the all-reduce of round `5 r` from a line of its own. In round 12, one rank first waits
/// for a message that never comes.
#[test]
fn ranks_that_take_turns_at_another_line_have_not_diverged() {
    for (size, stuck) in (2..8).flat_map(|size| (0..size).map(move |stuck| (size, stuck))) {
        let mut program = Program::new(size);
        for rank in 0..size {
            program.push(rank, 50, SUM);
            program.skip_once(rank, 0, 5 * u64::from(rank));
            program.insert_once(rank, 0, 5 * u64::from(rank), 51, SUM);
        }
        let peer = CommRank((stuck as i32 + 1) % size as i32);
        let message = Message { comm: Program::WORLD, peer, tag: 0, bytes: 8 };
        program.insert_once(stuck, 0, 12, PLANTED_LINE, Action::Recv(message));
        let name = format!("rank {stuck} of {size}");
        let outcome = Outcome::of(&Case::new(0, |_, _| (name.clone(), program)));
        assert_eq!(outcome.diagnosis.verdict, Verdict::Deadlock, "{name}");
        assert!(outcome.culprits().contains(&stuck), "{name}");
        assert!(outcome.divergence().is_none(), "{name}");
    }
}

/// The extra all-reduce meets the others' usual one, as it would if it were meant for that. Only its
/// rank's neighbours then miss a message, and the rest go on to the next all-reduce.
#[test]
fn an_extra_collective_is_found_in_a_loop_with_only_one() {
    for (size, rank) in (3..9).flat_map(|size| (0..size).map(move |rank| (size, rank))) {
        let mut program = patterns::halo(&[size], WORK, 256, patterns::Exchange::Waitall);
        (0..size).for_each(|rank| program.push(rank, 50, SUM));
        program.insert_once(rank, program.statements(rank).len() - 1, 12, PLANTED_LINE, SUM);
        let name = format!("rank {rank} of {size}");
        let outcome = Outcome::of(&Case::new(0, |_, _| (name.clone(), program)));
        let verdict = (outcome.diagnosis.verdict, outcome.culprits());
        assert_eq!(verdict, (Verdict::Mismatch, vec![rank]), "{name}");
        let found = outcome.divergence().unwrap();
        let calls = [&found.minority, &found.majority].map(|it| it.call.as_ref().unwrap());
        assert_eq!(calls.map(|it| outcome.source(it.caller).1), [PLANTED_LINE, 50], "{name}");
        assert!(found.may_be_by_design, "{name}");
    }
}

/// Rank 0 makes one all-reduce from a line of its own. Long after, another rank leaves the loop early,
/// or waits for a message that never comes.
#[test]
fn one_call_from_another_line_does_not_explain_a_later_hang() {
    let message = patterns::message(0, 0, 8);
    for leaves in [true, false] {
        let mut program = Program::new(4);
        (0..4).for_each(|rank| program.push(rank, 50, SUM));
        program.skip_once(0, 0, 12);
        program.insert_once(0, 0, 12, 51, SUM);
        match leaves {
            true => program.skip_once(3, 0, 99),
            false => program.insert_once(3, 0, 99, PLANTED_LINE, Action::Recv(message)),
        }
        let outcome = Outcome::of(&Case::new(0, |_, _| (String::new(), program)));
        assert!(outcome.culprits().contains(&3), "{leaves}");
        assert!(outcome.divergence().is_none(), "{leaves}");
    }
}

#[test]
fn a_skipped_collective_is_found() {
    for seed in 0..150 {
        let mut case = solver(seed);
        let (rank, round) = (case.random.u32(..case.job.program.size()), case.random.u64(1..299));
        let places = sums(&case.job, rank);
        let place = places[case.random.usize(..places.len() - 1)];
        let line = case.job.program.statements(rank)[place].0;
        case.job.program.skip_once(rank, place, round);
        let outcome = Outcome::of(&case);
        let (name, found) = (&outcome.name, outcome.divergence());
        let found = found.unwrap_or_else(|| panic!("{name}"));
        assert_eq!((outcome.culprits(), found.behind), (vec![rank], Some(-1)), "{name}");
        assert_eq!(outcome.source(found.majority.call.as_ref().unwrap().caller).1, line, "{name}");
    }
}

#[test]
fn a_trimmed_log_gives_the_point_or_says_that_it_is_gone() {
    let (mut exact, mut gone) = (0, 0);
    for seed in (0..120).filter(|&seed| solver(seed).name.contains("halo false")) {
        let mut case = solver(seed);
        let (rank, number) = match seed % 3 {
            0 => plant_extra_sum(&mut case, 0..300),
            // From a line that all ranks use, so that no sum remembers its number.
            _ => {
                let rank = case.random.u32(..case.job.program.size());
                let usual =
                    case.job.program.statements(rank).iter().filter(|it| it.0 == 50).count();
                case.job.program.insert_once(rank, 0, 0, 50, SUM);
                (rank, usual as u64)
            }
        };
        let outcome = Outcome::of(&case.trimmed());
        let (name, found) = (&outcome.name, outcome.divergence());
        let found = found.unwrap_or_else(|| panic!("{name}"));
        assert_eq!(outcome.culprits(), [rank], "{name}");
        match found.point {
            DivergencePoint::At(point) => exact += usize::from(point == number),
            DivergencePoint::Before(start) => gone += usize::from(number < start),
        }
        let is_right = found.point == DivergencePoint::At(number)
            || matches!(found.point, DivergencePoint::Before(start) if number < start && seed % 3 != 0);
        assert!(is_right, "{name}: {:?}, and really {number}", found.point);
    }
    assert!(exact > 10 && gone > 10, "{exact} and {gone}");
}

#[test]
fn ranks_with_lines_of_their_own_have_not_diverged() {
    for seed in 0..150 {
        let mut case = solver(seed);
        let size = case.job.program.size();
        // Each rank in turn makes one all-reduce from another line.
        for (rank, owner) in (0..size)
            .flat_map(|rank| (0..size).map(move |owner| (rank, owner)))
            .filter(|_| seed % 3 == 0)
        {
            case.job.program.push(rank, if rank == owner { 71 } else { 70 }, SUM);
        }
        // Rank 0 makes the very first from a line of its own, as in a master's set-up.
        if seed % 4 == 1 {
            let first = sums(&case.job, 0)[0];
            case.job.program.skip_once(0, first, 0);
            case.job.program.insert_once(0, first, 0, 72, SUM);
        }
        case.job.rounds = 40;
        let (rank, round) = (case.random.u32(..size), case.random.u64(1..40));
        let peer = CommRank(((rank + 1) % size) as i32);
        let never_sent = Action::Recv(Message { comm: Program::WORLD, peer, tag: 99, bytes: 8 });
        let place = case.random.choice(sums(&case.job, rank)).unwrap();
        case.job.program.insert_once(rank, place, round, PLANTED_LINE, never_sent);
        let outcome = Outcome::of(&if seed % 5 == 0 { case.trimmed() } else { case });
        let name = &outcome.name;
        assert_eq!(outcome.diagnosis.verdict, Verdict::Deadlock, "{name}");
        assert!(outcome.culprits().contains(&rank) && outcome.culprits().len() == 2, "{name}");
        assert!(outcome.divergence().is_none(), "{name}");
    }
}

#[test]
fn a_message_with_the_wrong_tag_is_traced_to_its_send() {
    let mut planted = 0;
    for seed in 0..200 {
        let mut case = Case::mpi(seed);
        case.job.rounds = 12;
        let (rank, round) = (case.random.u32(..case.job.program.size()), case.random.u64(..12));
        let misaddressed = |(place, (line, action))| {
            let wrong = |out: Message| Message { tag: 999, ..out };
            let (action, out) = match action {
                Action::Send(out) => (Action::Send(wrong(out)), out),
                Action::Isend(out) => (Action::Isend(wrong(out)), out),
                Action::Sendrecv(out, back) => (Action::Sendrecv(wrong(out), back), out),
                _ => return None,
            };
            Some((place, line, action, out.peer.0 as u32))
        };
        let sends = Vec::from_iter(
            case.job.program.statements(rank).into_iter().enumerate().filter_map(misaddressed),
        );
        let Some((place, line, action, receiver)) = case.random.choice(sends) else { continue };
        case.job.program.skip_once(rank, place, round);
        case.job.program.insert_once(rank, place, round, line, action);
        planted += 1;

        let outcome = Outcome::of(&case);
        let (name, culprits) = (&outcome.name, outcome.culprits());
        assert!(
            culprits.contains(&rank) && culprits.iter().all(|it| [rank, receiver].contains(it)),
            "{name}: {culprits:?}, and really {rank}"
        );
        let Some(Fact::NearMiss(miss)) = outcome.diagnosis.facts.first() else { panic!("{name}") };
        assert_eq!((miss.to, miss.tag), (WorldRank(receiver), Some(999)), "{name}");
        assert_eq!(outcome.source(miss.send.unwrap()), (rank, line), "{name}");
    }
    assert!(planted > 100, "{planted}");
}

/// Any program, after which each rank updates a counter on one of two ranks.
fn with_counters(seed: u64) -> Case {
    let mut case = Case::mpi(seed);
    let size = case.job.program.size();
    let mut update = Program::new(size);
    let (window, owners) =
        (update.communicator(CommKind::Window, 0..size), [0; 2].map(|_| case.random.u32(..size)));
    for rank in 0..size {
        let target = Target { window, rank: owners[rank as usize % 2] };
        for (line, action) in [
            (10, Action::Lock(target)),
            (20, Action::Compute(WORK / 50)),
            (30, Action::Unlock(target)),
        ] {
            update.push(rank, line, action);
        }
        update.push(rank, 40, SUM);
    }
    (case.job.program, case.job.rounds) = (case.job.program.then(update), 12);
    case
}

#[test]
fn the_holder_of_a_lock_is_named() {
    for seed in 0..120 {
        let mut case = with_counters(seed);
        let (rank, round) = (case.random.u32(..case.job.program.size()), case.random.u64(..11));
        let statements = case.job.program.statements(rank);
        let (lock, unlock) = (statements.len() - 4, statements.len() - 2);
        case.job.program.skip_once(rank, unlock, round);
        // It must not wait for its own lock in the next round.
        case.job.program.skip_once(rank, lock, round + 1);
        case.job.rounds = round + 2;
        case.job.program.insert_once(rank, lock, round + 1, PLANTED_LINE, SUM);

        let outcome = Outcome::of(&case);
        let name = &outcome.name;
        assert_eq!(
            (outcome.diagnosis.verdict, outcome.culprits()),
            (Verdict::Deadlock, vec![rank]),
            "{name}"
        );
        let held = outcome.diagnosis.facts.iter().find_map(|fact| match fact {
            Fact::Lock(.., held) => Some(outcome.source(held.holder)),
            _ => None,
        });
        assert_eq!(held, Some((rank, statements[lock].0)), "{name}");
    }
}

#[test]
fn healthy_programs_get_no_culprit_and_no_warning() {
    for seed in 0..90 {
        let mut case = [solver, with_counters, Case::any][seed as usize % 3](seed / 3);
        case.job.rounds = 12;
        let outcome = Outcome::of(&case);
        let Diagnosis { verdict, culprits, facts, .. } = &outcome.diagnosis;
        assert_eq!(
            (*verdict, culprits.len(), facts.len()),
            (Verdict::Finished, 0, 0),
            "{}",
            outcome.name
        );
        let mut warnings = outcome.warnings();
        warnings.retain(|it| !it.starts_with("the wait analysis left out"));
        assert_eq!(warnings, [""; 0], "{}", outcome.name);
    }
}

/// Blocking sends and receives in one order for all ranks, after which some sends are moved forward.
fn shuffled_exchanges(size: u32, random: &mut Rng) -> Program {
    let mut ranks = vec![Vec::new(); size as usize];
    for _ in 0..random.u32(4..40) {
        let (from, tag) = (random.u32(..size), random.i32(0..3));
        let to = (from + random.u32(1..size)) % size;
        let message =
            |peer| Message { comm: Program::WORLD, peer: CommRank(peer as i32), tag, bytes: 64 };
        let sender: &mut Vec<Action> = &mut ranks[from as usize];
        let forward = if random.u32(..5) == 0 { random.usize(..=sender.len()) } else { 0 };
        sender.insert(sender.len() - forward, Action::Send(message(to)));
        ranks[to as usize].push(Action::Recv(message(from)));
    }
    let mut program = Program::new(size);
    for (rank, actions) in (0..).zip(ranks) {
        for action in actions {
            program.push(rank, if matches!(action, Action::Send(_)) { 10 } else { 20 }, action);
        }
        program.push(rank, 30, Action::Compute(WORK));
    }
    program
}

#[test]
fn the_report_warns_of_just_the_programs_that_deadlock_without_buffering() {
    let mut unsafe_ones = 0;
    for seed in 0..200 {
        let mut case =
            Case::new(seed, |size, random| ("exchanges".into(), shuffled_exchanges(size, random)));
        case.job.rounds = 3;
        let mut unbuffered = case.job.clone();
        unbuffered.machine.eager_limit = 0;
        let deadlocks = unbuffered.truth().ranks.iter().any(|rank| !rank.has_finished);
        let outcome = Outcome::of(&case);
        assert_eq!(outcome.diagnosis.verdict, Verdict::Finished, "{}", outcome.name);
        let is_warned =
            outcome.warnings().iter().any(|it| it.contains("relies on MPI's buffering"));
        assert_eq!(is_warned, deadlocks, "{}", outcome.name);
        unsafe_ones += u32::from(deadlocks);
    }
    assert!((40..160).contains(&unsafe_ones), "{unsafe_ones}");
}
