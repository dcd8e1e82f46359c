//! The ring's file and its mappings. What does not fit in the file is kept in plain memory.

use super::ring_quota;
use crate::descriptor::{self, Inode};
use crate::process::lock;
use crate::{memory, thread};
use rankscope_format::ring::{HEADER_WORDS, Header, HomeRecording, Lane};
use rankscope_stacks::sys::page_size;
use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::{io, iter, slice};

/// It holds no descriptor, so a job that closes them all does it no harm.
pub struct RingFile {
    file: Option<(PathBuf, Inode)>,
    pub header: Header<'static>,
    lanes: Mutex<Lanes>,
}

struct Lanes {
    all: Vec<Lane<'static>>,
    /// In words. None once a lane is not in the file: a lane is known by its place there.
    end_of_file: Option<usize>,
}

impl RingFile {
    pub fn create(path: &Path, recording: &Path) -> io::Result<Self> {
        let file = access().create_new(true).mode(0o600).open(path)?;
        // The mapping keeps this lock for exactly as long as the process lives, which is how a
        // reader on this host knows that it does.
        // SAFETY: the descriptor is open.
        unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) };
        let mapped = map(&file, 0, HEADER_WORDS).and_then(|words| Ok((words, file.metadata()?)));
        let (words, metadata) = mapped.inspect_err(|_| drop(fs::remove_file(path)))?;
        let ring = Self::new(words, Some((path.into(), descriptor::inode(&metadata))))?;
        if path.parent() != Some(recording)
            && let Ok(origin) = HomeRecording::new(recording)
        {
            ring.header.set_origin(&origin);
        }
        Ok(ring)
    }

    pub fn in_memory() -> io::Result<Self> {
        Self::new(map_memory(HEADER_WORDS).ok_or(io::ErrorKind::OutOfMemory)?, None)
    }

    fn new(words: &'static [AtomicU64], file: Option<(PathBuf, Inode)>) -> io::Result<Self> {
        let header = Header::create(words.first_chunk().ok_or(io::ErrorKind::InvalidData)?);
        let lanes = Lanes { all: Vec::new(), end_of_file: file.is_some().then_some(HEADER_WORDS) };
        Ok(Self { file, header, lanes: Mutex::new(lanes) })
    }

    pub fn exists(&self) -> bool {
        self.file.as_ref().is_some_and(|(path, _)| path.exists())
    }

    /// Of `wanted` words, or as few as `least`. A small lane that survives a kill is preferred to a
    /// large one that does not.
    pub fn add_lane(&self, wanted: usize, least: usize) -> Option<Lane<'static>> {
        let capacities =
            iter::successors(Some(wanted), |it| Some(it / 2).filter(|&it| it >= least));
        let mut sizes = capacities.map(|capacity| Lane::HEADER_WORDS + capacity);
        let mut lanes = lock(&self.lanes);
        let in_file = lanes.end_of_file.zip(self.file.as_ref()).and_then(|(end, (path, inode))| {
            let file = descriptor::reopen(path, &access(), *inode).ok()?;
            let dir = path.parent()?;
            let is_granted = |&size: &usize| {
                let is_least = size < Lane::HEADER_WORDS + 2 * least;
                ring_quota::claim(dir, &file, 8 * end as u64, 8 * size as u64, is_least)
            };
            let mut granted = sizes.clone().filter(is_granted);
            let words = granted.find_map(|size| map(&file, end, size).ok())?;
            Some((words, end + words.len()))
        });
        let words = in_file.map(|(words, _)| words).or_else(|| sizes.find_map(map_memory))?;
        let lane = Lane::create(words)?;
        lanes.all.push(lane);
        lanes.end_of_file = in_file.map(|(_, end)| end);
        match in_file {
            Some(_) => self.header.set_lanes(lanes.all.len() as u64),
            None => self.header.set_partial(),
        }
        Some(lane)
    }

    pub fn lanes_from(&self, first: usize) -> Vec<Lane<'static>> {
        lock(&self.lanes).all[first..].to_vec()
    }

    /// The mappings stay, for threads that are still making calls.
    pub fn remove(&self) {
        self.file.as_ref().map(|(path, _)| fs::remove_file(path));
    }
}

fn access() -> OpenOptions {
    OpenOptions::new().read(true).write(true).clone()
}

/// Takes the page faults that the lane's thread is about to meet. Each costs microseconds, on a
/// page's first use and again after every write-back. Before Linux 5.14 this does nothing.
pub fn warm_up(lane: &Lane, words_a_turn: usize) {
    let pieces = lane.ahead(words_a_turn.min(lane.capacity() as usize / 16));
    let Some(furthest) = pieces.iter().rev().find_map(|piece| piece.last()) else { return };
    // To walk through pages that are warm already would take a tenth of a turn.
    let before = own_page_faults();
    populate(slice::from_ref(furthest));
    if own_page_faults() != before {
        pieces.into_iter().filter(|piece| !piece.is_empty()).for_each(populate);
    }
}

fn populate(words: &[AtomicU64]) {
    let (start, length) = (words.as_ptr() as usize, size_of_val(words));
    let page = start - start % page_size();
    // SAFETY: this advice leaves the contents alone.
    unsafe { libc::madvise(page as *mut _, start - page + length, libc::MADV_POPULATE_WRITE) };
}

fn own_page_faults() -> i64 {
    let usage = thread::usage();
    usage.ru_minflt + usage.ru_majflt
}

/// Extends the file by `words` zeroed words from word `start`, and maps them for good.
fn map(file: &File, start: usize, words: usize) -> io::Result<&'static [AtomicU64]> {
    let fd = file.as_raw_fd();
    let (offset, length) = (8 * start as libc::off_t, 8 * words);
    descriptor::check_size(offset as u64 + length as u64)?;
    // SAFETY: the descriptor is open. The mapping is new, aligned, never unmapped, and only ever
    // used through atomics.
    unsafe {
        // Without its blocks reserved, a store on a full disk would be a SIGBUS.
        match libc::posix_fallocate(fd, offset, length as libc::off_t) {
            0 => {}
            error => return Err(io::Error::from_raw_os_error(error)),
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // The file is the same for every size of page, so a lane may begin in the middle of one.
        let before = 8 * start % page_size();
        let (offset, length) = (offset - before as libc::off_t, before + length);
        let address =
            libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, fd, offset);
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A child must not keep the lock, or write to its parent's lanes.
        libc::madvise(address, length, libc::MADV_DONTFORK);
        Ok(slice::from_raw_parts(address.byte_add(before).cast(), words))
    }
}

fn map_memory(words: usize) -> Option<&'static [AtomicU64]> {
    // SAFETY: the pages are new, never unmapped, and only ever used through atomics.
    memory::map(8 * words).map(|pages| unsafe { slice::from_raw_parts(pages.cast(), words) })
}
