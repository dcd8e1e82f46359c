//! Which recording a ring belongs to, for whoever finds it after all who knew have been killed.

use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A device, and an inode on it.
type FileId = (u64, u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HomeRecording {
    path: Vec<u8>,
    folder: FileId,
    /// See [`crate::clock::name`].
    pub clock: String,
}

impl HomeRecording {
    pub fn new(recording: &Path) -> io::Result<Self> {
        Ok(Self {
            path: recording.as_os_str().as_bytes().into(),
            folder: file_id(recording)?,
            clock: crate::clock::name(),
        })
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    pub fn inode(&self) -> u64 {
        self.folder.1
    }

    /// Whether `dir` is the recording's very folder, and not a copy.
    pub fn is(&self, dir: &Path) -> bool {
        file_id(dir).is_ok_and(|id| id == self.folder)
    }
}

fn file_id(path: &Path) -> io::Result<FileId> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}
