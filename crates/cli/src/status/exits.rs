//! How the ranks ended: by which exit status, or which signal.

use std::collections::BTreeMap;

use rankscope_analysis::exit::signal_name;
use rankscope_analysis::hang::{DeathCause, Explanation, Naming, Verdict, capitalized};
use rankscope_format::rank::WorldRank;
use rankscope_model::RankSet;
use rankscope_trace::{ExitCause, Liveness, RankLog};

use super::Status;
use super::prose::MOST_LISTED;

const MOST_CAUSES: usize = 8;

impl Status {
    /// Of all ranks that have ended, but for those whose end the verdict has described.
    pub(super) fn exits(&self) -> Vec<String> {
        let described_deaths = match &self.diagnosis.explanation {
            Explanation::FirstDeaths(deaths) => &deaths[..deaths.len().min(MOST_LISTED)],
            _ => &[],
        };
        let is_described = |rank| {
            described_deaths.iter().any(|it| it.rank == rank && it.cause != DeathCause::Aborted)
        };
        let ranks = self.diagnosis.ranks.iter().filter(|state| {
            let is_plain = self.diagnosis.verdict == Verdict::Finished
                && state.cause == Some(ExitCause::Exit(0));
            state.liveness == Some(Liveness::Ended) && !is_described(state.rank) && !is_plain
        });
        match self.snapshot.world.import {
            Some(_) => Vec::new(),
            None => {
                sentences(ranks.map(|state| (state.rank, state.cause)), |ranks| self.ranks(ranks))
            }
        }
    }
}

/// A sentence for each way in which ranks are known to have ended badly.
pub fn failures<'a>(logs: impl IntoIterator<Item = &'a RankLog>) -> Vec<String> {
    let causes = logs.into_iter().filter_map(|log| Some((log.rank, log.exit()?.cause?)));
    let failures = causes.filter(|(_, cause)| *cause != ExitCause::Exit(0));
    sentences(failures.map(|(rank, cause)| (rank, Some(cause))), |ranks| {
        RankSet::from_iter(ranks.iter().copied()).describe()
    })
}

fn sentences(
    exits: impl Iterator<Item = (WorldRank, Option<ExitCause>)>,
    described: impl Fn(&[WorldRank]) -> String,
) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<WorldRank>>::new();
    exits.for_each(|(rank, cause)| by_cause.entry(cause).or_default().push(rank));
    let mut groups = Vec::from_iter(by_cause);
    groups.sort_by_key(|(_, ranks)| ranks[0]);
    let rest = groups.split_off(groups.len().min(MOST_CAUSES));
    let sentence = |(cause, ranks): (Option<ExitCause>, Vec<WorldRank>)| match cause {
        Some(cause) => {
            format!("{} {}.", capitalized(&described(&ranks)), ended(cause, ranks.len()))
        }
        None => format!("How {} ended was not recorded.", described(&ranks)),
    };
    let more =
        (!rest.is_empty()).then(|| "Other ranks ended in other ways; --json has all.".into());
    groups.into_iter().map(sentence).chain(more).collect()
}

/// `was ended by SIGABRT`, for so many ranks.
pub fn ended(cause: ExitCause, ranks: usize) -> String {
    match cause {
        ExitCause::Exit(code) => format!("exited with status {code}"),
        ExitCause::Signal(number) => {
            format!("{} ended by {}", if ranks == 1 { "was" } else { "were" }, signal_name(number))
        }
    }
}
