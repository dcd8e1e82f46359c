//! Numbers and names as a person reads them in a terminal.

use rankscope_export::text::steers_terminal;
pub use rankscope_export::text::write_json;

/// Text from a job, with anything that could steer a terminal spelled out.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if steers_terminal(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    write_json(&mut bytes, value)?;
    Ok(String::from_utf8(bytes)?)
}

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
    let steps = [("ns", 1e3), ("us", 1e3), ("ms", 1e3), ("s", 3600.0), ("h", f64::INFINITY)];
    scaled(ns.into(), &steps)
}

pub fn bytes(bytes: impl Into<u128>) -> String {
    let steps = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].map(|unit| (unit, 1024.0));
    scaled(bytes.into(), &steps)
}

/// In the largest unit that it reaches, to three digits. Each unit comes with how many of it make the next.
fn scaled(number: u128, steps: &[(&str, f64)]) -> String {
    let (mut value, mut step) = (number as f64, 0);
    while step + 1 < steps.len() && value.round() >= steps[step].1 {
        (value, step) = (value / steps[step].1, step + 1);
    }
    let decimals = if step == 0 || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", steps[step].0)
}

pub fn percent(part: impl Into<u128>, whole: impl Into<u128>) -> String {
    format!("{:.1}%", 100.0 * part.into() as f64 / whole.into().max(1) as f64)
}

pub fn parse_duration(text: &str) -> Result<std::time::Duration, &'static str> {
    humantime::parse_duration(text)
        .map_err(|_| "expected a duration with its unit, such as 250ms or 5m")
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

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(plain("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
