//! The tracks of one shelf. A slice that overlaps another goes beside it, with its times untouched.

use super::{Canvas, Sheet, Slice, Track};

/// Viewers list tracks by id, so this many are set aside to keep a shelf's tracks together.
const ADJACENT: u32 = 32;

pub struct Lanes {
    name: String,
    first: Track,
    /// Each with the time from which it is free.
    tracks: Vec<(Track, u64)>,
}

impl Lanes {
    pub fn new(sheet: &mut Sheet<impl Canvas>, process: u32, name: String) -> Self {
        Self { name, first: sheet.new_tracks(process, ADJACENT), tracks: Vec::new() }
    }

    /// Takes slices in any order. In that of their beginnings, they need the fewest tracks.
    pub fn draw(&mut self, sheet: &mut Sheet<impl Canvas>, slice: &Slice) {
        let free = self.tracks.iter().position(|&(_, free)| free <= slice.begin);
        let lane = free.unwrap_or_else(|| self.add(sheet));
        self.tracks[lane].1 = slice.end.max(slice.begin + 1);
        sheet.draw(self.tracks[lane].0, slice);
    }

    /// Keeps the first track for slices that the caller has nested.
    pub fn claim_first(&mut self, sheet: &mut Sheet<impl Canvas>) -> Track {
        if self.tracks.is_empty() {
            self.add(sheet);
        }
        self.tracks[0].1 = u64::MAX;
        self.first
    }

    fn add(&mut self, sheet: &mut Sheet<impl Canvas>) -> usize {
        let lane = self.tracks.len();
        let track = match lane as u32 {
            lane @ ..ADJACENT => Track { id: self.first.id + lane, ..self.first },
            _ => sheet.new_track(self.first.process),
        };
        let suffix = if lane == 0 { String::new() } else { format!(" #{}", lane + 1) };
        sheet.canvas.thread(track, &format!("{}{suffix}", self.name));
        self.tracks.push((track, 0));
        lane
    }
}
