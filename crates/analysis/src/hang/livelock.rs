//! Jobs whose calls go on succeeding, while their work stands still.

use super::job::Job;
use super::polling::LONGEST_SPIN_NS;
use super::process::Process;
use super::{Caller, CommName};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{MinorKind, OpenThread, size_class};
use rankscope_trace::Liveness;

/// Fewer are no loop.
const FEWEST_CALLS: u64 = 8;
/// A thread computes if it spends this share of the time between its calls in its own code.
const COMPUTING_SHARE: f64 = 0.25;
/// Unless it sleeps for this share. The spinning in short calls passes for computing between them.
const SLEEPING_SHARE: f64 = 0.4;
/// A transfer of this size is data, and no negotiation.
const DATA_BYTES: u64 = 2048;

/// A thread that keeps reading a flag, or a background thread that keeps making small collectives.
pub struct Spinner {
    pub kind: MinorKind,
    pub caller: Caller,
    pub comm: Option<CommName>,
    /// The owner of the flag.
    pub target: Option<WorldRank>,
}

/// The spinners, and for how long nothing else has moved. None if there are none.
pub fn find(job: &Job) -> Option<(u64, Vec<Spinner>)> {
    let is_left = |it: &&Process| {
        if job.is_live { it.state.liveness == Liveness::Alive } else { !it.is_finished }
    };
    let (mut spinners, mut still_ns) = (Vec::new(), u64::MAX);
    for process in job.processes.iter().filter(is_left) {
        let mut moved_at = process.last_move_of(|open| !spins(process, open));
        for open in process.threads.iter().filter(|open| spins(process, open)) {
            let Some((calls, site)) = open.minor else { continue };
            let view = job.view(process, calls.comm);
            moved_at = moved_at.max(calls.since);
            spinners.extend(calls.kind.map(|kind| {
                Spinner {
                    kind,
                    caller: Caller::at(process.rank, site),
                    comm: view.map(|view| view.shared.name),
                    target: view
                        .filter(|_| kind == MinorKind::FlagReads)
                        .and_then(|it| it.own.world_rank(calls.target)),
                }
            }));
        }
        still_ns = still_ns.min(process.ran_since(moved_at));
    }
    (!spinners.is_empty()).then_some((still_ns, spinners))
}

fn spins(process: &Process, open: &OpenThread) -> bool {
    let Some((calls, _)) = open.minor.filter(|(calls, _)| calls.count >= FEWEST_CALLS) else {
        return false;
    };
    let between_ns = open.progressed.since(calls.since).saturating_sub(calls.inside) as f64;
    let is_tight = between_ns <= LONGEST_SPIN_NS * calls.count as f64;
    let is_idle = (calls.computed as f64) < COMPUTING_SHARE * between_ns
        || calls.slept as f64 >= SLEEPING_SHARE * between_ns;
    // Nothing is measured in a pause.
    let sleeps = !is_tight && is_idle && !process.ledger.activities.pauses.is_on();
    match calls.kind {
        Some(MinorKind::FlagReads) => is_tight || sleeps,
        // On the main thread they are the program itself, and so are quick ones that never served any data.
        Some(MinorKind::SmallCollectives) if open.thread.id != process.log.identity.pid => {
            let has_moved_data =
                || process.ledger.all_sites().any(|it| it.sizes.len() > size_class(DATA_BYTES));
            !process.main_is_waiting() && (sleeps || is_tight && has_moved_data())
        }
        _ => false,
    }
}
