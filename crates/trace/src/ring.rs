//! Rings, seen from outside their process.

use rankscope_format::layout;
use rankscope_format::process::Standing;
use rankscope_format::ring::{HEADER_WORDS, Header, Lane};
use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub struct Glance {
    pub standing: Standing,
    /// Its process holds a lock on it for as long as it lives.
    pub is_locked: bool,
}

pub fn glance(path: &Path) -> Option<Glance> {
    let file = File::open(path).ok()?;
    let is_locked = is_locked(&file);
    let standing = Header::open(&read_words(&file, 0, HEADER_WORDS)?)?.standing();
    Some(Glance { standing, is_locked })
}

fn is_locked(ring: &File) -> bool {
    matches!(ring.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// Whether a process with this clock ran under the kernel that is running here.
pub fn is_this_host(clock: &str) -> bool {
    static BOOT_ID: LazyLock<io::Result<String>> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id"));
    BOOT_ID.as_ref().is_ok_and(|id| clock.starts_with(id.trim()))
}

/// A copy of a ring's lanes.
///
/// Take it before reading the log. Whatever a live process overwrites during the copy was in the
/// log by then, so the reader will start past it.
pub struct Snapshot {
    lanes: Vec<Vec<AtomicU64>>,
    pub is_whole: bool,
}

impl Snapshot {
    pub fn take(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let header = read_words(&file, 0, HEADER_WORDS).unwrap_or_default();
        let count = Header::open(&header).map(|header| header.lanes());
        let mut start = HEADER_WORDS;
        let next_lane = |_| {
            // The head is read first, so that every record before it is in the copy.
            let mut words = read_words(&file, start, Lane::HEADER_WORDS)?;
            let capacity = Lane::capacity_in(words[0].load(Relaxed))?;
            words.extend(read_words(&file, start + Lane::HEADER_WORDS, capacity)?);
            start += words.len();
            Some(words)
        };
        let lanes: Vec<_> = (0..count.unwrap_or(0)).map_while(next_lane).collect();
        Ok(Self { is_whole: count == Some(lanes.len() as u64), lanes })
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        self.lanes.iter().map_while(|words| Lane::open(words))
    }
}

fn read_words(file: &File, start: usize, count: usize) -> Option<Vec<AtomicU64>> {
    if start.checked_add(count)? as u64 > file.metadata().ok()?.len() / 8 {
        return None;
    }
    let mut bytes = vec![0; 8 * count];
    file.read_exact_at(&mut bytes, 8 * start as u64).ok()?;
    Some(bytes.as_chunks().0.iter().map(|&word| AtomicU64::new(u64::from_le_bytes(word))).collect())
}

/// Moves the rings that dead processes of this recording left on this host into the recording.
/// Any number of rescuers may race.
pub fn rescue_rings(recording: &Path) -> io::Result<()> {
    let home = layout::ring_dir(recording);
    if home == recording
        || !home.is_dir()
        || fs::canonicalize(&home)? == fs::canonicalize(recording)?
    {
        return Ok(());
    }
    let names = |dir: &Path| -> io::Result<Vec<String>> {
        Ok(fs::read_dir(dir)?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect())
    };
    let mut rings = names(&home)?;
    rings.retain(|name| {
        name.ends_with(".ring") && File::open(home.join(name)).is_ok_and(|ring| !is_locked(&ring))
    });
    if rings.is_empty() {
        return Ok(());
    }
    let segments = names(recording)?;
    let ours: HashSet<_> = segments
        .iter()
        .filter_map(|name| Some(layout::ring_name(layout::parse_segment_name(name)?.0)))
        .collect();
    for name in rings.iter().filter(|name| ours.contains(*name)) {
        // A process locks its ring before it has a log, so only this second look is conclusive.
        let Some(mut ring) = File::open(home.join(name)).ok().filter(|ring| !is_locked(ring))
        else {
            continue;
        };
        let mut copy = tempfile::NamedTempFile::new_in(recording)?;
        io::copy(&mut ring, &mut copy)?;
        copy.persist(recording.join(name))?;
        let _ = fs::remove_file(home.join(name));
    }
    Ok(())
}
