//! Whether a rank that waits has another thread at work, or in one long sleep. That one may yet do
//! what the other ranks wait for, even if it has made no call so far.

use super::process::Process;
use rankscope_format::functions::FunctionId;
use rankscope_format::time::LocalTime;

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
    if has_sleeper(process, since, waiting) {
        return true;
    }
    match process.busy_threads {
        Some(busy) => {
            let others = busy.ids.iter().filter(|id| !waiting.contains(id));
            others.count() > usize::from(busy.has_progress_thread)
        }
        None => process.state.past.cores_since(since) > waiting.len() as f64 + CORES_OF_A_WORKER,
    }
}

/// A thread that has woken during the wait, as a heartbeat does, has had its chance to make a call.
fn has_sleeper(process: &Process, since: LocalTime, waiting: &[u32]) -> bool {
    let saved = process.ledger.definitions.saved_stacks.iter().filter(|it| it.time >= since);
    let mut others = saved.flat_map(|it| &it.threads).filter(|it| !waiting.contains(&it.id));
    // One that was running then may have gone to sleep since, which only the next stacks will show.
    let has_stopped = |id| process.busy_threads.is_some_and(|busy| !busy.ids.contains(&id));
    others.any(|it| {
        (it.kernel.is_on_a_timer() || it.kernel.is_running() && has_stopped(it.id)) && !it.has_woken
    })
}
