//! What a rank waits for on its GPUs, and how much of their work is seen at all.

use super::subject::{On, Subject, Wait};
use rankscope_format::definition::CommKind;
use rankscope_format::event::{CommId, SiteId};
use rankscope_format::functions::{Api, Function, Role};
use rankscope_format::ledger::{CommEntry, Operation};
use rankscope_trace::Presence;
use rustc_hash::FxHashMap;

impl<'a> Subject<'a> {
    /// Adds the oldest operations first, and then the communicators whose work is not seen.
    pub(super) fn add_gpu_waits(&mut self) {
        let in_flight = self.in_flight();
        self.has_unseen_gpu_work =
            self.rank.identity.import.is_none() && self.has_more_than(&in_flight);
        self.waits.extend(self.operations(in_flight));
        if self.has_unseen_gpu_work {
            self.waits.extend(self.untimed());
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
    fn has_more_than(&self, in_flight: &[&Operation]) -> bool {
        let sites = self.ledger.all_sites().filter(|site| gives_work(site.function));
        let called = sites.map(|site| site.calls.saturating_sub(site.failed));
        let unlaunched = self.threads.iter().map(|open| match open.calls.last() {
            Some(call) if call.function.role == Role::GroupEnd => open.grouped.len() as u64,
            call => call.is_some_and(|call| gives_work(call.function)).into(),
        });
        let totals = || self.ledger.activities.operations.totals.values();
        let called = sum(called).saturating_sub(sum(unlaunched));
        let issued = called.max(sum(totals().map(|totals| totals.enqueued)));
        let is_untimed = |entry: &CommEntry| entry.enqueued > 0 && !entry.is_timed;
        issued
            > sum(totals().map(|totals| totals.timed.count)).saturating_add(in_flight.len() as u64)
            || self.ledger.definitions.comms.values().any(is_untimed)
    }

    fn operations(&self, in_flight: Vec<&'a Operation>) -> Vec<Wait<'a>> {
        let definitions = &self.ledger.definitions;
        let mut oldest = FxHashMap::<_, (&Operation, u64)>::default();
        for operation in in_flight {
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
            if self.glimpse.presence != Presence::Ended
                && definitions.freed().contains(&operation.what.comm)
            {
                return None;
            }
            let ready = operation.start.map_or_else(|| self.gpu_finished(), |start| start.host);
            let since = ready.max(operation.enqueued).max(entry.finished_at);
            let site = operation.origin.map(|origin| origin.site).unwrap_or_default();
            let function = operation.what.function.function();
            Some(Wait::on_gpu(function, site, since, On::Operation(operation, count)))
        };
        oldest.into_iter().filter_map(wait).collect()
    }

    fn untimed(&self) -> Vec<Wait<'a>> {
        let definitions = &self.ledger.definitions;
        let key_in_flight = |wait: &Wait| match wait.on {
            On::Operation(operation, _) => self.comm(operation.what.comm).map(|comm| comm.key),
            _ => None,
        };
        let in_flight = Vec::from_iter(self.waits.iter().filter_map(key_in_flight));
        let mut untimed = Vec::from_iter(definitions.comms.iter().filter(|(id, entry)| {
            entry.comm.kind == CommKind::Ccl
                && !in_flight.contains(&entry.comm.key)
                && !definitions.freed().contains(id)
        }));
        untimed.sort_by_key(|(id, _)| **id);
        let issuer = self.threads.iter().max_by_key(|open| {
            (self.comm(open.comm).is_some_and(|comm| comm.kind == CommKind::Ccl), open.progressed)
        });
        let wait = |(&id, _): (&CommId, _)| {
            let (issuer, left) = (issuer?, issuer?.left?);
            let site = if left.function.api == Api::Ccl { left.site } else { SiteId::default() };
            let since = issuer.progressed.max(self.gpu_progressed());
            Some(Wait::on_gpu(left.function, site, since, On::Untimed(id)))
        };
        untimed.into_iter().filter_map(wait).collect()
    }
}

fn gives_work(function: &Function) -> bool {
    function.api == Api::Ccl
        && matches!(function.role, Role::Collective(_) | Role::Send | Role::Recv)
}

fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}
