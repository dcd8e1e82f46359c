//! The header of another process's ring, shared with it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::{ptr, slice};

use rankscope_format::ring::{ExitWords, HEADER_WORDS, Header};

const SIZE: usize = 8 * HEADER_WORDS;

pub struct RingPage(&'static [AtomicU64]);

impl RingPage {
    /// None if the ring has no header yet.
    pub fn map(ring: &File) -> Option<Self> {
        ring.metadata().ok().filter(|file| file.len() >= SIZE as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is new, aligned and within the file. It is only used through atomics,
        // and no reference to it outlives `self`.
        let page = unsafe {
            match libc::mmap(ptr::null_mut(), SIZE, access, libc::MAP_SHARED, ring.as_raw_fd(), 0) {
                libc::MAP_FAILED => return None,
                address => Self(slice::from_raw_parts(address.cast(), HEADER_WORDS)),
            }
        };
        Header::open(page.0).is_some().then_some(page)
    }

    pub fn exit_words(&self) -> ExitWords<'_> {
        Header::open(self.0).expect("a ring's magic number stays").exit_words()
    }

    pub fn wait_for_death(&self) {
        let words = self.exit_words();
        while let Some(value) = words.value_while_alive() {
            let no_timeout = ptr::null::<libc::timespec>();
            // SAFETY: the futex is in our mapping.
            unsafe {
                libc::syscall(libc::SYS_futex, words.futex(), libc::FUTEX_WAIT, value, no_timeout)
            };
        }
    }
}

impl Drop for RingPage {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows it any more.
        unsafe { libc::munmap(self.0.as_ptr().cast_mut().cast(), SIZE) };
    }
}
