//! Tells which of the ranks' profiler windows belong together.
//!
//! Collectives go uncounted between two windows, so their order says nothing across that gap.

use crate::process::{Operation, Process};
use std::collections::{BTreeMap, BTreeSet};

/// The operations of windows that were open together, by their rank's place.
pub type Round = BTreeMap<usize, Vec<Operation>>;

/// Takes the operations out of the ranks. The rounds are in the order of time.
pub fn take_rounds(ranks: &mut [Process]) -> impl Iterator<Item = Round> + use<> {
    let (numbers, mut rounds) = (round_numbers(ranks), BTreeMap::<usize, Round>::new());
    for (place, (rank, numbers)) in ranks.iter_mut().zip(numbers).enumerate() {
        for operation in std::mem::take(&mut rank.operations) {
            let begun = rank.windows.partition_point(|window| window.start <= operation.issued());
            let number = numbers.get(begun.saturating_sub(1)).copied().unwrap_or(0);
            rounds.entry(number).or_default().entry(place).or_default().push(operation);
        }
    }
    rounds.into_values()
}

/// For each window of each rank.
fn round_numbers(ranks: &[Process]) -> Vec<Vec<usize>> {
    let mut windows = Vec::new();
    for (place, rank) in ranks.iter().enumerate() {
        windows.extend(rank.windows.iter().map(|window| (window.start, window.end, place)));
    }
    windows.sort_unstable();

    let (mut numbers, mut members) = (vec![Vec::new(); ranks.len()], BTreeSet::new());
    let (mut round, mut until, mut have_all_met) = (0, 0, false);
    for (start, end, place) in windows {
        if start > until || members.contains(&place) {
            (round, until) = (round + 1, end);
            members.clear();
        }
        members.insert(place);
        until = until.max(end);
        have_all_met |= members.len() == ranks.len();
        numbers[place].push(round);
    }
    // Then it is the hosts' clocks that are apart, and not the windows.
    let most = numbers.iter().map(Vec::len).max().unwrap_or(0);
    if most <= 1 || (!have_all_met && numbers.iter().all(|own| own.len() == most)) {
        return vec![Vec::from_iter(0..most); ranks.len()];
    }
    numbers
}
