//! Keeps text from a job from steering the terminal that an export is shown in.

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use std::borrow::Cow;
use std::io::{self, Write};

/// Control characters, and those that reorder the text around them.
pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes each of those but tabs and newlines as in `\u{1b}`. So is a backslash before `u{`, so that
/// a reader can always get the text back.
pub fn spelled_out(text: &str) -> Cow<'_, str> {
    if is_printable_ascii(text) && !text.contains('\\') {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        match (steers_terminal(c) && !matches!(c, '\t' | '\n')) || text[at..].starts_with(r"\u{") {
            true => spelled.extend(c.escape_unicode()),
            false => spelled.push(c),
        }
    }
    spelled.into()
}

/// JSON itself asks only for ASCII's first 32 characters to be escaped.
pub fn write_json(out: impl Write, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(out, Escaping))?)
}

struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W>(&mut self, out: &mut W, text: &str) -> io::Result<()>
    where
        W: Write + ?Sized,
    {
        if is_printable_ascii(text) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| match steers_terminal(c) {
            true => write!(out, r"\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
}

/// It does not stop early, which lets the compiler look at many bytes at once.
#[inline]
fn is_printable_ascii(text: &str) -> bool {
    text.bytes().fold(true, |so_far, byte| so_far & matches!(byte, b' '..=b'~'))
}
