//! Secures the rings that dead processes have left on this host.

use crate::process::Process;
use crate::ring;
use rankscope_format::layout;
use rankscope_format::process::Identity;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

/// A witness needs microseconds, unless it was killed along with the job.
const PATIENCE_WITH_WITNESS: Duration = Duration::from_millis(250);

/// None if the ring is another recording's, or another host's.
pub fn owner_of_new_ring(recording: &Path, stem: &str) -> Option<Identity> {
    let process = Process::open(recording, stem.into(), vec![0]).ok();
    process.filter(Process::is_on_this_host)?.identity
}

/// Seals each with a checksum, and moves it into the recording if it is outside. Any number of
/// rescuers may race.
pub fn rescue_rings(recording: &Path) -> io::Result<()> {
    let home = layout::ring_dir(recording);
    let names = |dir: &Path| {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    };
    let open_if_dead = |path: &Path| {
        File::options().read(true).write(true).open(path).ok().filter(|ring| !ring::is_locked(ring))
    };
    let deadline = Instant::now() + PATIENCE_WITH_WITNESS;
    for name in names(&home) {
        let path = home.join(&name);
        let Some(stem) = layout::parse_ring_name(&name).filter(|_| open_if_dead(&path).is_some())
        else {
            continue;
        };
        let is_own = |name: String| {
            layout::parse_segment_name(&name).filter(|found| found.0 == stem).map(|found| found.1)
        };
        let first_is_there = recording.join(layout::segment_name(stem, 0)).exists();
        let segment = first_is_there.then_some(0).or_else(|| names(recording).find_map(is_own));
        // Another host's lock does not show here, and a process locks its ring before it has a log.
        let process =
            segment.and_then(|segment| Process::open(recording, stem.into(), vec![segment]).ok());
        let is_ours = process.is_some_and(|process| process.is_on_this_host());
        let Some(mut ring) = open_if_dead(&path).filter(|_| is_ours) else { continue };
        let awaits_witness = || ring::glance(&path).is_some_and(|ring| ring.is_watched);
        while !ring::is_sealed(&ring) && awaits_witness() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        // On a full disk it is read without one.
        let _ = ring::seal(&ring);
        if fs::canonicalize(&home)? != fs::canonicalize(recording)? {
            let mut copy = tempfile::NamedTempFile::new_in(recording)?;
            io::copy(&mut ring, &mut copy)?;
            copy.persist(recording.join(&name))?;
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
