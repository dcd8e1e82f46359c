//! Rings, seen from outside their process.

use crate::remote::RecordedFile;
use rankscope_format::process::RankInfo;
use rankscope_format::ring::{
    Death, EXIT_WORDS_IN_HEADER, HEADER_WORDS, Header, HomeRecording, Lane,
};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PAGE: u64 = 8 * HEADER_WORDS as u64;

#[derive(Clone, Copy)]
pub struct RingStatus {
    pub rank_info: RankInfo,
    /// Its process holds a lock on it for as long as it lives.
    pub is_locked: bool,
    pub death: Option<Death>,
    pub is_watched: bool,
}

pub fn status(ring: &RecordedFile) -> Option<RingStatus> {
    let is_locked = is_locked(&ring.file);
    let words = fetch_words(ring, 0, HEADER_WORDS)?;
    let header = Header::open(&words)?;
    let (death, is_watched) = (header.exit_words().death(), header.exit_words().is_watched());
    Some(RingStatus { rank_info: header.rank_info(), is_locked, death, is_watched })
}

pub fn is_locked(ring: &File) -> bool {
    // At once: a process that has only just made the ring is waiting for its own lock.
    let tried = ring.try_lock_shared().map(|()| ring.unlock());
    matches!(tried, Err(TryLockError::WouldBlock))
}

pub fn origin(ring: &File) -> Option<HomeRecording> {
    Header::open(&read_words(ring, 0, HEADER_WORDS)?)?.origin()
}

/// Whether a process with this clock ran under the kernel that is running here.
pub fn is_this_host(clock: &str) -> bool {
    static BOOT_ID: LazyLock<Option<String>> = LazyLock::new(rankscope_format::clock::boot_id);
    BOOT_ID.as_ref().is_some_and(|id| clock.starts_with(id))
}

/// A copy of what a ring's lanes have not handed to the log.
///
/// Take it before reading the log. Whatever a live process overwrites during the copy was in the
/// log by then, so the reader will start past it.
pub struct RingCopy {
    lanes: Vec<Vec<AtomicU64>>,
    pub is_whole: bool,
    /// See [`Header::is_partial`].
    pub is_partial: bool,
}

impl RingCopy {
    pub fn take(ring: &RecordedFile) -> io::Result<Self> {
        let header = fetch_words(ring, 0, HEADER_WORDS).unwrap_or_default();
        let count = Header::open(&header).map(|header| header.lanes());
        let (mut start, length) = (HEADER_WORDS, ring.file.metadata()?.len());
        let next_lane = |_| {
            // The head is read first, so that every record before it is in the copy.
            let header = fetch_words(ring, start, Lane::HEADER_WORDS)?;
            let capacity = Lane::capacity_in(header[0].load(Relaxed))?;
            let data = start + Lane::HEADER_WORDS;
            start = data.checked_add(capacity).filter(|&end| end as u64 <= length / 8)?;
            Lane::excerpt(header, |at, count| fetch_words(ring, data + at, count))
        };
        let lanes: Vec<_> = (0..count.unwrap_or(0)).map_while(next_lane).collect();
        let is_partial = Header::open(&header).is_some_and(|header| header.is_partial());
        Ok(Self { is_whole: count == Some(lanes.len() as u64), is_partial, lanes })
    }

    pub fn checked_against_seal(self, ring: &RecordedFile) -> io::Result<Self> {
        ring.fetch(0..ring.file.metadata()?.len())?;
        Ok(Self { is_whole: self.is_whole && !has_broken_seal(&ring.file)?, ..self })
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        self.lanes.iter().map_while(|words| Lane::open(words))
    }
}

/// Writes a sealed ring that has only what this dead one had not handed to its log. That is usually
/// a hundredth of its size. A damaged ring is refused, since the new seal would hide the damage.
pub fn write_excerpt(ring: &RecordedFile, mut excerpt: &File) -> io::Result<()> {
    let copy = RingCopy::take(ring)?.checked_against_seal(ring)?;
    let header = fetch_words(ring, 0, HEADER_WORDS).filter(|_| copy.is_whole);
    let header = header.ok_or(io::ErrorKind::InvalidData)?;
    let words = header.iter().chain(copy.lanes.iter().flatten());
    let mut bytes = Vec::from_iter(words.flat_map(|word| word.load(Relaxed).to_le_bytes()));
    bytes.resize(bytes.len().next_multiple_of(PAGE as usize), 0);
    excerpt.write_all(&bytes)?;
    seal(excerpt)
}

fn fetch_words(ring: &RecordedFile, start: usize, count: usize) -> Option<Vec<AtomicU64>> {
    ring.fetch(8 * start as u64..8 * (start + count) as u64).ok()?;
    read_words(&ring.file, start, count)
}

fn read_words(file: &File, start: usize, count: usize) -> Option<Vec<AtomicU64>> {
    let mut bytes = vec![0; 8 * count];
    file.read_exact_at(&mut bytes, 8 * start as u64).ok()?;
    Some(bytes.as_chunks().0.iter().map(|&word| AtomicU64::new(u64::from_le_bytes(word))).collect())
}

/// A live ring changes all the time, and cannot have a checksum. Whoever outlives its process
/// appends one, in the word after its last page.
pub fn seal(ring: &File) -> io::Result<()> {
    match split_seal(ring)? {
        (length, None) => ring.write_all_at(&checksum(ring, length)?.to_le_bytes(), length),
        _ => Ok(()),
    }
}

pub fn is_sealed(ring: &File) -> bool {
    matches!(split_seal(ring), Ok((_, Some(_))))
}

fn has_broken_seal(ring: &File) -> io::Result<bool> {
    let (length, seal) = split_seal(ring)?;
    seal.map_or(Ok(false), |seal| Ok(seal != checksum(ring, length)?))
}

/// The length of the ring's pages, and the word that follows them.
fn split_seal(ring: &File) -> io::Result<(u64, Option<u64>)> {
    let length = ring.metadata()?.len() / PAGE * PAGE;
    Ok((length, read_words(ring, length as usize / 8, 1).map(|word| word[0].load(Relaxed))))
}

fn checksum(ring: &File, length: u64) -> io::Result<u64> {
    let (mut hasher, mut piece) = (crc32fast::Hasher::new(), vec![0; 16 * PAGE as usize]);
    for start in (0..length).step_by(piece.len()) {
        piece.truncate((length - start) as usize);
        ring.read_exact_at(&mut piece, start)?;
        if start == 0 {
            // A slow exit monitor may write these after the seal.
            piece[8 * EXIT_WORDS_IN_HEADER.start..8 * EXIT_WORDS_IN_HEADER.end].fill(0);
        }
        hasher.update(&piece);
    }
    Ok(hasher.finalize().into())
}
