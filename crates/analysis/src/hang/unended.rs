//! The waits that a job's end cut short, which no analysis of finished exchanges sees.

use super::idle;
use super::process::Process;
use super::search::SHORTEST_STANDSTILL_NS;
use rankscope_model::Model;
use rankscope_trace::End;
use rayon::prelude::*;

/// The longest wait in which a rank ended, outside a pause. It reads only the logs' ends.
pub(crate) fn longest_unended_wait_ns(model: &Model) -> u64 {
    let logs = model.ranks.par_iter().map(|rank| &rank.log);
    let unfinished = logs.filter(|log| log.end == End::Unfinished && model.world.import.is_none());
    let longest = unfinished.filter_map(|log| {
        let state = log.snapshot(SHORTEST_STANDSTILL_NS);
        let mut process = Process::new(log, &state, None);
        idle::mark_idle_sites(&mut process, &model.symbols);
        let waits = process.foreground_waits();
        let waits = waits.filter(|wait| !wait.is_untimed() && !process.is_idle_in(wait));
        let longest = waits.map(|wait| process.ran_since(wait.since)).max();
        longest.filter(|_| !process.ledger.activities.pauses.is_on())
    });
    longest.max().unwrap_or(0)
}
