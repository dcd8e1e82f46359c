//! The ring's file and its mappings.

use crate::process::lock;
use rankscope_format::ring::{HEADER_WORDS, Header, Lane};
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

/// It holds no descriptor, so a job that closes them all does it no harm.
pub struct RingFile {
    path: PathBuf,
    header: Header<'static>,
    lanes: Mutex<Vec<Lane<'static>>>,
}

impl RingFile {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        // The mapping keeps this lock for exactly as long as the process lives, which is how a
        // reader on this host knows that it does.
        // SAFETY: the descriptor is open.
        unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) };
        let words = map(&file, 0, HEADER_WORDS).inspect_err(|_| drop(fs::remove_file(&path)))?;
        let header = Header::create(words.first_chunk().ok_or(io::ErrorKind::InvalidData)?);
        Ok(Self { path, header, lanes: Mutex::default() })
    }

    pub fn header(&self) -> Header<'static> {
        self.header
    }

    pub fn add_lane(&self, capacity: usize) -> io::Result<Lane<'static>> {
        let mut lanes = lock(&self.lanes);
        let used: usize =
            lanes.iter().map(|lane| Lane::HEADER_WORDS + lane.capacity() as usize).sum();
        let file = OpenOptions::new().read(true).write(true).open(&self.path)?;
        let words = map(&file, HEADER_WORDS + used, Lane::HEADER_WORDS + capacity)?;
        let lane = Lane::create(words).ok_or(io::ErrorKind::InvalidInput)?;
        lanes.push(lane);
        self.header.set_lanes(lanes.len() as u64);
        Ok(lane)
    }

    pub fn lanes_from(&self, first: usize) -> Vec<Lane<'static>> {
        lock(&self.lanes)[first..].to_vec()
    }

    /// The mappings stay, for threads that are still making calls.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Takes the page faults that the lane's thread is about to meet. Each costs microseconds, on a
/// page's first use and again after every write-back. Before Linux 5.14 this does nothing.
pub fn warm_up(lane: &Lane) {
    const PAGE: usize = 4096;
    for piece in
        lane.ahead(lane.capacity() as usize / 8).into_iter().filter(|piece| !piece.is_empty())
    {
        let (start, length) = (piece.as_ptr() as usize, size_of_val(piece));
        let page = start / PAGE * PAGE;
        // SAFETY: this advice leaves the contents alone.
        unsafe { libc::madvise(page as *mut _, start - page + length, libc::MADV_POPULATE_WRITE) };
    }
}

/// Extends the file by `words` zeroed words from word `start`, and maps them for good.
fn map(file: &File, start: usize, words: usize) -> io::Result<&'static [AtomicU64]> {
    let (offset, length) = (8 * start as libc::off_t, 8 * words);
    check_size_limit(offset as u64 + length as u64)?;
    // SAFETY: the descriptor is open. The mapping is new, aligned, never unmapped, and only ever
    // used through atomics.
    unsafe {
        // Without its blocks reserved, a store on a full disk would be a SIGBUS.
        match libc::posix_fallocate(file.as_raw_fd(), offset, length as libc::off_t) {
            0 => {}
            error => return Err(io::Error::from_raw_os_error(error)),
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let address = libc::mmap(
            std::ptr::null_mut(),
            length,
            access,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            offset,
        );
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A child must not keep the lock, or write to its parent's lanes.
        libc::madvise(address, length, libc::MADV_DONTFORK);
        Ok(std::slice::from_raw_parts(address.cast(), words))
    }
}

/// Growing a file past `ulimit -f` sends the thread a fatal signal.
fn check_size_limit(size: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if size > limit.rlim_cur { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}
