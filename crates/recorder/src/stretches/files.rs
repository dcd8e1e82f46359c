//! Times the C library's calls on files.
//!
//! A signal handler may make any of them, so nothing here allocates or locks. The time is kept with
//! the thread until its stretch ends. Most calls are brief, and it would cost as much again to find
//! out which file each is on. So their time adds up, and goes to the one that makes it a notable sum.

use crate::arch::numbered;
use crate::clock::Clock;
use crate::log::ThreadLane;
use crate::process::Process;
use crate::{loader, names, thread};
use rankscope_format::activity::FileAccess;
use rankscope_format::time::Ticks;
use rustix::fd::BorrowedFd;
use rustix::fs::{CWD, FileType};
use std::ffi::CStr;
use std::io::Write;
use std::sync::atomic::AtomicUsize;

const NOTABLE_NS: f64 = 200_000.0;
/// A stream takes fewer bytes into its buffer in less time than it takes to read the clock twice.
const FEWEST_STREAM_BYTES: usize = 1024;
/// Of one stretch. Any further ones go with the last.
const MOST_FILES: usize = 8;
const LONGEST_NAME: usize = 512;
const SEVERAL: &[u8] = b"(other files)";

/// What a function's arguments and result mean.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// These three take a descriptor first. The first two return a number of bytes.
    Read,
    Write,
    Sync,
    /// These two take a size, a count and a stream, and return a count.
    ReadStream,
    WriteStream,
    Flush,
    /// These two return a descriptor, and a stream.
    Open,
    OpenStream,
}

macro_rules! interposed {
    ($($name:ident: $shape:ident,)*) => {
        #[allow(non_camel_case_types)]
        enum Number { $($name,)* }

        const FUNCTIONS: &[(&str, Shape)] = &[$((concat!(stringify!($name), "\0"), Shape::$shape)),*];

        $(numbered!($name, Number::$name as u32, call);)*
    };
}

interposed! {
    read: Read, pread: Read, pread64: Read, readv: Read, preadv: Read, preadv64: Read,
    write: Write, pwrite: Write, pwrite64: Write, writev: Write, pwritev: Write, pwritev64: Write,
    fsync: Sync, fdatasync: Sync, fread: ReadStream, fwrite: WriteStream, fflush: Flush,
    open: Open, open64: Open, fopen: OpenStream, fopen64: OpenStream,
}

pub struct Files {
    clock: Clock,
    notable_ticks: u64,
    /// The time of the calls whose file is not known, and the bytes of the latest on one descriptor.
    unplaced: (i32, Access),
    files: Vec<File>,
}

#[derive(Clone, Copy, Default)]
struct Access {
    ticks: u64,
    read: u64,
    written: u64,
}

struct File {
    inode: (u64, u64),
    name: [u8; LONGEST_NAME],
    name_length: usize,
    access: Access,
}

/// Finds the real functions now, since `dlsym` is not for signal handlers, and clears `dlerror`.
pub fn bind() {
    (0..FUNCTIONS.len()).for_each(|number| _ = real(number));
}

fn real(number: usize) -> usize {
    static FOUND: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; _];
    // SAFETY: the table's names are terminated.
    let name = unsafe { CStr::from_bytes_with_nul_unchecked(FUNCTIONS[number].0.as_bytes()) };
    loader::next_definition(name, &FOUND[number])
}

