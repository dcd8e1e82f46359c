//! Ranks whose threads share their work unevenly, or leave much of it to one.

use super::wording::{saved, who};
use super::{COSTLY, Facts, Finding};
use crate::causes::{Cause, ExtraPath, ParallelRegionRow, Source, threads_of};
use crate::units::whole_percent;
use rankscope_format::activity::ThreadTime;
use rankscope_model::{Rank, RankSet};
use rankscope_trace::PathFrame;

/// A rank is meant to be threaded if one part in this many of its work is in parallel regions.
const THREADED: u64 = 5;

/// Of some `time` of a rank with all this `work`: what is lost in parallel regions, and outside them.
pub fn loss(rank: &Rank, work: &ThreadTime, time: &ThreadTime) -> [u64; 2] {
    // The host of a GPU mostly waits for that.
    if work.parallel < work.duration / THREADED || !rank.definitions().devices.is_empty() {
        return [0, 0];
    }
    let serial = time.duration.saturating_sub(time.parallel).min(time.user());
    [time.threads_idle, serial - serial / u64::from(threads_of(rank))]
}

/// It takes the place of a straggler's finding that has only seen the rank take longer for it.
pub fn add(facts: Facts, findings: &mut Vec<Finding>) -> Option<()> {
    let relief = facts.experiments.even_threads.as_ref()?;
    let saving = facts.saving(relief.scenario);
    (facts.is_notable(saving) && facts.share_of_run(saving) >= COSTLY).then_some(())?;
    let (index, ranks) = (relief.ranks[0], facts.unless_all(&relief.ranks));
    let (rank, work) = (&facts.model.ranks[index], &facts.usage.0[index].work);
    let is_symptom = |it: &Finding| {
        it.kind.starts_with("late_")
            && it.cause == Some(Cause::Work)
            && it.ranks.iter().all(|it| ranks.contains(it))
            && it.saving_ns <= Some(saving.saturating_mul(3))
    };
    findings.retain(|it| !is_symptom(it));

    let whose = match ranks[..] {
        [] => "The ranks' threads".into(),
        [only] => format!("The threads of rank {}", who(facts, only, None)),
        _ => format!("The threads of ranks {}", RankSet::from_iter(ranks.clone())),
    };
    let region = ParallelRegionRow::of(facts.model, rank).into_iter().next()?;
    let [uneven, serial] = loss(rank, work, work);
    let (what, detail, advice) = if uneven >= serial {
        let detail = match region.load_balance().map(whole_percent) {
            Some(balance) => format!(
                "The load balance of {} threads is {balance} in {}",
                region.threads, region.place
            ),
            None => format!("They idle in those runs of {} that make no tasks", region.place),
        };
        (
            "share their work unevenly",
            detail,
            "Split that region's work evenly, for example with schedule(dynamic).",
        )
    } else {
        let share = whole_percent(
            work.duration.saturating_sub(work.parallel) as f64 / work.duration.max(1) as f64,
        );
        let detail = format!(
            "Rank {} does {share} of its work outside parallel regions, on one of {} threads",
            rank.id,
            threads_of(rank)
        );
        (
            "are idle while one works",
            detail,
            "Make that work parallel too, or use more ranks and fewer threads.",
        )
    };
    let text =
        format!("{whose} {what}. Keeping all busy would save {}. {detail}.", saved(facts, saving));
    let cost = relief.ranks.iter().flat_map(|&it| {
        let work = &facts.usage.0[it].work;
        loss(&facts.model.ranks[it], work, work)
    });
    let path = ExtraPath::of(
        facts.model,
        facts.usage,
        Source::Samples,
        (index, &[]),
        uneven.max(serial) / 2,
    );
    findings.push(Finding {
        ranks,
        saving_ns: Some(saving),
        scenario: Some(relief.scenario),
        cause: Some(Cause::Work),
        place: region.place,
        path: path.map(|path| PathFrame::names(&path.frames)).unwrap_or_default(),
        advice: advice.into(),
        ..facts.finding("thread_imbalance", rank.id, cost.fold(0, u64::saturating_add), None, text)
    });
    Some(())
}
