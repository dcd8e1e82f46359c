//! One process's files, and what their two ends say about it.

use crate::remote::{RecordedFile, Remote, UploadedState};
use crate::{Error, blocks, ring};
use rankscope_format::layout;
use rankscope_format::log::{Found, Kind};
use rankscope_format::process::{Heartbeat, Identity, RankInfo, RankSource};
use rankscope_format::ring::Death;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const FIRST_LOOK: usize = 2048;
/// How often to look again for a log whose process deletes it as fast as we find it.
pub const MOST_RETRIES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// It finalised MPI and is not known to have failed or, if it used none, exited with status 0.
    Finished,
    Unfinished,
    Running,
}

#[derive(Debug, Default)]
pub struct Process {
    dir: PathBuf,
    pub remote: Option<Arc<dyn Remote>>,
    pub stem: String,
    /// In order. A live process may have added more since.
    pub segments: Vec<u32>,
    /// None if every copy of it is damaged.
    pub identity: Option<Identity>,
    pub last_heartbeat: Option<Heartbeat>,
    pub rank_info: RankInfo,
    /// None if only its heartbeat can tell.
    pub is_alive: Option<bool>,
    pub death: Option<Death>,
    /// When, in real time, `run` was told to end its job, and by which signal.
    pub interruptions: Vec<(u64, i32)>,
}

impl Process {
    pub fn open(
        dir: &Path,
        stem: String,
        mut segments: Vec<u32>,
        remote: Option<Arc<dyn Remote>>,
    ) -> Result<Self, Error> {
        segments.sort();
        let mut process = Self { dir: dir.to_owned(), remote, stem, segments, ..Self::default() };
        let mut ring = None;
        for _ in 0..MOST_RETRIES {
            process.identity = process.identity.take().or(process.find_identity()?);
            // The ring first: a process removes it only after its last beat.
            ring = process.open_ring().and_then(|file| ring::status(&file));
            process.last_heartbeat = process.find_last_heartbeat();
            if process.identity.is_some() && process.last_heartbeat.is_some() || !process.catch_up()
            {
                break;
            }
        }
        let beat = process.last_heartbeat.as_ref();
        process.rank_info =
            ring.map(|ring| ring.rank_info).or(beat.map(|beat| beat.rank_info)).unwrap_or_default();

        let has_ring_elsewhere =
            process.identity.as_ref().is_some_and(|identity| identity.ring_dir.is_some());
        let was_rescued = has_ring_elsewhere && process.ring_in(&process.dir).exists();
        process.death = ring.and_then(|ring| ring.death);
        process.is_alive = match ring {
            _ if was_rescued || beat.is_some_and(|beat| beat.exit.is_some()) => Some(false),
            _ if process.death.is_some() => Some(false),
            None if process.remote.is_some() => {
                (process.uploaded_state() == Some(UploadedState::Alive)).then_some(true)
            }
            Some(ring) if process.is_on_this_host() => Some(ring.is_locked),
            None if !has_ring_elsewhere => Some(false),
            _ => None,
        };
        Ok(process)
    }

    /// None unless it is read from object storage.
    pub fn uploaded_state(&self) -> Option<UploadedState> {
        self.remote.as_ref().map(|remote| remote.uploaded_state(&self.stem))
    }

    /// False for an upload, which is a copy wherever it came from.
    pub fn is_on_this_host(&self) -> bool {
        self.remote.is_none()
            && self.identity.as_ref().is_some_and(|identity| ring::is_this_host(&identity.clock))
    }

    pub fn end(&self) -> End {
        let exit = self.last_heartbeat.as_ref().and_then(|beat| beat.exit).map(|code| code & 0xff);
        let failure = self.death.and_then(|death| death.status).filter(|&status| status != 0);
        let is_finished = match (self.rank_info.source, exit.or(failure)) {
            (RankSource::None | RankSource::Ccl, Some(status)) => status == 0,
            (_, status) => self.rank_info.closed && status.is_none_or(|status| status == 0),
        };
        match self.is_alive {
            Some(true) => End::Running,
            _ if is_finished => End::Finished,
            _ => End::Unfinished,
        }
    }

    /// Looks for a later beat than the one seen at first, and settles `is_alive` if there is one.
    pub fn look_for_heartbeat(&mut self) {
        self.catch_up();
        let seen = self.last_heartbeat.as_ref().map(|beat| beat.number);
        if let Some(beat) = self.find_last_heartbeat().filter(|beat| Some(beat.number) > seen) {
            (self.is_alive, self.rank_info) = (Some(beat.exit.is_none()), beat.rank_info);
            self.last_heartbeat = Some(beat);
        }
    }

