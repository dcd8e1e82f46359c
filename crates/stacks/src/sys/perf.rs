//! Perf events on this process's threads. They raise no signal.

use super::page_size;
use crate::StartRegisters;
use crate::processor::{self, SAMPLED_REGISTERS};
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::{ioctls, perf_event_open};
use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::{ptr, slice};

const RING: usize = 256 << 10;
const STACK_COPY_SIZE: u32 = 32 << 10;
const REGISTERS: usize = SAMPLED_REGISTERS.count_ones() as usize;

/// Where the kernel's own time may not be measured, the thread's still is.
fn open(
    thread: u32,
    mut attributes: perf_event_attr,
    may_exclude_kernel: bool,
) -> io::Result<File> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    attributes.set_exclude_hv(1);
    let mut attempt = |excludes_kernel: bool| {
        attributes.set_exclude_kernel(excludes_kernel.into());
        let flags = PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes have their size.
        match unsafe { perf_event_open(&mut attributes, thread as i32, -1, -1, flags) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: a descriptor that comes back is ours.
            descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
        }
    };
    attempt(false).or_else(|error| if may_exclude_kernel { attempt(true) } else { Err(error) })
}

/// What the user can do about an error of [`Sampler::open`].
pub fn how_to_allow(error: &io::Error) -> String {
    let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    match (error.kind(), paranoid.map(|level| level.trim().parse::<i32>())) {
        (ErrorKind::OutOfMemory, _) => {
            "raise `ulimit -l`, or sysctl kernel.perf_event_mlock_kb".into()
        }
        (_, Ok(Ok(level @ 3..))) => format!(
            "have an administrator run `sysctl kernel.perf_event_paranoid=2`; it is {level}"
        ),
        (_, Ok(_)) => {
            "allow the system call perf_event_open; for Docker that is --cap-add PERFMON".into()
        }
        _ => "a kernel that has perf events; a sandbox such as gVisor has none".into(),
    }
}

