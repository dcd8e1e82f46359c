//! The user's folder of databases, and how much room they may take.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use rankscope_launch::{library, private};

use crate::text;

const EXTENSION: &str = "sqlite";
const LONGEST_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Cache {
    pub folder: PathBuf,
    most_bytes: u64,
}

/// A whole database, or one that a query is still writing.
struct Entry {
    used: SystemTime,
    path: PathBuf,
    bytes: u64,
}

impl Cache {
    pub fn open(most_bytes: u64) -> Result<Self> {
        let folder = library::lasting_places()
            .filter_map(|place| private::create(&place.join("queries")).ok())
            .find(|folder| access(folder, AccessFlags::W_OK).is_ok())
            .context("there is nowhere to keep the tables\n  try: set XDG_CACHE_HOME")?;
        let cache = Self { folder, most_bytes };
        let is_old = |entry: &Entry| entry.used.elapsed().is_ok_and(|age| age > LONGEST_UNUSED);
        cache.remove_if(is_old);
        Ok(cache)
    }

    /// `source` stands for a world of a recording, and `state` for what its logs hold.
    pub fn path(&self, source: u64, state: u64) -> PathBuf {
        self.folder.join(format!("{source:016x}-{state:016x}.{EXTENSION}"))
    }

    pub fn note_use(&self, path: &Path) {
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    }

    pub fn forget(&self, source: u64) {
        let prefix = self.folder.join(format!("{source:016x}-"));
        let prefix = prefix.as_os_str().as_encoded_bytes();
        self.remove_if(|entry| entry.path.as_os_str().as_encoded_bytes().starts_with(prefix));
    }

    /// For `draft` to grow to `bytes`. The databases that were used longest ago give way to it.
    ///
    /// A job may be writing to this disk, so the cache never takes more than it leaves free.
    pub fn make_room(&self, draft: &Path, bytes: u64) -> io::Result<()> {
        let entries = self.entries();
        let disk = statvfs(&self.folder)?;
        let free = disk.blocks_available().saturating_mul(disk.fragment_size());
        let held = entries.iter().map(|entry| entry.bytes).sum::<u64>();
        // Some file systems tell no sizes.
        let half = if disk.blocks() == 0 { u64::MAX } else { free.saturating_add(held) / 2 };

        let others = entries.into_iter().filter(|entry| entry.path != draft);
        let (mut whole, drafts): (Vec<_>, Vec<_>) = others.partition(Entry::is_whole);
        let needed = drafts.iter().map(|entry| entry.bytes).fold(bytes, u64::saturating_add);
        if needed > half {
            let [needed, half] = [needed, half].map(text::bytes);
            return Err(io::Error::other(format!(
                "they need {needed} or more, and half of the room on that disk is {half}"
            )));
        }
        // One that will not be kept needs the others' room on the disk, but not in the cache.
        let limit = if self.can_keep(bytes) { self.most_bytes.min(half) } else { half };
        let mut left = limit.saturating_sub(needed);
        whole.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        for entry in whole {
            match left.checked_sub(entry.bytes) {
                Some(rest) => left = rest,
                None => _ = fs::remove_file(entry.path),
            }
        }
        Ok(())
    }

    pub fn can_keep(&self, bytes: u64) -> bool {
        bytes <= self.most_bytes
    }

    fn remove_if(&self, is_unwanted: impl Fn(&Entry) -> bool) {
        let unwanted = self.entries().into_iter().filter(|it| it.is_whole() && is_unwanted(it));
        unwanted.for_each(|entry| _ = fs::remove_file(entry.path));
    }

    fn entries(&self) -> Vec<Entry> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let described = entries.filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            let used = metadata.modified().ok()?;
            Some(Entry { used, path: entry.path(), bytes: metadata.len() })
        });
        described.collect()
    }
}

impl Entry {
    fn is_whole(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == EXTENSION)
    }
}
