//! Tells a draft whose maker was killed from one that is in use.
//!
//! Its maker holds a lock on it. A shared file system may keep each host's locks apart, so the name
//! says whose kernel has the lock, and a draft from any other is judged by its age.

use std::fs::{self, DirEntry, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::geteuid;

const PREFIX: &str = ".rankscope-draft-";
const LONGEST_IDLE: Duration = Duration::from_secs(24 * 3600);

pub fn own_prefix() -> String {
    format!("{PREFIX}{}-", boot().unwrap_or_default())
}

/// Only those of this user.
pub fn find(place: &Path) -> impl Iterator<Item = PathBuf> {
    let of_this_kernel = boot().map(|_| own_prefix());
    let is_abandoned = move |entry: &DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|it| it.starts_with(PREFIX))?;
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        if metadata.uid() != geteuid().as_raw() || !(metadata.is_file() || metadata.is_dir()) {
            return None;
        }
        // An empty one may be so new that it is not locked yet.
        let has_content = match metadata.is_dir() {
            true => path.read_dir().ok()?.next().is_some(),
            false => metadata.len() > 0,
        };
        if has_content && of_this_kernel.as_ref().is_some_and(|own| name.starts_with(own)) {
            match File::open(&path).ok()?.try_lock() {
                Ok(()) => return Some(true),
                Err(fs::TryLockError::WouldBlock) => return Some(false),
                Err(fs::TryLockError::Error(_)) => {}
            }
        }
        Some(is_idle(&path))
    };
    let entries = fs::read_dir(place).into_iter().flatten().flatten();
    entries.filter(move |entry| is_abandoned(entry) == Some(true)).map(|entry| entry.path())
}

fn boot() -> Option<String> {
    Some(rankscope_format::clock::boot_id()?.get(..8)?.into())
}

/// Whether nothing in it has been written to for a long time.
fn is_idle(path: &Path) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return false };
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
    let inside = metadata.is_dir().then(|| path.read_dir().ok()).flatten();
    age.is_some_and(|age| age > LONGEST_IDLE)
        && inside.into_iter().flatten().flatten().all(|entry| is_idle(&entry.path()))
}
