//! Files that we keep open inside a job, which may close any descriptor and reuse its number.

use rustix::process::{Resource, getrlimit};
use std::cell::Cell;
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Clear of the numbers that the job's next files get. From 64 on, the kernel would first have to
/// grow the table, which stalls every thread for milliseconds.
const LOWEST: i32 = 56;

thread_local! {
    static HAS_OWN_TABLE: Cell<bool> = const { Cell::new(false) };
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
pub struct Kept {
    path: PathBuf,
    options: OpenOptions,
    inode: Inode,
    /// None if it was lost, and could not be opened again.
    file: Option<ManuallyDrop<File>>,
}

impl Kept {
    /// `options` are those with which to open it again.
    pub fn new(file: File, path: PathBuf, options: OpenOptions) -> io::Result<Self> {
        let inode = inode(&file.metadata()?);
        Ok(Self { path, options, inode, file: Some(out_of_the_way(file)) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&mut self) -> io::Result<&File> {
        if self.file.is_some() && !self.is_still_ours() {
            self.file = None;
            leave_the_jobs_table();
        }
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

impl Drop for Kept {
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
/// thread takes an empty table of its own, which needs Linux 5.9. It does not do so from the start,
/// since libraries that intercept I/O or `munmap` take all threads to share one.
fn leave_the_jobs_table() {
    if !HAS_OWN_TABLE.get() {
        // SAFETY: the thread has no other file open, and the job's table is left as it is.
        let result =
            unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
        HAS_OWN_TABLE.set(result == 0);
    }
}

/// If so, the thread and any that it starts must not call a library that the job uses.
pub fn has_own_table() -> bool {
    HAS_OWN_TABLE.get()
}
