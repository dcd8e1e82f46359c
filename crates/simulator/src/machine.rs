//! The hosts, their clocks, and the links between them.

use crate::{MICROSECOND, SECOND};
use fastrand::Rng;

#[derive(Clone, Debug)]
pub struct Machine {
    pub ranks_a_host: u32,
    pub latency: u64,
    pub bytes_a_nanosecond: f64,
    /// A larger message waits for its receive.
    pub eager_limit: u64,
    /// Work and transfers take longer by a random share, exponential with this mean.
    pub noise: f64,
    /// Each host's real-time clock is wrong by up to this much, either way.
    pub clock_error: u64,
    /// Each host's clocks run fast or slow by up to this much.
    pub drift_ppm: i64,
    pub slow_link: Option<SlowLink>,
    /// At this time all stands still for this long. Only the clocks show it.
    pub suspension: (u64, u64),
}

/// Messages between two ranks take longer, in both directions.
#[derive(Clone, Copy, Debug)]
pub struct SlowLink {
    pub ranks: [u32; 2],
    pub factor: f64,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            ranks_a_host: 64,
            latency: 2 * MICROSECOND,
            bytes_a_nanosecond: 10.0,
            eager_limit: 16 << 10,
            noise: 0.0,
            clock_error: 0,
            drift_ppm: 0,
            slow_link: None,
            suspension: (0, 0),
        }
    }
}

impl Machine {
    pub fn host_name(&self, rank: u32) -> String {
        format!("node{:03}", rank / self.ranks_a_host)
    }

    pub(crate) fn hop(&self, bytes: u64) -> f64 {
        self.latency as f64 + bytes as f64 / self.bytes_a_nanosecond
    }

    pub(crate) fn hop_between(&self, from: u32, to: u32, bytes: u64) -> f64 {
        let slow = self.slow_link.filter(|link| [[from, to], [to, from]].contains(&link.ranks));
        self.hop(bytes) * slow.map_or(1.0, |link| link.factor)
    }

    /// A factor of at least 1.
    pub(crate) fn stretch(&self, random: &mut Rng) -> f64 {
        1.0 - self.noise * (1.0 - random.f64()).ln()
    }

    /// The monotonic and the real-time clock of a rank's host.
    pub(crate) fn clocks(&self, rank: u32, seed: u64) -> [Clock; 2] {
        const UNIX_TIME: u64 = 1_700_000_000 * SECOND;
        let mut random = Rng::with_seed(seed ^ u64::from(rank / self.ranks_a_host) << 32).fork();
        let ppm = random.i64(-self.drift_ppm..=self.drift_ppm);
        let uptime = random.u64(100 * SECOND..1_000_000 * SECOND);
        let unix = UNIX_TIME - self.clock_error + random.u64(..=2 * self.clock_error);
        [uptime, unix].map(|origin| Clock { origin, ppm, suspension: self.suspension })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub origin: u64,
    pub ppm: i64,
    pub suspension: (u64, u64),
}

impl Clock {
    /// What it shows at a true time.
    pub fn read(self, time: u64) -> u64 {
        let (at, length) = self.suspension;
        let time = if time > at { time + length } else { time };
        (self.origin + time).wrapping_add_signed(time as i64 * self.ppm / 1_000_000)
    }
}
