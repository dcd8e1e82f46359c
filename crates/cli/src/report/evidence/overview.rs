//! The few lines with which every report opens.

use std::collections::BTreeSet;

use rankscope_format::UNKNOWN_HOST;
use rankscope_model::RankSet;
use rankscope_trace::{End, WorldInfo};

use super::Evidence;
use crate::report::sentences;
use crate::text::{counted, duration, whole_percent};

impl Evidence<'_> {
    /// `solver: 64 ranks on 4 hosts, 725 s, 2,400 steps of 302 ms`.
    pub fn headline(self) -> String {
        let WorldInfo { dir, import, .. } = &self.model.world;
        let ranks = &self.report.profile.ranks;
        let Some(first) = ranks.first() else {
            return format!("no calls in {}.", dir.display());
        };
        let hosts = BTreeSet::from_iter(ranks.iter().map(|rank| &*rank.host));
        let mut size = counted(ranks.len() as u64, "rank");
        if !hosts.contains(UNKNOWN_HOST) {
            size += &format!(" on {}", counted(hosts.len() as u64, "host"));
        }
        let steps = self.report.iteration.as_ref().map(|it| {
            let waits = self.report.wait_analysis.as_ref();
            let share = waits.and_then(|waits| it.only_part_of(waits.measured_ns));
            let part = share.map(|share| format!(" in {} of the run", whole_percent(share)));
            let how = it.inferred_from.map(|name| format!(" (inferred from {name})"));
            let (count, median) = (counted(it.count, "step"), duration(it.median_ns));
            format!("{count} of {median}{}{}", part.unwrap_or_default(), how.unwrap_or_default())
        });
        let facts =
            Vec::from_iter([Some(size), self.length(), steps].into_iter().flatten()).join(", ");
        match import {
            Some(import) => format!("{facts}, from {}", import.tool),
            None => format!("{}: {facts}{}", first.program, self.unfinished()),
        }
    }

    fn length(self) -> Option<String> {
        let ranks = &self.report.profile.ranks;
        let longest =
            ranks.iter().map(|rank| rank.wall_ns).max().filter(|_| !self.model.world.is_dump())?;
        let whole = self.report.window.as_ref().map_or(duration(longest), crate::window::describe);
        let traced = ranks.iter().map(|rank| rank.recorded_ns()).max()?;
        let has_paused = ranks.iter().any(|rank| rank.paused_ns > 0);
        Some(if has_paused { format!("{} traced of {whole}", duration(traced)) } else { whole })
    }

    fn unfinished(self) -> String {
        let running = if self.model.is_cut_short() { "went on" } else { "still running" };
        let state = |(end, words)| {
            let ranks = self.report.profile.ranks.iter().filter(|rank| rank.end == end);
            let ranks = RankSet::from_iter(ranks.map(|rank| rank.rank));
            (!ranks.is_empty()).then(|| format!("; {} {words}", ranks.describe()))
        };
        [(End::Unfinished, "did not finish"), (End::Running, running)]
            .into_iter()
            .filter_map(state)
            .collect()
    }

    /// Where the time went.
    pub fn time(self) -> Vec<String> {
        if self.report.profile.ranks.is_empty() || self.model.world.is_dump() {
            return Vec::new();
        }
        let time =
            sentences::time_spent(self.report).filter(|_| sentences::has_exchanges(self.report));
        let calls = self
            .costliest_call()
            .or_else(|| self.costliest_operation())
            .unwrap_or("No call of MPI, NCCL, RCCL, Gloo or OpenSHMEM was recorded.".into());
        let lines = [
            time.map(|time| format!("Time: {time}")),
            Some(calls),
            self.time_on_gpus(),
            self.costliest_kernel(),
        ];
        lines.into_iter().flatten().collect()
    }

    /// What else a reader must know before the findings.
    pub fn circumstances(self) -> Vec<String> {
        let WorldInfo { number, worlds, .. } = self.model.world;
        let world = (worlds > 1).then(|| {
            format!("This is world {number} of {worlds} launches, counted from 0; --world N shows another.")
        });
        [self.untimed_operations(), sentences::suspensions(self.report), world]
            .into_iter()
            .flatten()
            .collect()
    }
}
