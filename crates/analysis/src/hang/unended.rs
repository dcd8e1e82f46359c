//! The waits that a job's end cut short, which no analysis of finished exchanges sees.

use super::idle;
use super::process::Process;
use super::search::SHORTEST_STANDSTILL_NS;
use rankscope_model::{Model, Rank};
use rankscope_trace::End;
use rayon::prelude::*;

/// For each rank, the wait that it is still in or has ended in, outside a pause. It reads only the logs' ends.
pub(crate) fn unended_waits_ns(model: &Model) -> Vec<u64> {
    let has_live_ends = model.world.import.is_none() && !model.is_cut_short();
    let wait = |Rank { log, .. }: &Rank| {
        (has_live_ends && log.end != End::Finished).then_some(())?;
        let state = log.snapshot(SHORTEST_STANDSTILL_NS);
        let mut process = Process::new(log, &state, None);
        idle::mark_idle_sites(&mut process, &model.symbols);
        let waits = process.foreground_waits();
        let waits = waits.filter(|wait| !wait.is_untimed() && !process.is_idle_in(wait));
        let longest = waits.map(|wait| process.ran_since(wait.since)).max();
        longest.filter(|_| !process.ledger.activities.pauses.is_on())
    };
    model.ranks.par_iter().map(|rank| wait(rank).unwrap_or(0)).collect()
}
