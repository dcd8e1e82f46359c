//! Version 1 counts each start of a persistent collective among its communicator's collectives, and
//! not the call that makes it. Its checkpoints do not say how many starts there were, so their counts
//! cannot be put right, nor compared with those of a log that is read from its beginning.

use crate::Ledger;
use rankscope_format::definition::CommKind;
use rankscope_format::event::CommId;
use rankscope_format::functions::{Function, Mode};
use rustc_hash::FxHashSet;

const NOTE: &str = "this trimmed log of format version 1 cannot number the collectives on a communicator that has persistent ones, so waits in those are not traced";

/// Stops numbering the collectives of each communicator that may have had a persistent one.
pub fn give_up_counts(mut ledger: Ledger) -> Ledger {
    let is_init = |it: &Function| it.is_collective() && it.mode == Mode::Persistent;
    let sites = ledger.all_sites().filter(|site| is_init(site.function));
    let made = sites.fold(0u64, |sum, site| sum.saturating_add(site.calls));
    if made == 0 {
        return ledger;
    }
    let held = ledger.requests.iter().filter(|it| it.persistent && it.transfer.is_collective);
    let mut comms = Vec::from_iter(held.map(|it| it.transfer.comm));
    // A request that has been freed may have been on any.
    if (comms.len() as u64) < made {
        let of_mpi =
            ledger.definitions.comms.iter().filter(|(_, it)| it.comm.kind == CommKind::Mpi);
        comms.extend(of_mpi.map(|(&id, _)| id));
    }
    let comms = FxHashSet::<CommId>::from_iter(comms);

    for (id, entry) in &mut ledger.definitions.comms {
        entry.is_miscounted = comms.contains(id);
    }
    ledger
        .requests
        .change_transfers(|it| it.collective = it.collective.filter(|_| !comms.contains(&it.comm)));
    let lanes = ledger.other_lanes.values_mut().chain([&mut ledger.lane]);
    for call in lanes.flat_map(|lane| &mut lane.calls).filter(|it| comms.contains(&it.enter.comm)) {
        call.collective = None;
    }
    ledger.definitions.notes.insert(NOTE.into());
    ledger
}
