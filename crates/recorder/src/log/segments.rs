//! The log's files.

use super::retention::RetentionPolicy;
use crate::descriptor::{self, KeptFile};
use crate::memory;
use rankscope_format::layout;
use rankscope_format::process::Identity;
use rankscope_ledger::Ledger;
use rankscope_ledger::log::{self, Checkpoints};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const TEMPORARY_SEGMENT_SIZE: u64 = 1 << 20;

pub struct Segments {
    dir: PathBuf,
    stem: String,
    pub identity: Identity,
    /// Other hosts see a write only once it is synced.
    is_shared: bool,
    pub retention: RetentionPolicy,
    current: Segment,
}

struct Segment {
    number: u32,
    kept: KeptFile,
    /// Where its batches begin, and where the last whole one ends.
    start: u64,
    end: u64,
    checkpoints: Checkpoints,
    /// The recording had ended for good when it began. It is there for `status` alone.
    is_temporary: bool,
}

impl Segments {
    pub fn create(dir: &Path, stem: String, identity: Identity) -> io::Result<Self> {
        Ok(Self {
            current: Segment::create(dir, &stem, 0, &identity, &Ledger::default())?,
            retention: RetentionPolicy::from_environment(),
            is_shared: !layout::is_local(dir),
            dir: dir.into(),
            stem,
            identity,
        })
    }

    /// After a failure, the same bytes can be offered again: they overwrite what got through.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = self.current.end;
        descriptor::check_size(end + bytes.len() as u64)?;
        self.current.kept.file()?.write_all_at(bytes, end)?;
        self.current.end += bytes.len() as u64;
        Ok(())
    }

    pub fn checkpoints(&mut self) -> &mut Checkpoints {
        &mut self.current.checkpoints
    }

    pub fn publish(&mut self) -> io::Result<()> {
        if self.is_shared { self.current.kept.file()?.sync_data() } else { Ok(()) }
    }

    pub fn is_deleted(&mut self) -> bool {
        match self.current.kept.file().and_then(|file| file.metadata()) {
            Ok(metadata) => metadata.nlink() == 0 && !self.current.kept.path().exists(),
            Err(error) => {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
            }
        }
    }

    /// Makes the folder again if need be, but not the one around it, which may have been unmounted.
    pub fn replace_deleted(&mut self, ledger: &Ledger) -> io::Result<()> {
        self.dir.parent().map(Path::metadata).transpose()?;
        layout::create(&self.dir)?;
        self.rotate(ledger)
    }

    /// Moves on to a new segment if this one is full. `ledger` must match what is written.
    pub fn rotate_if_full(&mut self, ledger: &Ledger) -> io::Result<()> {
        let Segment { start, end, .. } = self.current;
        let is_spent = ledger.activities.pauses.is_final && end - start >= TEMPORARY_SEGMENT_SIZE;
        if !is_spent && !self.retention.is_full(start..end) {
            return Ok(());
        }
        // A new file would get in the way of `rm -r`, and hide the deletion from the writer.
        let rotated =
            if self.is_deleted() { Err(ErrorKind::NotFound.into()) } else { self.rotate(ledger) };
        // Where no file can be made, as in a folder that has turned read-only, this one goes on.
        rotated.or_else(|error| self.retention.has_room_for(end).then_some(()).ok_or(error))
    }

    pub fn rotate(&mut self, ledger: &Ledger) -> io::Result<()> {
        let number = self.current.number + 1;
        let create = || Segment::create(&self.dir, &self.stem, number, &self.identity, ledger);
        let next = memory::waiting_for_memory(create)?;
        let Segment { kept, end, is_temporary, .. } = std::mem::replace(&mut self.current, next);
        let path = kept.path().to_owned();
        drop(kept);
        // Other hosts must see the new checkpoint before what it stands for is gone. If they
        // cannot, the next heartbeat finds that out.
        let _ = self.publish();
        if is_temporary {
            let _ = std::fs::remove_file(path);
        } else {
            self.retention.add(path, end, self.current.start);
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
        descriptor::check_usable()?;
        let path = dir.join(layout::segment_name(stem, number));
        let file = layout::private_file().create_new(true).open(&path)?;
        let mut opening = Vec::new();
        let checkpoint = log::open_segment(identity, ledger, &mut opening);
        let checkpoints = Checkpoints::new(number, checkpoint);
        let end = opening.len() as u64;
        let kept = descriptor::check_size(end)
            .and_then(|()| file.write_all_at(&opening, 0))
            .and_then(|()| KeptFile::new(file, path.clone(), layout::private_file()))
            .inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        let is_temporary = ledger.activities.pauses.is_final;
        Ok(Self { number, kept, start: end, end, checkpoints, is_temporary })
    }
}
