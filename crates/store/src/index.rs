//! Where each byte of a host's files is, and the names of the objects that hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

/// Of the index's encoding. A later release must go on reading this one.
const VERSION: u32 = 1;
pub const BUNDLES: &str = "bundles";
pub const CHUNK_BYTES: u64 = 4 << 20;
/// A file of this ending is a host's `symbols.json`.
pub const SYMBOLS_SUFFIX: &str = ".symbols";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub files: BTreeMap<String, RangeMap<u64, Place>>,
    /// The stems of the processes that were writing heartbeats.
    pub beating: BTreeSet<String>,
    /// From when the files were measured until this was sent.
    pub delay_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The file's own, each of which begins at a multiple of [`CHUNK_BYTES`].
    Chunks,
    /// A byte's offset in the bundle is that in the file plus `shift`.
    Bundle { id: BundleId, shift: i64 },
    /// An object that is the file, as when a recording's folder has been copied into the store.
    Copy,
}

/// Unique among one uploader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BundleId {
    pub number: u64,
    /// Where its files' bytes end, and the index begins. Only the last bundle of a turn has one.
    pub data_bytes: u64,
}

impl BundleId {
    pub fn key(self, uploader: &str) -> String {
        format!("{BUNDLES}/{uploader}/{}-{}", self.number, self.data_bytes)
    }

    /// Also returns its uploader.
    pub fn parse(key: &str) -> Option<(&str, Self)> {
        let (uploader, name) = key.strip_prefix(BUNDLES)?.strip_prefix('/')?.split_once('/')?;
        let (number, data_bytes) = name.split_once('-')?;
        Some((
            uploader,
            Self { number: number.parse().ok()?, data_bytes: data_bytes.parse().ok()? },
        ))
    }
}

pub fn chunk_key(file: &str, offset: u64) -> String {
    format!("chunks/{file}/{}", offset / CHUNK_BYTES)
}

/// A part of a file that lies in one object.
pub struct Extent {
    pub key: String,
    pub in_object: Range<u64>,
    pub in_file: u64,
}

impl Place {
    /// `range` of the file must be in this place.
    pub fn extents(self, uploader: &str, file: &str, range: Range<u64>) -> Vec<Extent> {
        let extent = |key, start: u64, range: Range<u64>| Extent {
            key,
            in_object: start..start.saturating_add(range.end - range.start),
            in_file: range.start,
        };
        match self {
            Self::Copy => vec![extent(file.into(), range.start, range)],
            Self::Bundle { id, shift } => {
                vec![extent(id.key(uploader), range.start.saturating_add_signed(shift), range)]
            }
            Self::Chunks => chunks_of(range)
                .map(|part| extent(chunk_key(file, part.start), part.start % CHUNK_BYTES, part))
                .collect(),
        }
    }
}

/// Cuts `range` where chunks begin.
pub fn chunks_of(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts =
        (range.start / CHUNK_BYTES..range.end.div_ceil(CHUNK_BYTES)).map(|it| it * CHUNK_BYTES);
    starts
        .map(move |start| start.max(range.start)..start.saturating_add(CHUNK_BYTES).min(range.end))
}

pub fn length_of(places: &RangeMap<u64, Place>) -> u64 {
    places.last_range_value().map_or(0, |(range, _)| range.end)
}

impl Index {
    pub fn append_to(&self, bundle: Vec<u8>) -> Vec<u8> {
        postcard::to_extend(&(VERSION, self), bundle).expect("a vector takes any length")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (version, rest) = postcard::take_from_bytes::<u32>(bytes).ok()?;
        (version == VERSION).then(|| postcard::from_bytes(rest).ok())?
    }
}

#[test]
fn an_index_of_version_1_is_read() {
    let bundle = Place::Bundle { id: BundleId { number: 7, data_bytes: 9 }, shift: -2 };
    let index = Index {
        files: [("f".into(), [(0..2, Place::Chunks), (2..5, bundle)].into())].into(),
        beating: ["s".into()].into(),
        delay_ms: 4,
    };
    let bytes = [1, 1, 1, b'f', 2, 0, 2, 0, 2, 5, 1, 7, 9, 3, 1, 1, b's', 4];
    assert_eq!(Index::decode(&bytes), Some(index));
}
