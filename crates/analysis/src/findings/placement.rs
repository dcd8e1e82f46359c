//! Ranks and threads that share a core or a GPU, or that something else keeps off their cores.

use super::experiments::Relief;
use super::wording::{each_step, saved, who};
use super::{COSTLY, Facts, Finding};
use crate::causes::{self, Cause};
use crate::units::{counted, duration};
use rankscope_format::activity::Metric;
use rankscope_format::definition::{Launcher, Placement};
use rankscope_format::rank::WorldRank;
use rankscope_model::{Rank, RankSet};

/// These take the place of the findings that have only seen their ranks wait for a core.
pub fn add(facts: Facts, findings: &mut Vec<Finding>) {
    let plan = facts.experiments;
    let is_costly = |relief: &&Relief| {
        let saving = facts.saving(relief.scenario);
        facts.is_notable(saving) && facts.share_of_run(saving) >= COSTLY
    };
    let ids = |relief: &Relief| {
        RankSet::from_iter(relief.ranks.iter().map(|&it| facts.model.ranks[it].id))
    };
    let is_symptom = |it: &Finding, ranks: &RankSet| {
        it.cause == Some(Cause::NoCore) && it.ranks.iter().all(|&it| ranks.contains(it))
    };
    if let Some(relief) = plan.sharing.as_ref().filter(is_costly) {
        findings.retain(|it| !is_symptom(it, &ids(relief)));
        findings.extend(sharing(facts, relief));
    }
    if let Some(relief) = plan.starved.as_ref().filter(is_costly) {
        // A straggler's own finding says more, unless the rank lost its core mostly in its calls.
        let is_told = |it: &Finding| {
            !it.ranks.is_empty()
                && is_symptom(it, &ids(relief))
                && it.saving_ns >= Some(facts.saving(relief.scenario) / 3 * 2)
        };
        let is_throttled = is_throttled(&facts.model.ranks[relief.ranks[0]]);
        if let Some(finding) = sharing(facts, relief).filter(|_| !is_throttled) {
            let ranks = RankSet::from_iter(finding.ranks.iter().copied());
            findings.retain(|it| !is_symptom(it, &ranks));
            findings.push(finding);
        } else if !findings.iter().any(is_told) {
            findings.retain(|it| !is_symptom(it, &ids(relief)));
            findings.push(starved(facts, relief));
        }
    }
}

fn finding(facts: Facts, kind: &'static str, relief: &Relief, text: String) -> Finding {
    let cost =
        relief.ranks.iter().fold(0, |sum, &it| facts.usage.0[it].all().no_core.saturating_add(sum));
    Finding {
        saving_ns: Some(facts.saving(relief.scenario)),
        scenario: Some(relief.scenario),
        cause: Some(Cause::NoCore),
        ..facts.finding(kind, facts.model.ranks[relief.ranks[0]].id, cost, None, text)
    }
}

/// `CPU 4`, `CPUs 0-3`.
fn cpus(numbers: impl IntoIterator<Item = u32>) -> String {
    let set = RankSet::from_iter(numbers.into_iter().map(WorldRank));
    format!("CPU{} {set}", if set.len() == 1 { "" } else { "s" })
}

fn sharing(facts: Facts, relief: &Relief) -> Option<Finding> {
    let (worst, all) = (&facts.model.ranks[relief.ranks[0]], &facts.experiments.shared_cores);
    let set = all.iter().find(|set| set.ranks.contains(&relief.ranks[0]))?;
    let all = || all.iter().filter(|it| it.is_overloaded == set.is_overloaded);
    let (ranks, on) = (
        RankSet::from_iter(set.ranks.iter().map(|&it| facts.model.ranks[it].id)),
        cpus(set.cpus.iter().copied()),
    );
    let threads = counted(set.busy_threads, "busy thread");
    let what = match set.ranks.len() {
        1 => format!("Rank {} runs {threads} on {on}", who(facts, worst.id, None)),
        count if count as u32 == set.busy_threads => {
            format!("Ranks {ranks} ({}) share {on}", facts.host(worst.id))
        }
        _ => format!("Ranks {ranks} ({}) run {threads} on {on}", facts.host(worst.id)),
    };
    let others = all().flat_map(|it| &it.ranks).filter(|it| !set.ranks.contains(it));
    let others = RankSet::from_iter(others.map(|&it| facts.model.ranks[it].id));
    let others =
        (!others.is_empty()).then(|| format!(" It is the same with {}.", others.describe()));
    let text = format!(
        "{what}.{} A core for each would save {}. Rank {} waits {} for one.",
        others.unwrap_or_default(),
        saved(facts, facts.saving(relief.scenario)),
        worst.id,
        each_step(facts, facts.usage.0[relief.ranks[0]].all().no_core),
    );
    let ranks = all().flat_map(|it| &it.ranks).map(|&it| facts.model.ranks[it].id);
    Some(Finding {
        ranks: RankSet::from_iter(ranks).iter().collect(),
        advice: advice_for_sharing(facts, worst)?,
        ..finding(facts, "placement", relief, text)
    })
}

