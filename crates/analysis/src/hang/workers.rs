//! Whether a rank that waits has another thread at work. That one may yet do what the other ranks
//! wait for, even if it has made no call so far.

use super::subject::Subject;
use rankscope_format::definition::CommKind;
use rankscope_format::functions::FunctionId;

const INIT_THREAD: FunctionId = FunctionId::of(b"MPI_Init_thread");
/// More than the recorder's threads and MPI's sleeping helpers ever take.
const CORES_OF_A_WORKER: f64 = 0.5;

/// `waiting` holds the ids of the threads that are in a call or a loop of polls, and so may spin.
pub fn has_worker(subject: &Subject, waiting: &[u32]) -> bool {
    let waits = subject.waits.iter().filter(|wait| !subject.is_in_background(wait));
    let Some(since) = waits.map(|wait| wait.since).max() else { return false };
    // NCCL's proxy threads spin in a hang too, and have no names to know them by.
    let mut comms = subject.ledger.definitions.comms.values();
    let uses_ccl = comms.any(|entry| entry.comm.kind == CommKind::Ccl);
    // After a plain `MPI_Init`, no other thread may call MPI.
    if uses_ccl || subject.calls_of(INIT_THREAD) == 0 || subject.has_retired() {
        return false;
    }
    match &subject.glimpse.busy_threads {
        Some(busy) => {
            let others = busy.ids.iter().filter(|id| !waiting.contains(id));
            others.count() > usize::from(busy.has_progress_thread)
        }
        None => subject.glimpse.past.cores_since(since) > waiting.len() as f64 + CORES_OF_A_WORKER,
    }
}
