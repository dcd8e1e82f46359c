//! Walks a JSON document of any size. Its small parts go to serde, as slices of a window.

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use std::io::Read;

const WINDOW: usize = 1 << 20;
/// No number or word can straddle the window's end with this much ahead of it.
const MARGIN: usize = 1 << 10;
const LARGEST_PART: usize = 64 << 20;

pub struct Stream<R> {
    input: R,
    window: Vec<u8>,
    at: usize,
    /// How many bytes came before the window.
    passed: u64,
    is_exhausted: bool,
}

/// Why no value could be taken from the rest of the window.
#[derive(Debug, PartialEq)]
pub enum Flaw {
    Short,
    Malformed,
}

#[derive(Debug, thiserror::Error)]
#[error("the file is cut off, and what came after that point is missing")]
pub struct CutOff;

/// A string as it is, and any other value as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl<R: Read> Stream<R> {
    pub fn new(input: R) -> Self {
        Self { input, window: Vec::new(), at: 0, passed: 0, is_exhausted: false }
    }

    /// Calls `each` at every member's value, which it must read or skip.
    pub fn members(&mut self, mut each: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.list(*b"{}", |stream| {
            let key: String = stream.value()?;
            stream.expect(b':')?;
            each(stream, &key)
        })
    }

    pub fn elements(&mut self, each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.list(*b"[]", each)
    }

    /// Keeps the elements that came before an error.
    pub fn append_to<T: DeserializeOwned>(&mut self, items: &mut Vec<T>) -> Result<()> {
        self.elements(|stream| stream.value().map(|item| items.push(item)))
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut outcome = Err(String::new());
        self.part(|json| {
            let mut values = serde_json::Deserializer::from_slice(json).into_iter();
            match values.next().ok_or(Flaw::Short)? {
                Ok(value) => outcome = Ok(value),
                // A number that is cut after its point is invalid to serde, and not unfinished.
                Err(error) if error.is_eof() || error.column() >= json.len() => {
                    return Err(Flaw::Short);
                }
                Err(error) => outcome = Err(error.to_string()),
            }
            Ok(values.byte_offset())
        })?;
        outcome.map_err(|error| anyhow!("in the JSON from byte {}: {error}", self.offset()))
    }

    /// Only a list, or an object of lists, may be of any size.
    pub fn skip(&mut self) -> Result<()> {
        let skip_list = |stream: &mut Self| match stream.peek()? {
            b'[' => stream.elements(|stream| stream.value::<IgnoredAny>().map(drop)),
            _ => stream.value::<IgnoredAny>().map(drop),
        };
        match self.peek()? {
            b'{' => self.members(|stream, _| skip_list(stream)),
            _ => skip_list(self),
        }
    }

    /// `take` gets the rest of the window, and returns how much it took. False if that is malformed.
    #[inline]
    pub fn part(&mut self, mut take: impl FnMut(&[u8]) -> Result<usize, Flaw>) -> Result<bool> {
        self.peek()?;
        loop {
            match take(&self.window[self.at..]) {
                Ok(length) => {
                    self.at += length;
                    return Ok(true);
                }
                Err(Flaw::Malformed) => return Ok(false),
                Err(Flaw::Short) if self.is_exhausted => bail!(CutOff),
                Err(Flaw::Short) => self.widen()?,
            }
        }
    }

    /// Goes on to the next object whose first key is this one, if there is any.
    pub fn skip_to_object_with(&mut self, key: &[u8]) -> Result<()> {
        loop {
            self.at += 1;
            if self.peek()? == b'{'
                && self.window[self.at + 1..].trim_ascii_start().starts_with(key)
            {
                return Ok(());
            }
        }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Result<u8> {
        loop {
            if self.window.len() - self.at < MARGIN && !self.is_exhausted {
                self.widen()?;
            }
            match self.window.get(self.at) {
                Some(b' ') => self.at += 1,
                Some(&byte) => return Ok(byte),
                None => bail!(CutOff),
            }
        }
    }

    /// Commas are taken as they come, since some writers leave one before the end.
    fn list(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        loop {
            match self.peek()? {
                b',' => self.at += 1,
                byte if byte == close => return self.expect(close),
                _ => each(self)?,
            }
        }
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.peek()? != byte {
            bail!("the JSON lacks a `{}` at byte {}", byte as char, self.offset());
        }
        self.at += 1;
        Ok(())
    }

    fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    #[cold]
    fn widen(&mut self) -> Result<()> {
        self.passed = self.offset();
        self.window.drain(..std::mem::take(&mut self.at));
        let kept = self.window.len();
        ensure!(
            kept < LARGEST_PART,
            "the JSON value at byte {} is over {} MiB long, which none in a trace is",
            self.passed,
            LARGEST_PART >> 20
        );
        let wanted = kept.max(WINDOW);
        self.window.reserve(wanted);
        self.is_exhausted =
            self.input.by_ref().take(wanted as u64).read_to_end(&mut self.window)? < wanted;
        // Profilers write control characters into names as they are, which JSON forbids. A space is
        // right both inside a string and outside.
        self.window[kept..].iter_mut().for_each(|byte| *byte = (*byte).max(b' '));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(text: &str) -> (Vec<f64>, Result<()>) {
        let mut found = Vec::new();
        let outcome = Stream::new(text.as_bytes()).members(|stream, key| match key {
            "list" => {
                stream.elements(|stream| stream.value().map(|[one]: [f64; 1]| found.push(one)))
            }
            _ => stream.skip(),
        });
        (found, outcome)
    }

    #[test]
    fn a_value_may_lie_anywhere_across_the_windows_end() {
        for shift in 0..16 {
            let long = format!("[{}-12.5e1]", " ".repeat(WINDOW - 20 - shift));
            let (found, outcome) = numbers(&format!("{{\"list\":[{long},[2],],\"x\":true}}"));
            assert_eq!((found, outcome.is_ok()), (vec![-125.0, 2.0], true), "{shift}");
        }
    }

    #[test]
    fn every_cut_is_known_for_one() {
        let whole = r#"{"a": {"b": [1, "x"]}, "list": [[1.5], [-2e3]], "c": null}"#;
        for length in 0..whole.len() {
            let (found, outcome) = numbers(&whole[..length]);
            assert!(
                outcome.unwrap_err().is::<CutOff>() && [1.5, -2e3].starts_with(&found),
                "{length}"
            );
        }
    }
}
