//! The frame around every block.
//!
//! | Bytes | |
//! |---|---|
//! | 0-3 | `RSLG` |
//! | 4-7 | CRC-32 of all that follows |
//! | 8-9 | format version |
//! | 10-11 | kind |
//! | 12-15 | length of the payload |

use super::MAX_BLOCK;

const MAGIC: &[u8; 4] = b"RSLG";
const HEADER: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Identity = 1,
    Checkpoint = 2,
    Batch = 3,
}

#[derive(Debug)]
pub struct Block<'a> {
    pub kind: Kind,
    pub version: u32,
    pub(super) payload: &'a [u8],
}

pub(super) fn append(kind: Kind, out: &mut Vec<u8>, payload: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend(MAGIC);
    out.extend([0; 4]);
    out.extend((crate::VERSION as u16).to_le_bytes());
    out.extend((kind as u16).to_le_bytes());
    out.extend([0; 4]);
    payload(out);
    let block = &mut out[start..];
    let length = (block.len() - HEADER) as u32;
    block[12..16].copy_from_slice(&length.to_le_bytes());
    let checksum = crc32fast::hash(&block[8..]);
    block[4..8].copy_from_slice(&checksum.to_le_bytes());
}

#[derive(Debug)]
pub enum Found<'a> {
    Block(Block<'a>),
    /// An intact block of a later format version.
    Newer(u32),
    /// Bytes that are no intact block.
    Damage,
    /// The start of a block that goes on beyond the bytes at hand, for this many in all.
    Incomplete(usize),
}

/// Walks through bytes of a log, and finds the next block again after damage.
pub struct Scanner<'a> {
    rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// How many bytes have not been passed yet. An incomplete block counts as passed only once
    /// [`Scanner::skip_damage`] gives up on it.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn skip_damage(&mut self) {
        let after = self.rest.get(1..).unwrap_or_default();
        let partial = || (0..MAGIC.len()).rev().find(|&n| after.ends_with(&MAGIC[..n]));
        let next = memchr::memmem::find(after, MAGIC);
        self.rest = &after[next.unwrap_or_else(|| after.len() - partial().unwrap_or(0))..];
    }

    pub fn advance(&mut self) -> Found<'a> {
        let Some(header) = self.rest.first_chunk::<HEADER>() else {
            return Found::Incomplete(HEADER);
        };
        let field = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| header[at + byte]));
        let (version, kind, length) = (field(8) & 0xffff, field(8) >> 16, field(12) as usize);
        if header.starts_with(MAGIC) && length <= MAX_BLOCK {
            let Some((block, rest)) = self.rest.split_at_checked(HEADER + length) else {
                return Found::Incomplete(HEADER + length);
            };
            if crc32fast::hash(&block[8..]) == field(4) {
                self.rest = rest;
                let kinds = [Kind::Identity, Kind::Checkpoint, Kind::Batch];
                return match kinds.into_iter().find(|&known| known as u32 == kind) {
                    _ if version > crate::VERSION => Found::Newer(version),
                    Some(kind) => Found::Block(Block { kind, version, payload: &block[HEADER..] }),
                    None => Found::Damage,
                };
            }
        }
        self.skip_damage();
        Found::Damage
    }
}
