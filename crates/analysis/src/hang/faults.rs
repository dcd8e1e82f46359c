//! What a job that has finished got wrong all the same. Another MPI, or other input, may hang on it.

use super::job::Job;
use super::pending_messages::{LastSends, PendingMessages};
use super::process::Process;
use super::{Caller, Naming, mismatch};
use crate::units::counted;
use rankscope_format::functions::{Api, Function, FunctionId, Mode, Pattern, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Definitions;
use rankscope_model::{Model, Rank};
use rankscope_trace::{End, Symbols, WorldInfo};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Of each kind.
const MOST_TOLD: usize = 3;

impl Naming for Model {
    fn world(&self) -> &WorldInfo {
        &self.world
    }

    fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    fn definitions(&self, rank: WorldRank) -> Option<&Definitions> {
        Model::rank(self, rank).map(Rank::definitions)
    }
}

/// In words. Empty for any other job, where `status` is the one to ask.
pub(crate) fn faults_of_finished_job(model: &Model) -> Vec<String> {
    let is_whole = model.world.import.is_none() && model.world.window.is_none();
    if !is_whole || model.ranks.iter().any(|rank| rank.log.end != End::Finished) {
        return Vec::new();
    }
    // The model has closed whatever was left open.
    let states: Vec<_> = model.ranks.par_iter().map(|rank| rank.log.snapshot(0)).collect();
    let each = model.ranks.iter().zip(&states);
    let processes = Vec::from_iter(each.map(|(rank, state)| Process::new(&rank.log, state, None)));
    let job = Job::new(&model.world, &processes);
    let is_filtered =
        |it: &Process| !it.log.identity.only.is_empty() || !it.log.identity.skip.is_empty();
    // Once a communicator is revoked, each rank's calls on it fail from another one on.
    let has_revoked = |it: &Process| it.calls_of(FunctionId::of(b"MPIX_Comm_revoke")) > 0;
    if processes.iter().any(|it| is_filtered(it) || has_revoked(it)) {
        return Vec::new();
    }
    let mut faults = Vec::from_iter(mismatch::any(&job).map(|found| {
        let sides = Vec::from_iter(model.sides(&found).into_iter().take(MOST_TOLD));
        format!(
            "the results may be wrong, since ranks differed {}. {}",
            model.point(&found),
            sides.join(" ").trim_end_matches('.')
        )
    }));
    if !job.has_lost_events {
        if faults.is_empty() {
            faults.extend(unequal_totals(model, &job));
        }
        faults.extend(unreceived(model, &job));
        faults.extend(uncompleted(model, &job));
    }
    faults
}

/// What one line of the program has left undone, over all ranks.
#[derive(Default)]
struct Leftovers {
    count: u64,
    ranks: Vec<WorldRank>,
    example: String,
}

/// Takes each one's call, rank and count, and words for it. The most frequent come first.
fn by_call(
    all: impl Iterator<Item = (String, WorldRank, u64, String)>,
) -> impl Iterator<Item = (String, Leftovers)> {
    let mut all = Vec::from_iter(all);
    all.sort();
    let mut by_call = BTreeMap::<String, Leftovers>::new();
    for (call, rank, count, example) in all {
        let sum = by_call.entry(call).or_insert(Leftovers { example, ..Leftovers::default() });
        sum.count = sum.count.saturating_add(count);
        sum.ranks.push(rank);
    }
    let mut sums = Vec::from_iter(by_call);
    sums.sort_by_key(|(_, sum)| Reverse(sum.count));
    sums.into_iter().take(MOST_TOLD)
}

fn unreceived(model: &Model, job: &Job) -> Vec<String> {
    if model.traffic.unmatched_sends.is_none_or(|sends| sends == 0) {
        return Vec::new();
    }
    let (messages, mut last_sends) = (PendingMessages::new(job), LastSends::default());
    let left_over =
        messages.counts.all().filter(|(_, it)| it.surplus > 0).filter_map(|(route, balance)| {
            let (from, to) = (balance.from.rank?, job.process(route.to.rank)?.rank);
            let shared = job.comms.get(&route.comm?).filter(|it| !it.comm.runs_on_gpu())?;
            let send = last_sends.of(job, route, balance);
            let call = send.map(|it| format!(" by {}", model.call(&it))).unwrap_or_default();
            let tag = balance.known_tag().map(|tag| format!(" with tag {tag}")).unwrap_or_default();
            let example =
                format!("from rank {from} to rank {to}{tag} on {}", model.comm(shared.name));
            Some((call, from, balance.surplus.try_into().unwrap_or(u64::MAX), example))
        });
    let warning = |(call, Leftovers { count, example, .. })| match count {
        1 => format!("a message that was sent{call} was never received: {example}"),
        _ => format!(
            "{} that were sent{call} were never received, such as one {example}",
            counted(count, "message")
        ),
    };
    by_call(left_over).map(warning).collect()
}

fn uncompleted(model: &Model, job: &Job) -> Vec<String> {
    let open = job.processes.iter().flat_map(|process| {
        let sites = process.ledger.open_requests().filter_map(|(_, it)| process.ledger.site_of(it));
        let mut counts = BTreeMap::new();
        // Gloo's works need no wait.
        sites.filter(|site| site.function.api == Api::Mpi).for_each(|site| {
            counts.entry(site.site).or_insert((Caller::at(process.rank, site), 0)).1 += 1
        });
        counts
            .into_values()
            .map(|(caller, count)| (model.call(&caller), caller.rank, count, String::new()))
    });
    let warning = |(call, Leftovers { count, ranks, .. })| {
        format!(
            "{} of {call} on {} {} never completed: no wait, test or MPI_Request_free came before MPI_Finalize",
            counted(count, "request"),
            model.ranks(&ranks),
            if count == 1 { "was" } else { "were" },
        )
    };
    by_call(open).map(warning).collect()
}

/// In these collectives, all that is sent is expected by somebody. The lists of sizes are long gone.
fn unequal_totals(model: &Model, job: &Job) -> Vec<String> {
    use Pattern::{AllToAll, Gather, Scatter};
    let has_outsiders = job
        .comms
        .values()
        .any(|it| it.comm.members.has_outsider() || it.comm.remote.has_outsider());
    if model.lacks_ranks() || has_outsiders {
        return Vec::new();
    }
    let mut totals = BTreeMap::new();
    for site in job.processes.iter().flat_map(|process| process.ledger.all_sites()) {
        if let Role::Collective(AllToAll | Gather | Scatter) = site.function.role
            && site.function.has_count_for_each
            && site.function.mode != Mode::Persistent
        {
            let (_, sent, expected, is_known) =
                totals.entry(site.function.kind).or_insert((site.function, 0u64, 0u64, true));
            (*sent, *expected) =
                (sent.wrapping_add(site.sent), expected.wrapping_add(site.received));
            *is_known &= site.of_unknown_size == 0 && site.failed == 0;
        }
    }
    let unequal =
        totals.into_values().filter(|&(_, sent, expected, is_known)| is_known && sent != expected);
    let warning = |(function, sent, expected, _): (&Function, _, _, _)| {
        format!(
            "the results may be wrong, since the ranks' counts disagreed in {}: over the run they sent {} and expected {}",
            function.name,
            counted(sent, "byte"),
            counted(expected, "byte"),
        )
    };
    unequal.map(warning).collect()
}
