//! Draws one rank as its events go by.

use super::arrow_ends::attach_arrivals;
use super::caption::Captions;
use super::describe::{self, bytes_outside_messages};
use super::extent::{Extent, Placer};
use super::flames::Flames;
use super::gauges::Gauges;
use super::notes::{self, Notes};
use super::prepass::{Prepass, Shortfall};
use super::reorder::ReorderBuffer;
use super::total::Total;
use super::track_group::TrackGroup;
use super::{Canvas, Drawing, Slice, Value};
use crate::Cut;
use crate::names::RankNames;
use crate::waiting::WaitReader;
use rankscope_format::activity::{Activity, StackSample, ThreadState};
use rankscope_format::definition::Thread;
use rankscope_format::event::Tally;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, CallPoint, Direction, Message, Observer, Operation, Region};
use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// Returns why some of the rank's messages are not shown in full.
pub fn paint(
    drawing: &mut Drawing<impl Canvas>,
    names: &RankNames,
    arrows: &mut notes::Reader,
    mut waits: Option<&mut WaitReader>,
    cut: &Cut,
) -> io::Result<BTreeSet<Shortfall>> {
    let totals = ["bytes sent", "bytes received"].map(|name| Total::new(name, cut, drawing));
    let prepass = Prepass::of(Placer::new(names), cut);
    let Prepass { watermarks, threads, launches, messages, shortfalls } = prepass;
    drawing.launches = launches;
    let (rank, captions) = (names.rank, Captions::new(names));
    let mut painter = Painter {
        reorder: ReorderBuffer::new(drawing, rank.definitions(), watermarks, threads),
        gauges: Gauges::new(rank, cut),
        names,
        arrows,
        waits: waits.as_deref_mut(),
        messages: messages.read()?,
        notes: Notes::default(),
        placer: Placer::new(names),
        captions: &captions,
        cut,
        totals,
        ended: BTreeMap::new(),
        strays: Vec::new(),
        flames: BTreeMap::new(),
        latest: 0,
        region_ending: None,
    };
    let log_end = rank.job_time(rank.log.read(&mut painter).ledger.latest);

    let Painter { mut reorder, mut gauges, mut messages, totals, mut strays, flames, .. } = painter;
    for (group, mut flames) in flames {
        flames.finish(|depth, slice| reorder.add_nested(group, depth, slice));
    }
    reorder.finish();
    totals.iter().for_each(|total| total.draw(&mut reorder.drawing.canvas));
    gauges.finish(reorder.drawing, log_end.0);
    if !strays.is_empty() {
        strays.sort_by_key(|mark| mark.begin);
        reorder.drawing.draw_track("arrivals", strays);
    }
    waits.map_or(Ok(()), WaitReader::end_rank)?;
    arrows.end_rank().and(messages.end_rank()).map(|()| shortfalls)
}

struct Painter<'a, 'w, C> {
    reorder: ReorderBuffer<'a, C>,
    gauges: Gauges<'a>,
    names: &'a RankNames<'a>,
    arrows: &'a mut notes::Reader,
    waits: Option<&'a mut WaitReader<'w>>,
    messages: notes::Reader,
    /// Those of the latest call. They are kept for their allocations.
    notes: Notes,
    placer: Placer<'a>,
    captions: &'a Captions<'a>,
    cut: &'a Cut,
    /// Sent, then received.
    totals: [Total; 2],
    /// For each open call, the calls that began the requests that it has ended.
    ended: BTreeMap<u64, Vec<u64>>,
    strays: Vec<Slice<'a>>,
    flames: BTreeMap<TrackGroup, Flames<'a>>,
    latest: u64,
    /// The time of the last activity, if the program has just ended a region with it.
    region_ending: Option<LocalTime>,
}

impl<'a, C: Canvas> Painter<'a, '_, C> {
    fn add(&mut self, Extent { group, begin, end, link, depth }: Extent, caption: Slice<'a>) {
        let slice = Slice { link, ..caption.during(begin.0, end.0) };
        match depth {
            Some(depth) => self.reorder.add_nested(group, depth, slice),
            None => self.reorder.add(group, slice),
        }
    }

    fn sample(&mut self, sample: &StackSample) {
        let Extent { group, begin, end, .. } = self.placer.sample(sample);
        if self.cut.shows(begin, end) {
            let functions = self.names.stack(sample.innermost).functions;
            let asleep = (sample.state == ThreadState::Asleep).then_some("(asleep)");
            let names =
                Vec::from_iter(functions.iter().map(|function| function.name).chain(asleep));
            let draw = |depth, slice| self.reorder.add_nested(group, depth, slice);
            self.flames.entry(group).or_default().add(&names, begin.0, end.0, draw);
        }
    }

    fn count(&mut self, time: u64, sizes: [u64; 2]) {
        self.latest = self.latest.max(time);
        for (total, bytes) in self.totals.iter_mut().zip(sizes) {
            total.add(time, bytes, &mut self.reorder.drawing.canvas);
        }
    }
}

