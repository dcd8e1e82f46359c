//! What a rank waits for on its GPUs, and how much of their work is seen at all.

use super::process::{Process, Target, Wait};
use rankscope_format::event::{CommId, SiteId};
use rankscope_format::functions::{Flow, Role};
use rankscope_ledger::{CommEntry, Operation};
use rankscope_trace::Liveness;
use rustc_hash::FxHashMap;

/// Version 1 has NCCL's own times, which on a leaf of its tree end an all-reduce as soon as the leaf has
/// sent its part. But one that some member has not called cannot have ended.
pub(super) fn doubt_early_ends(processes: &mut [Process]) {
    let mut fewest = FxHashMap::<u64, u64>::default();
    let entries = processes.iter().flat_map(|it| it.ledger.definitions.comms.values());
    // The plugin has entries of its own, on which nothing is called.
    for entry in
        entries.filter(|it| it.comm.runs_on_gpu() && it.collectives > 0 && !it.is_miscounted)
    {
        let count = fewest.entry(entry.comm.key).or_insert(u64::MAX);
        *count = entry.collectives.min(*count);
    }
    let is_ahead = |entry: &CommEntry| {
        let number = fewest.get(&entry.comm.key).filter(|_| !entry.is_miscounted);
        let run =
            number.and_then(|number| entry.last_begun.runs().find(|it| it.0.contains(number)));
        run.is_some_and(|(_, it)| {
            it.sent > 0 && it.function.function().flow() == Some(Flow::AllToAll)
        })
    };
    let is_all_seen = |it: &&mut Process| {
        !it.is_finished && !it.has_unseen_gpu_work && it.log.identity.import.is_none()
    };
    for process in processes.iter_mut().filter(is_all_seen) {
        process.waits.extend(process.untimed_waits(is_ahead));
    }
}

impl<'a> Process<'a> {
    /// Adds the oldest operations first, and then the communicators whose work is not seen.
    pub(super) fn add_gpu_waits(&mut self) {
        let in_flight = self.in_flight();
        self.has_unseen_gpu_work =
            self.log.identity.import.is_none() && self.has_work_besides(&in_flight);
        self.waits.extend(self.operation_waits(in_flight));
        if self.has_unseen_gpu_work {
            self.waits.extend(self.untimed_waits(|_| true));
        }
    }

    /// A graph's replays run in turn. So if one operation of it seems not to have started in two of
    /// them, NCCL is not reporting that operation, as with kernels for symmetric memory.
    fn in_flight(&self) -> Vec<&'a Operation> {
        let mut all = Vec::from_iter(self.ledger.activities.operations.in_flight());
        let is_waiting = |operation: &Operation| operation.is_replay && operation.start.is_none();
        let mut replays = FxHashMap::<u64, u64>::default();
        for operation in all.iter().filter(|operation| is_waiting(operation)) {
            *replays.entry(operation.what.ticket).or_default() += 1;
        }
        all.retain(|operation| !is_waiting(operation) || replays[&operation.what.ticket] == 1);
        all
    }

    /// Whether it has given its GPUs work that was not seen to end, and is not `in_flight` either.
    fn has_work_besides(&self, in_flight: &[&Operation]) -> bool {
        let sites = self.ledger.all_sites().filter(|site| site.function.enqueues_operation());
        let called = sites.map(|site| site.calls.saturating_sub(site.failed));
        let unlaunched = self.threads.iter().map(|open| match open.calls.last() {
            Some(call) if call.function.role == Role::GroupEnd => open.grouped.len() as u64,
            call => call.is_some_and(|call| call.function.enqueues_operation()).into(),
        });
        let totals = || self.ledger.activities.operations.totals.values();
        let called = sum(called).saturating_sub(sum(unlaunched));
        let issued = called.max(sum(totals().map(|totals| totals.enqueued)));
        let is_untimed = |entry: &CommEntry| entry.enqueued > 0 && !entry.is_timed;
        let timed = sum(totals().map(|totals| totals.timed.count));
        issued > timed.saturating_add(in_flight.len() as u64)
            || self.ledger.definitions.comms.values().any(is_untimed)
    }

    fn operation_waits(&self, in_flight: Vec<&'a Operation>) -> Vec<Wait<'a>> {
        let definitions = &self.ledger.definitions;
        let mut oldest = FxHashMap::<_, (&Operation, u64)>::default();
        // A message to oneself waits only for the rest of its group. Kernels without a group wait for
        // nobody who is known.
        let has_peers = |operation: &&Operation| {
            let comm = definitions.comm(operation.what.comm).filter(|comm| comm.size > 0);
            comm.is_some_and(|comm| {
                operation.sequence.is_some() || operation.what.peer != comm.rank
            })
        };
        for operation in in_flight.into_iter().filter(has_peers) {
            let what = &operation.what;
            let peer = operation.sequence.is_none().then_some((what.function, what.peer));
            let (first, count) = oldest.entry((what.comm, peer)).or_insert((operation, 0));
            *count += 1;
            if what.operation < first.what.operation {
                *first = operation;
            }
        }
        let mut oldest = Vec::from_iter(oldest.into_values());
        oldest.sort_by_key(|(operation, _)| operation.what.operation);
        let wait = |(operation, count): (&'a Operation, u64)| {
            let entry = definitions.comms.get(&operation.what.comm)?;
            // A rank that has aborted a communicator, and lives, is rid of its operations.
            if self.state.liveness != Liveness::Ended
                && definitions.freed.contains(&operation.what.comm)
            {
                return None;
            }
            let ready = operation.start.map_or_else(|| self.gpu_finished(), |start| start.host);
            let since = ready.max(operation.enqueued).max(entry.finished_at);
            let site = operation.origin.map(|origin| origin.site).unwrap_or_default();
            let function = operation.what.function.function();
            Some(Wait::on_gpu(function, site, since, Target::Operation(operation, count)))
        };
        oldest.into_iter().filter_map(wait).collect()
    }

    fn untimed_waits(&self, is_wanted: impl Fn(&CommEntry) -> bool) -> Vec<Wait<'a>> {
        let definitions = &self.ledger.definitions;
        let comms = self.operations().filter_map(|(_, operation)| self.comm(operation.what.comm));
        let in_flight = Vec::from_iter(comms.map(|comm| comm.key));
        let mut untimed = Vec::from_iter(definitions.comms.iter().filter(|(id, entry)| {
            entry.comm.runs_on_gpu()
                && entry.comm.size > 0
                && is_wanted(entry)
                && !in_flight.contains(&entry.comm.key)
                && !definitions.freed.contains(id)
        }));
        untimed.sort_by_key(|(id, _)| **id);
        let issuer = self.threads.iter().max_by_key(|open| {
            (self.comm(open.comm).is_some_and(|comm| comm.runs_on_gpu()), open.progressed)
        });
        let wait = |(&id, _): (&CommId, _)| {
            let (issuer, left) = (issuer?, issuer?.left?);
            let site = if left.function.api.runs_on_gpu() { left.site } else { SiteId::default() };
            let since = issuer.progressed.max(self.gpu_progressed());
            Some(Wait::on_gpu(left.function, site, since, Target::Untimed(id)))
        };
        untimed.into_iter().filter_map(wait).collect()
    }
}

fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}
