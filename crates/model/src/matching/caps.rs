//! What the matching leaves out so as to bound its memory and its time. All of it is counted here.

use crate::{RunningTime, median};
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
    pub resumptions: u64,
}

/// Returns how many entries it has removed.
pub fn drop_older_half<K, V>(map: &mut FxHashMap<K, V>, time: impl Fn(&V) -> RunningTime) -> u64 {
    let (before, cutoff) = (map.len(), median(map.values().map(&time)));
    map.retain(|_, value| Some(time(value)) > cutoff);
    (before - map.len()) as u64
}
