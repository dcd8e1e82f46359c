//! A canvas, with the numbering of its tracks and a count of what is on it.

use super::launches::Launches;
use super::nesting::Nesting;
use super::{Canvas, Counter, Point, Slice, Track};

pub struct Drawing<C> {
    pub canvas: C,
    pub slices: u64,
    pub arrows: u64,
    /// Where the last slice ends.
    pub end: u64,
    /// Those of the rank that is being drawn.
    pub launches: Launches,
    /// Launches that got no arrow, since a viewer would turn it round.
    pub backward_launches: u64,
    /// The one that gets new tracks.
    process: u32,
    last_id: u32,
}

impl<C: Canvas> Drawing<C> {
    /// Viewers take a thread whose id is some process's for a thread of that process.
    pub fn new(canvas: C, last_process: u32) -> Self {
        Self {
            canvas,
            slices: 0,
            arrows: 0,
            end: 0,
            launches: Launches::default(),
            backward_launches: 0,
            process: 0,
            last_id: last_process,
        }
    }

    pub fn begin_process(&mut self, id: u32, name: &str, label: &str) {
        self.process = id;
        self.canvas.process(id, name, label);
    }

    pub fn new_counter(&mut self, name: String, unit: &'static str) -> Counter {
        let counter = Counter { track: self.new_tracks(1), name, unit };
        self.canvas.counter(&counter);
        counter
    }

    /// Sets aside `count` ids in a row, and gives the first.
    pub fn new_tracks(&mut self, count: u32) -> Track {
        self.last_id += count;
        Track { process: self.process, id: self.last_id - count + 1 }
    }

    pub fn draw(&mut self, track: Track, slice: &Slice) {
        self.slices += 1;
        self.end = self.end.max(slice.end);
        self.arrows += slice.arrows_in.len() as u64;
        self.canvas.slice(track, slice);
        let Some(link) = slice.link else { return };
        self.launches.meet(link, Point { track, time: slice.begin }, |from, to| {
            if from.time < to.time {
                self.arrows += 1;
                self.canvas.launch(self.arrows, from, to);
            } else {
                self.backward_launches += 1;
            }
        });
    }

    /// Gives `slices`, which are in the order of their beginnings, a track of their own.
    pub fn draw_track<'s>(&mut self, name: &str, slices: impl IntoIterator<Item = Slice<'s>>) {
        let (track, mut nesting) = (self.new_tracks(1), Nesting::default());
        self.canvas.thread(track, name);
        for slice in slices {
            nesting.release(slice.begin, |slice, _| self.draw(track, slice));
            nesting.hold(slice);
        }
        nesting.release(u64::MAX, |slice, _| self.draw(track, slice));
    }
}
