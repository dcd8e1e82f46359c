//! Gives a thread's regions distinct beginnings as they end, innermost first, with none held back.

#[derive(Default)]
pub struct RegionStack {
    /// For each region that is still open, the earliest and the latest time at which it may begin.
    open: Vec<(u64, u64)>,
    /// Nothing drawn or set aside reaches beyond this.
    free_from: u64,
}

impl RegionStack {
    /// Moves a time only where the clock gave several events the same one, by a nanosecond each.
    pub fn place(&mut self, depth: usize, begin: u64, end: u64) -> (u64, u64) {
        while self.open.len() <= depth {
            self.open.push((self.free_from, u64::MAX));
            self.free_from += 1;
        }
        let (earliest, latest) = self.open[depth];
        // Only a damaged log leaves deeper ones here.
        let inner = self.open.drain(depth..).map(|(_, latest)| latest);
        let begin = begin.clamp(earliest, inner.fold(latest, u64::min));
        if let Some((_, latest)) = self.open.last_mut() {
            *latest = (begin - 1).min(*latest);
        }
        self.free_from = self.free_from.max(end).max(begin + 1);
        (begin, self.free_from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_that_begin_together_are_parted() {
        let mut stack = RegionStack::default();
        let ended = [(0, 5, 10), (2, 10, 10), (2, 10, 20), (1, 10, 20), (1, 25, 30), (0, 10, 40)];
        let placed = ended.map(|(depth, begin, end)| stack.place(depth, begin, end));
        assert_eq!(placed, [(5, 10), (12, 13), (13, 20), (11, 20), (25, 30), (10, 40)]);
    }
}
