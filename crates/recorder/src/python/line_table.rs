//! From an instruction to its line, in a copy of a code object's table. The interpreter cannot be asked
//! about another thread's code, which may be freed meanwhile.

#[derive(Clone, Copy)]
pub enum LineTable {
    /// Up to 3.9: pairs of the steps to the next instruction at which the line changes, and to that line.
    Lnotab,
    /// In 3.10: pairs of a range's length, and the step to its line.
    Ranges,
    /// From 3.11: entries of varying length, which have columns too.
    Locations,
}

impl LineTable {
    /// `offset` is in bytes.
    pub fn line_at(self, table: &[u8], first_line: i32, offset: i32) -> Option<u32> {
        const NO_LINE: i8 = -128;
        let pairs =
            table.as_chunks().0.iter().map(|&[bytes, lines]| (i32::from(bytes), lines as i8));
        let (mut end, mut line) = (0i32, first_line);
        let mut advance = |bytes: i32, lines: i32| {
            (end, line) = (end.saturating_add(bytes), line.wrapping_add(lines));
            (end > offset).then_some(line)
        };
        let found = match self {
            Self::Lnotab => {
                let next =
                    pairs.chain([(i32::MAX, 0)]).map(|(bytes, lines)| (bytes, i32::from(lines)));
                next.into_iter()
                    .find_map(|(bytes, lines)| Some(advance(bytes, lines)?.wrapping_sub(lines)))
            }
            Self::Ranges => pairs.into_iter().find_map(|(bytes, lines)| {
                advance(bytes, if lines == NO_LINE { 0 } else { lines.into() })
            }),
            // Only an entry's first byte has the top bit.
            Self::Locations => table
                .chunk_by(|_, next| next & 0x80 == 0)
                .find_map(|entry| advance(2 * (i32::from(entry[0] & 7) + 1), step_of(entry))),
        };
        found?.try_into().ok()
    }
}

/// By how many lines an entry of 3.11's table moves.
fn step_of(entry: &[u8]) -> i32 {
    match entry[0] >> 3 & 15 {
        code @ 10..=12 => i32::from(code - 10),
        13 | 14 => {
            let length = entry[1..].iter().position(|byte| byte & 0x40 == 0).map_or(0, |at| at + 1);
            let digits = entry[1..][..length].iter();
            let value =
                digits.rfold(0i32, |value, byte| value.wrapping_shl(6) | i32::from(byte & 63));
            if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
        }
        _ => 0,
    }
}
