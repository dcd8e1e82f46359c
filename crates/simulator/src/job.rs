//! A program on a machine, with its planted faults.

use crate::{Machine, Program, SECOND, Truth, engine};
use std::io;
use std::ops::Range;
use std::path::Path;

#[derive(Clone, Debug)]
pub struct Job {
    pub program: Program,
    pub rounds: u64,
    pub machine: Machine,
    pub delays: Vec<Delay>,
    /// This rank never begins this round. The others go on until they are stuck.
    pub absent: Option<(u32, u64)>,
    pub recorder: Recorder,
    /// The noise depends on this alone, and not on the delays.
    pub seed: u64,
}

/// Work that takes longer than the program says.
#[derive(Clone, Debug)]
pub struct Delay {
    pub ranks: Range<u32>,
    pub rounds: Range<u64>,
    /// See [`Program::then`]. None for all of them.
    pub phase: Option<u32>,
    /// As a share of the work.
    pub extra: f64,
}

#[derive(Clone, Debug)]
pub struct Recorder {
    /// A batch also ends each second.
    pub events_a_batch: u64,
    pub events_a_segment: u64,
    /// Each rank loses a random number of its first segments, up to this share of them.
    pub trimmed: f64,
    pub unrecorded: Vec<u32>,
    /// This rank's ring is full in these rounds, so their calls are only counted.
    pub lost: Option<(u32, Range<u64>)>,
    /// A rank's operations go through these in turn.
    pub nccl: Vec<Nccl>,
    /// All blocking collectives are made from one site in a wrapper, and differ only in their paths.
    pub wraps_collectives: bool,
    /// A stuck job is killed after this long.
    pub kill_after: u64,
}

/// What NCCL tells its plugin of an operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nccl {
    Timed,
    Untimed,
    Unreported,
}

impl Default for Recorder {
    fn default() -> Self {
        Self {
            events_a_batch: 32 << 10,
            events_a_segment: 4 << 20,
            trimmed: 0.0,
            unrecorded: Vec::new(),
            lost: None,
            nccl: vec![Nccl::Timed],
            wraps_collectives: false,
            kill_after: 40 * SECOND,
        }
    }
}

impl Delay {
    pub fn of(rank: u32, extra: f64) -> Self {
        Self { ranks: rank..rank + 1, rounds: 0..u64::MAX, phase: None, extra }
    }
}

impl Job {
    pub fn new(program: Program, rounds: u64) -> Self {
        let (machine, recorder) = (Machine::default(), Recorder::default());
        Self { program, rounds, machine, delays: Vec::new(), absent: None, recorder, seed: 0 }
    }

    /// Runs it, and writes its recording.
    pub fn record(&self, dir: &Path) -> io::Result<Truth> {
        engine::run(self, Some(dir))
    }

    pub fn truth(&self) -> Truth {
        engine::run(self, None).expect("nothing is written")
    }

    /// How much less the other ranks would have waited without this rank's delays.
    pub fn cost_of(&self, rank: u32) -> u64 {
        let mut without = self.clone();
        without.delays.retain(|delay| !delay.ranks.contains(&rank));
        self.truth().waiting_beside(rank).saturating_sub(without.truth().waiting_beside(rank))
    }

    pub(crate) fn extra_work(&self, rank: u32, round: u64, phase: u32) -> f64 {
        let applies = |delay: &&Delay| {
            delay.ranks.contains(&rank)
                && delay.rounds.contains(&round)
                && delay.phase.is_none_or(|only| only == phase)
        };
        self.delays.iter().filter(applies).map(|delay| delay.extra).sum()
    }
}
