//! Names and creates the recording's folder.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use nix::unistd::{AccessFlags, eaccess};
use rankscope_format::launch::Launch;
use rankscope_format::layout;

use crate::{sys, unrecorded};

pub struct Folder {
    path: PathBuf,
    /// Whether we made it and no one else uses it yet, so that a failed start should remove it.
    provisional: bool,
}

impl Folder {
    pub fn create(requested: Option<&Path>, launch: &Launch) -> Result<Self> {
        let mut folder = match (requested, launch.rank) {
            (Some(path), rank) => {
                let is_new = rank.is_none() && DirBuilder::new().mode(0o700).create(path).is_ok();
                Self { path: path.into(), provisional: is_new }
            }
            (None, Some(_)) => Self { path: name_for_launch(&launch.job()), provisional: false },
            (None, None) => Self { path: claim_dated_name()?, provisional: true },
        };
        folder.path = prepare(&folder.path).map_err(|error| unusable(&folder.path, &error))?;
        Ok(folder)
    }

    /// Absolute, and free of symbolic links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn retain(&mut self) {
        self.provisional = false;
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.provisional && holds_only_the_marker(&self.path) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// Another run may have been pointed at the folder meanwhile.
fn holds_only_the_marker(dir: &Path) -> bool {
    fs::read_dir(dir).is_ok_and(|entries| entries.count() <= 1)
}

fn prepare(path: &Path) -> io::Result<PathBuf> {
    if path.metadata().is_ok_and(|existing| !existing.is_dir()) {
        return Err(io::Error::other("it is a file, not a folder"));
    }
    layout::create(path)?;
    eaccess(path, AccessFlags::W_OK)?;
    path.canonicalize()
}

fn claim_dated_name() -> Result<PathBuf> {
    let stem = format!("rankscope-{}", sys::local_date_and_time());
    let mut path = PathBuf::from(&stem);
    let mut attempt = 1;
    loop {
        match DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => return Ok(path),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
            Err(error) => return Err(unusable(&path, &error)),
        }
        path = format!("{stem}-{attempt}").into();
    }
}

/// Ranks cannot agree on the time, but they share a key. Its words make the name recognisable.
fn name_for_launch(key: &str) -> PathBuf {
    const LONGEST: usize = 48;
    let words = key.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.fold(String::from("rankscope"), |name, word| name + "-" + word);
    if name.len() > LONGEST || !name.contains('-') {
        let mut hasher = DefaultHasher::new();
        hasher.write(key.as_bytes());
        name.truncate(LONGEST);
        name = format!("{name}-{:08x}", hasher.finish() as u32);
    }
    name.into()
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    let what = format!("cannot record into {}: {error}", path.display());
    unrecorded::failure([error], what, "-o DIR, with a folder that you can write to")
}
