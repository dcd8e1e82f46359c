//! Reads a pickle as data. The opcodes that name or call anything are refused.
//!
//! A pickle can refer to one object many times, and nest without end. So its objects lie in a flat
//! list, and are unfolded within limits.

use crate::json::as_text;
use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

const DEEPEST: usize = 32;
/// Bytes of what is unfolded at once, of which one entry with a deep stack takes some thousands.
const MOST_UNFOLDED: usize = 64 << 20;
/// The same for all calls together, for each byte of the file.
const MOST_WORK_PER_BYTE: usize = 1000;
const MOST_OBJECTS: usize = 1 << 24;

enum Object {
    Plain(Value),
    List(Vec<usize>),
    /// Keys and values in turn.
    Dict(Vec<usize>),
}

pub struct Pickle {
    objects: Vec<Object>,
    root: usize,
    work_left: std::cell::Cell<usize>,
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: FxHashMap<u64, usize>,
}

impl Pickle {
    pub fn load(bytes: &[u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            match machine.take(1)?[0] {
                b'.' => break,
                opcode => machine.step(opcode)?,
            }
            let held = machine.objects.len().max(machine.stack.len()).max(machine.marks.len());
            ensure!(
                held.max(machine.memo.len()) < MOST_OBJECTS,
                "the pickle has over {MOST_OBJECTS} objects, which no dump has"
            );
        }
        let work_left = (MOST_UNFOLDED + bytes.len() * MOST_WORK_PER_BYTE).into();
        Ok(Self { root: machine.top()?, objects: machine.objects, work_left })
    }

    /// Of the outermost dict.
    pub fn member(&self, key: &str) -> Option<usize> {
        let Object::Dict(items) = &self.objects[self.root] else { return None };
        let is_key = |at: usize| matches!(&self.objects[at], Object::Plain(found) if found == key);
        items.as_chunks().0.iter().find_map(|&[name, value]| is_key(name).then_some(value))
    }

    pub fn elements(&self, list: usize) -> &[usize] {
        if let Object::List(items) = &self.objects[list] { items } else { &[] }
    }

    pub fn parse<T: DeserializeOwned>(&self, object: usize) -> Result<T> {
        serde_json::from_value(self.unfold(object)?)
            .context("it is not laid out as a flight-recorder dump")
    }

    pub fn parse_member<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T> {
        self.member(key).map_or(Ok(T::default()), |object| self.parse(object))
    }

    fn unfold(&self, object: usize) -> Result<Value> {
        let allowed = self.work_left.get().min(MOST_UNFOLDED);
        let mut left = allowed;
        let value = self.unfold_within(object, DEEPEST, &mut left);
        self.work_left.update(|work| work - (allowed - left));
        value
    }

