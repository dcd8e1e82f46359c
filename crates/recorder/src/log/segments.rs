//! The log's files.

use super::allowance::Allowance;
use rankscope_format::layout;
use rankscope_format::ledger::Ledger;
use rankscope_format::log::{self, Checkpoints};
use rankscope_format::process::Identity;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const PASSING_SEGMENT: u64 = 1 << 20;

pub struct Segments {
    dir: PathBuf,
    stem: String,
    pub identity: Identity,
    /// Other hosts see a write only once it is synced.
    is_shared: bool,
    pub allowance: Allowance,
    current: Segment,
}

struct Segment {
    number: u32,
    path: PathBuf,
    file: File,
    inode: (u64, u64),
    /// Where its batches begin, and where the last whole one ends.
    start: u64,
    end: u64,
    checkpoints: Checkpoints,
    /// The recording had ended for good when it began. It is there for `status` alone.
    is_passing: bool,
}

impl Segments {
    pub fn create(dir: &Path, stem: String, identity: Identity) -> io::Result<Self> {
        let segments = Self {
            current: Segment::create(dir, &stem, 0, &identity, &Ledger::default())?,
            allowance: Allowance::from_environment(),
            is_shared: !layout::is_local(dir),
            dir: dir.into(),
            stem,
            identity,
        };
        Ok(segments)
    }

    /// After a failure, the same bytes can be offered again: they overwrite what got through.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = self.current.end;
        self.current.file()?.write_all_at(bytes, end)?;
        self.current.end += bytes.len() as u64;
        Ok(())
    }

    pub fn checkpoints(&mut self) -> &mut Checkpoints {
        &mut self.current.checkpoints
    }

    pub fn publish(&mut self) -> io::Result<()> {
        if self.is_shared { self.current.file()?.sync_data() } else { Ok(()) }
    }

    /// Moves on to a new segment if this one is full. `ledger` must match what is written.
    pub fn rotate_if_full(&mut self, ledger: &Ledger) -> io::Result<()> {
        let most = if ledger.activities.pauses.is_final { PASSING_SEGMENT } else { u64::MAX };
        if self.current.end - self.current.start >= self.allowance.segment_size.min(most) {
            self.current.file()?;
            let number = self.current.number + 1;
            let next = Segment::create(&self.dir, &self.stem, number, &self.identity, ledger)?;
            let Segment { path, file, end, is_passing, .. } =
                std::mem::replace(&mut self.current, next);
            drop(file);
            // Other hosts must see the new checkpoint before what it stands for is gone.
            let published = self.publish();
            if is_passing {
                let _ = std::fs::remove_file(path);
            } else {
                self.allowance.add(path, end, self.current.start);
            }
            return published;
        }
        Ok(())
    }
}

impl Segment {
    fn create(
        dir: &Path,
        stem: &str,
        number: u32,
        identity: &Identity,
        ledger: &Ledger,
    ) -> io::Result<Self> {
        let mut opening = Vec::new();
        let checkpoints =
            Checkpoints::new(number, log::open_segment(identity, ledger, &mut opening));
        let path = dir.join(layout::segment_name(stem, number));
        let file = OpenOptions::new().write(true).create_new(true).open(&path)?;
        let written = file.write_all_at(&opening, 0).and_then(|()| inode(&file));
        let inode = written.inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        Ok(Self {
            number,
            path,
            file,
            inode,
            start: opening.len() as u64,
            end: opening.len() as u64,
            checkpoints,
            is_passing: ledger.activities.pauses.is_final,
        })
    }

    /// The job may have closed our descriptor, and opened a file of its own under that number.
    fn file(&mut self) -> io::Result<&File> {
        if inode(&self.file).ok() != Some(self.inode) {
            let reopened = OpenOptions::new().write(true).open(&self.path)?;
            self.inode = inode(&reopened)?;
            std::mem::forget(std::mem::replace(&mut self.file, reopened));
        }
        Ok(&self.file)
    }
}

fn inode(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}
