//! Writes a process's log from events that no recorder saw, such as generated ones.

use super::{Checkpoints, Packer, open_segment};
use rankscope_format::clock::Anchor;
use rankscope_format::event::Sink;
use rankscope_format::layout;
use rankscope_format::process::{Heartbeat, Identity, RankInfo};
use rankscope_format::time::LocalTime;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// It holds no file open, so any number can write side by side.
pub struct LogWriter {
    dir: PathBuf,
    stem: String,
    identity: Identity,
    pub rank_info: RankInfo,
    packer: Box<Packer>,
    checkpoints: Checkpoints,
    beats: u64,
    calls_before: u64,
}

impl LogWriter {
    /// Makes `dir` a recording if it is none yet.
    pub fn create(dir: &Path, identity: Identity, rank_info: RankInfo) -> io::Result<Self> {
        layout::create(dir)?;
        // Imported ranks may agree in all the rest.
        let nonce =
            if identity.import.is_some() { rank_info.rank.0 } else { identity.unix_ns as u32 };
        let stem = layout::stem(&identity.host, identity.pid, nonce);
        let (dir, packer, checkpoints) = (dir.into(), Box::default(), Checkpoints::new(0, 0..0));
        let mut writer =
            Self { dir, stem, identity, rank_info, packer, checkpoints, beats: 0, calls_before: 0 };
        writer.open_segment(0).map(|()| writer)
    }

    /// Takes events in the order of their times.
    pub fn events(&mut self) -> &mut impl Sink {
        &mut *self.packer
    }

    /// Writes the events so far as a batch. A log that ends here is that of a killed process.
    pub fn heartbeat(&mut self, now: LocalTime) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.pack(now, None, &mut bytes);
        if self.checkpoints.is_due() {
            self.checkpoints.append(self.packer.ledger(), &mut bytes);
            self.pack(now, None, &mut bytes);
        }
        self.append(&bytes)
    }

    pub fn next_segment(&mut self, now: LocalTime) -> io::Result<()> {
        self.heartbeat(now)?;
        self.open_segment(self.checkpoints.last().segment + 1)
    }

    pub fn exit(mut self, now: LocalTime, status: i32) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.pack(now, None, &mut bytes);
        self.checkpoints.append(self.packer.ledger(), &mut bytes);
        self.pack(now, Some(status), &mut bytes);
        self.append(&bytes)
    }

    fn pack(&mut self, now: LocalTime, exit: Option<i32>, out: &mut Vec<u8>) {
        let Self { beats: number, rank_info, calls_before, .. } = *self;
        let (now, checkpoint, start) = (Anchor::at(now), self.checkpoints.last(), out.len());
        let beat = Heartbeat {
            number,
            now,
            rank_info,
            calls_before,
            checkpoint,
            exit,
            ..Heartbeat::default()
        };
        self.packer.finish(&beat, out);
        self.checkpoints.count_batch(out.len() - start, now.time);
        (self.beats, self.calls_before) = (number + 1, self.packer.ledger().calls);
    }

    fn open_segment(&mut self, number: u32) -> io::Result<()> {
        let mut bytes = Vec::new();
        let first = open_segment(&self.identity, self.packer.ledger(), &mut bytes);
        self.checkpoints = Checkpoints::new(number, first);
        self.append(&bytes)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let path = self.dir.join(layout::segment_name(&self.stem, self.checkpoints.last().segment));
        layout::private_file().create(true).append(true).open(path)?.write_all(bytes)
    }
}
