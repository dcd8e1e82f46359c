//! From a GPU's timer to its process's clock.
//!
//! The host sees the GPU's moments late, by a microsecond or two at best and by any amount at
//! worst. So the fit follows the lower edge of those observations. The truth lies between them and the
//! times at which operations were issued, and the error is the furthest that this lets it stray.

use rankscope_format::activity::GpuTime;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{ClockBounds, GpuObservation, Ledger};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An observation above the line between its neighbours was late, unless the two clocks' rates could
/// have wandered that far. They do, with temperature and when NTP steers the host's.
const WANDER: f64 = 2e-6;
const MOST_DRIFT: f64 = ClockBounds::MOST_DRIFT;
/// How many of the quickest launches are used to bound the drift.
const QUICKEST_LAUNCHES: usize = 64;

#[derive(Debug)]
pub struct GpuClock {
    /// One for each of the GPU's timers, and at least one.
    fits: Vec<Fit>,
    /// How far a fitted time may be from the truth. None if no operation's issue was seen.
    pub error_ns: Option<u64>,
}

#[derive(Debug)]
struct Fit {
    /// At least one, in order.
    knots: Vec<GpuObservation>,
    /// The least and the most drift that the bounds allow.
    drifts: [f64; 2],
    /// The knot that was used last. Times mostly come in order, and a search would miss the cache.
    recent: AtomicUsize,
}

impl GpuClock {
    /// By device. It uses up the ledger's bounds, which are most of a model's memory.
    pub(crate) fn fit_all(ledger: &mut Ledger) -> BTreeMap<u32, Self> {
        let fit = |bounds: ClockBounds| Self::between(bounds.upper(), bounds.lower());
        let devices = ledger.activities.clocks.iter_mut();
        devices.filter_map(|(&device, it)| Some((device, fit(std::mem::take(it))?))).collect()
    }

    fn between(
        upper: impl Iterator<Item = GpuObservation>,
        lower: impl Iterator<Item = GpuObservation>,
    ) -> Option<Self> {
        let (upper, lower) = (Vec::from_iter(upper), Vec::from_iter(lower));
        let mut clock = Self { fits: Vec::new(), error_ns: Some(0) };
        for upper in upper.chunk_by(|one, next| one.gpu.timer() == next.gpu.timer()) {
            let is_on_timer = |seen: &GpuObservation| seen.gpu.timer() == upper[0].gpu.timer();
            let lower = Vec::from_iter(lower.iter().copied().filter(is_on_timer));
            let fit = Fit::between(upper, &lower);
            clock.error_ns = clock.error_ns.zip(fit.error(upper, &lower)).map(|(a, b)| a.max(b));
            clock.fits.push(fit);
        }
        (!clock.fits.is_empty()).then_some(clock)
    }

    pub fn host_time(&self, time: GpuTime) -> LocalTime {
        let own = self.fits[1..].iter().find(|fit| fit.knots[0].gpu.timer() == time.timer());
        LocalTime((i128::from(time.0) + own.unwrap_or(&self.fits[0]).offset_at(time)).max(0) as u64)
    }

    /// By how many parts in a million the host's clock runs faster. None if the run is too short
    /// to tell.
    pub fn drift_ppm(&self) -> Option<f64> {
        let ends = self.fits.iter().map(|fit| (fit.knots[0], fit.knots[fit.knots.len() - 1]));
        let (first, last) = ends.max_by_key(|&(first, last)| span(first, last) as u64)?;
        (span(first, last) >= 1e9).then(|| drift(first, last) * 1e6)
    }
}

impl Fit {
    fn between(upper: &[GpuObservation], lower: &[GpuObservation]) -> Self {
        let mut knots: Vec<GpuObservation> = Vec::new();
        for &seen in upper {
            while let [.., before, last] = knots[..]
                && drift(before, last) - drift(last, seen) > WANDER
            {
                knots.pop();
            }
            knots.push(seen);
        }
        let mut fit = Self { knots, drifts: [-MOST_DRIFT, MOST_DRIFT], recent: 0.into() };
        fit.bound_drift(lower);

        // A steeper line to the first or the last observation is that observation's fault.
        let (knots, [least, most]) = (&mut fit.knots, fit.drifts);
        while matches!(knots[..], [.., before, last] if drift(before, last) > most + WANDER) {
            knots.pop();
        }
        let is_late = |pair: &&[GpuObservation]| drift(pair[0], pair[1]) < least - WANDER;
        knots.drain(..knots.windows(2).take_while(is_late).count());
        knots.shrink_to_fit();
        fit
    }

    /// From an observation to a later launch, the offset rose at least as much as it seems to have.
    /// From a launch to a later observation, it rose at most as much.
    fn bound_drift(&mut self, lower: &[GpuObservation]) {
        let mut quickest = lower.to_vec();
        quickest.sort_by_cached_key(|issued| self.offset_at(issued.gpu) - issued.offset());
        let [mut least, mut most] = self.drifts;
        for &issued in quickest.iter().take(QUICKEST_LAUNCHES) {
            for &knot in &self.knots {
                if knot.gpu < issued.gpu {
                    least = least.max(drift(knot, issued));
                } else if knot.gpu > issued.gpu {
                    most = most.min(drift(issued, knot));
                }
            }
        }
        // They cross if the drift has changed, and it has then been at least at both.
        self.drifts = [least.min(most), least.max(most)].map(|d| d.clamp(-MOST_DRIFT, MOST_DRIFT));
    }

