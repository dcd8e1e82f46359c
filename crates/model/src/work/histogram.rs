//! How long the instances of a piece took.

/// Each bucket is about 9% wider than the one before.
const BITS_AN_OCTAVE: u32 = 3;
/// All instances below this share the first bucket.
pub const SHORTEST_NS: u64 = 1 << 10;

/// The buckets that hold anything, shortest first.
#[derive(Clone, Debug, Default)]
pub struct Histogram(Vec<Bucket>);

/// The count is no whole number where it was scaled to make up for a part of the log that is missing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    /// See [`bucket_of`].
    pub number: u16,
    pub count: f64,
    pub total_ns: f64,
}

#[inline]
pub fn bucket_of(duration_ns: u64) -> u16 {
    if duration_ns < SHORTEST_NS {
        return 0;
    }
    let octave = duration_ns.ilog2();
    let part = (duration_ns >> (octave - BITS_AN_OCTAVE)) as u32 % (1 << BITS_AN_OCTAVE);
    (octave << BITS_AN_OCTAVE | part) as u16
}

impl Bucket {
    pub fn mean_ns(&self) -> f64 {
        self.total_ns / self.count
    }
}

impl Histogram {
    pub fn buckets(&self) -> &[Bucket] {
        &self.0
    }

    #[inline]
    pub(super) fn add(&mut self, duration_ns: u64) {
        let number = bucket_of(duration_ns);
        self.add_bucket(Bucket { number, count: 1.0, total_ns: duration_ns as f64 });
    }

    #[inline]
    fn add_bucket(&mut self, more: Bucket) {
        let found = match self.0.first() {
            Some(first) if first.number == more.number => Ok(0),
            _ => self.0.binary_search_by_key(&more.number, |bucket| bucket.number),
        };
        match found {
            Ok(place) => {
                self.0[place].count += more.count;
                self.0[place].total_ns += more.total_ns;
            }
            Err(place) => self.0.insert(place, more),
        }
    }

    /// Adds each of `other`'s instances `weight` times.
    pub(super) fn merge(&mut self, other: &Self, weight: f64) {
        for &Bucket { number, count, total_ns } in &other.0 {
            self.add_bucket(Bucket { number, count: count * weight, total_ns: total_ns * weight });
        }
    }

    pub fn count(&self) -> f64 {
        self.0.iter().map(|bucket| bucket.count).sum()
    }

    pub fn total_ns(&self) -> f64 {
        self.0.iter().map(|bucket| bucket.total_ns).sum()
    }

    pub fn mean_ns(&self) -> f64 {
        self.total_ns() / self.count()
    }

    pub(super) fn drop_shortest(&mut self) {
        self.0.retain(|bucket| bucket.number != 0);
    }

    /// Without the instances that are too short to tell apart.
    pub(super) fn measurable_ns(&self) -> f64 {
        self.0.iter().filter(|bucket| bucket.number != 0).map(|bucket| bucket.total_ns).sum()
    }

    /// Of one instance, and leaving out the spread within a bucket.
    pub fn variance(&self) -> f64 {
        let mean = self.mean_ns();
        let squares = self.0.iter().map(|bucket| bucket.count * (bucket.mean_ns() - mean).powi(2));
        squares.sum::<f64>() / self.count()
    }

    /// The mean of the instances between two quantiles, from 0 for the shortest to 1.
    pub fn mean_between(&self, from: f64, to: f64) -> f64 {
        let (all, mut below, mut sum) = (self.count(), 0.0, 0.0);
        for bucket in &self.0 {
            let above = below + bucket.count / all;
            sum += (above.min(to) - below.max(from)).max(0.0) * bucket.mean_ns();
            below = above;
        }
        sum / (to - from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_rise_with_the_duration_and_are_narrow() {
        let durations = Vec::from_iter((0..4000).map(|step| (1.01f64.powi(step)) as u64));
        assert!(durations.is_sorted_by_key(|&duration| bucket_of(duration)));
        let long = durations.iter().filter(|&&duration| duration >= SHORTEST_NS);
        assert!(long.copied().all(|it| bucket_of(it) < bucket_of(it + it / 8 + 1)));
    }

    #[test]
    fn quantiles_cut_through_buckets() {
        let mut histogram = Histogram::default();
        [8000, 2000, 2000, 2000].into_iter().for_each(|duration| histogram.add(duration));
        assert_eq!((histogram.count(), histogram.mean_ns()), (4.0, 3500.0));
        assert_eq!(histogram.mean_between(0.0, 0.5), 2000.0);
        assert_eq!(histogram.mean_between(0.5, 1.0), 5000.0);
    }
}
