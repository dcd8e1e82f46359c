//! Sets of ranks, written as people write them: `0-36,38-63`.

use rankscope_format::rank::WorldRank;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// Ranges in order, which neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankSet(Vec<(u32, u32)>);

/// A description names at most this many ranges, so that it stays a line at any scale.
const RANGES_DESCRIBED: usize = 8;

impl RankSet {
    fn from_ranges(ranges: impl IntoIterator<Item = RangeInclusive<u32>>) -> Self {
        let mut merged: Vec<(u32, u32)> = Vec::new();
        let mut ranges: Vec<_> = ranges.into_iter().map(RangeInclusive::into_inner).collect();
        ranges.sort_unstable();
        for (first, last) in ranges {
            match merged.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => merged.push((first, last)),
            }
        }
        Self(merged)
    }

    /// The ranks below `size` that are not in this set.
    pub fn complement(&self, size: u32) -> Self {
        let starts =
            std::iter::once(0).chain(self.0.iter().map(|&(_, last)| last.saturating_add(1)));
        let ends = self.0.iter().map(|&(first, _)| first.min(size)).chain([size]);
        let between = starts.zip(ends).filter(|(start, end)| start < end);
        Self(between.map(|(start, end)| (start, end - 1)).collect())
    }

    pub fn union(sets: &[Self]) -> Self {
        Self::from_ranges(
            sets.iter().flat_map(|set| set.0.iter().map(|&(first, last)| first..=last)),
        )
    }

    pub fn contains(&self, WorldRank(rank): WorldRank) -> bool {
        let range = self.0.get(self.0.partition_point(|&(_, last)| last < rank));
        range.is_some_and(|&(first, _)| first <= rank)
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = WorldRank> {
        self.0.iter().flat_map(|&(first, last)| first..=last).map(WorldRank)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|&(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `rank 3`, or `ranks 0-2,5`.
    pub fn describe(&self) -> String {
        let named = Self(self.0.iter().copied().take(RANGES_DESCRIBED).collect());
        match (self.len(), self.len() - named.len()) {
            (1, _) => format!("rank {named}"),
            (_, 0) => format!("ranks {named}"),
            (_, more) => format!("ranks {named} and {more} more"),
        }
    }
}

impl FromIterator<WorldRank> for RankSet {
    fn from_iter<I: IntoIterator<Item = WorldRank>>(ranks: I) -> Self {
        Self::from_ranges(ranks.into_iter().map(|WorldRank(rank)| rank..=rank))
    }
}

impl FromStr for RankSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let bounds = first.trim().parse().ok().zip(last.trim().parse().ok());
            let range =
                bounds.filter(|(first, last)| first <= last).map(|(first, last)| first..=last);
            range.ok_or_else(|| format!("`{part}` is no rank or range; write ranks like 0-3,8"))
        };
        text.split(',').map(range).collect::<Result<Vec<_>, _>>().map(Self::from_ranges)
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, (first, last)) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            if first == last { write!(f, "{first}") } else { write!(f, "{first}-{last}") }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_merged_and_complemented() {
        let set: RankSet = "8, 0-2,3,1-2,10-11".parse().unwrap();
        assert_eq!(set.to_string(), "0-3,8,10-11");
        assert_eq!(set.complement(14).to_string(), "4-7,9,12-13");
        assert_eq!(set.complement(6).describe(), "ranks 4-5");
        assert!([8, 9, 12].map(|rank| set.contains(WorldRank(rank))) == [true, false, false]);
    }

    #[test]
    fn a_description_stays_short() {
        let even: RankSet = (0..2000).step_by(2).map(WorldRank).collect();
        assert_eq!(even.describe(), "ranks 0,2,4,6,8,10,12,14 and 992 more");
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "3-1", "a", "1,,2", "-1"] {
            assert!(text.parse::<RankSet>().is_err(), "{text}");
        }
    }
}
