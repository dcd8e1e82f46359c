//! Whether a rank that waits has another thread at work. That one may yet do what the other ranks
//! wait for, even if it has made no call so far.

use super::process::Process;
use rankscope_format::functions::FunctionId;

const INIT_THREAD: FunctionId = FunctionId::of(b"MPI_Init_thread");
/// More than the recorder's threads and MPI's sleeping ones ever take.
const CORES_OF_A_WORKER: f64 = 0.5;

/// `waiting` holds the ids of the threads that are in a call or a loop of polls, and so may spin.
pub fn has_worker(process: &Process, waiting: &[u32]) -> bool {
    let Some(since) = process.foreground_waits().map(|wait| wait.since).max() else { return false };
    // NCCL's proxy threads spin in a hang too, and have no names to know them by.
    let has_proxy_threads =
        process.ledger.definitions.comms.values().any(|it| it.comm.runs_on_gpu());
    // After a plain `MPI_Init`, no other thread may call MPI.
    if has_proxy_threads || process.calls_of(INIT_THREAD) == 0 || process.is_done_sending() {
        return false;
    }
    match process.busy_threads {
        Some(busy) => {
            let others = busy.ids.iter().filter(|id| !waiting.contains(id));
            others.count() > usize::from(busy.has_progress_thread)
        }
        None => process.state.past.cores_since(since) > waiting.len() as f64 + CORES_OF_A_WORKER,
    }
}
