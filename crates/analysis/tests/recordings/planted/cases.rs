//! Random jobs, and the faults that are planted in them.

use fastrand::Rng;
use rankscope_simulator::{CommKind, Delay, Job, MILLISECOND, Machine, Program, SECOND, patterns};

use super::trial::Trial;

pub const WORK: u64 = 5 * MILLISECOND;
pub const ROUNDS: u64 = 100;
pub const NOISE: f64 = 0.005;

pub struct Case {
    pub name: String,
    pub job: Job,
    pub random: Rng,
}

impl Case {
    /// `program` is given an even number of ranks, from 4 to 12.
    pub fn new(seed: u64, program: impl FnOnce(u32, &mut Rng) -> (String, Program)) -> Self {
        let mut random = Rng::with_seed(seed).fork();
        let (name, program) = program(2 * random.u32(2..=6), &mut random);
        let machine = Machine { noise: NOISE, ..Machine::default() };
        Self { name, job: Job { machine, seed, ..Job::new(program, ROUNDS) }, random }
    }

    /// A pipeline, or up to three other patterns in a row.
    pub fn mpi(seed: u64) -> Self {
        Self::new(seed, |size, random| {
            if seed.is_multiple_of(8) {
                let bytes = [256, 64 << 10][random.usize(..2)];
                return (
                    format!("pipeline of {bytes} bytes"),
                    patterns::pipeline(size, WORK, bytes),
                );
            }
            let phases = (0..random.u32(1..=3)).map(|_| patterns::any(size, WORK, random));
            phases.reduce(join).unwrap()
        })
    }

    pub fn gpu(seed: u64) -> Self {
        const BYTES: u64 = 64 << 10;
        Self::new(seed, |size, random| {
            let data = ("data parallel".into(), patterns::data_parallel(size, WORK, BYTES));
            let tensor = patterns::tensor_parallel(CommKind::Ccl, size, 2, WORK, BYTES);
            match seed % 4 {
                0 => data,
                1 => ("tensor parallel".into(), tensor),
                2 => ("pipeline parallel".into(), patterns::pipeline_parallel(size, WORK, BYTES)),
                _ => join(data, patterns::any(size, WORK, random)),
            }
        })
    }

    /// Every third is on GPUs.
    pub fn any(seed: u64) -> Self {
        if seed.is_multiple_of(3) { Self::gpu(seed) } else { Self::mpi(seed) }
    }

    /// Two patterns, each followed by an all-reduce. Delays in different ones, or in different
    /// rounds, cannot hide behind each other, so each has a cost of its own.
    pub fn in_step(seed: u64) -> Self {
        Self::new(seed, |size, random| {
            let meeting = || ("a meeting".into(), patterns::all_reduce(size, 0, 8));
            let mut half = || join(patterns::any(size, WORK, random), meeting());
            join(half(), half())
        })
    }

    /// Long enough for the drift to add up to a good part of a round's work.
    pub fn on_hosts_with_bad_clocks(mut self) -> Self {
        let machine = &mut self.job.machine;
        (machine.ranks_a_host, machine.clock_error, machine.drift_ppm) = (2, 5 * SECOND, 100);
        self.job.rounds = 8 * ROUNDS;
        self
    }

    /// Each rank loses up to half of its log.
    pub fn trimmed(mut self) -> Self {
        let events_a_rank = self.job.truth().events / u64::from(self.job.program.size());
        (self.job.recorder.events_a_segment, self.job.recorder.trimmed) = (events_a_rank / 8, 0.5);
        self
    }

    pub fn with_slow_rank(mut self) -> Self {
        let phase = self.random.u32(..self.job.program.phases());
        self.plant(phase, 0..u64::MAX);
        self
    }

    /// Slows down one more rank, by enough to stand well clear of what the report lets pass: 2% of
    /// all ranks' time, and twice a usual rank's share of the waiting.
    pub fn plant(&mut self, phase: u32, rounds: std::ops::Range<u64>) {
        let Self { name, job, random } = self;
        let size = job.program.size();
        let is_taken = |rank| job.delays.iter().any(|delay| delay.ranks.contains(&rank));
        let free = (0..size).filter(|&rank| job.program.works(rank, phase) && !is_taken(rank));
        let rank = random.choice(Vec::from_iter(free)).unwrap();

        let balanced = Job { delays: Vec::new(), ..job.clone() }.truth();
        let usual_share = balanced.waiting_beside(rank) / u64::from(size - 1);
        let enough = (balanced.runtime * u64::from(size) / 10).max(2 * usual_share);
        let mut delay = Delay { phase: Some(phase), rounds, ..Delay::of(rank, 0.5 + random.f64()) };
        while (Job { delays: vec![delay.clone()], ..job.clone() }).cost_of(rank) < enough {
            delay.extra *= 2.0;
        }
        *name += &format!("; rank {rank} works {:.1} more in phase {phase}", delay.extra);
        job.delays.push(delay);
    }

    pub fn trial(&self) -> Trial {
        Trial::of(&self.name, &self.job)
    }
}

fn join(first: (String, Program), next: (String, Program)) -> (String, Program) {
    (format!("{}, then {}", first.0, next.0), first.1.then(next.1))
}