/// None once the thread has ended.
pub fn cpu_time(thread: u32) -> Option<u64> {
    // The kernel's number for a thread's scheduler clock.
    let (clock, mut time) = (!(thread as i32) << 3 | 6, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: `time` is valid for the write.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Copies a thread's registers and stack each time that it has run for a period. Its mapping keeps
/// it going, so it holds no descriptor that the job could close.
pub struct Sampler(*mut u8);

pub struct Sample<'a> {
    /// Of `CLOCK_MONOTONIC`.
    pub time: u64,
    pub start: StartRegisters,
    pub stack: &'a [u8],
}

impl Sampler {
    /// Thread 0 is the caller.
    pub fn open(thread: u32, period_ns: u64) -> io::Result<Self> {
        let mut attributes = perf_event_attr::default();
        (attributes.type_, attributes.config) =
            (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK.into());
        attributes.sample_period = period_ns;
        attributes.sample_type =
            (PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER).into();
        (attributes.sample_regs_user, attributes.sample_stack_user) =
            (SAMPLED_REGISTERS, STACK_COPY_SIZE);
        attributes.set_use_clockid(1);
        attributes.clockid = libc::CLOCK_MONOTONIC;
        let (event, access) = (open(thread, attributes, true)?, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: it maps new pages.
        match unsafe {
            libc::mmap(
                ptr::null_mut(),
                page_size() + RING,
                access,
                libc::MAP_SHARED,
                event.as_raw_fd(),
                0,
            )
        } {
            libc::MAP_FAILED => {
                Err(io::Error::new(ErrorKind::OutOfMemory, "no more memory may be locked"))
            }
            pages => Ok(Self(pages.cast())),
        }
    }

    /// Gives `take` each sample since the last call.
    pub fn drain(&mut self, mut take: impl FnMut(Sample)) {
        let header = self.0.cast::<perf_event_mmap_page>();
        // SAFETY: the kernel and we share these two words of the first page.
        let [head, tail] = unsafe {
            [&raw mut (*header).data_head, &raw mut (*header).data_tail]
                .map(|it| AtomicU64::from_ptr(it))
        };
        let (end, mut at) = (head.load(Acquire), tail.load(Relaxed));
        // SAFETY: it is asked only for what lies between tail and head, which the kernel leaves alone.
        let piece = |at: usize, length| unsafe {
            slice::from_raw_parts(self.0.add(page_size() + at), length)
        };
        while at < end {
            let start = at as usize % RING;
            let &[a, b, c, d, _, _, low, high] = piece(start, 8) else { break };
            let length = usize::from(u16::from_le_bytes([low, high])).max(8);
            let before_end = length.min(RING - start);
            let mut record = Cow::Borrowed(piece(start, before_end));
            if before_end < length {
                record.to_mut().extend_from_slice(piece(0, length - before_end));
            }
            if u32::from_le_bytes([a, b, c, d]) == PERF_RECORD_SAMPLE {
                Sample::parse(&record).map(&mut take);
            }
            at += length as u64;
        }
        tail.store(end, Release);
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: `open` mapped them, and nothing borrows them now.
        unsafe { libc::munmap(self.0.cast(), page_size() + RING) };
    }
}

impl<'a> Sample<'a> {
    fn parse(record: &'a [u8]) -> Option<Self> {
        let (words, rest) = record.split_first_chunk::<{ 8 * (REGISTERS + 4) }>()?;
        let [_header, time, abi, registers @ .., room]: [u64; REGISTERS + 4] =
            std::array::from_fn(|at| u64::from_le_bytes(words.as_chunks().0[at]));
        let is_64_bit = abi == PERF_SAMPLE_REGS_ABI_64.into();
        let (stack, rest) = rest.split_at_checked(room as usize).filter(|_| is_64_bit)?;
        let stack = stack.get(..u64::from_le_bytes(*rest.first_chunk()?) as usize)?;
        Some(Self { time, start: processor::of_sample(&registers)?, stack })
    }
}

#[derive(Clone, Copy)]
pub enum Event {
    Cycles,
    Instructions,
    CacheMisses,
    BranchMisses,
    Migrations,
}

/// Counts for a thread, and for the threads and processes that it starts later.
pub struct Counter {
    /// Never closed: by then the number may be the job's.
    event: ManuallyDrop<File>,
    id: u64,
}

impl Counter {
    pub fn open(thread: u32, event: Event) -> io::Result<Self> {
        let mut attributes = perf_event_attr::default();
        let (kind, config) = match event {
            Event::Cycles => (PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
            Event::Instructions => (PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS),
            Event::CacheMisses => (PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES),
            Event::BranchMisses => (PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES),
            Event::Migrations => (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS),
        };
        (attributes.type_, attributes.config) = (kind, config.into());
        attributes.read_format =
            (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        attributes.set_inherit(1);
        // A migration happens in the kernel, and would always count as none.
        let event = open(thread, attributes, kind == PERF_TYPE_HARDWARE)?;
        let id = id_of(&event).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { event: ManuallyDrop::new(event), id })
    }

    /// Scaled up if it had to take turns with other counters. None if the job has closed it.
    pub fn read(&self) -> Option<u64> {
        let mut words = [[0; 8]; 3];
        let is_ours = id_of(&self.event)? == self.id;
        is_ours.then(|| (&*self.event).read_exact(words.as_flattened_mut()))?.ok()?;
        let [count, enabled, running] = words.map(|word| u128::from(u64::from_le_bytes(word)));
        Some((count * enabled / running.max(1)) as u64)
    }
}

fn id_of(event: &File) -> Option<u64> {
    let mut id = 0;
    // SAFETY: `id` is valid for the write, and no other kind of file knows this request.
    (unsafe { ioctls::ID(event.as_raw_fd(), &mut id) } == 0).then_some(id)
}
