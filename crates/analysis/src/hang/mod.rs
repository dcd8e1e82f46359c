//! Why a job is stuck: a verdict and its culprits, from what each rank has open.
//!
//! [`subject`] finds each rank's waits, [`web`] ties them to the ranks that could end them, and
//! [`verdict`] follows the chains. Times are only ever compared on one rank's clock, or one host's.

mod agreement;
mod calls;
mod deaths;
mod directory;
mod graph;
mod mail;
mod operations;
mod states;
mod subject;
mod verdict;
mod web;

pub use agreement::{Mismatch, Variant};
pub use deaths::{Death, Manner};
pub use states::{Doing, RankState};

use crate::RankSet;
use deaths::Deaths;
use directory::{Directory, View};
use mail::Mail;
use rankscope_format::definition::CommKind;
use rankscope_format::functions::{Function, Role};
use rankscope_format::ledger::Direction;
use rankscope_trace::{Glimpse, Presence, World};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::sync::Arc;
use subject::Subject;
use verdict::{Hang, Ruling};
use web::Web;

pub const DEFAULT_STUCK_AFTER_NS: u64 = 30_000_000_000;
/// A job that was killed had no chance to wait out the default. It was stuck if it had stood still
/// for this long, and for several times as long as it had ever waited before.
const SHORTEST_STANDSTILL_NS: u64 = 2_000_000_000;
const TIMES_THE_LONGEST_WAIT: u64 = 4;
/// A cycle or a mismatch never resolves. This only rules out calls that were about to return.
const SETTLING_NS: u64 = 250_000_000;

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
    /// A mismatch that did not stop a job which has finished. Its results may be wrong.
    pub survived: Option<Mismatch>,
    /// Some rank is known to exist still.
    pub is_live: bool,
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
    /// The waiting leads to these, of which too little is recorded. Empty if even their ranks are unknown.
    Unseen(RankSet, Option<Sought>),
    FirstToGo(Vec<Death>),
    /// The ranks ended within a heartbeat of each other, and nothing saw how.
    NoWitness,
    AllStopped,
    /// Another tool's files, in which nothing is seen to wait.
    Imported,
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

/// `glimpses` holds one for each of the world's ranks. A threshold that is given holds for a killed
/// job too.
pub fn diagnose(world: &World, glimpses: &[Glimpse], stuck_after_ns: Option<u64>) -> Diagnosis {
    let each = world.ranks.par_iter().zip(glimpses);
    let subjects: Vec<_> = each.map(|(rank, glimpse)| Subject::new(rank, glimpse)).collect();
    let directory = Directory::new(world, &subjects);
    let mail = Mail::new(&directory);
    // A dump is taken because the job has stood still, and it says nothing of any rank's end.
    let is_dump = world.is_dump();
    let patience = if is_dump { 0 } else { stuck_after_ns.unwrap_or(DEFAULT_STUCK_AFTER_NS) };
    let web = Web::new(&directory, &mail, patience);
    let deaths = Deaths::among(if is_dump { &[] } else { &subjects }, directory.is_live);

    let is_cut_short = stuck_after_ns.is_none() && !directory.is_live && deaths.count > 0;
    let hang = verdict::find_hang(&web)
        .or_else(|| is_cut_short.then(|| hang_before_kill(&web, &deaths))?)
        .filter(|hang| {
            came_before(hang, &deaths.first) && (is_certain(hang) || !are_all_stopped(&subjects))
        });
    let standstill = hang.as_ref().map(|hang| {
        let others = hang.waiters.difference(&hang.culprits).count();
        Standstill {
            ns: (!is_dump).then_some(hang.quiet_ns),
            direct: hang.direct,
            behind: others - hang.direct,
        }
    });
    let (verdict, culprits, finding) = match hang {
        Some(hang) => (hang.verdict, hang.culprits, hang.finding),
        None if world.import().is_some() => (Verdict::Unknown, BTreeSet::new(), Finding::Imported),
        None => without_hang(&web, deaths),
    };
    let (culprits, ranks) = (culprits.into_iter().collect(), states::of_ranks(&web));
    let survived = (verdict == Verdict::Finished).then(|| agreement::any_difference(&directory));
    let survived = survived.flatten();
    Diagnosis {
        verdict,
        culprits,
        finding,
        standstill,
        survived,
        is_live: directory.is_live,
        ranks,
    }
}

