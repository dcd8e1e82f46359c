//! Files that we keep open inside a job, which may close any descriptor and reuse its number.

use rustix::process::{Resource, getrlimit};
use std::cell::Cell;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Clear of the numbers that the job's next files get. From 64 on, the kernel would first have to
/// grow the table, which stalls every thread for milliseconds.
const LOWEST: i32 = 56;

/// The table of descriptors that a thread of ours has.
#[derive(Clone, Copy, PartialEq)]
enum Table {
    Shared,
    Own,
    /// The job's, in which the job closes what is not its own.
    Unsafe,
}

thread_local! {
    static TABLE: Cell<Table> = const { Cell::new(Table::Shared) };
}

pub type Inode = (u64, u64);

pub fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

/// Fails unless `path` still leads to that very file.
pub fn reopen(path: &Path, options: &OpenOptions, wanted: Inode) -> io::Result<File> {
    let file = options.open(path)?;
    if inode(&file.metadata()?) == wanted { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// `ulimit -f`.
pub fn largest_file() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Growing a file past the limit would send the thread a fatal signal.
pub fn check_size(size: u64) -> io::Result<()> {
    if size > largest_file() { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// Any thread may make one, but only a thread of ours may use it.
pub struct KeptFile {
    path: PathBuf,
    options: OpenOptions,
    inode: Inode,
    /// None if it was lost, and could not be opened again.
    file: Option<ManuallyDrop<File>>,
}

impl KeptFile {
    /// `options` are those with which to open it again.
    pub fn new(file: File, path: PathBuf, options: OpenOptions) -> io::Result<Self> {
        let inode = inode(&file.metadata()?);
        Ok(Self { path, options, inode, file: Some(out_of_the_way(file)) })
    }

    /// For reading.
    pub fn open(path: &str) -> Option<Self> {
        let options = File::options().read(true).clone();
        Self::new(options.open(path).ok()?, path.into(), options).ok()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&mut self) -> io::Result<&File> {
        if self.file.is_some() && !self.is_still_ours() {
            self.file = None;
            leave_the_jobs_table();
        }
        check_usable()?;
        Ok(match &mut self.file {
            Some(file) => file,
            lost => lost.insert(out_of_the_way(reopen(&self.path, &self.options, self.inode)?)),
        })
    }

    fn is_still_ours(&self) -> bool {
        self.file.as_ref().is_some_and(|file| match file.metadata() {
            Ok(metadata) => inode(&metadata) == self.inode,
            Err(error) => error.raw_os_error() != Some(libc::EBADF),
        })
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        if self.is_still_ours() {
            drop(self.file.take().map(ManuallyDrop::into_inner));
        }
    }
}

fn out_of_the_way(file: File) -> ManuallyDrop<File> {
    ManuallyDrop::new(rustix::io::fcntl_dupfd_cloexec(&file, LOWEST).map_or(file, File::from))
}

/// A job that has closed our descriptor may do so again, between any check and the use. So the
/// thread takes an empty table of its own. It does not do so from the start, since libraries that
/// intercept I/O or `munmap` take all threads to share one.
fn leave_the_jobs_table() {
    if TABLE.get() == Table::Shared {
        try_own_table();
        let has_left = TABLE.get() == Table::Own || unshare_and_close_all().is_ok();
        TABLE.set(if has_left { Table::Own } else { Table::Unsafe });
    }
}

/// The thread takes an empty table of its own, if it can. Its files then never take a number that the
/// job expects to get.
fn try_own_table() {
    // SAFETY: the thread has no file open, and the job's table is left as it is.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0
    {
        TABLE.set(Table::Own);
    }
}

/// For a thread that opens files all the time. A library that intercepts I/O would take those for the
/// job's own files of the same numbers, so the low numbers are filled up.
pub fn try_own_table_from_the_start() {
    try_own_table();
    let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
    for _ in (0..LOWEST).filter(|_| TABLE.get() == Table::Own) {
        let _ = rustix::fs::open(c"/", flags, rustix::fs::Mode::empty()).map(std::mem::forget);
    }
}

/// The same as `close_range`, before Linux 5.9.
fn unshare_and_close_all() -> io::Result<()> {
    const DESCRIPTORS: &str = "/proc/thread-self/fd";
    // Copies that could not be closed would keep the job's pipes and sockets open.
    fs::metadata(DESCRIPTORS)?;
    // SAFETY: the thread has no other file open, and the job's table is left as it is.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FILES) }?;
    // SAFETY: the copies are nobody's. It bypasses libc, lest a library take the job's for closed.
    let close = |descriptor: i32| unsafe { libc::syscall(libc::SYS_close, descriptor) };
    // The table may be full, and listing it takes a descriptor.
    close(0);
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    let open = Vec::from_iter(fs::read_dir(DESCRIPTORS)?.flatten().filter_map(number));
    open.into_iter().for_each(|descriptor| _ = close(descriptor));
    Ok(())
}

/// If not, the thread and any that it starts must not call a library that the job uses.
pub fn shares_the_jobs_table() -> bool {
    TABLE.get() == Table::Shared
}

/// Fails if the thread must open no more files, since it might use or close one of the job's.
pub fn check_usable() -> io::Result<()> {
    if TABLE.get() == Table::Unsafe {
        return Err(io::Error::other(
            "the job closes descriptors that are not its own, and this system allows neither \
             close_range nor unshare",
        ));
    }
    Ok(())
}
