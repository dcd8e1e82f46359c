//! What the analysis leaves out so as to bound its memory and its time. All of it is counted here.

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dropped {
    /// Sends that had gone unreceived for the longest.
    pub sends: u64,
    /// Channels whose counts of sends and receives did not agree.
    pub channels: u64,
    /// Sends whose receive was forgotten, or was not looked for to the end.
    pub receives: u64,
    /// Collectives that some member had yet to enter or to leave.
    pub collectives: u64,
    /// Nonblocking collectives in which a member's return to its wait is not followed.
    pub returns: u64,
    /// Notes of when two parties were last in step.
    pub comparisons: u64,
    /// Waiting whose root cause the late party had forgotten.
    pub causeless_ns: u64,
}

impl Dropped {
    /// Whether a wait may have been taken for transfer.
    pub fn hides_waits(&self) -> bool {
        [self.sends, self.channels, self.receives, self.collectives, self.returns] != [0; 5]
    }
}

/// At least half of `times` are no later than this.
pub fn median_time(times: impl Iterator<Item = u64>) -> u64 {
    let mut times = Vec::from_iter(times);
    let middle = times.len() / 2;
    if times.is_empty() { 0 } else { *times.select_nth_unstable(middle).1 }
}

/// Returns how many entries it has removed.
pub fn drop_older_half<K, V>(map: &mut FxHashMap<K, V>, time: impl Fn(&V) -> u64) -> u64 {
    let (before, cutoff) = (map.len(), median_time(map.values().map(&time)));
    map.retain(|_, value| time(value) > cutoff);
    (before - map.len()) as u64
}
