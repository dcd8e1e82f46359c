//! Draws one rank as its events go by.

use super::caption::Captions;
use super::describe::{Describer, bytes_outside_messages};
use super::flames::Flames;
use super::forecast::Forecast;
use super::gauges::Gauges;
use super::landing::land;
use super::notes::{self, Notes};
use super::outline::{Outline, Outliner};
use super::shelf::Shelf;
use super::shelves::Shelves;
use super::survey::Surveyed;
use super::total::Total;
use super::{Canvas, Counter, Cut, Sheet, Slice, Value};
use rankscope_format::activity::{Activity, StackSample, ThreadState};
use rankscope_format::definition::Thread;
use rankscope_format::event::Tally;
use rankscope_format::ledger::{
    Call, Direction, Ending, Message, Moment, Observer, Operation, Region,
};
use rankscope_trace::History;
use std::collections::BTreeMap;

pub fn paint<C: Canvas>(
    sheet: &mut Sheet<C>,
    process: u32,
    surveyed: &Surveyed,
    history: &History,
    describer: &Describer,
    reader: &mut notes::Reader,
    cut: &Cut,
) {
    let totals = ["bytes sent", "bytes received"].map(|name| {
        let counter =
            Counter { track: sheet.new_track(process), name: name.into(), unit: Counter::BYTES };
        Total::new(counter, cut, sheet.canvas)
    });
    let outliner = Outliner::new(surveyed.rank, history, describer);
    let Forecast { horizons, names, launches } = Forecast::of(outliner.clone(), cut);
    sheet.launches = launches;
    let captions = Captions::new(describer);
    let (ended, strays, flames, latest, region_ending) = Default::default();
    let mut painter = Painter {
        shelves: Shelves::new(sheet, process, horizons, names),
        gauges: Gauges::new(process, cut, &surveyed.definitions, &history.ledger.activities),
        surveyed,
        describer,
        reader,
        notes: Notes::default(),
        outliner,
        captions: &captions,
        cut,
        totals,
        ended,
        strays,
        flames,
        latest,
        region_ending,
    };
    let log_end = surveyed.rank.world_time(surveyed.rank.replay(&mut painter).ledger.latest);

    let Painter { mut shelves, mut gauges, totals, strays, flames, .. } = painter;
    for (shelf, mut flames) in flames {
        flames.finish(|depth, slice| shelves.add_nested(shelf, depth, slice));
    }
    shelves.finish();
    totals.iter().for_each(|total| total.draw(shelves.sheet.canvas));
    gauges.finish(shelves.sheet, log_end);
    shelves.sheet.draw_track(process, "arrivals", strays);
}

struct Painter<'a, 'c, C> {
    shelves: Shelves<'a, 'c, C>,
    gauges: Gauges<'a>,
    surveyed: &'a Surveyed<'a>,
    describer: &'a Describer<'a>,
    reader: &'a mut notes::Reader,
    /// Those of the latest call. They are kept for their allocations.
    notes: Notes,
    outliner: Outliner<'a>,
    captions: &'a Captions<'a>,
    cut: &'a Cut,
    /// Sent, then received.
    totals: [Total; 2],
    /// For each open call, the calls that began the requests that it has ended.
    ended: BTreeMap<u64, Vec<u64>>,
    strays: Vec<Slice<'a>>,
    flames: BTreeMap<Shelf, Flames<'a>>,
    latest: u64,
    /// The time of the last activity, if the program has just ended a region with it.
    region_ending: Option<u64>,
}

impl<C: Canvas> Painter<'_, '_, C> {
    fn sample(&mut self, sample: &StackSample) {
        let Outline { shelf, begin, end, .. } = self.outliner.sample(sample);
        if self.cut.shows(begin, end) {
            let functions = self.describer.stack(sample.innermost).functions;
            let asleep = (sample.state == ThreadState::Asleep).then_some("(asleep)");
            let names =
                Vec::from_iter(functions.iter().map(|function| function.name).chain(asleep));
            let draw = |depth, slice| self.shelves.add_nested(shelf, depth, slice);
            self.flames.entry(shelf).or_default().add(&names, begin, end, draw);
        }
    }

    fn count(&mut self, time: u64, sizes: [u64; 2]) {
        self.latest = self.latest.max(time);
        for (total, bytes) in self.totals.iter_mut().zip(sizes) {
            total.add(time, bytes, self.shelves.sheet.canvas);
        }
    }
}

