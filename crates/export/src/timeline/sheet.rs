//! A canvas, with the numbering of its tracks and a count of what is on it.

use super::nesting::Nesting;
use super::{Canvas, Slice, Track};

pub struct Sheet<'a, C> {
    pub canvas: &'a mut C,
    pub slices: u64,
    pub arrows: u64,
    /// Where the last slice ends.
    pub end: u64,
    last_id: u32,
}

impl<'a, C: Canvas> Sheet<'a, C> {
    /// Viewers take a thread whose id is some process's for a thread of that process.
    pub fn new(canvas: &'a mut C, last_process: u32) -> Self {
        Self { canvas, slices: 0, arrows: 0, end: 0, last_id: last_process }
    }

    pub fn new_track(&mut self, process: u32) -> Track {
        self.last_id += 1;
        Track { process, id: self.last_id }
    }

    pub fn new_thread(&mut self, process: u32, name: &str) -> Track {
        let track = self.new_track(process);
        self.canvas.thread(track, name);
        track
    }

    pub fn draw(&mut self, track: Track, slice: &Slice) {
        self.slices += 1;
        self.end = self.end.max(slice.end);
        self.arrows += slice.arrows_in.len() as u64;
        self.canvas.slice(track, slice);
    }

    /// Gives `slices`, which may be in any order, a track of their own if there are any.
    pub fn draw_track(&mut self, process: u32, name: &str, slices: Vec<Slice>) {
        if !slices.is_empty() {
            let track = self.new_thread(process, name);
            Nesting::holding(slices).release(|slice| self.draw(track, slice));
        }
    }
}
