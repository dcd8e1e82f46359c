//! A first reading of one rank, which tells its painter what is still to come.

use super::Cut;
use super::describe::link_of;
use super::horizon::Horizon;
use super::launches::Launches;
use super::outline::{Outline, Outliner};
use super::shelf::{Names, Shelf};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::Tally;
use rankscope_format::ledger::{Call, Ending, Observer, Operation, Region};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Forecast {
    pub horizons: FxHashMap<Shelf, Horizon>,
    pub names: Names,
    pub launches: Launches,
}

impl Forecast {
    pub fn of(outliner: Outliner, cut: &Cut) -> Self {
        let rank = outliner.rank;
        let mut reader = Reader { forecast: Self::default(), outliner, cut };
        rank.replay(&mut reader);
        reader.forecast.horizons.values_mut().for_each(Horizon::rewind);
        reader.forecast
    }
}

struct Reader<'a> {
    forecast: Forecast,
    outliner: Outliner<'a>,
    cut: &'a Cut,
}

impl Reader<'_> {
    fn note(&mut self, Outline { shelf, begin, end, link }: Outline) {
        if self.cut.shows(begin, end) {
            self.forecast.horizons.entry(shelf).or_default().note(begin);
            link.into_iter().for_each(|link| self.forecast.launches.expect(link));
        }
    }

    fn meet(&mut self, thread: &Thread) {
        self.forecast.names.threads.entry(thread.id).or_insert_with(|| thread.name.clone());
    }
}

impl Observer for Reader<'_> {
    fn call(&mut self, thread: &Thread, call: &Call, ending: Ending) {
        self.meet(thread);
        if call.is_paused {
            return;
        }
        let span = self.outliner.span(Shelf::of_calls(thread.id), call.enter.time, ending.time());
        self.note(Outline { link: link_of(call), ..span });
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        self.meet(thread);
        self.note(self.outliner.span(Shelf::of_calls(thread.id), tally.first, tally.last));
    }

    fn activity(&mut self, thread: &Thread, time: u64, activity: &Activity) {
        self.meet(thread);
        if let Activity::StackSample(sample) = activity
            && sample.state.has_stack()
        {
            let root = || self.outliner.describer.stack(sample.innermost).thread.into();
            self.forecast.names.threads.entry(sample.thread).or_insert_with(root);
            self.note(self.outliner.sample(sample));
        }
        if let Activity::Probed(probed) = activity {
            let name = || self.outliner.describer.definitions().name(probed.kernel).into();
            self.forecast.names.kernels.entry(probed.kernel).or_insert_with(name);
        }
        if let Some(outline) = self.outliner.activity(thread, time, activity) {
            self.note(outline);
        }
    }

    fn operation(&mut self, operation: &Operation) {
        if !operation.is_paused {
            self.note(self.outliner.operation(operation));
        }
    }

    fn step(&mut self, _: u64, start: u64, end: u64) {
        self.note(self.outliner.span(Shelf::Steps, start, end));
    }

    fn region(&mut self, region: &Region, end: u64) {
        self.note(self.outliner.region(region, end));
    }
}
