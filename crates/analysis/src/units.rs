//! Counts, durations and sizes as a person reads them.

pub fn count(number: impl Into<u128>) -> String {
    let digits = number.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 rank`, `2,000 ranks`.
pub fn counted(number: impl Into<u128>, noun: &str) -> String {
    let number = number.into();
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn duration(ns: impl Into<u128>) -> String {
    let units = [("ns", 1e3), ("us", 1e3), ("ms", 1e3), ("s", 3600.0), ("h", f64::INFINITY)];
    scaled(ns.into(), &units)
}

pub fn bytes(bytes: impl Into<u128>) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].map(|unit| (unit, 1024.0));
    scaled(bytes.into(), &units)
}

/// In the largest unit that it reaches, to three digits. Each unit comes with how many of it make the next.
fn scaled(number: u128, units: &[(&str, f64)]) -> String {
    let (mut value, mut unit) = (number as f64, 0);
    while unit + 1 < units.len() && value.round() >= units[unit].1 {
        (value, unit) = (value / units[unit].1, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit].0)
}

/// `0.25` is `25%`.
pub fn whole_percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let durations = [0u64, 999, 1_000, 999_960, 41_250_000, 5_400_000_000_000].map(duration);
        assert_eq!(durations, ["0 ns", "999 ns", "1.00 us", "1.00 ms", "41.2 ms", "1.50 h"]);
        assert_eq!([8u64, 1023, 30_074_996].map(bytes), ["8 B", "1023 B", "28.7 MiB"]);
        assert_eq!([7u64, 1_000, 12_345_678].map(count), ["7", "1,000", "12,345,678"]);
    }
}
