//! One rank's calls as series: those of each kind, and all those of each site.

use super::calls::{CallKind, CallNotes, Occurrence, Occurrences, Source};
use crate::median;
use rankscope_format::functions::{Function, Role};
use rankscope_format::time::LocalTime;
use std::collections::BTreeMap;

pub const FEWEST_STEPS: u64 = 3;

pub struct Series {
    pub kind: CallKind,
    pub calls: Occurrences,
    /// How many calls its site has, with any arguments.
    pub of_site: u64,
}

impl Series {
    pub fn all(mut notes: CallNotes) -> Vec<Self> {
        let mut sites = BTreeMap::<Source, Vec<_>>::new();
        for (kind, mut calls) in notes.kinds.take() {
            calls.kept.sort_by_key(|call| call.issued);
            sites.entry(kind.source).or_default().push((kind, calls));
        }
        let mut all = Vec::new();
        for (source, mut kinds) in sites {
            let of_site = kinds.iter().map(|(_, calls)| calls.count).sum();
            if kinds.len() > 1 {
                let calls = merged(&kinds);
                // Beside a usual call that goes on to the end, the site's others are extras.
                let near_the_end = calls.last.since(calls.first) / 10;
                let is_usual = |it: &Occurrences| {
                    it.count * 3 > of_site * 2 && calls.last.since(it.last) <= near_the_end
                };
                kinds.retain(|(kind, _)| kind.arguments.is_some());
                if !kinds.iter().any(|(_, calls)| is_usual(calls)) {
                    kinds.push((CallKind { source, arguments: None }, calls));
                }
            }
            all.extend(kinds.into_iter().map(|(kind, calls)| Self { kind, calls, of_site }));
        }
        all
    }

    pub fn count(&self) -> u64 {
        self.calls.count
    }

    pub fn function(&self) -> &'static Function {
        self.kind.source.function.function()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.function().api.runs_on_gpu()
    }

    pub fn is_collective(&self) -> bool {
        matches!(self.function().role, Role::Collective(_))
    }

    /// Whether its site has other calls too.
    pub fn is_part_of_site(&self) -> bool {
        self.count() < self.of_site
    }

    /// For how long it went on repeating. The longest gap counts as an average one, or calls before
    /// and after the loop would seem to span it.
    pub fn duration(&self) -> f64 {
        let Occurrences { count, first, last, longest_gap, .. } = self.calls;
        if count < FEWEST_STEPS {
            return 0.0;
        }
        last.since(first).saturating_sub(longest_gap) as f64 * count as f64 / (count - 2) as f64
    }

    pub fn gaps(&self) -> impl Iterator<Item = u64> {
        self.calls.kept.windows(2).map(|pair| pair[1].issued.since(pair[0].issued))
    }

    pub fn mean_gap(&self) -> f64 {
        self.gaps().map(|gap| gap as f64).sum::<f64>() / self.gaps().count().max(1) as f64
    }

    /// The mean gap over the median one. It is 1 for calls at an even pace, and large for bursts.
    pub fn unevenness(&self) -> f64 {
        let count = self.gaps().count();
        // Of calls that come in pairs, the median must be a short gap.
        let usual = median(self.gaps().chain((count > 2).then_some(0)));
        self.mean_gap() / usual.unwrap_or(0).max(1) as f64
    }

    /// How many of its calls came between each two of `other`'s, as far as both were kept.
    pub fn counts_between(&self, other: &Series) -> Vec<usize> {
        self.counts_before(other).windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// The same from the beginning to each of `other`'s.
    pub fn counts_before(&self, other: &Series) -> Vec<usize> {
        let known = other.calls.kept.iter().take_while(|it| it.issued <= kept_until(&self.calls));
        let before =
            |call: &Occurrence| self.calls.kept.partition_point(|it| it.issued < call.issued);
        known.map(before).collect()
    }
}

fn kept_until(calls: &Occurrences) -> LocalTime {
    match calls.kept.last() {
        _ if calls.kept.len() as u64 == calls.count => LocalTime::MAX,
        Some(last) => last.issued,
        None => calls.first,
    }
}

fn merged(kinds: &[(CallKind, Occurrences)]) -> Occurrences {
    let each = || kinds.iter().map(|(_, calls)| calls);
    let until = each().map(kept_until).min().unwrap_or_default();
    let kept = each().flat_map(|it| &it.kept).filter(|it| it.issued <= until);
    let mut kept = Vec::from_iter(kept.copied());
    kept.sort_by_key(|call| call.issued);
    let gaps = kept.windows(2).map(|pair| pair[1].issued.since(pair[0].issued));
    Occurrences {
        count: each().map(|it| it.count).sum(),
        first: each().map(|it| it.first).min().unwrap_or_default(),
        last: each().map(|it| it.last).max().unwrap_or_default(),
        longest_gap: gaps.max().unwrap_or(0),
        kept,
    }
}
