//! The rows of the `steps` table for a program that marks no steps.

use super::{Rows, Table};
use crate::Cut;
use rankscope_format::time::LocalTime;
use rankscope_model::Rank;
use rankscope_model::steps::{StepCutter, StepSink};
use std::io;

struct StepWriter<'a, R> {
    rank: &'a Rank,
    cut: &'a Cut,
    out: &'a mut R,
    outcome: io::Result<()>,
}

pub fn of_rank(rank: &Rank, cut: &Cut, out: &mut impl Rows) -> io::Result<()> {
    if rank.main_loop().is_none() || !out.wants(Table::Steps) {
        return Ok(());
    }
    let mut cutter = StepCutter::observer(rank, StepWriter { rank, cut, out, outcome: Ok(()) });
    rank.log.read(&mut cutter);
    cutter.0.sink.outcome
}

impl<R: Rows> StepSink for StepWriter<'_, R> {
    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {
        let (begin, time) = (self.rank.job_time(start), end.since(start));
        if self.outcome.is_ok() && self.cut.shows(begin, self.rank.job_time(end)) {
            let row = [self.rank.id.into(), number.into(), begin.into(), time.into(), 1_u64.into()];
            self.outcome = self.out.add(Table::Steps, &row);
        }
    }
}
