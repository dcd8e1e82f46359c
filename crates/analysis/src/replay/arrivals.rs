//! The latest arrival at a collective, in each scenario.

use rankscope_model::RunningTime;

#[derive(Default)]
pub struct Arrivals {
    /// As recorded.
    pub time: RunningTime,
    latest: Vec<f64>,
    /// Only where latency is added: the node of the latest, and the latest from any other node. The
    /// last to come need not wait for the network, since the others' data is there already.
    runners_up: Vec<(u32, f64)>,
}

impl Arrivals {
    pub(super) fn clear(&mut self) {
        self.time = RunningTime::ZERO;
        self.latest.clear();
        self.runners_up.clear();
    }

    pub(super) fn add(&mut self, time: RunningTime, shifts: &[f64], node: Option<u32>) {
        self.time = self.time.max(time);
        self.latest.resize(shifts.len(), f64::NEG_INFINITY);
        if let Some(node) = node {
            self.runners_up.resize(shifts.len(), (node, f64::NEG_INFINITY));
            for (index, (leader, second)) in self.runners_up.iter_mut().enumerate() {
                let (arrival, latest) = (time.0 as f64 + shifts[index], self.latest[index]);
                if node != *leader {
                    *second = second.max(arrival.min(latest));
                    *leader = if arrival > latest { node } else { *leader };
                }
            }
        }
        for (latest, shift) in self.latest.iter_mut().zip(shifts) {
            *latest = latest.max(time.0 as f64 + shift);
        }
    }

    /// When a member on `node` has heard from all, if those on other nodes take `delay` longer.
    pub(super) fn latest(&self, scenario: usize, node: u32, delay: f64) -> f64 {
        let latest = self.latest[scenario];
        match self.runners_up.get(scenario) {
            Some(&(leader, second)) if leader == node => latest.max(second + delay),
            _ => latest + delay,
        }
    }
}
