//! Writes a process's log from events that no recorder saw, such as generated ones.

use super::{Packer, append_checkpoint, open_segment};
use crate::clock::Anchor;
use crate::event::Sink;
use crate::layout;
use crate::process::{Beat, Identity, Standing};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// It holds no file open, so any number can write side by side.
pub struct Author {
    dir: PathBuf,
    stem: String,
    identity: Identity,
    pub standing: Standing,
    packer: Box<Packer>,
    segment: u32,
    beats: u64,
    calls_before: u64,
}

impl Author {
    /// Makes `dir` a recording if it is none yet.
    pub fn create(dir: &Path, identity: Identity, standing: Standing) -> io::Result<Self> {
        layout::create(dir)?;
        let stem = layout::stem(&identity.host, identity.pid, identity.unix_ns as u32);
        let (dir, packer) = (dir.into(), Box::default());
        let author =
            Self { dir, stem, identity, standing, packer, segment: 0, beats: 0, calls_before: 0 };
        author.open_segment().map(|()| author)
    }

    /// Takes events in the order of their times, which are nanoseconds.
    pub fn events(&mut self) -> &mut impl Sink {
        &mut *self.packer
    }

    /// Writes the events so far as a batch. A log that ends here is that of a killed process.
    pub fn beat(&mut self, now: u64) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.pack(now, None, &mut bytes);
        self.append(&bytes)
    }

    pub fn next_segment(&mut self, now: u64) -> io::Result<()> {
        self.beat(now)?;
        self.segment += 1;
        self.open_segment()
    }

    pub fn exit(mut self, now: u64, status: i32) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.pack(now, None, &mut bytes);
        append_checkpoint(self.packer.ledger(), &mut bytes);
        self.pack(now, Some(status), &mut bytes);
        self.append(&bytes)
    }

    fn pack(&mut self, now: u64, exit: Option<i32>, out: &mut Vec<u8>) {
        let Self { beats: number, standing, calls_before, .. } = *self;
        let now = Anchor { ticks: now, ns: now };
        self.packer
            .finish(&Beat { number, now, standing, calls_before, exit, ..Beat::default() }, out);
        (self.beats, self.calls_before) = (number + 1, self.packer.ledger().calls);
    }

    fn open_segment(&self) -> io::Result<()> {
        let mut bytes = Vec::new();
        open_segment(&self.identity, self.packer.ledger(), &mut bytes);
        self.append(&bytes)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let path = self.dir.join(layout::segment_name(&self.stem, self.segment));
        OpenOptions::new().create(true).append(true).open(path)?.write_all(bytes)
    }
}
