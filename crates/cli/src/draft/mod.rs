//! Files and folders that are not to outlast the command, however it ends.
//!
//! A draft is removed when it is dropped, or when a signal ends the process. What a kill or a crash
//! leaves is removed by the next command that makes a draft in the same folder.

mod abandoned;
#[allow(unsafe_code)]
mod sys;

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::Builder;

/// Other threads may still be making files in a folder that is being removed.
const MOST_REMOVALS: usize = 100;

static DRAFTS: Mutex<Drafts> =
    Mutex::new(Drafts { paths: BTreeSet::new(), places: BTreeSet::new() });

struct Drafts {
    paths: BTreeSet<PathBuf>,
    /// The folders that this process has made any in.
    places: BTreeSet<PathBuf>,
}

pub struct Draft {
    path: PathBuf,
    /// Holds the lock that tells other processes that it is in use.
    handle: File,
}

impl Draft {
    pub fn file(place: &Path, mode: u32) -> io::Result<Self> {
        Self::create(place, mode, |builder| Ok(builder.tempfile_in(place)?.keep()?))
    }

    pub fn folder(place: &Path) -> io::Result<Self> {
        Self::create(place, 0o700, |builder| {
            let folder = builder.tempdir_in(place)?;
            Ok((File::open(&folder)?, folder.keep()))
        })
    }

    fn create(
        place: &Path,
        mode: u32,
        make: impl FnOnce(&Builder) -> io::Result<(File, PathBuf)>,
    ) -> io::Result<Self> {
        let mut drafts = drafts();
        if drafts.places.is_empty() {
            sys::before_fatal_signal(remove_all_for_exit)?;
        }
        if drafts.places.insert(place.into()) {
            abandoned::find(place).for_each(|path| remove(&path));
        }
        let (prefix, permissions) = (abandoned::own_prefix(), Permissions::from_mode(mode));
        let (handle, path) = make(Builder::new().prefix(&prefix).permissions(permissions))?;
        // Where there are no locks, nobody else can take one either.
        let _ = handle.try_lock_shared();
        drafts.paths.insert(path.clone());
        Ok(Self { path, handle })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn as_file(&self) -> &File {
        &self.handle
    }

    /// Lets `keep` move it, or its content, into place. A signal waits for that.
    pub fn finish(self, keep: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let _signals_wait = drafts();
        keep(&self.path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let mut drafts = drafts();
        remove(&self.path);
        drafts.paths.remove(&self.path);
    }
}

pub fn is_draft(path: &Path) -> bool {
    drafts().paths.contains(path)
}

/// The caller must end the process. Any thread that touches a draft after this waits for that, and
/// so never gets to complain of the files that have vanished.
pub fn remove_all_for_exit() {
    let drafts = drafts();
    drafts.paths.iter().for_each(|path| remove(path));
    std::mem::forget(drafts);
}

fn drafts() -> MutexGuard<'static, Drafts> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(path: &Path) {
    if fs::remove_file(path).is_ok() {
        return;
    }
    for _ in 0..MOST_REMOVALS {
        match fs::remove_dir_all(path) {
            Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => return,
            _ => {}
        }
    }
}
