//! Why a job is stuck: a verdict and its culprits, from what each rank has open.
//!
//! ```no_run
//! use rankscope_analysis::hang::Diagnosis;
//! use rankscope_model::Snapshot;
//! use std::time::Duration;
//!
//! let stuck_after = Some(Duration::from_secs(60));
//! let diagnosis = Diagnosis::of(&Snapshot::open("job".as_ref(), stuck_after)?);
//! println!("{:?}, because of {:?}", diagnosis.verdict, diagnosis.culprits);
//! # Ok::<(), rankscope_trace::Error>(())
//! ```
//!
//! `process` finds each rank's waits, `wait_for_graph` links them to the ranks that could end them,
//! and `stuck` follows the links. `diagnose` weighs that against deaths and signs of progress.
//! `culprits` and `divergence` then narrow the blame, and `facts` adds what decided the matter.
//! Times are only ever compared on one rank's clock, or one host's.

mod blocks;
mod calls;
mod culprits;
mod deaths;
mod diagnose;
mod divergence;
mod facts;
mod faults;
mod gpu_waits;
mod graph;
mod history;
mod idle;
mod job;
mod livelock;
mod locks;
mod mismatch;
mod naming;
mod operations;
mod pending_messages;
mod polling;
mod process;
mod progress;
mod rewind;
mod search;
mod states;
mod stuck;
mod teardown;
mod unended;
mod untimed;
mod wait_for_graph;
mod workers;

pub use blocks::{BlockMismatch, BlockPair};
pub use deaths::{Death, DeathCause};
pub use divergence::{Divergence, DivergencePoint, Side};
pub use facts::{Fact, NearMiss, StalledConnection};
pub(crate) use faults::faults_of_finished_job;
pub use livelock::Spinner;
pub use locks::HeldLock;
pub use mismatch::{Difference, Mismatch, Variant};
pub use naming::{Naming, capitalized};
pub use states::{RankActivity, RankState};
pub(crate) use unended::unended_waits_ns;

use job::CommView;
use rankscope_format::definition::CommKind;
use rankscope_format::event::{CommId, FrameId, NameId, SiteId};
use rankscope_format::functions::Function;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{CollectiveSignature, Definitions, Direction, SiteTotals};
use rankscope_model::{RankSet, Snapshot};
use std::sync::Arc;

pub const DEFAULT_STUCK_AFTER_NS: u64 = Snapshot::DEFAULT_STUCK_AFTER_NS;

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
    /// In order.
    pub culprits: Vec<WorldRank>,
    pub explanation: Explanation,
    /// None unless ranks are stuck, or were when the job ended.
    pub standstill: Option<Standstill>,
    /// For how long no rank has moved, or had when the job ended.
    pub still_ns: u64,
    /// What else bears on the verdict.
    pub facts: Vec<Fact>,
    /// Some rank is known to exist still.
    pub is_live: bool,
    /// The job is running, and will never go on: it has a deadlock or a mismatch, or ranks wait and
    /// none can move. False if the end of a loop of probes could free it.
    pub is_hopeless: bool,
    /// Every rank of the job, recorded or not, in order.
    pub ranks: Vec<RankState>,
}

pub struct Standstill {
    /// None for a dump, which does not say when it was taken.
    pub ns: Option<u64>,
    /// How many ranks wait for a culprit itself.
    pub direct: usize,
    /// How many others are stuck.
    pub indirect: usize,
}

