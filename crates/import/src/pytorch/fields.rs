//! Splits a JSON object into its members, and parses none of them.
//!
//! Most of a trace is of no use to us, and this passes over it at twice serde's speed. It also
//! takes the `inf` and the stray backslashes that Kineto writes.

use crate::json::Flaw;
use std::borrow::Cow;
use std::str::FromStr;

/// A value as it is written, or nothing. Its type differs between releases, as `7` and `"7"` do.
#[derive(Clone, Copy, Default)]
pub struct Loose<'a>(pub &'a [u8]);

impl<'a> Loose<'a> {
    pub fn parse<T: serde::Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_slice(self.0).ok()
    }

    /// Without a string's quotes.
    #[inline]
    pub fn bare(self) -> &'a [u8] {
        if let [b'"', inner @ .., b'"'] = self.0 { inner } else { self.0 }
    }

    #[inline]
    pub fn text(self) -> Option<Cow<'a, str>> {
        let text = str::from_utf8(self.bare()).ok().filter(|_| !self.0.is_empty())?;
        Some(text.contains('\\').then(|| self.parse()).flatten().map_or(text.into(), Cow::Owned))
    }

    #[inline]
    pub fn number<T: FromStr>(self) -> Option<T> {
        str::from_utf8(self.bare()).ok()?.parse().ok()
    }
}

/// Declares a struct of [`Loose`] values, and the key of each.
macro_rules! fields {
    ($visibility:vis $name:ident { $($field:ident = $key:literal,)* }) => {
        #[derive(Default)]
        $visibility struct $name<'a> {
            $(pub $field: $crate::pytorch::fields::Loose<'a>,)*
        }

        impl<'a> $name<'a> {
            /// With the object's length.
            #[inline]
            $visibility fn split(object: &'a [u8]) -> Result<(Self, usize), $crate::json::Flaw> {
                let mut found = Self::default();
                let length = $crate::pytorch::fields::split(object, |key, value| match key {
                    $($key => found.$field = value,)*
                    _ => {}
                })?;
                Ok((found, length))
            }
        }
    };
}

pub(super) use fields;

#[inline(always)]
pub fn split<'a>(json: &'a [u8], mut each: impl FnMut(&'a [u8], Loose<'a>)) -> Result<usize, Flaw> {
    let mut at = after(json, 0, b'{')?;
    while next(json, &mut at)? != b'}' {
        let key = after(json, at, b'"')?;
        let key_end = string_end(json, key)?;
        let mut value = after(json, key_end, b':')?;
        at = match next(json, &mut value)? {
            b'"' => string_end(json, value + 1)?,
            b'{' | b'[' => nest_end(json, value)?,
            _ => {
                let length = json[value..].iter().position(|it| matches!(it, b',' | b'}' | b' '));
                value + length.ok_or(Flaw::Short)?
            }
        };
        each(&json[key..key_end - 1], Loose(&json[value..at]));
        if next(json, &mut at)? != b'}' {
            at = after(json, at, b',')?;
        }
    }
    Ok(at + 1)
}

/// Moves to the next byte that is no space. The stream has made spaces of all white space.
#[inline(always)]
fn next(json: &[u8], at: &mut usize) -> Result<u8, Flaw> {
    loop {
        match *json.get(*at).ok_or(Flaw::Short)? {
            b' ' => *at += 1,
            byte => return Ok(byte),
        }
    }
}

#[inline(always)]
fn after(json: &[u8], mut at: usize, expected: u8) -> Result<usize, Flaw> {
    if next(json, &mut at)? == expected { Ok(at + 1) } else { Err(Flaw::Malformed) }
}

#[inline(always)]
fn string_end(json: &[u8], mut at: usize) -> Result<usize, Flaw> {
    loop {
        at = find(json, at, *b"\"\\")?;
        if json[at] == b'"' {
            return Ok(at + 1);
        }
        at += 2;
    }
}

#[inline]
fn nest_end(json: &[u8], mut at: usize) -> Result<usize, Flaw> {
    let mut depth = 0usize;
    loop {
        at = find(json, at, *b"\"{}[]")?;
        match json[at] {
            b'"' => {
                at = string_end(json, at + 1)?;
                // After a stray quote, all that follows would be taken inside out.
                if !matches!(next(json, &mut at)?, b':' | b',' | b']' | b'}') {
                    return Err(Flaw::Malformed);
                }
            }
            b'{' | b'[' => (depth, at) = (depth + 1, at + 1),
            _ if depth == 1 => return Ok(at + 1),
            _ => (depth, at) = (depth - 1, at + 1),
        }
    }
}

/// Eight bytes at a time. The stretches are too short for `memchr` to pay.
#[inline(always)]
fn find<const N: usize>(json: &[u8], mut at: usize, wanted: [u8; N]) -> Result<usize, Flaw> {
    const ONES: u64 = u64::MAX / 255;
    while let Some(&chunk) = json.get(at..).and_then(<[u8]>::first_chunk) {
        let differences = wanted.map(|byte| u64::from_le_bytes(chunk) ^ (ONES * u64::from(byte)));
        let zeros = differences.iter().fold(0, |any, it| any | it.wrapping_sub(ONES) & !it);
        if zeros & ONES << 7 != 0 {
            return Ok(at + (zeros & ONES << 7).trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    (at..json.len()).find(|&at| wanted.contains(&json[at])).ok_or(Flaw::Short)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::{Map, Value};

    fn value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<i64>().prop_map(Value::from),
            r#"[a"\\{}\[\],: é]{0,12}"#.prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 16, 4, |inner| {
            let members = prop::collection::btree_map(r#"[a"{]{0,3}"#, inner.clone(), 0..4);
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(Value::from),
                members.prop_map(Value::from_iter)
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_agrees_with_serde_and_knows_every_cut(members in prop::collection::btree_map("[a-c ]{0,3}", value(), 0..5)) {
            let object = Map::from_iter(members);
            let (text, mut found) = (serde_json::to_string_pretty(&object).unwrap().replace('\n', " "), Map::new());
            let length = split(text.as_bytes(), |key, value| _ = found.insert(str::from_utf8(key).unwrap().into(), value.parse().unwrap()));
            prop_assert_eq!((length, found), (Ok(text.len()), object));
            for cut in 0..text.len() {
                prop_assert_eq!(split(&text.as_bytes()[..cut], |_, _| {}), Err(Flaw::Short));
            }
        }
    }
}