fn advice_for_sharing(facts: Facts, worst: &Rank) -> Option<String> {
    let &Placement { busy_threads: threads, host_cpus, launcher, .. } =
        worst.definitions().placement.as_ref()?;
    let beside =
        facts.model.ranks.iter().filter(|it| it.log.identity.host == worst.log.identity.host);
    let on_host: u32 = beside
        .filter_map(|it| Some(it.definitions().placement.as_ref()?.busy_threads))
        .fold(0, u32::saturating_add);
    let flags = match (launcher, threads) {
        (Launcher::OpenMpi, 1) => "mpirun --bind-to core".into(),
        (Launcher::OpenMpi, _) => format!("mpirun --map-by slot:PE={threads} --bind-to core"),
        (Launcher::Hydra, _) => format!("mpiexec -bind-to core:{threads}"),
        (Launcher::Slurm, _) => format!("srun --cpus-per-task={threads} --cpu-bind=cores"),
        (Launcher::Pals, _) => format!("mpiexec --depth {threads} --cpu-bind depth"),
        (Launcher::Unknown, _) => "taskset or numactl".into(),
    };
    let cores = if threads == 1 { "a core".into() } else { counted(threads, "core") };
    let binding = format!("each rank {cores} of its own, for example with {flags}.");
    Some(match host_cpus {
        1.. if on_host > host_cpus => format!(
            "That host has only {} for {on_host} busy threads. Run fewer ranks or threads there, and give {binding}",
            counted(host_cpus, "CPU")
        ),
        _ => format!("Give {binding}"),
    })
}

fn starved(facts: Facts, relief: &Relief) -> Finding {
    let (worst, ranks) = (&facts.model.ranks[relief.ranks[0]], facts.unless_all(&relief.ranks));
    let (kind, subject) = match ranks[..] {
        [] => ("placement", "The ranks do not have their cores to themselves".into()),
        [only] => (
            "late_rank",
            format!("Rank {} does not have its core to itself", who(facts, only, None)),
        ),
        _ => (
            "late_group",
            format!(
                "Ranks {} do not have their cores to themselves",
                RankSet::from_iter(ranks.clone())
            ),
        ),
    };
    let no_core = facts.usage.0[relief.ranks[0]].all().no_core;
    let text = format!(
        "{subject}. Fixing it would save {}. Rank {} waits {} for a core{}.",
        saved(facts, facts.saving(relief.scenario)),
        worst.id,
        each_step(facts, no_core),
        why_no_core(worst, no_core),
    );
    Finding {
        ranks,
        advice: advice_for_starved(worst).into(),
        ..finding(facts, kind, relief, text)
    }
}

fn throttled_ns(rank: &Rank) -> u64 {
    let totals = rank.ledger.activities.metrics.get(&(0, Metric::CpuThrottled));
    totals.map_or(0, |it| it.last.1.saturating_sub(it.first.1))
}

/// The end of a sentence that says for how long a rank waited for a core.
pub fn why_no_core(rank: &Rank, no_core_ns: u64) -> String {
    match &rank.definitions().placement {
        Some(Placement { quota: Some(quota), .. }) if throttled_ns(rank) >= no_core_ns / 4 => {
            format!(
                ", since its control group is limited to {}% of a core, and was throttled for {}",
                quota / 10,
                duration(throttled_ns(rank))
            )
        }
        Some(placement) => format!(", on {}", cpus(placement.cpus.iter().copied())),
        None => String::new(),
    }
}

fn is_throttled(rank: &Rank) -> bool {
    throttled_ns(rank) >= rank.wall_ns / 50
}

pub fn advice_for_starved(rank: &Rank) -> &'static str {
    match is_throttled(rank) {
        true => "Raise the container's CPU limit, or run fewer busy threads in it.",
        false => {
            "See with top what else runs on that host, and end it or bind the rank to a free core."
        }
    }
}

/// Their kernels take turns, and what each would take alone cannot be told.
pub fn shared_gpus(facts: Facts) -> Option<Finding> {
    let all = causes::shared_gpus(facts.model);
    let (first, &(rank, device)) = (all.first()?, all.first()?.first()?);
    let more = (all.len() > 1)
        .then(|| format!(" Ranks share {} more.", counted(all.len() as u64 - 1, "GPU")));
    let text = format!(
        "Ranks {} share GPU {device} of {}, so their kernels take turns.{}",
        RankSet::from_iter(first.iter().map(|(rank, _)| rank.id)),
        facts.host(rank.id),
        more.unwrap_or_default()
    );
    let advice = match rank.definitions().placement.as_ref().map(|it| it.launcher) {
        Some(Launcher::Slurm) => {
            "Unless that is meant, give each rank a GPU of its own, for example with srun --gpus-per-task=1."
        }
        _ => {
            "Unless that is meant, have each rank choose its GPU by its local rank, or set CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES for each."
        }
    };
    Some(Finding {
        device: Some(device),
        ranks: RankSet::from_iter(all.iter().flatten().map(|(rank, _)| rank.id)).iter().collect(),
        advice: advice.into(),
        ..facts.finding("placement", rank.id, 0, None, text)
    })
}
