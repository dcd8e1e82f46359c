//! Keeps a log within its size, by deleting the oldest segments.

use crate::process::Process;
use crate::{background, descriptor, memory};
use rankscope_format::settings::*;
use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::{env, fs};

/// So the log is never much smaller than it may be.
const LEAST_SEGMENTS: u64 = 16;
/// Freeing a file's blocks takes time, in which the lanes would fill and the job would wait.
const MOST_TO_DELETE_IN_TURN: u64 = 1 << 20;
/// `ulimit -f` makes segments small. Below this it would leave room for hardly a batch in each.
const LEAST_FILE: u64 = 8 << 10;
const MOST_SMALL_FILES: u64 = 1024;
/// The last of a disk is left for the job's own files: this much, or a twentieth.
const LEFT_FREE: u64 = 1 << 30;

pub struct RetentionPolicy {
    limit: u64,
    /// The bytes of batches after which a segment is full.
    segment_size: u64,
    /// The full segments and their sizes, oldest first.
    kept: VecDeque<(PathBuf, u64)>,
    kept_bytes: u64,
    /// Is disconnected once the deletion that is under way has ended.
    deletion: Option<Receiver<()>>,
}

impl RetentionPolicy {
    pub fn from_environment() -> Self {
        let size = |name| env::var(name).ok()?.parse::<u64>().ok();
        let limit = match env::var(KEEP_LAST) {
            Ok(word) if word == KEEP_ALL => u64::MAX,
            _ => size(KEEP_LAST).unwrap_or(DEFAULT_KEEP_LAST).max(LEAST_KEEP_LAST),
        };
        let segment_size =
            size(SEGMENT_SIZE).unwrap_or(DEFAULT_SEGMENT_SIZE).min(limit / LEAST_SEGMENTS);
        Self { limit, segment_size, kept: VecDeque::new(), kept_bytes: 0, deletion: None }
    }

    /// A batch of this many words of the ring is no larger than a segment of the largest size.
    pub fn batch_words(&self) -> u64 {
        (self.limit / LEAST_SEGMENTS).min(largest_file().unwrap_or(u64::MAX) / 4) / 8
    }

    /// `batches` is where those of the current segment lie.
    pub fn is_full(&self, batches: Range<u64>) -> bool {
        batches.end - batches.start >= self.segment_size
            || !batches.is_empty() && largest_file().is_some_and(|size| batches.end >= size / 2)
    }

    pub fn has_room_for(&self, current_segment: u64) -> bool {
        self.kept_bytes + current_segment < self.limit
    }

    /// Takes a full segment, and makes room for the whole of the next, which has this `opening`.
    pub fn add(&mut self, path: PathBuf, size: u64, opening: u64) {
        if self.limit == u64::MAX {
            return;
        }
        let is_disk_tight = is_nearly_full(&path);
        if is_disk_tight {
            Process::get().note("the disk was nearly full, so the log stopped growing".into());
        }
        self.kept.push_back((path, size));
        self.kept_bytes += size;
        // Deleting out of order would leave a hole, which readers take for damage.
        if self.deletion.as_ref().is_some_and(|done| done.try_recv() == Err(TryRecvError::Empty)) {
            return;
        }
        // Its last batch may begin when it is all but full. A checkpoint may follow, and then the
        // opening of the one after it.
        let reserved = self.segment_size + self.limit / LEAST_SEGMENTS + 3 * opening;
        let (mut expired, before) = (Vec::new(), self.kept_bytes);
        let most = (self.limit.saturating_sub(reserved))
            .min(largest_file().map_or(u64::MAX, |size| size.saturating_mul(MOST_SMALL_FILES)))
            .min(if is_disk_tight { before - size } else { u64::MAX });
        while self.kept_bytes > most
            && let Some((path, size)) = self.kept.pop_front()
        {
            self.kept_bytes -= size;
            expired.push(path);
        }
        let is_large = before - self.kept_bytes > MOST_TO_DELETE_IN_TURN && !memory::is_tight();
        self.deletion = is_large.then(|| delete_in_background(expired.clone())).flatten();
        if self.deletion.is_none() {
            delete(&expired);
        }
    }

    pub fn wait_for_deletion(&mut self) {
        self.deletion.take().map(|done| done.recv());
    }
}

/// None unless there is a limit that a log can keep to.
pub fn largest_file() -> Option<u64> {
    Some(descriptor::largest_file()).filter(|size| (LEAST_FILE..u64::MAX).contains(size))
}

fn is_nearly_full(file: &Path) -> bool {
    rustix::fs::statfs(file).is_ok_and(|disk| {
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_bsize as u64);
        bytes(disk.f_bavail) < LEFT_FREE.min(bytes(disk.f_blocks) / 20)
    })
}

fn delete_in_background(paths: Vec<PathBuf>) -> Option<Receiver<()>> {
    let (under_way, done) = mpsc::channel();
    let work = move || {
        delete(&paths);
        drop(under_way);
    };
    background::spawn("rankscope-trim", work).ok().map(|_| done)
}

fn delete(paths: &[PathBuf]) {
    paths.iter().for_each(|path| drop(fs::remove_file(path)));
}
