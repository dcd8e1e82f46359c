//! Secures the rings that a recording's dead processes have left on this host.

use crate::process::Process;
use crate::remote::RecordedFile;
use crate::ring;
use rankscope_format::layout;
use rankscope_format::process::Identity;
use rankscope_format::ring::HomeRecording;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

/// The exit monitor needs microseconds, unless it was killed along with the job.
pub const EXIT_MONITOR_TIMEOUT: Duration = Duration::from_millis(250);

/// None if the ring is another recording's, or another host's.
pub fn owner_of_new_ring(recording: &Path, stem: &str) -> Option<Identity> {
    let process = Process::open(recording, stem.into(), vec![0], None).ok();
    process.filter(Process::is_on_this_host)?.identity
}

/// Seals each of the recording's dead rings in `home` with a checksum, and moves it into the
/// recording if it is outside. Any number of rescuers may race.
pub fn rescue_rings(recording: &Path, home: &Path) -> io::Result<()> {
    let deadline = Instant::now() + EXIT_MONITOR_TIMEOUT;
    for ring in DeadRing::all_in(home) {
        let segment = any_segment(recording, &ring.stem).ok().flatten();
        let process =
            segment.and_then(|it| Process::open(recording, ring.stem.clone(), vec![it], None).ok());
        // Another host's lock does not show here, and a process locks its ring before it has a log.
        if !process.is_some_and(|it| it.is_on_this_host()) || ring::is_locked(&ring.file) {
            continue;
        }
        ring.seal(deadline);
        if fs::canonicalize(home)? != fs::canonicalize(recording)? {
            ring.copy_into(recording)?;
            // A copy of the recording must not take the ring from the original.
            if ring.origin.as_ref().is_none_or(|origin| origin.is(recording)) {
                ring.remove();
            }
        }
    }
    Ok(())
}

/// The number of a segment of this process's log.
pub fn any_segment(recording: &Path, stem: &str) -> io::Result<Option<u32>> {
    if recording.join(layout::segment_name(stem, 0)).try_exists()? {
        return Ok(Some(0));
    }
    for entry in fs::read_dir(recording)? {
        let name = entry?.file_name();
        match name.to_str().and_then(layout::parse_segment_name) {
            Some((owner, number)) if owner == stem => return Ok(Some(number)),
            _ => {}
        }
    }
    Ok(None)
}

/// One of this user's, which no process of this host has locked.
pub struct DeadRing {
    pub path: PathBuf,
    pub stem: String,
    pub file: File,
    /// Without one, it may also be a ring so new that its process has yet to lock it.
    pub origin: Option<HomeRecording>,
}

impl DeadRing {
    pub fn all_in(dir: &Path) -> impl Iterator<Item = Self> {
        fs::read_dir(dir).into_iter().flatten().flatten().filter_map(|entry| Self::open(&entry))
    }

    fn open(entry: &fs::DirEntry) -> Option<Self> {
        let stem = layout::parse_ring_name(entry.file_name().to_str()?)?.to_owned();
        // Anybody can put a file, a link or a pipe in /dev/shm.
        let me = rustix::process::geteuid().as_raw();
        entry.metadata().ok().filter(|file| file.is_file() && file.uid() == me)?;
        let file = File::options().read(true).write(true).open(entry.path()).ok()?;
        // The origin first: a process writes it only once it holds the lock.
        let origin = ring::origin(&file);
        (!ring::is_locked(&file)).then(|| Self { path: entry.path(), stem, file, origin })
    }

    /// Until `deadline`, it lets an exit monitor finish its notes first.
    pub fn seal(&self, deadline: Instant) {
        let status = || ring::status(&RecordedFile::open(&self.path, None).ok()?);
        let awaits_monitor = || status().is_some_and(|ring| ring.is_watched);
        while !ring::is_sealed(&self.file) && awaits_monitor() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        // On a full disk it is read without one.
        let _ = ring::seal(&self.file);
    }

    pub fn copy_into(&self, recording: &Path) -> io::Result<()> {
        let mut copy = tempfile::NamedTempFile::new_in(recording)?;
        io::copy(&mut &self.file, &mut copy)?;
        // A network file system tells of a full disk no sooner, and the ring is about to go.
        copy.as_file().sync_data()?;
        copy.persist(recording.join(layout::ring_name(&self.stem)))?;
        Ok(())
    }

    /// Gives back the room of all events that are in its log already.
    pub fn shrink(&self) -> io::Result<()> {
        let excerpt = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
        ring::write_excerpt(&RecordedFile::open(&self.path, None)?, excerpt.as_file())?;
        if excerpt.as_file().metadata()?.len() < self.file.metadata()?.len() {
            excerpt.persist(&self.path)?;
        }
        Ok(())
    }

    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}
