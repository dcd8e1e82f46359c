//! Numbers as a spreadsheet saves them.

/// Without what a spreadsheet adds to it, where that loses nothing. Otherwise it will not parse.
pub fn unformatted(text: &str) -> String {
    if let Some((mantissa, exponent)) = text.split_once(['e', 'E']) {
        let digits = mantissa.replace(['.', ','], "");
        let is_whole = exponent
            .parse()
            .is_ok_and(|exponent: usize| digits.len().checked_sub(1) == Some(exponent));
        return if is_whole { digits } else { text.into() };
    }
    if let Some(whole) = ungrouped(text) {
        return whole;
    }
    let decimal = text.rfind(['.', ',']).and_then(|point| {
        let (whole, fraction) = (&text[..point], &text[point + 1..]);
        let whole = ungrouped(whole).filter(|_| !whole.contains(&text[point..=point]))?;
        let is_whole = fraction.bytes().all(|digit| digit == b'0');
        Some(if is_whole { whole } else { format!("{whole}.{fraction}") })
    });
    decimal.unwrap_or_else(|| text.into())
}

/// None unless it is a whole number, with one kind of mark between its thousands or none.
fn ungrouped(text: &str) -> Option<String> {
    let Some(mark) =
        text.chars().find(|it| matches!(it, ',' | '.' | '\'' | '’') || it.is_whitespace())
    else {
        return Some(text.into());
    };
    let groups = Vec::from_iter(text.split(mark));
    let (first, rest) = groups.split_first()?;
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.iter().all(|group| group.len() == 3 && group.bytes().all(|it| it.is_ascii_digit()));
    is_grouped.then(|| groups.concat())
}

#[cfg(test)]
mod tests {
    #[test]
    fn formatting_is_undone_only_where_nothing_is_lost() {
        for (theirs, ours) in [
            ("1,550,151", "1550151"),
            ("1.550.151", "1550151"),
            ("12.0", "12"),
            ("16384,000000", "16384"),
            ("16,384.000000", "16384"),
            ("16.384,000", "16384"),
            ("16\u{a0}384,25", "16384.25"),
            ("1'234.500", "1234.500"),
            ("0,250", "0.250"),
            ("1.234E+3", "1234"),
            ("1.2E+3", "1.2E+3"),
            ("1,234,56", "1,234,56"),
            ("12,34.5", "12,34.5"),
        ] {
            assert_eq!(super::unformatted(theirs), ours);
        }
    }
}