impl<C: Canvas> Observer for Painter<'_, '_, C> {
    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {
        let ended = self.ended.remove(&call.number).unwrap_or_default();
        self.notes.clear();
        self.messages.fill(self.names.rank.id, call.number, &mut self.notes);
        self.arrows.fill(self.names.rank.id, call.number, &mut self.notes);
        let wait = self.waits.as_mut().map(|waits| waits.of_call(self.names.rank, call, ending));
        if call.is_paused {
            return;
        }
        let [begin, end] =
            [call.enter.time, ending.time()].map(|time| self.names.rank.job_time(time));
        self.count(end.0, bytes_outside_messages(call, ending).unwrap_or_default());
        let is_shown = self.cut.shows(begin, end);
        // A receive that ended before the window may still have a mark inside it.
        let Notes { posted, departures, arrivals } = &mut self.notes;
        if !is_shown && arrivals.is_empty() {
            return;
        }
        let mut slice =
            describe::call(self.names, call, ending, posted, &ended).during(begin.0, end.0);
        let mark = attach_arrivals(arrivals, &mut slice, &mut self.strays);
        if !is_shown {
            return;
        }
        slice.arguments.extend(wait.into_iter().flat_map(describe::wait));
        slice.arrows_out = std::mem::take(departures);

        self.reorder.add_to_calls(thread.id, |calls| {
            mark.into_iter().chain([slice]).for_each(|slice| calls.hold(slice))
        });
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let [begin, end] = [tally.first, tally.last].map(|time| self.names.rank.job_time(time));
        self.count(end.0, [tally.sent, tally.received]);
        if self.cut.shows(begin, end) {
            let slice = describe::tally(self.names, tally).during(begin.0, end.0);
            self.reorder.add_to_calls(thread.id, |calls| calls.hold_tally(slice));
        }
    }

    fn message(&mut self, message: &Message) {
        let time =
            message.completed.map_or(self.latest, |done| self.names.rank.job_time(done.time).0);
        match message.direction {
            _ if message.is_paused => {}
            Direction::Sent => self.count(time, [message.bytes, 0]),
            Direction::Received => self.count(time, [0, message.bytes]),
        }
    }

    fn request_ended(&mut self, posted: CallPoint, by: Option<u64>) {
        if let Some(by) = by {
            self.ended.entry(by).or_default().push(posted.call);
        }
    }

    fn activity(&mut self, thread: &Thread, time: LocalTime, activity: &Activity) {
        self.region_ending = matches!(activity, Activity::RegionEnded(_)).then_some(time);
        let now = self.names.rank.job_time(time).0;
        match activity {
            Activity::Sample(sample) => self.gauges.sample(self.reorder.drawing, now, sample),
            Activity::Gauge(gauge) => self.gauges.of_program(self.reorder.drawing, now, gauge),
            Activity::StackSample(sample) if self.placer.shows(sample) => self.sample(sample),
            _ => {}
        }
        if let Some(extent) = self.placer.activity(thread, time, activity)
            && extent.is_in(self.cut)
            && let Some(caption) = self.captions.activity(activity)
        {
            self.add(extent, caption);
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let extent = self.placer.operation(operation);
        let wait = self.waits.as_mut().map(|waits| waits.of_operation(self.names.rank, operation));
        if !operation.is_paused && extent.is_in(self.cut) {
            let mut caption = self.captions.operation(operation, self.placer.state(operation));
            caption.arguments.extend(wait.into_iter().flat_map(describe::wait));
            self.add(extent, caption);
        }
    }

    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {
        let extent = self.placer.span(TrackGroup::Steps, start, end);
        if extent.is_in(self.cut) {
            self.add(extent, Slice::new("step", "step", vec![("step", Value::Unsigned(number))]));
        }
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        let was_ended = self.region_ending.take() == Some(end);
        let extent = self.placer.region(region, end);
        if extent.is_in(self.cut) {
            self.add(extent, self.captions.region(region, was_ended));
        }
    }
}
