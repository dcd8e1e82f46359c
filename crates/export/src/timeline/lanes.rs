//! The tracks of one group. A slice that overlaps another goes beside it, with its times untouched.

use super::{Canvas, Drawing, Slice, Track};

/// Viewers list tracks by id, so this many are set aside to keep a group's tracks together.
const ADJACENT: u32 = 32;

pub struct Lanes {
    name: String,
    first: Track,
    /// Each with the time from which it is free.
    tracks: Vec<(Track, u64)>,
}

impl Lanes {
    pub fn new(drawing: &mut Drawing<impl Canvas>, name: String) -> Self {
        Self { name, first: drawing.new_tracks(ADJACENT), tracks: Vec::new() }
    }

    /// Takes slices in any order. In that of their beginnings, they need the fewest tracks.
    pub fn draw(&mut self, drawing: &mut Drawing<impl Canvas>, slice: &Slice) {
        let free = self.tracks.iter().position(|&(_, free)| free <= slice.begin);
        let lane = free.unwrap_or_else(|| self.add(drawing));
        self.tracks[lane].1 = slice.end.max(slice.begin + 1);
        drawing.draw(self.tracks[lane].0, slice);
    }

    /// Keeps the first track for slices that the caller has nested.
    pub fn claim_first(&mut self, drawing: &mut Drawing<impl Canvas>) -> Track {
        if self.tracks.is_empty() {
            self.add(drawing);
        }
        self.tracks[0].1 = u64::MAX;
        self.first
    }

    fn add(&mut self, drawing: &mut Drawing<impl Canvas>) -> usize {
        let lane = self.tracks.len();
        let track = match lane as u32 {
            lane @ ..ADJACENT => Track { id: self.first.id + lane, ..self.first },
            _ => drawing.new_tracks(1),
        };
        let suffix = if lane == 0 { String::new() } else { format!(" #{}", lane + 1) };
        drawing.canvas.thread(track, &format!("{}{suffix}", self.name));
        self.tracks.push((track, 0));
        lane
    }
}