    fn offset_at(&self, time: GpuTime) -> i128 {
        let recent = self.recent.load(Relaxed);
        let after = match self.knots.get(recent..recent + 2) {
            Some([from, to]) if (from.gpu..to.gpu).contains(&time) => recent + 1,
            _ => self.knots.partition_point(|knot| knot.gpu <= time),
        };
        self.recent.store(after.saturating_sub(1), Relaxed);
        let near = self.knots[after.saturating_sub(1)];
        let slope = match self.knots.get(after) {
            Some(&next) if after > 0 => drift(near, next),
            _ => 0f64.clamp(self.drifts[0], self.drifts[1]),
        };
        near.offset()
            + i128::from((slope * span(near, GpuObservation { gpu: time, ..near })) as i64)
    }

    /// Carries each bound to every other's time, as far as the drift allows, and takes the fit's
    /// greatest distance from the tightest ones.
    fn error(&self, upper: &[GpuObservation], lower: &[GpuObservation]) -> Option<u64> {
        lower.first()?;
        let mut all = Vec::from_iter(upper.iter().map(|&seen| (seen, true)));
        all.extend(lower.iter().map(|&seen| (seen, false)));
        all.sort_by_key(|(seen, _)| seen.gpu);

        // For each of them: how much later, and how much earlier, the truth can be than the fit.
        let mut room = vec![[f64::INFINITY; 2]; all.len()];
        let [least, most] = self.drifts;
        for (is_forward, rise, fall) in [(true, most, least), (false, least, most)] {
            let (mut later, mut earlier, mut previous) = (f64::INFINITY, f64::INFINITY, None);
            for step in 0..all.len() {
                let place = if is_forward { step } else { all.len() - 1 - step };
                let (seen, is_upper) = all[place];
                let fitted = self.offset_at(seen.gpu);
                if let Some((before, fitted_before)) = previous.replace((seen, fitted)) {
                    let (time, moved) = (span(before, seen), float(fitted - fitted_before));
                    (later, earlier) = (later + rise * time - moved, earlier + moved - fall * time);
                }
                match is_upper {
                    true => later = later.min(float(seen.offset() - fitted)),
                    false => earlier = earlier.min(float(fitted - seen.offset())),
                }
                room[place] = [room[place][0].min(later), room[place][1].min(earlier)];
            }
        }
        // Below 0 the bounds cross, and the fit is wrong by at least as much.
        room.as_flattened().iter().map(|room| room.abs().ceil() as u64).max()
    }
}

fn span(from: GpuObservation, to: GpuObservation) -> f64 {
    float(i128::from(to.gpu.0) - i128::from(from.gpu.0))
}

/// The processor converts 64 bits at once, and a library call for 128 takes ten times as long.
fn float(time: i128) -> f64 {
    time.clamp(i64::MIN.into(), i64::MAX.into()) as i64 as f64
}

fn drift(from: GpuObservation, to: GpuObservation) -> f64 {
    float(to.offset() - from.offset()) / span(from, to).max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const SECOND: u64 = 1_000_000_000;

    fn delay() -> impl Strategy<Value = u64> {
        prop_oneof![1000..6000u64, 0..200_000u64, 0..9_000_000u64]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// Any observation may be late, and any launch slow, by microseconds or by milliseconds.
        #[test]
        fn the_truth_is_within_the_stated_error(
            ppm in -200i64..200,
            delays in prop::collection::vec((delay(), delay()), 1..60),
        ) {
            let origin = 1_790_000_000 * SECOND;
            let truth = |gpu: u64| ((gpu - origin) as i64 * (1_000_000 + ppm) / 1_000_000) as u64 + SECOND;
            let times = Vec::from_iter((0..delays.len() as u64).map(|step| origin + step * SECOND / 4));
            let seen = |gpu: u64, host| GpuObservation { gpu: GpuTime(gpu), host: LocalTime(host) };
            let upper = times.iter().zip(&delays).map(|(&gpu, delay)| seen(gpu, truth(gpu) + delay.0));
            let lower = times.iter().zip(&delays).map(|(&gpu, delay)| seen(gpu, truth(gpu) - delay.1));

            let clock = GpuClock::between(upper, lower).unwrap();
            for gpu in times {
                prop_assert!(clock.host_time(GpuTime(gpu)).0.abs_diff(truth(gpu)) <= clock.error_ns.unwrap() + 2);
            }
        }
    }

    #[test]
    fn each_timer_has_its_own_fit_and_prompt_bounds_give_a_small_error() {
        let origins = [1_790_000_000 * SECOND, (256 << 55) + (1 << 48)];
        let bounds = |late: i64| {
            origins.into_iter().flat_map(move |origin| {
                (1..=10).map(move |second| GpuObservation {
                    gpu: GpuTime(origin + second * SECOND),
                    host: LocalTime((second * (SECOND + 20_000)).saturating_add_signed(late)),
                })
            })
        };
        let clock = GpuClock::between(bounds(2000), bounds(-6000)).unwrap();
        for origin in origins {
            assert_eq!(clock.host_time(GpuTime(origin + 5 * SECOND)).0, 5 * SECOND + 102_000);
        }
        assert!((8000..=8001).contains(&clock.error_ns.unwrap()), "{clock:?}");
        assert_eq!(clock.drift_ppm().map(f64::round), Some(20.0));
    }

    #[test]
    fn a_late_first_or_last_sighting_is_left_out() {
        let seen = |(second, late)| GpuObservation {
            gpu: GpuTime(second * SECOND),
            host: LocalTime(second * SECOND + late),
        };
        let upper = [(1, 5_000_000), (2, 100), (3, 100), (4, 5_000_000)].map(seen);
        let clock = GpuClock::between(upper.into_iter(), [].into_iter()).unwrap();
        assert_eq!(
            [1, 4].map(|second| clock.host_time(GpuTime(second * SECOND)).0 % SECOND),
            [100; 2]
        );
        assert_eq!(clock.error_ns, None);
    }
}