/// No value with a destructor lives across the real function, in which the thread may be cancelled.
unsafe extern "C-unwind" fn call(a: usize, b: usize, c: usize, d: usize, number: u32) -> usize {
    type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;
    let shape = FUNCTIONS[number as usize].1;
    // SAFETY: every glibc has them all, and none takes more than four words.
    let real = unsafe { std::mem::transmute::<usize, Function>(real(number as usize)) };
    let is_stream = matches!(shape, Shape::ReadStream | Shape::WriteStream);
    let is_brief = is_stream && b.wrapping_mul(c) < FEWEST_STREAM_BYTES;
    let start = (!is_brief).then(|| with_files(|files| files.clock.ticks())).flatten();
    // SAFETY: the caller's arguments are forwarded untouched.
    let result = unsafe { real(a, b, c, d) };
    let Some(start) = start else { return result };
    with_files(|files| {
        let of_stream = |stream: usize| match stream {
            0 => -1,
            // SAFETY: the call has just used the stream, or made it.
            _ => unsafe { libc::fileno(stream as _) },
        };
        let (descriptor, bytes) = match shape {
            Shape::Read | Shape::Write => (a as i32, (result as isize).max(0) as u64),
            Shape::Sync => (a as i32, 0),
            Shape::ReadStream | Shape::WriteStream => (of_stream(d), b.wrapping_mul(result) as u64),
            Shape::Flush => (of_stream(a), 0),
            Shape::Open => (result as i32, 0),
            Shape::OpenStream => (of_stream(result), 0),
        };
        let is_read = matches!(shape, Shape::Read | Shape::ReadStream);
        let (read, written) = if is_read { (bytes, 0) } else { (0, bytes) };
        files.add(
            descriptor,
            Access { ticks: files.clock.ticks().0.saturating_sub(start.0), read, written },
        );
    });
    result
}

/// None on a thread that makes no traced calls, and inside one.
#[inline(always)]
fn with_files<T>(work: impl FnOnce(&mut Files) -> T) -> Option<T> {
    thread::with_meters(|meters, is_in_call| (!is_in_call).then(|| work(&mut meters.files)))?
}

impl Access {
    fn add(&mut self, more: Self) {
        self.ticks += more.ticks;
        self.read = self.read.saturating_add(more.read);
        self.written = self.written.saturating_add(more.written);
    }
}

impl Files {
    pub fn new(clock: Clock) -> Self {
        let notable_ticks = (NOTABLE_NS / clock.nanoseconds_a_tick()) as u64;
        Self {
            clock,
            notable_ticks,
            unplaced: Default::default(),
            files: Vec::with_capacity(MOST_FILES),
        }
    }

    fn add(&mut self, descriptor: i32, access: Access) {
        let (last, sum) = &mut self.unplaced;
        if std::mem::replace(last, descriptor) != descriptor {
            *sum = Access { ticks: sum.ticks, ..Access::default() };
        }
        sum.add(access);
        if sum.ticks >= self.notable_ticks {
            let sum = std::mem::take(sum);
            self.file(descriptor).into_iter().for_each(|file| file.access.add(sum));
        }
    }

    /// None for a pipe, a socket or a terminal.
    #[cold]
    fn file(&mut self, descriptor: i32) -> Option<&mut File> {
        // SAFETY: it is only asked about, which does no harm if another thread has closed it.
        let borrowed = (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })?;
        let status = rustix::fs::fstat(borrowed).ok()?;
        let kind = FileType::from_raw_mode(status.st_mode);
        matches!(kind, FileType::RegularFile | FileType::BlockDevice).then_some(())?;
        let inode = (status.st_dev, status.st_ino);
        if let Some(place) = self.files.iter().position(|file| file.inode == inode) {
            return self.files.get_mut(place);
        }
        let is_full = self.files.len() == MOST_FILES;
        if !is_full {
            self.files.push(File {
                inode,
                name: [0; _],
                name_length: 0,
                access: Access::default(),
            });
        }
        let file = self.files.last_mut()?;
        file.name_length =
            if is_full { 0 } else { read_name(descriptor, &mut file.name).unwrap_or(0) };
        Some(file)
    }

    /// Records the accesses so far, and returns their time.
    pub fn flush(
        &mut self,
        process: &Process,
        lane: &mut ThreadLane,
        time: Ticks,
        to_ns: impl Fn(u64) -> u64,
    ) -> u64 {
        let record =
            |File { name, name_length, access: Access { ticks, read, written }, .. }| {
                let name = if name_length == 0 { SEVERAL } else { &name[..name_length] };
                let (file, duration) =
                    (process.names.id(process, names::Kind::File, name), to_ns(ticks));
                lane.activity_at(time, FileAccess { duration, read, written, file });
                duration
            };
        self.files.drain(..).map(record).sum()
    }
}

fn read_name(descriptor: i32, name: &mut [u8]) -> Option<usize> {
    let mut link = [0; 40];
    write!(&mut link[..], "/proc/thread-self/fd/{descriptor}").ok()?;
    rustix::fs::readlinkat_raw(CWD, CStr::from_bytes_until_nul(&link).ok()?, name).ok()
}
