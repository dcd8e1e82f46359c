//! The files of a recording and their names.
//!
//! A recording is one flat folder. Each process owns the files that begin with its stem,
//! `<host>-<pid>-<nonce>`, so processes never have to agree on anything.

use rustix::fs::Access;
use std::fs::{DirBuilder, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// How the file name of any version of the recorder begins.
pub const RECORDER_NAME: &str = "librankscope_recorder";

pub const SHARED_MEMORY: &str = "/dev/shm";
/// The folders that each host has its own of, and that every user can write to.
pub const HOST_DIRS: [&str; 3] = [SHARED_MEMORY, "/tmp", "/var/tmp"];
/// The ring's folder for a process whose ring is in no file.
pub const NO_RING_DIR: &str = "/dev/null";
/// The reason why `run` started a job without the recorder.
pub const UNRECORDED: &str = "unrecorded.txt";

/// The call sites that have been resolved.
pub const SYMBOLS: &str = "symbols.json";

pub const MARKER: &str = "rankscope.txt";
const MARKER_TEXT: &str =
    "This folder is a rankscope recording. Read it with `rankscope report`.\n";

/// Makes `dir` a recording, or leaves it one. Any number of ranks may race to do so.
pub fn create(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    match private_file().create_new(true).open(dir.join(MARKER)) {
        // Only its name counts, so a disk with no room for the text is no obstacle.
        Ok(mut marker) => marker.write_all(MARKER_TEXT.as_bytes()).or(Ok(())),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// For writing a recording's file. The folder may be one that others can read.
pub fn private_file() -> OpenOptions {
    OpenOptions::new().write(true).mode(0o600).clone()
}

/// Those that the owner has given the recording, for a file that a reader adds.
pub fn permissions(dir: &Path) -> io::Result<Permissions> {
    Ok(dir.join(MARKER).metadata()?.permissions())
}

pub fn is_recording(dir: &Path) -> bool {
    dir.join(MARKER).is_file()
}

/// Whether a file of this name is written while a job is being recorded.
pub fn is_recorded_file(name: &str) -> bool {
    name == MARKER || parse_segment_name(name).is_some()
}

/// Whether `dir` is on a file system of this node, where a shared mapping is cheap and safe.
pub fn is_local(dir: &Path) -> bool {
    const EXT: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794c_7630;
    // Btrfs and ZFS are left out: they copy on write, so reserved blocks do not prevent a SIGBUS.
    rustix::fs::statfs(dir).is_ok_and(|fs| matches!(fs.f_type as u32, EXT | XFS | TMPFS | OVERLAY))
}

/// The folder for this node's rings while they belong to a live process.
pub fn ring_dir(recording: &Path) -> PathBuf {
    if chosen_ring_dir().is_none() && is_local(recording) {
        return recording.into();
    }
    outside_ring_dir()
}

/// Where rings go that cannot be in their recording. All of a job's processes on a host must come
/// to the same answer, so it depends on no file system's free space, nor on `TMPDIR`.
pub fn outside_ring_dir() -> PathBuf {
    /// A /dev/shm of this size or less is a container's, and MPI and NCCL may need all of it.
    const SMALL: u64 = 1 << 30;
    let is_usable =
        |dir: &&str| is_local(dir.as_ref()) && rustix::fs::access(*dir, Access::WRITE_OK).is_ok();
    let size = |dir: &str| match rustix::fs::statfs(dir) {
        // That of a tmpfs without a limit.
        Ok(disk) if disk.f_blocks == 0 => u64::MAX,
        Ok(disk) => disk.f_blocks.saturating_mul(disk.f_bsize as u64),
        Err(_) => 0,
    };
    chosen_ring_dir().unwrap_or_else(|| {
        let usable = || HOST_DIRS.into_iter().filter(is_usable);
        let first_large = usable().find(|dir| size(dir) > SMALL);
        let largest = || usable().max_by_key(|dir| size(dir));
        first_large.or_else(largest).unwrap_or(SHARED_MEMORY).into()
    })
}

fn chosen_ring_dir() -> Option<PathBuf> {
    std::env::var_os(crate::settings::RING_DIR).filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

pub fn stem(host: &str, pid: u32, nonce: u32) -> String {
    format!("{}-{pid}-{nonce:08x}", plain(host))
}

fn plain(host: &str) -> String {
    host.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The file of the signals that told `run` to end a job.
pub fn signals_name(host: &str) -> String {
    format!("{}.signals", plain(host))
}

pub fn is_signals_name(name: &str) -> bool {
    name.ends_with(".signals")
}

pub fn ring_name(stem: &str) -> String {
    format!("{stem}.ring")
}

/// The stem in a file's name, if it is a ring's.
pub fn parse_ring_name(name: &str) -> Option<&str> {
    name.strip_suffix(".ring")
}

pub fn segment_name(stem: &str, segment: u32) -> String {
    format!("{stem}.{segment}.log")
}

/// The stem and the segment number in a file's name, if it is a segment's.
pub fn parse_segment_name(name: &str) -> Option<(&str, u32)> {
    let (stem, segment) = name.strip_suffix(".log")?.rsplit_once('.')?;
    let nonce = stem.rsplit_once('-')?.1;
    let is_ours = nonce.len() == 8 && u32::from_str_radix(nonce, 16).is_ok();
    (is_ours && !stem.starts_with('.')).then_some((stem, segment.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segment_names_are_told_from_other_files() {
        let stem = stem("node1.example/x", 42, 0xbeef);
        assert_eq!(parse_segment_name(&segment_name(&stem, 12)), Some((stem.as_str(), 12)));
        for other in ["slurm-12.0.log", "train.log", &format!("._{stem}.0.log"), &ring_name(&stem)]
        {
            assert_eq!(parse_segment_name(other), None, "{other}");
        }
    }
}
