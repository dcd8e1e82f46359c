//! How early the slices that are still to come on a group can begin.
//!
//! Records of GPU work come seconds late, and in no order. A first reading notes when they begin,
//! so that the second holds a slice back just as long as an earlier one is on its way.

/// This many slices share one note.
const RUN: usize = 256;

#[derive(Default)]
pub struct Watermark {
    /// For each run, its earliest begin. Once rewound, that of all later runs too.
    earliest: Vec<u64>,
    slices: usize,
}

impl Watermark {
    pub fn note(&mut self, begin: u64) {
        match self.earliest.get_mut(self.slices / RUN) {
            Some(earliest) => *earliest = begin.min(*earliest),
            None => self.earliest.push(begin),
        }
        self.slices += 1;
    }

    pub fn rewind(&mut self) {
        self.slices = 0;
        for run in (1..self.earliest.len()).rev() {
            self.earliest[run - 1] = self.earliest[run - 1].min(self.earliest[run]);
        }
    }

    /// Counts a slice of the second reading. Now and then, gives a time before which no later
    /// one begins.
    pub fn pass(&mut self) -> Option<u64> {
        self.slices += 1;
        self.earliest.get(self.slices / RUN).copied().filter(|_| self.slices.is_multiple_of(RUN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_slice_holds_the_watermark_until_it_has_come() {
        let mut begins = Vec::from_iter(0..5 * RUN as u64);
        begins[2 * RUN + 1] = 300;
        let mut watermark = Watermark::default();
        begins.iter().for_each(|&begin| watermark.note(begin));
        watermark.rewind();
        let times = Vec::from_iter(begins.iter().filter_map(|_| watermark.pass()));
        assert_eq!(times, [256, 300, 768, 1024]);
    }
}