impl<C: Canvas> Observer for Painter<'_, '_, C> {
    fn call(&mut self, thread: &Thread, call: &Call, ending: Ending) {
        let ended = self.ended.remove(&call.number).unwrap_or_default();
        self.reader.fill(self.surveyed.rank.rank, call.number, &mut self.notes);
        if call.is_paused {
            return;
        }
        let [begin, end] =
            [call.enter.time, ending.time()].map(|time| self.surveyed.rank.world_time(time));
        self.count(end, bytes_outside_messages(call, ending).unwrap_or_default());
        let is_shown = self.cut.shows(begin, end);
        // A receive that ended before the window may still have a mark inside it.
        let Notes { posted, departures, arrivals } = &mut self.notes;
        if !is_shown && arrivals.is_empty() {
            return;
        }
        let mut slice = self.describer.call(call, ending, posted, &ended);
        let mark = land(arrivals, &mut slice, &mut self.strays);
        if !is_shown {
            return;
        }
        slice.arrows_out = std::mem::take(departures);

        self.shelves.add_to_calls(thread.id, |calls| {
            mark.into_iter().chain([slice]).for_each(|slice| calls.hold(slice))
        });
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let slice = self.describer.tally(tally);
        self.count(slice.end, [tally.sent, tally.received]);
        if self.cut.shows(slice.begin, slice.end) {
            self.shelves.add_to_calls(thread.id, |calls| calls.hold_tally(slice));
        }
    }

    fn message(&mut self, message: &Message) {
        let time =
            message.completed.map_or(self.latest, |done| self.surveyed.rank.world_time(done.time));
        match message.direction {
            _ if message.is_paused => {}
            Direction::Sent => self.count(time, [message.bytes, 0]),
            Direction::Received => self.count(time, [0, message.bytes]),
        }
    }

    fn request_ended(&mut self, posted: Moment, by: Option<u64>) {
        if let Some(by) = by {
            self.ended.entry(by).or_default().push(posted.call);
        }
    }

    fn activity(&mut self, thread: &Thread, time: u64, activity: &Activity) {
        self.region_ending = matches!(activity, Activity::RegionEnded(_)).then_some(time);
        let now = self.surveyed.rank.world_time(time);
        match activity {
            Activity::Sample(sample) => self.gauges.sample(self.shelves.sheet, now, sample),
            Activity::Counted(counted) => self.gauges.counted(self.shelves.sheet, now, counted),
            Activity::Gauge(gauge) => self.gauges.of_program(self.shelves.sheet, now, gauge),
            Activity::StackSample(sample) if sample.state.has_stack() => self.sample(sample),
            _ => {}
        }
        if let Some(outline) = self.outliner.activity(thread, time, activity)
            && self.cut.shows(outline.begin, outline.end)
            && let Some(caption) = self.captions.activity(activity, &self.outliner)
        {
            let slice = filled(outline, caption);
            match activity {
                Activity::Probed(probed) => {
                    self.shelves.add_nested(outline.shelf, probed.depth, slice)
                }
                _ => self.shelves.add(outline.shelf, slice),
            }
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let outline = self.outliner.operation(operation);
        if !operation.is_paused && self.cut.shows(outline.begin, outline.end) {
            let caption = self.captions.operation(operation, &self.outliner);
            self.shelves.add(outline.shelf, filled(outline, caption));
        }
    }

    fn step(&mut self, number: u64, start: u64, end: u64) {
        let outline = self.outliner.span(Shelf::Steps, start, end);
        if self.cut.shows(outline.begin, outline.end) {
            let arguments = vec![("step", Value::Unsigned(number))];
            let caption =
                Slice { name: "step".into(), category: "step", arguments, ..Slice::default() };
            self.shelves.add(outline.shelf, filled(outline, caption));
        }
    }

    fn region(&mut self, region: &Region, end: u64) {
        let was_ended = self.region_ending.take() == Some(end);
        let outline = self.outliner.region(region, end);
        if self.cut.shows(outline.begin, outline.end) {
            let slice = filled(outline, self.captions.region(region, was_ended));
            match region.depth {
                Some(depth) => self.shelves.add_nested(outline.shelf, depth, slice),
                None => self.shelves.add(outline.shelf, slice),
            }
        }
    }
}

fn filled(Outline { begin, end, link, .. }: Outline, caption: Slice) -> Slice {
    Slice { begin, end, link, ..caption }
}