/// The particulars of a verdict.
pub enum Explanation {
    None,
    NothingRecorded,
    /// The operation in which the culprits have not done their part, and a rank that waits in it.
    Absent(Option<(Awaited, WorldRank)>),
    /// With what makes only some of its ranks the culprits.
    Cycle(Vec<CycleLink>, Option<CycleCause>),
    Mismatch(Mismatch),
    Divergence(Divergence),
    /// The culprits alone have entered this collective, and these other members have rightly gone on
    /// to their end.
    OddOnes(Awaited, Vec<WorldRank>),
    /// The culprits have not answered their last message from this rank, which waits here for any of them.
    Unanswered(Awaited, WorldRank),
    Stalled(Awaited),
    /// These have issued the fewest operations, but without GPU times they may be victims too.
    Behind(Vec<WorldRank>, Option<Awaited>),
    /// These may be stuck.
    Uncertain(Uncertainty, Vec<WorldRank>),
    /// No rank has moved for too long, and none is seen to wait. With those that then gave up.
    NoProgress(Vec<Death>),
    /// Nothing has moved for this long, but for these threads, whose calls may achieve nothing.
    Livelock(u64, Vec<Spinner>),
    /// These wait where the user has said that they may, and no rank has moved for long.
    Idle(Vec<WorldRank>),
    /// The waiting leads to these, of which too little is recorded. Empty if even their ranks are
    /// unknown.
    Unseen(RankSet, Option<Awaited>),
    FirstDeaths(Vec<Death>),
    /// The ranks ended within a heartbeat of each other, and nothing saw how.
    NoExitMonitor,
    /// All ranks closed their communicators, but the exit monitor could not learn how some ended.
    NoExitStatus,
    AllStopped,
    /// Another tool's files, in which nothing is seen to wait.
    Imported,
}

/// One rank's part in a deadlock.
#[derive(Clone)]
pub struct CycleLink {
    pub rank: WorldRank,
    pub awaited: Awaited,
    /// In order. The rank itself may be among them.
    pub waits_for: Arc<[WorldRank]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CycleCause {
    Exception,
    Lock,
    Message,
}

/// Why ranks that seem to wait in vain may not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Uncertainty {
    /// Ranks poll only now and then, or work in between.
    Polling,
    /// The ranks that are waited for have other threads, which make progress or compute.
    OtherThreads,
}

/// A call or an operation whose end a rank waits for.
#[derive(Clone, Copy, Debug)]
pub struct Awaited {
    pub function: &'static Function,
    pub comm: Option<CommName>,
    /// Its place among the collectives on its communicator, from 0.
    pub number: Option<u64>,
    /// Its place among the starts of a persistent collective, from 0.
    pub start: Option<u64>,
    pub peer: Option<OtherEnd>,
    pub tag: Option<i32>,
    /// That of a send which waits for its receive only because MPI does not buffer it.
    pub unbuffered_bytes: Option<u64>,
    /// The lock that is in a one-sided call's way.
    pub lock: Option<HeldLock>,
    /// What PyTorch or the kernel's own library calls it, among the names of this rank.
    pub name: Option<(WorldRank, NameId)>,
    /// PyTorch's number for it.
    pub seq_num: Option<u64>,
}

/// A call that one rank has made.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub rank: WorldRank,
    pub function: &'static Function,
    pub site: SiteId,
    /// The default if it is not known.
    pub path: FrameId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommName {
    pub kind: CommKind,
    /// The same on all ranks.
    pub number: u32,
    pub is_world: bool,
    pub key: u64,
    /// Where its name and its origin are to be found.
    pub definition: (WorldRank, CommId),
}

/// Whom a message goes to, or comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OtherEnd {
    pub direction: Direction,
    pub rank: Option<WorldRank>,
    pub is_any: bool,
}

impl CommName {
    /// What its library's users call the collective whose place, from 0, this is.
    pub fn ordinal(self, number: u64) -> u64 {
        number.saturating_add(self.kind.api().properties().first_number)
    }
}

impl Awaited {
    fn new(function: &'static Function, view: Option<CommView>) -> Self {
        let comm = view.map(|view| view.shared.name);
        Self {
            function,
            comm,
            number: None,
            start: None,
            peer: None,
            tag: None,
            unbuffered_bytes: None,
            lock: None,
            name: None,
            seq_num: None,
        }
    }
}

impl Caller {
    fn at(rank: WorldRank, totals: &SiteTotals) -> Self {
        Self { rank, function: totals.function, site: totals.site, path: FrameId::default() }
    }

    fn of_collective(
        rank: WorldRank,
        definitions: &Definitions,
        entered: &CollectiveSignature,
    ) -> Self {
        let path = definitions.context(entered.context).path;
        Self { rank, function: entered.function.function(), site: entered.site, path }
    }
}
