//! Numbers and names as a person reads them in a terminal.

pub use rankscope_analysis::units::{bytes, count, counted, duration, whole_percent};
use rankscope_export::text::steers_terminal;
pub use rankscope_export::text::write_json;

/// Text from a job, with anything that could steer a terminal spelled out.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if steers_terminal(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Within `most` characters. It keeps more of the end, where a function's own name and its line are.
pub fn elided(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.into();
    }
    let kept = most.saturating_sub(3);
    let (start, end) = (text.chars().take(kept / 3), text.chars().skip(length - (kept - kept / 3)));
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    write_json(&mut bytes, value)?;
    Ok(String::from_utf8(bytes)?)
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
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(plain("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
