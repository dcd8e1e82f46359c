//! Threads of our own, which the job must not notice.

use crate::loader::image;
use crate::signals;
use rankscope_format::stat::Stat;
use rustix::thread::futex;
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Vendor libraries' frames are deep, and untouched stack costs nothing.
const STACK: usize = 1 << 20;

pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    let builder = thread::Builder::new().name(name.into()).stack_size(STACK);
    Ok(signals::with_all_blocked(|| builder.spawn(|| counted(run)))?.thread().clone())
}

/// The same without Rust's set-up, which calls `malloc`: see [`crate::memory`]. `run` must not panic.
pub fn spawn_bare<F: FnOnce() + Send + 'static>(name: &'static CStr, run: F) -> io::Result<()> {
    extern "C" fn start<F: FnOnce()>(task: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn_bare` leaked it for this thread alone.
        let (name, run) = *unsafe { Box::from_raw(task.cast::<(&CStr, F)>()) };
        let _ = rustix::thread::set_name(name);
        counted(run);
        ptr::null_mut()
    }

    // glibc takes the job's thread-local variables out of the stack, and Fortran's can be huge.
    let mut stack = STACK;
    image::each(|image, _| stack += image.spans(libc::PT_TLS).map(|it| it.len()).sum::<usize>());
    let task = Box::into_raw(Box::new((name, run)));
    let (mut attributes, mut id) = (MaybeUninit::uninit(), 0);
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialised first, and the task is ours again only on a failure.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(attributes, stack);
        let create = || libc::pthread_create(&mut id, attributes, start::<F>, task.cast());
        let error = signals::with_all_blocked(create);
        libc::pthread_attr_destroy(attributes);
        if error != 0 {
            drop(Box::from_raw(task));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(())
}

fn counted(run: impl FnOnce()) {
    RUNNING.fetch_add(1, Relaxed);
    run();
    RUNNING.fetch_sub(1, Relaxed);
}

/// Wakes a thread of ours. It takes no lock, so an exit from a signal handler may ring it.
#[derive(Default)]
pub struct Bell(AtomicU32);

impl Bell {
    pub fn ring(&self) {
        if self.0.swap(1, Release) == 0 {
            let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
        }
    }

    /// Returns at once if it has rung since the last wait.
    pub fn wait(&self, longest: Duration) {
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, 0, longest.try_into().ok().as_ref());
        self.0.swap(0, Acquire);
    }
}

/// Lets any number of the job's threads sleep until a thread of ours has news for them.
#[derive(Default)]
pub struct News(AtomicU32);

impl News {
    pub fn publish(&self) {
        self.0.fetch_add(1, Release);
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, i32::MAX as u32);
    }

    /// Returns what `answer` gives first, which is asked again after each piece of news.
    pub fn wait_for<T>(
        &self,
        longest: Duration,
        mut answer: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let start = Instant::now();
        loop {
            let seen = self.0.load(Acquire);
            if let Some(answer) = answer() {
                return Some(answer);
            }
            let left = longest.checked_sub(start.elapsed())?.try_into().ok()?;
            let _ = futex::wait(&self.0, futex::Flags::PRIVATE, seen, Some(&left));
        }
    }
}

/// A program may end `main` with `pthread_exit`. Its process then ends with its last thread, and
/// must not be kept alive by ours: each of them ends once this holds.
pub fn are_last_threads() -> bool {
    // The link goes with the first thread, and reading it takes no descriptor.
    if fs::read_link("/proc/self/exe").is_ok() {
        return false;
    }
    let Some(stat) = Stat::of("self") else { return false };
    let (state, threads) = (stat.field(Stat::STATE), stat.field(Stat::THREADS));
    // The first thread still counts, as a zombie.
    (state, threads) == (Some('Z'), Some(RUNNING.load(Relaxed) + 1))
}

/// The child of a fork has none of them.
pub fn forget() {
    RUNNING.store(0, Relaxed);
}
