//! From a host's clock to the job's, and back.

/// Of a rate, which is thus below 4.
const FRACTION_BITS: u32 = 62;

/// A mapping that never runs backwards. It is straight between its knots, and beyond them the two
/// clocks run at one rate.
#[derive(Clone, Debug)]
pub struct Timescale {
    /// At least one, in order.
    knots: Vec<Knot>,
    /// Knots are about evenly spaced, so a multiplication finds a time's, or one next to it.
    knots_per_ns: f64,
}

#[derive(Clone, Copy, Debug)]
struct Knot {
    local: i64,
    job: i64,
    /// From here to the next. It is rounded down, so no time passes the next knot's.
    rate: u64,
}

impl Timescale {
    /// Takes pairs of local time and job time, in order. One that would make time stand still or
    /// race is left out.
    pub fn through(points: impl IntoIterator<Item = (i64, i64)>) -> Self {
        let knot = |(local, job)| Knot { local, job, rate: 1 << FRACTION_BITS };
        let mut points = points.into_iter().map(knot);
        let mut knots = vec![points.next().unwrap_or(knot((0, 0)))];
        for next in points {
            let Some(last) = knots.last_mut() else { break };
            let run = i128::from(next.local) - i128::from(last.local);
            let rise = i128::from(next.job) - i128::from(last.job);
            if 0 < rise && rise < 4 * run {
                last.rate = ((rise << FRACTION_BITS) / run) as u64;
                knots.push(next);
            }
        }
        let span = knots[knots.len() - 1].local.abs_diff(knots[0].local).max(1);
        Self { knots_per_ns: (knots.len() - 1) as f64 / span as f64, knots }
    }

    #[inline]
    pub fn job(&self, local: i64) -> i64 {
        let knots = &self.knots[..];
        let since_first = local.saturating_sub(knots[0].local);
        if since_first < 0 {
            return knots[0].job.saturating_add(since_first);
        }
        let mut at =
            ((since_first as f64 * self.knots_per_ns) as u32 as usize).min(knots.len() - 1);
        while knots[at].local > local {
            at -= 1;
        }
        while knots.get(at + 1).is_some_and(|next| next.local <= local) {
            at += 1;
        }
        let Knot { local: from, job, rate } = knots[at];
        let since = (u128::from(local.abs_diff(from)) * u128::from(rate)) >> FRACTION_BITS;
        job.saturating_add_unsigned(since as u64)
    }

    /// The earliest local time whose job time is not before `job`.
    pub fn local(&self, job: i64) -> i64 {
        let Some(at) = self.knots.partition_point(|knot| knot.job <= job).checked_sub(1) else {
            return self.knots[0].local.saturating_add(job.saturating_sub(self.knots[0].job));
        };
        let Knot { local, job: from, rate } = self.knots[at];
        let since = (u128::from(job.abs_diff(from)) << FRACTION_BITS).div_ceil(rate.max(1).into());
        let next = self.knots.get(at + 1).map_or(i64::MAX, |next| next.local);
        local.saturating_add_unsigned(since as u64).min(next)
    }

    pub fn count_from(&mut self, origin: i64) {
        self.knots.iter_mut().for_each(|knot| knot.job = knot.job.saturating_sub(origin));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn time_never_runs_backwards_and_can_be_found_again(
            steps in prop::collection::vec((-5..60i64, -5..60i64), 0..12),
        ) {
            let scale = Timescale::through(steps.iter().scan((0, 0), |at, step| {
                *at = (at.0 + step.0, at.1 + step.1);
                Some(*at)
            }));
            for time in -100..800 {
                prop_assert!(scale.job(time) <= scale.job(time + 1));
                let local = scale.local(time);
                prop_assert!(scale.job(local - 1) < time && time <= scale.job(local));
            }
            prop_assert!(scale.knots.iter().all(|knot| scale.job(knot.local) == knot.job));
        }
    }
}
