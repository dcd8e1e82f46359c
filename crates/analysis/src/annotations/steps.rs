//! The time of each of the program's steps, across ranks.
//!
//! The logs are read side by side, a window of steps at a time, so memory does not follow their length.

use crate::{Spread, Times};
use rankscope_format::ledger::Observer;
use rankscope_trace::{History, Player, Rank, World};
use rayon::prelude::*;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_STEPS: usize = 100_000;
const WINDOW: u64 = 1 << 14;

#[derive(Debug, Default, Serialize)]
pub struct Steps {
    /// Those that are still in the logs, in order. Of very many, the longest.
    pub steps: Vec<StepRow>,
    pub steps_left_out: u64,
    /// Over the whole run.
    pub step_totals: Vec<StepTotals>,
}

#[derive(Debug, Serialize)]
pub struct StepRow {
    pub step: u64,
    /// How many have timed it.
    pub ranks: u32,
    pub time_per_rank: Spread,
}

#[derive(Debug, Serialize)]
pub struct StepTotals {
    pub rank: u32,
    #[serde(flatten)]
    pub times: Times,
}

/// Each with a rank, of which the lowest wins a tie.
#[derive(Clone, Copy)]
struct Across {
    ranks: u32,
    sum: u128,
    min: (u64, u32),
    max: (u64, Reverse<u32>),
}

#[derive(Default)]
struct Table(BTreeMap<u64, Across>);

struct Reader<'a> {
    rank: &'a Rank,
    /// None before its first window, and after its last.
    player: Option<Player<'a>>,
    has_ended: bool,
    heard: Heard,
}

/// The number and the time of each step that is in no table yet.
#[derive(Default)]
struct Heard(Vec<(u64, u64)>);

impl Steps {
    /// Reads the logs of the ranks that have steps once more.
    pub(super) fn of(world: &World, histories: &[History]) -> Self {
        let durations = histories.iter().map(|history| history.ledger.activities.steps.durations);
        let stepping = world.ranks.iter().zip(durations).filter(|(_, own)| own.count > 0);
        let totals =
            stepping.clone().map(|(rank, own)| StepTotals { rank: rank.rank, times: own.into() });
        let mut all = Self { step_totals: totals.collect(), ..Self::default() };
        let mut readers = Vec::from_iter(stepping.map(|(rank, _)| Reader::new(rank)));
        let mut next = Some(0u64);
        while let Some(first) = next {
            let last = first.saturating_add(WINDOW - 1);
            let tables = readers.par_iter_mut().fold(Table::default, |mut table, reader| {
                reader.read_up_to(last, &mut table);
                table
            });
            all.steps.extend(tables.reduce(Table::default, Table::merge).into_rows());
            all.keep_longest();
            next = readers.iter().filter_map(|reader| Some(reader.heard.0.first()?.0)).min();
        }
        all.steps.sort_unstable_by_key(|row| row.step);
        all
    }

    fn keep_longest(&mut self) {
        if let excess @ 1.. = self.steps.len().saturating_sub(MOST_STEPS) {
            let order = |row: &StepRow| (Reverse(row.time_per_rank.max_ns), row.step);
            self.steps.select_nth_unstable_by_key(MOST_STEPS, order);
            self.steps.truncate(MOST_STEPS);
            self.steps_left_out += excess as u64;
        }
    }

    pub fn warning(&self) -> Option<String> {
        (self.steps_left_out > 0).then(|| {
            format!(
                "the report lists the {MOST_STEPS} longest steps, and leaves out {}. The `steps` \
                 table of `query` and `export` has them all",
                self.steps_left_out
            )
        })
    }
}

impl<'a> Reader<'a> {
    fn new(rank: &'a Rank) -> Self {
        Self { rank, player: None, has_ended: false, heard: Heard::default() }
    }

    fn read_up_to(&mut self, last: u64, table: &mut Table) {
        if !self.has_ended {
            let player = self.player.get_or_insert_with(|| self.rank.player());
            let wants_more =
                |heard: &Heard, _| heard.0.last().is_none_or(|&(step, _)| step <= last);
            self.has_ended = !player.play_while(&mut self.heard, wants_more);
            self.player.take_if(|_| self.has_ended);
        }
        let rank = self.rank.rank;
        for (step, time) in self.heard.0.extract_if(.., |(step, _)| *step <= last) {
            let (min, max) = ((time, rank), (time, Reverse(rank)));
            table.add(step, Across { ranks: 1, sum: time.into(), min, max });
        }
        self.heard.0.shrink_to_fit();
    }
}

impl Table {
    fn add(&mut self, step: u64, more: Across) {
        let known = self.0.entry(step).or_insert(Across { ranks: 0, sum: 0, ..more });
        (known.ranks, known.sum) = (known.ranks + more.ranks, known.sum + more.sum);
        (known.min, known.max) = (known.min.min(more.min), known.max.max(more.max));
    }

    fn merge(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|(step, across)| self.add(step, across));
        self
    }

    fn into_rows(self) -> impl Iterator<Item = StepRow> {
        self.0.into_iter().map(|(step, Across { ranks, sum, min, max })| {
            let ((min_ns, min_rank), (max_ns, Reverse(max_rank))) = (min, max);
            let mean_ns = (sum / u128::from(ranks)) as u64;
            let time_per_rank = Spread { min_ns, min_rank, mean_ns, max_ns, max_rank };
            StepRow { step, ranks, time_per_rank }
        })
    }
}

impl Observer for Heard {
    const HEARS_CALLS: bool = false;

    fn step(&mut self, number: u64, start: u64, end: u64) {
        self.0.push((number, end.saturating_sub(start)));
    }
}
