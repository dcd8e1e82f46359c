//! Makes one job of the processes that the files describe, with one process for each rank.

use crate::process::{LATEST, NO_THREAD, Process, Tool};
use crate::vocabulary::MOST_RANKS;
use crate::{flight, nsys};
use anyhow::{Result, bail, ensure};
use rankscope_format::activity::{Paused, Resumed};
use rankscope_format::rank::WorldRank;
use std::collections::BTreeMap;
use std::ops::Range;

/// Far more than the real-time clocks of one job's hosts differ by.
const CLOCK_DISAGREEMENT_NS: u64 = 60_000_000_000;
const APART: &str = "import each run on its own";

/// They are all from one tool, and there is at least one. The result is in the order of ranks.
pub fn assemble(processes: Vec<Process>) -> Result<Vec<Process>> {
    let mut processes = join_bundles(processes);
    for process in &mut processes {
        process.windows = Vec::from_iter(process.span());
        let file = process.file.display();
        let is_plausible = process.windows.iter().all(|span| span.end < LATEST);
        ensure!(is_plausible, "{file} has a time beyond the year 2100, so it is damaged");
    }
    number(&mut processes)?;
    let size = size(&processes)?;
    processes.sort_by_cached_key(|process| (process.rank, process.span().map(|span| span.start)));
    let mut ranks: Vec<Process> = Vec::new();
    for process in processes {
        match ranks.last_mut().filter(|last| last.rank == process.rank) {
            Some(earlier) => join_windows(earlier, process)?,
            None => ranks.push(process),
        }
    }
    if ranks[0].tool == Tool::Nsight {
        nsys::reconcile(&mut ranks, size);
    }
    for rank in &mut ranks {
        rank.size = Some(size);
        let of_everyone = rank.groups.values_mut().filter(|group| group.members.is_empty());
        of_everyone.for_each(|group| group.members = (0..size as i32).collect());
    }
    if ranks[0].tool == Tool::FlightRecorder {
        flight::reconcile(&mut ranks);
    }
    if let Some([early, late]) = far_apart(&ranks) {
        let [early, late] = [early, late].map(|process| process.file.display());
        bail!("{early} ends long before {late} begins, so they are not of one run; {APART}");
    }
    Ok(ranks)
}

/// Two ranks that were never traced at the same time, as far as their clocks can tell.
fn far_apart(ranks: &[Process]) -> Option<[&Process; 2]> {
    let spans = Vec::from_iter(ranks.iter().filter_map(|rank| Some((rank.span()?, rank))));
    let (first_over, early) = spans.iter().min_by_key(|(span, _)| span.end)?;
    let (last_begun, late) = spans.iter().max_by_key(|(span, _)| span.start)?;
    // rocprofv3's times count from the host's boot.
    let are_comparable =
        early.tool != Tool::Rocprof || (early.host.is_some() && early.host == late.host);
    (are_comparable && first_over.end + CLOCK_DISAGREEMENT_NS < last_begun.start)
        .then_some([early, late])
}

fn join_bundles(processes: Vec<Process>) -> Vec<Process> {
    let (mut bundles, mut joined) = (BTreeMap::new(), Vec::<Process>::new());
    for process in processes {
        let place =
            process.bundle.clone().map(|bundle| *bundles.entry(bundle).or_insert(joined.len()));
        match place.and_then(|place| joined.get_mut(place)) {
            Some(earlier) => earlier.absorb(process),
            None => joined.push(process),
        }
    }
    joined
}

fn number(processes: &mut [Process]) -> Result<()> {
    let Some(unnumbered) = processes.iter().find(|process| process.rank.is_none()) else {
        return Ok(());
    };
    if let Some(numbered) = processes.iter().find(|process| process.rank.is_some()) {
        let [with, without] = [numbered, unnumbered].map(|process| process.file.display());
        bail!("{with} has a rank and {without} has none, so they are not of one job; {APART}");
    }
    // Windows of one process must get one number.
    let identity = |place: usize, process: &Process| {
        let device = process.kernels.first().map(|kernel| kernel.device);
        (process.host.clone(), device, process.pid.ok_or(place))
    };
    let each = processes.iter().enumerate();
    let mut numbers =
        BTreeMap::from_iter(each.map(|(place, process)| (identity(place, process), 0)));
    numbers.values_mut().zip(0..).for_each(|(number, next)| *number = next);
    for (place, process) in processes.iter_mut().enumerate() {
        process.rank = Some(WorldRank(numbers[&identity(place, process)]));
        if numbers.len() > 1 {
            process.note("the files name no ranks, so the processes are numbered by host, GPU and process id");
        }
    }
    Ok(())
}

fn size(processes: &[Process]) -> Result<u32> {
    let mut claims =
        processes.iter().filter_map(|process| Some((process.size?, process.file.display())));
    let first = claims.next();
    if let Some((size, file)) = &first
        && let Some((other, other_file)) = claims.find(|(other, _)| other != size)
    {
        bail!(
            "{file} is of a job with {size} ranks, and {other_file} of one with {other}; {APART}"
        );
    }
    let members = processes.iter().flat_map(|process| process.groups.values());
    let ranks =
        processes.iter().filter_map(|process| process.rank).map(|rank| rank.0.saturating_add(1));
    let size =
        ranks.chain(members.map(|group| group.members.len())).chain(first.map(|(size, _)| size));
    let size = size.max().unwrap_or(1);
    ensure!(size <= MOST_RANKS, "the files claim {size} ranks, and the limit is {MOST_RANKS}");
    Ok(size)
}

fn join_windows(earlier: &mut Process, later: Process) -> Result<()> {
    let (first, second) = (earlier.file.display(), later.file.display());
    let both = format!("{first} and {second} are both rank {}", later.rank.unwrap_or_default());
    if earlier.tool == Tool::FlightRecorder {
        ensure!(flight::join(earlier, later), "{both}, and are not of one run; {APART}");
        return Ok(());
    }
    let is_same = (earlier.pid, &earlier.host) == (later.pid, &later.host) && later.pid.is_some();
    ensure!(is_same, "{both}, but are of different processes; {APART}");
    let [Range { end, .. }, Range { start, .. }] =
        [&*earlier, &later].map(|it| it.span().unwrap_or_default());
    ensure!(end <= start, "{both}, and cover the same time; if one is a copy, name only the other");
    ensure!(
        earlier.mpi.calls.is_empty() && later.mpi.calls.is_empty(),
        "{both}, and the MPI calls between them are missing; import each window on its own"
    );
    earlier.point_event(end, NO_THREAD, Paused { is_final: false });
    earlier.point_event(start, NO_THREAD, Resumed {});
    earlier.absorb(later);
    Ok(())
}