    fn unfold_within(&self, object: usize, depth: usize, left: &mut usize) -> Result<Value> {
        let depth = depth
            .checked_sub(1)
            .with_context(|| format!("the pickle nests over {DEEPEST} deep, which no dump does"))?;
        let text = match &self.objects[object] {
            Object::Plain(Value::String(text)) => text.len(),
            _ => 0,
        };
        *left = left
            .checked_sub(size_of::<Value>() + text)
            .context("the pickle unfolds to far more than any dump does")?;
        let mut inner = |at: usize| self.unfold_within(at, depth, left);
        match &self.objects[object] {
            Object::Plain(value) => Ok(value.clone()),
            Object::List(items) => items.iter().map(|&item| inner(item)).collect(),
            Object::Dict(items) => {
                let pair = |&[key, value]: &[usize; 2]| Ok((as_text(&inner(key)?), inner(value)?));
                items.as_chunks().0.iter().map(pair).collect::<Result<_>>().map(Value::Object)
            }
        }
    }
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        let object = match opcode {
            // The protocol's number, and a frame's length.
            0x80 => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'q' | b'r' | 0x94 => {
                let key = match opcode {
                    b'q' => self.number(1)?,
                    b'r' => self.number(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, self.top()?);
                return Ok(());
            }
            b'h' | b'j' => {
                let key = self.number(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).context(DAMAGED)?);
                return Ok(());
            }
            b'a' | b's' | b'e' | b'u' => {
                let added = self.pop(match opcode {
                    b'a' => Some(1),
                    b's' => Some(2),
                    _ => None,
                })?;
                let top = self.top()?;
                let (Object::List(items) | Object::Dict(items)) = &mut self.objects[top] else {
                    bail!(DAMAGED)
                };
                items.extend(added);
                return Ok(());
            }
            b'}' => Object::Dict(Vec::new()),
            b']' | b')' => Object::List(Vec::new()),
            b't' => Object::List(self.pop(None)?),
            0x85..=0x87 => Object::List(self.pop(Some(usize::from(opcode - 0x84)))?),
            _ => Object::Plain(self.plain(opcode)?),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    fn plain(&mut self, opcode: u8) -> Result<Value> {
        Ok(match opcode {
            b'N' => Value::Null,
            0x88 | 0x89 => (opcode == 0x88).into(),
            b'K' => self.number(1)?.into(),
            b'M' => self.number(2)?.into(),
            b'J' => (self.number(4)? as i32).into(),
            0x8a => {
                let bytes = self.counted(1)?;
                let sign = -i64::from(bytes.last().is_some_and(|&last| last >= 0x80));
                bytes.iter().rev().fold(sign, |sum, &byte| sum << 8 | i64::from(byte)).into()
            }
            b'G' => f64::from_bits(self.number(8)?.swap_bytes()).into(),
            0x8c | b'U' | b'C' => String::from_utf8_lossy(self.counted(1)?).into(),
            b'X' | b'T' | b'B' => String::from_utf8_lossy(self.counted(4)?).into(),
            _ => bail!(
                "the pickle holds more than plain data (opcode {opcode:#04x}), so it is no flight-recorder dump, and nothing in it was run"
            ),
        })
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).context("the pickle is cut off, and none of it can be trusted; import the other ranks' dumps without it")
    }

    fn number(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length as usize)
    }

    fn top(&self) -> Result<usize> {
        self.stack.last().copied().context(DAMAGED)
    }

    /// So many objects, or else all since the last mark.
    fn pop(&mut self, count: Option<usize>) -> Result<Vec<usize>> {
        let from =
            count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count));
        Ok(self.stack.split_off(from.filter(|&from| from <= self.stack.len()).context(DAMAGED)?))
    }
}

const DAMAGED: &str = "the pickle is damaged";

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn whole(bytes: &[u8]) -> Result<Value> {
        Pickle::load(bytes).and_then(|pickle| pickle.unfold(pickle.root))
    }

    #[test]
    fn code_is_refused() {
        let error = whole(b"\x80\x02cos\nsystem\nX\x02\0\0\0ls\x85R.").unwrap_err();
        assert!(error.to_string().contains("more than plain data"), "{error}");
    }

    #[test]
    fn cycles_and_doublings_meet_a_limit() {
        assert!(whole(b"\x80\x02]q\0h\0a.").unwrap_err().to_string().contains("nests"));
        let doubled = [&b"\x80\x02N"[..], &b"q\0h\0\x86".repeat(30), b"."].concat();
        assert!(whole(&doubled).unwrap_err().to_string().contains("unfolds"));
    }

    #[test]
    fn integers_keep_their_sign() {
        let value =
            whole(b"\x80\x02(J\xff\xff\xff\xff\x8a\x02\x00\xff\x8a\x05\0\0\0\0\x01M\xff\xfft.");
        assert_eq!(value.unwrap(), serde_json::json!([-1, -256, 1u64 << 32, 65535]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_series_of_opcodes_panics(opcodes in prop::collection::vec(prop::sample::select(&b"(qh\0\x01aseu}]t\x85\x86\x94NK."[..]), 0..24)) {
            prop_assert!(whole(&opcodes).is_err() || opcodes.contains(&b'.'));
        }
    }
}
