//! From a GPU's timer to its process's clock.
//!
//! The host sees the GPU's moments late, by a microsecond or two at best and by any amount at
//! worst. So the fit follows the lower edge of those sightings, and is never early. How late it can
//! be shows in the quickest launch: no operation started before it was issued.

use rankscope_format::activity::GpuTime;
use rankscope_format::ledger::{ClockBounds, Seen};

/// A sighting above the line between its neighbours was late, unless the two clocks' rates could
/// have wandered that far. They do, with temperature and when NTP steers the host's.
const WANDER: f64 = 2e-6;
/// A steeper line to the first or the last sighting is that sighting's fault.
const MOST_DRIFT: f64 = 600e-6;

#[derive(Clone, Debug)]
pub struct GpuClock {
    /// At least one, in order.
    knots: Vec<Seen>,
    /// How far a fitted time may be from the truth. None if no operation's issue was seen.
    pub error_ns: Option<u64>,
}

impl GpuClock {
    pub fn fit(bounds: &ClockBounds) -> Option<Self> {
        Self::between(bounds.upper(), bounds.lower())
    }

    fn between(
        upper: impl Iterator<Item = Seen>,
        lower: impl Iterator<Item = Seen>,
    ) -> Option<Self> {
        let mut knots: Vec<Seen> = Vec::new();
        for seen in upper {
            while let [.., before, last] = knots[..]
                && was_late(before, last, seen)
            {
                knots.pop();
            }
            knots.push(seen);
        }
        while matches!(knots[..], [.., before, last] if drift(before, last) > MOST_DRIFT) {
            knots.pop();
        }
        let late =
            knots.windows(2).take_while(|pair| drift(pair[0], pair[1]) < -MOST_DRIFT).count();
        knots.drain(..late);

        let clock = Self { knots, error_ns: None };
        let launches = lower.map(|issued| Some(clock.offset_at(issued.gpu)? - issued.offset()));
        // Below 0 the bounds cross, and the fit is wrong by at least as much.
        let error_ns = launches.flatten().min().map(|quickest| quickest.unsigned_abs() as u64);
        (!clock.knots.is_empty()).then_some(Self { error_ns, ..clock })
    }

    pub fn host_time(&self, time: GpuTime) -> u64 {
        (i128::from(time.0) + self.offset_at(time).unwrap_or(0)).max(0) as u64
    }

    /// By how many parts in a million the host's clock runs faster. None if the run is too short
    /// to tell.
    pub fn drift_ppm(&self) -> Option<f64> {
        let (first, last) = (*self.knots.first()?, *self.knots.last()?);
        (span(first, last) >= 1e9).then(|| drift(first, last) * 1e6)
    }

    fn offset_at(&self, time: GpuTime) -> Option<i128> {
        let after = self.knots.partition_point(|knot| knot.gpu <= time);
        let before = *self.knots.get(after.saturating_sub(1))?;
        let slope = self.knots.get(after).map_or(0.0, |&after| drift(before, after));
        let since = time.0.saturating_sub(before.gpu.0);
        Some(before.offset() + (slope * since as f64) as i128)
    }
}

fn span(from: Seen, to: Seen) -> f64 {
    to.gpu.0.saturating_sub(from.gpu.0) as f64
}

fn drift(from: Seen, to: Seen) -> f64 {
    (to.offset() - from.offset()) as f64 / span(from, to).max(1.0)
}

fn was_late(before: Seen, seen: Seen, after: Seen) -> bool {
    drift(before, seen) - drift(seen, after) > WANDER
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const SECOND: u64 = 1_000_000_000;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// The first and the last sighting are prompt, and any between may be milliseconds late.
        #[test]
        fn the_truth_is_within_the_stated_error(
            ppm in -200i64..200,
            delays in prop::collection::vec(prop_oneof![1000..3000u64, 0..9_000_000u64], 0..60),
        ) {
            let origin = 1_790_000_000 * SECOND;
            let truth = |gpu: u64| ((gpu - origin) as i64 * (1_000_000 + ppm) / 1_000_000) as u64 + SECOND;
            let delays = [vec![2000], delays, vec![2000]].concat();
            let times = Vec::from_iter((0..delays.len() as u64).map(|step| origin + step * SECOND / 4));
            let seen = |gpu: u64, host| Seen { gpu: GpuTime(gpu), host };
            let upper = times.iter().zip(&delays).map(|(&gpu, delay)| seen(gpu, truth(gpu) + delay));
            let lower = times.iter().map(|&gpu| seen(gpu, truth(gpu) - 6000));

            let clock = GpuClock::between(upper, lower).unwrap();
            let error = clock.error_ns.unwrap();
            prop_assert!(error <= 9000, "{error}");
            for gpu in times {
                prop_assert!(clock.host_time(GpuTime(gpu)).abs_diff(truth(gpu)) <= error);
            }
            prop_assert!(clock.drift_ppm().is_none_or(|drift| (drift - ppm as f64).abs() < 0.1));
        }
    }

    #[test]
    fn a_late_first_or_last_sighting_is_left_out() {
        let seen =
            |(second, late)| Seen { gpu: GpuTime(second * SECOND), host: second * SECOND + late };
        let upper = [(1, 5_000_000), (2, 100), (3, 100), (4, 5_000_000)].map(seen);
        let clock = GpuClock::between(upper.into_iter(), [].into_iter()).unwrap();
        assert_eq!(
            [1, 4].map(|second| clock.host_time(GpuTime(second * SECOND)) % SECOND),
            [100; 2]
        );
        assert_eq!(clock.error_ns, None);
    }
}
