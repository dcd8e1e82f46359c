//! Why a job is stuck: a verdict and its culprits, from what each rank has open.
//!
//! [`subject`] finds each rank's waits, [`web`] ties them to the ranks that could end them, and
//! [`verdict`] follows the chains. [`ruling`] weighs that against deaths and signs of progress.
//! Times are only ever compared on one rank's clock, or one host's.

mod agreement;
mod calls;
mod counts;
mod deaths;
mod directory;
mod gpu_waits;
mod graph;
mod mail;
mod operations;
mod past;
mod polling;
mod progress;
mod ruling;
mod search;
mod states;
mod subject;
mod teardown;
mod unended;
mod verdict;
mod web;
mod workers;

pub use agreement::{Mismatch, Variant};
pub use deaths::{Death, Manner};
pub use ruling::diagnose;
pub use states::{Doing, RankState};
pub(crate) use unended::longest_unended_wait_ns;

use crate::RankSet;
use directory::View;
use rankscope_format::definition::CommKind;
use rankscope_format::functions::Function;
use rankscope_format::ledger::Direction;
use std::sync::Arc;

pub const DEFAULT_STUCK_AFTER_NS: u64 = 30_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Finished,
    Running,
    Deadlock,
    Absent,
    Mismatch,
    Died,
    Stalled,
    Killed,
    Unknown,
}

impl Verdict {
    pub const ALL: [(Self, &str); 9] = [
        (Self::Finished, "finished"),
        (Self::Running, "running"),
        (Self::Deadlock, "deadlock"),
        (Self::Absent, "absent"),
        (Self::Mismatch, "mismatch"),
        (Self::Died, "died"),
        (Self::Stalled, "stalled"),
        (Self::Killed, "killed"),
        (Self::Unknown, "unknown"),
    ];
}

pub struct Diagnosis {
    pub verdict: Verdict,
    pub culprits: Vec<u32>,
    pub finding: Finding,
    /// None unless ranks are stuck, or were when the job ended.
    pub standstill: Option<Standstill>,
    /// For how long no rank has moved, or had when the job ended.
    pub still_ns: u64,
    /// A mismatch in which no rank is seen to wait. The job's results may be wrong.
    pub survived: Option<Mismatch>,
    /// Some rank is known to exist still.
    pub is_live: bool,
    /// The job runs, and has a deadlock or a mismatch, or else ranks wait and none can move.
    /// That does not rest on a loop of probes.
    pub is_hopeless: bool,
    /// Every rank of the job, recorded or not.
    pub ranks: Vec<RankState>,
}

pub struct Standstill {
    /// None for a dump, which does not say when it was taken.
    pub ns: Option<u64>,
    /// How many ranks wait for a culprit itself, and how many others are stuck.
    pub direct: usize,
    pub behind: usize,
}

/// The particulars of a verdict.
pub enum Finding {
    None,
    NothingRecorded,
    /// What the culprits are wanted for, and by which rank.
    Wanted(Option<(Sought, u32)>),
    /// Each rank on a cycle, what it is in, and whom that lacks.
    Cycle(Vec<(u32, Sought, Arc<[u32]>)>),
    Mismatch(Mismatch),
    Stalled(Sought),
    /// These have issued fewest, but without GPU times they may be victims too.
    Behind(Vec<u32>, Option<Sought>),
    /// These may be stuck.
    Doubted(Doubt, Vec<u32>),
    /// No rank has moved for too long, and none is seen to wait. With those that then gave up.
    NoProgress(Vec<Death>),
    /// The waiting leads to these, of which too little is recorded. Empty if even their ranks are unknown.
    Unseen(RankSet, Option<Sought>),
    FirstToGo(Vec<Death>),
    /// The ranks ended within a heartbeat of each other, and nothing saw how.
    NoWitness,
    /// All ranks closed their communicators, but the witness could not learn how some then ended.
    NoExitStatus,
    AllStopped,
    /// Another tool's files, in which nothing is seen to wait.
    Imported,
}

/// Why ranks that seem to wait in vain may not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// Ranks poll only now and then, or work in between.
    Polling,
    /// The ranks that are waited for have other threads, which make progress or compute.
    OtherThreads,
}

/// An operation that somebody waits on.
#[derive(Clone, Copy, Debug)]
pub struct Sought {
    pub function: &'static Function,
    pub comm: Option<CommName>,
    /// Its place among the collectives on its communicator, from 0.
    pub number: Option<u64>,
    pub peer: Option<Peer>,
    pub tag: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommName {
    pub kind: CommKind,
    /// The same on all ranks.
    pub number: u32,
    pub is_world: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peer {
    pub direction: Direction,
    pub rank: Option<u32>,
    pub is_any: bool,
}

impl Sought {
    fn new(function: &'static Function, view: Option<View>) -> Self {
        Self {
            function,
            comm: view.map(|view| view.shared.name()),
            number: None,
            peer: None,
            tag: None,
        }
    }
}