    /// Returns whether the segments have changed.
    fn catch_up(&mut self) -> bool {
        let current = self.current_segments();
        std::mem::replace(&mut self.segments, current) != self.segments
    }

    /// The oldest may be gone.
    pub fn current_segments(&self) -> Vec<u32> {
        let exists = |&number: &u32| self.segment_path(number).exists();
        let is_outrun = self.is_alive != Some(false) && !self.segments.last().is_some_and(exists);
        let listed = is_outrun.then(|| self.list_segments()).filter(|listed| !listed.is_empty());
        let known = listed.as_ref().unwrap_or(&self.segments);
        // A listing can miss a file that is made meanwhile, and yet have a later one.
        let ends = known.iter().skip(1).copied().chain([u32::MAX]);
        let with_unlisted = |(&number, end): (&u32, u32)| {
            [number].into_iter().chain((number..end).skip(1).take_while(exists))
        };
        known.iter().zip(ends).flat_map(with_unlisted).collect()
    }

    fn list_segments(&self) -> Vec<u32> {
        let own = |entry: std::fs::DirEntry| {
            let name = entry.file_name();
            let (stem, number) = layout::parse_segment_name(name.to_str()?)?;
            (stem == self.stem).then_some(number)
        };
        let mut numbers =
            Vec::from_iter(self.dir.read_dir().into_iter().flatten().flatten().filter_map(own));
        numbers.sort();
        numbers
    }

    pub fn segment_path(&self, number: u32) -> PathBuf {
        self.dir.join(layout::segment_name(&self.stem, number))
    }

    /// See [`blocks::walk`].
    pub fn walk(
        &self,
        segment: u32,
        range: Range<u64>,
        piece: usize,
        visit: impl FnMut(Found) -> ControlFlow<()>,
    ) -> io::Result<u64> {
        let file = RecordedFile::open(&self.segment_path(segment), self.remote.as_deref())?;
        blocks::walk(&file, range, piece, visit)
    }

    pub fn open_ring(&self) -> Option<RecordedFile<'_>> {
        RecordedFile::open(&self.ring_path()?, self.remote.as_deref()).ok()
    }

    pub fn ring_path(&self) -> Option<PathBuf> {
        let home = self.identity.as_ref().and_then(|identity| identity.ring_dir.as_deref());
        let home = home.filter(|_| self.remote.is_none());
        let places = [Some(self.dir.as_path()), home.map(Path::new)];
        places.into_iter().flatten().map(|dir| self.ring_in(dir)).find(|path| path.is_file())
    }

    fn ring_in(&self, dir: &Path) -> PathBuf {
        dir.join(layout::ring_name(&self.stem))
    }

    fn find_identity(&self) -> Result<Option<Identity>, Error> {
        for &number in &self.segments {
            let path = self.segment_path(number);
            let mut first = Ok(None);
            let read_first = |found: Found| {
                first = match found {
                    Found::Block(it) if it.kind == Kind::Identity => Ok(it.identity().ok()),
                    Found::Newer(version) => Err(Error::Newer { path: path.clone(), version }),
                    _ => Ok(None),
                };
                Break(())
            };
            let length = path.metadata().map(|file| file.len());
            let walked = length.and_then(|end| self.walk(number, 0..end, FIRST_LOOK, read_first));
            match (walked, first?) {
                (Err(source), _) if source.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(Error::Unreadable { path, source });
                }
                (_, Some(identity)) => return Ok(Some(identity)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Reads ever more of the log's end, until that holds a whole batch.
    fn find_last_heartbeat(&self) -> Option<Heartbeat> {
        self.segments.iter().rev().find_map(|&number| {
            let length = self.segment_path(number).metadata().ok()?.len();
            let (mut last, mut span) = (None, FIRST_LOOK as u64);
            loop {
                let tail = length.saturating_sub(span)..length;
                let walked = self.walk(number, tail, 1 << 20, |found| {
                    if let Found::Block(block) = found
                        && block.kind == Kind::Batch
                    {
                        last = block.heartbeat().ok().or(last.take());
                    }
                    Continue(())
                });
                if last.is_some() || span >= length || walked.is_err() {
                    return last;
                }
                span = span.saturating_mul(8);
            }
        })
    }
}
