//! Draws one rank as its events go by.

use super::describe::{Describer, bytes_outside_messages};
use super::landing::land;
use super::nesting::Nesting;
use super::survey::Surveyed;
use super::total::Total;
use super::{Canvas, Counter, Cut, Sheet, Slice, Track};
use rankscope_format::definition::Thread;
use rankscope_format::event::Tally;
use rankscope_format::ledger::{Call, Direction, Ending, Message, Moment, Observer};
use std::collections::BTreeMap;

pub fn paint<C: Canvas>(
    sheet: &mut Sheet<C>,
    process: u32,
    surveyed: &Surveyed,
    describer: &Describer,
    cut: &Cut,
) {
    let totals = ["sent", "received"].map(|direction| {
        let counter = Counter { track: sheet.new_track(process), direction };
        Total::new(counter, cut, sheet.canvas)
    });
    let (threads, ended, strays, latest) = Default::default();
    let mut painter = Painter {
        sheet,
        process,
        surveyed,
        describer,
        cut,
        totals,
        threads,
        ended,
        strays,
        latest,
    };
    surveyed.rank.replay(&mut painter);

    let Painter { sheet, totals, threads, strays, .. } = painter;
    totals.iter().for_each(|total| total.draw(sheet.canvas));
    for (track, mut nesting) in threads.into_values() {
        nesting.release(|slice| sheet.draw(track, slice));
    }
    sheet.draw_track(process, "arrivals", strays);
}

struct Painter<'a, 'c, C> {
    sheet: &'a mut Sheet<'c, C>,
    process: u32,
    surveyed: &'a Surveyed<'a>,
    describer: &'a Describer<'a>,
    cut: &'a Cut,
    /// Sent, then received.
    totals: [Total; 2],
    threads: BTreeMap<u32, (Track, Nesting<'a>)>,
    /// For each open call, the calls that began the requests that it has ended.
    ended: BTreeMap<u64, Vec<u64>>,
    strays: Vec<Slice<'a>>,
    latest: u64,
}

impl<C: Canvas> Painter<'_, '_, C> {
    fn count(&mut self, time: u64, sizes: [u64; 2]) {
        self.latest = self.latest.max(time);
        for (total, bytes) in self.totals.iter_mut().zip(sizes) {
            total.add(time, bytes, self.sheet.canvas);
        }
    }
}

impl<C: Canvas> Observer for Painter<'_, '_, C> {
    fn call(&mut self, thread: &Thread, call: &Call, ending: Ending) {
        let ended = self.ended.remove(&call.number).unwrap_or_default();
        let [begin, end] =
            [call.enter.time, ending.time()].map(|time| self.surveyed.rank.world_time(time));
        self.count(end, bytes_outside_messages(call, ending).unwrap_or_default());
        let is_shown = self.cut.shows(begin, end);
        // A receive that ended before the window may still have a mark inside it.
        let arrivals = self.surveyed.arrivals_at(call.number);
        if !is_shown && arrivals.is_empty() {
            return;
        }
        let mut slice = self.describer.call(call, ending, &ended);
        let mark = land(arrivals, &mut slice, &mut self.strays);
        if !is_shown {
            return;
        }
        let departures = self.surveyed.departures_from(call.number);
        slice.arrows_out.extend(departures.iter().map(|departure| departure.arrow));

        let new = || (self.sheet.new_thread(self.process, &name_of(thread)), Nesting::default());
        let (track, nesting) = self.threads.entry(thread.id).or_insert_with(new);
        mark.into_iter().chain([slice]).for_each(|slice| nesting.hold(slice));
        if call.enter.depth == 0 {
            nesting.release(|slice| self.sheet.draw(*track, slice));
        }
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let slice = self.describer.tally(tally);
        self.count(slice.end, [tally.sent, tally.received]);
        if self.cut.shows(slice.begin, slice.end) {
            let new =
                || (self.sheet.new_thread(self.process, &name_of(thread)), Nesting::default());
            self.threads.entry(thread.id).or_insert_with(new).1.hold_tally(slice);
        }
    }

    fn message(&mut self, message: &Message) {
        let time =
            message.completed.map_or(self.latest, |done| self.surveyed.rank.world_time(done.time));
        match message.direction {
            Direction::Sent => self.count(time, [message.bytes, 0]),
            Direction::Received => self.count(time, [0, message.bytes]),
        }
    }

    fn request_ended(&mut self, posted: Moment, by: Option<u64>) {
        if let Some(by) = by {
            self.ended.entry(by).or_default().push(posted.call);
        }
    }
}

fn name_of(thread: &Thread) -> String {
    format!("{} (tid {})", if thread.name.is_empty() { "thread" } else { &thread.name }, thread.id)
}