fn is_certain(hang: &Hang) -> bool {
    matches!(hang.verdict, Verdict::Deadlock | Verdict::Mismatch)
}

fn are_all_stopped(subjects: &[Subject]) -> bool {
    let any_is = |presence| subjects.iter().any(|subject| subject.glimpse.presence == presence);
    any_is(Presence::Stopped) && !any_is(Presence::Alive)
}

fn hang_before_kill(web: &Web, deaths: &Deaths) -> Option<Hang> {
    let find = |patience| verdict::find_hang(&Web::new(web.directory, web.mail, patience));
    let longest_wait = |subject: &Subject| {
        let is_routine = |role| !matches!(role, Role::Init | Role::Create(_));
        let calls = subject.ledger.all_sites().filter(|site| is_routine(site.function.role));
        let operations = subject.ledger.activities.operations.totals.values();
        calls.map(|site| site.longest).chain(operations.map(|kind| kind.timed.longest)).max()
    };
    let longest = web.directory.subjects.iter().filter_map(longest_wait).max().unwrap_or(0);
    let patience = longest.saturating_mul(TIMES_THE_LONGEST_WAIT).max(SHORTEST_STANDSTILL_NS);
    let briefly = find(SETTLING_NS).filter(|_| !deaths.first.iter().any(Death::is_own_doing))?;
    match is_certain(&briefly) {
        true => Some(briefly),
        false => deaths.first.is_empty().then(|| find(patience))?,
    }
}

/// Whether the job was stuck already when its first rank went, as when a watchdog ends a waiter.
fn came_before(hang: &Hang, first: &[Death]) -> bool {
    first.iter().all(|death| {
        let was_stuck_by_then = death.outlived_ns.is_some_and(|after| after <= hang.overdue_ns);
        match hang.culprits.contains(&death.rank) {
            true if hang.verdict == Verdict::Absent => was_stuck_by_then && !death.is_own_doing(),
            is_culprit => {
                was_stuck_by_then
                    || hang.waiters.contains(&death.rank)
                    || (is_culprit && hang.verdict != Verdict::Stalled)
            }
        }
    })
}

fn without_hang(web: &Web, deaths: Deaths) -> Ruling {
    let subjects = web.directory.subjects;
    let (verdict, finding) = if subjects.is_empty() {
        (Verdict::Unknown, Finding::NothingRecorded)
    } else if subjects.iter().all(|subject| subject.is_finished) {
        (Verdict::Finished, Finding::None)
    } else if !deaths.first.is_empty() {
        let culprits = BTreeSet::from_iter(deaths.first.iter().map(|death| death.rank));
        // An MPI that notices a mismatch ends the rank on which it does.
        let fatal = web.waits().filter(|&(_, at, _)| culprits.contains(&subjects[at].rank.rank));
        let mismatch = verdict::mismatch(web, fatal.flat_map(|(.., needs)| needs));
        return mismatch.unwrap_or((Verdict::Died, culprits, Finding::FirstToGo(deaths.first)));
    } else if are_all_stopped(subjects) {
        (Verdict::Unknown, Finding::AllStopped)
    } else if deaths.count == 0 {
        (Verdict::Running, Finding::None)
    } else if deaths.are_accounted_for {
        (Verdict::Killed, Finding::None)
    } else {
        (Verdict::Unknown, Finding::NoWitness)
    };
    (verdict, Default::default(), finding)
}
