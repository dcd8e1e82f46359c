//! Clears away the rings that nobody was left to rescue, whichever recording they belong to.
//!
//! A scheduler that kills a job's whole cgroup kills its rescuers too. The rings would then hold
//! the host's memory until it is restarted.

use crate::rescue::{DeadRing, EXIT_MONITOR_TIMEOUT, any_segment};
use crate::ring;
use rankscope_format::layout;
use rankscope_format::ring::HomeRecording;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind::NotADirectory, ErrorKind::NotFound};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a ring waits for a recording that is out of reach, from when it was first found dead.
/// One that was deleted cannot be told from one that was moved, and that may yet be read here.
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

/// The folders of this host that hold some.
pub struct Leftovers(BTreeSet<PathBuf>);

impl Leftovers {
    /// Looks where rings usually go, and in `more_dirs`. It touches no recording.
    pub fn find(more_dirs: impl IntoIterator<Item = PathBuf>) -> Option<Self> {
        let usual = [layout::SHARED_MEMORY.into(), layout::outside_ring_dir()];
        let mut dirs = BTreeSet::from_iter(usual.into_iter().chain(more_dirs));
        dirs.retain(|dir| leftovers_in(dir).next().is_some());
        (!dirs.is_empty()).then_some(Self(dirs))
    }

    /// Moves each into its recording, or shrinks it if that is not found. This can hang, as a
    /// recording's file system can.
    pub fn clear(self) {
        let deadline = Instant::now() + EXIT_MONITOR_TIMEOUT;
        for dir in self.0 {
            // Every rank's `run` comes here at once, and one is enough.
            let Ok(lock) = File::open(&dir) else { continue };
            if !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                leftovers_in(&dir).for_each(|(ring, origin)| settle(ring, &origin, deadline));
            }
        }
    }
}

fn leftovers_in(dir: &Path) -> impl Iterator<Item = (DeadRing, HomeRecording)> {
    // Elsewhere, the ring may be another host's, whose lock does not show here.
    let is_this_hosts_alone =
        layout::HOST_DIRS.iter().any(|own| dir == Path::new(own)) && layout::is_local(dir);
    DeadRing::all_in(dir)
        .filter_map(|mut ring| ring.origin.take().map(|origin| (ring, origin)))
        .filter(move |(_, origin)| is_this_hosts_alone || ring::is_this_host(&origin.clock))
}

fn settle(ring: DeadRing, origin: &HomeRecording, deadline: Instant) {
    ring.seal(deadline);
    let is_settled = match find_recording(origin, &ring.stem) {
        Ok(Some(recording)) if recording.join(layout::ring_name(&ring.stem)) == ring.path => return,
        Ok(Some(recording)) => ring.copy_into(&recording).is_ok(),
        Ok(None) | Err(_) => false,
    };
    let sealed_at = ring.file.metadata().and_then(|file| file.modified());
    let has_waited = sealed_at.is_ok_and(|time| time.elapsed().is_ok_and(|it| it > LONGEST_WAIT));
    if is_settled || has_waited && ring::is_sealed(&ring.file) {
        ring.remove();
    } else {
        // It does no harm at its full size, but for the room.
        let _ = ring.shrink();
    }
}

/// The folder that has this process's log. It may have been renamed, to make way for the next job.
fn find_recording(origin: &HomeRecording, stem: &str) -> io::Result<Option<PathBuf>> {
    let siblings = origin.path().parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let renamed = siblings.filter(|entry| entry.ino() == origin.inode()).map(|entry| entry.path());
    for dir in [origin.path().into()].into_iter().chain(renamed) {
        match any_segment(&dir, stem) {
            Ok(Some(_)) => return Ok(Some(dir)),
            Ok(None) => {}
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
