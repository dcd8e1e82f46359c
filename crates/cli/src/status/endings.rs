//! How the ranks ended: by which exit status, or which signal.

use std::collections::BTreeMap;

use rankscope_analysis::exit::signal_name;
use rankscope_analysis::hang::{Finding, Manner, Verdict};
use rankscope_trace::{Cause, Presence, World};

use super::Status;
use super::names::described;
use super::prose::{MOST_LISTED, capital};

const MOST_CAUSES: usize = 8;

impl Status {
    /// Of all ranks that have ended, but for those whose end the verdict has told.
    pub(super) fn endings(&self) -> Vec<String> {
        let told = match &self.diagnosis.finding {
            Finding::FirstToGo(deaths) => &deaths[..deaths.len().min(MOST_LISTED)],
            _ => &[],
        };
        let is_told = |rank| told.iter().any(|it| it.rank == rank && it.manner != Manner::Aborted);
        let ranks = self.diagnosis.ranks.iter().filter(|state| {
            let is_plain =
                self.diagnosis.verdict == Verdict::Finished && state.cause == Some(Cause::Exit(0));
            state.presence == Some(Presence::Ended) && !is_told(state.rank) && !is_plain
        });
        match self.world.import() {
            Some(_) => Vec::new(),
            None => sentences(ranks.map(|state| (state.rank, state.cause))),
        }
    }
}

/// A sentence for each way in which ranks are known to have ended badly.
pub fn failures(world: &World) -> Vec<String> {
    let causes = world.ranks.iter().filter_map(|rank| Some((rank.rank, rank.departure()?.cause?)));
    let failures = causes.filter(|(_, cause)| *cause != Cause::Exit(0));
    sentences(failures.map(|(rank, cause)| (rank, Some(cause))))
}

fn sentences(endings: impl Iterator<Item = (u32, Option<Cause>)>) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<u32>>::new();
    endings.for_each(|(rank, cause)| by_cause.entry(cause).or_default().push(rank));
    let mut groups = Vec::from_iter(by_cause);
    groups.sort_by_key(|(_, ranks)| ranks[0]);
    let rest = groups.split_off(groups.len().min(MOST_CAUSES));
    let sentence = |(cause, ranks): (Option<Cause>, Vec<u32>)| match cause {
        Some(cause) => format!("{} {}.", capital(&described(&ranks)), ended(cause, ranks.len())),
        None => format!("How {} ended was not recorded.", described(&ranks)),
    };
    let more =
        (!rest.is_empty()).then(|| "Other ranks ended in other ways; --json has all.".into());
    groups.into_iter().map(sentence).chain(more).collect()
}

/// `was ended by SIGABRT`, for so many ranks.
pub fn ended(cause: Cause, ranks: usize) -> String {
    match cause {
        Cause::Exit(code) => format!("exited with status {code}"),
        Cause::Signal(number) => {
            format!("{} ended by {}", if ranks == 1 { "was" } else { "were" }, signal_name(number))
        }
    }
}
