//! Recordings that lie in object storage, and are fetched as they are read.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

/// Stands behind a folder whose logs and rings have their full lengths, and are empty until fetched.
pub trait Remote: Debug + Send + Sync {
    /// Fills that part of the folder's file.
    fn fetch(&self, name: &str, range: Range<u64>) -> io::Result<()>;

    /// What the last upload of the process with this stem says.
    fn uploaded_state(&self, stem: &str) -> UploadedState;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UploadedState {
    Alive,
    /// It has ended, or is stopped.
    NoHeartbeat,
    /// It was alive, but that was this long ago.
    Overdue(Duration),
}

/// A log's segment or a ring, open for reading.
pub struct RecordedFile<'a> {
    pub file: File,
    remote: Option<(&'a dyn Remote, String)>,
}

impl<'a> RecordedFile<'a> {
    pub fn open(path: &Path, remote: Option<&'a dyn Remote>) -> io::Result<Self> {
        let name = || path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { file: File::open(path)?, remote: remote.map(|remote| (remote, name())) })
    }

    /// Makes `range` readable through [`Self::file`].
    pub fn fetch(&self, range: Range<u64>) -> io::Result<()> {
        self.remote.as_ref().map_or(Ok(()), |(remote, name)| remote.fetch(name, range))
    }
}
