//! The recorder's allocator. Rust aborts when memory runs out, and the job must not die of that.
//!
//! It is the job's `malloc`, with a reserve for when that fails. But glibc gives each thread that
//! calls `malloc` 64 MiB of address space. So under a tight `ulimit -v`, all comes from our own heap.
//! So it does under a leak checker that cannot be told to pass over our blocks, and under
//! ThreadSanitizer: see [`bypass_interceptors`](crate::loader::rebind::bypass_interceptors).

use crate::{checkers, isolation};
use dlmalloc::{Allocator, Dlmalloc};
use rustix::process::{Resource, getrlimit};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::time::Duration;
use std::{ptr, thread};

/// Above this, what our threads take is under a hundredth.
const TIGHT: u64 = 16 << 30;
/// Hooks allocate little, and only for a new thread, call site, name or communicator.
const RESERVE: usize = 2 << 20;

#[global_allocator]
static HEAP: Heap = Heap {
    is_locked: AtomicBool::new(false),
    own: UnsafeCell::new(Dlmalloc::new_with_allocator(Pages { reserve_used: Cell::new(0) })),
};
static mut RESERVED: [u128; RESERVE / 16] = [0; _];

thread_local! {
    static MAY_WAIT: Cell<bool> = const { Cell::new(false) };
}

pub fn is_tight() -> bool {
    static IS_TIGHT: LazyLock<bool> =
        LazyLock::new(|| getrlimit(Resource::As).current.is_some_and(|limit| limit < TIGHT));
    *IS_TIGHT
}

fn is_all_own() -> bool {
    static IS_ALL_OWN: LazyLock<bool> = LazyLock::new(|| {
        is_tight() || checkers::may_report_our_blocks() || checkers::is_thread_sanitizer()
    });
    *IS_ALL_OWN
}

/// ThreadSanitizer does not see our own heap, and its switches take the same lock as its interceptors.
fn unchecked() -> Option<checkers::Unchecked> {
    (checkers::are_present() && !checkers::is_thread_sanitizer()).then(checkers::Unchecked::new)
}

/// Within `work`, the thread waits for memory, and leaves the reserve to the job's threads.
/// It must hold no lock that they take.
pub fn waiting_for_memory<T>(work: impl FnOnce() -> T) -> T {
    MAY_WAIT.set(true);
    let result = work();
    MAY_WAIT.set(false);
    result
}

static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Whether any thread is waiting for memory now.
pub fn is_exhausted() -> bool {
    WAITING.load(Acquire) != 0
}

/// The child of a fork has none of the threads that were waiting.
pub fn forget_waiting() {
    WAITING.store(0, Release);
}

/// A fork holds the lock too, so that the child finds the heap whole.
pub fn lock() {
    isolation::retry(Duration::MAX, || !HEAP.is_locked.swap(true, Acquire));
}

/// # Safety
/// The calling thread must hold the [`lock`].
pub unsafe fn unlock() {
    HEAP.is_locked.store(false, Release);
}

struct Heap {
    is_locked: AtomicBool,
    own: UnsafeCell<Dlmalloc<Pages>>,
}

// SAFETY: `own` is used only under the lock.
unsafe impl Sync for Heap {}

impl Heap {
    fn with_own<T>(&self, work: impl FnOnce(&mut Dlmalloc<Pages>) -> T) -> T {
        lock();
        // SAFETY: we hold the lock.
        unsafe {
            let result = work(&mut *self.own.get());
            unlock();
            result
        }
    }

    fn owns(address: *mut u8) -> bool {
        is_all_own() || address.addr().wrapping_sub((&raw const RESERVED).addr()) < RESERVE
    }
}

// SAFETY: each block goes back to the allocator that it came from, which `owns` tells.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _unchecked = unchecked();
        loop {
            let mut block = match is_all_own() {
                true => ptr::null_mut(),
                // SAFETY: the layout is the caller's.
                false => unsafe { System.alloc(layout) },
            };
            if block.is_null() {
                // SAFETY: as above.
                block = self.with_own(|own| unsafe { own.malloc(layout.size(), layout.align()) });
                // To valgrind, one size that depends on an undefined word taints later addresses.
                block = checkers::defined(block);
            }
            if !block.is_null() || !MAY_WAIT.get() {
                return block;
            }
            WAITING.fetch_add(1, Acquire);
            thread::sleep(Duration::from_millis(100));
            WAITING.fetch_sub(1, Release);
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let _unchecked = unchecked();
        // SAFETY: the block and its layout are the caller's.
        unsafe {
            match Self::owns(block) {
                true => self.with_own(|own| own.free(block, layout.size(), layout.align())),
                false => System.dealloc(block, layout),
            }
        }
    }
}

/// Where our own heap gets its memory. It never gives any back.
struct Pages {
    reserve_used: Cell<usize>,
}

// SAFETY: what `alloc` returns is fresh, zeroed and writable, and is never unmapped.
unsafe impl Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        if let Some(pages) = is_all_own().then(|| map(size)).flatten() {
            return (pages, size, 0);
        }
        let used = self.reserve_used.get();
        if MAY_WAIT.get() || size > RESERVE - used {
            return (ptr::null_mut(), 0, 0);
        }
        self.reserve_used.set(used + size);
        ((&raw mut RESERVED).cast::<u8>().wrapping_add(used), size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        rankscope_stacks::sys::page_size()
    }
}

/// Zeroed pages. It bypasses libc, where MPI's memory hooks would call back into the job.
pub fn map(size: usize) -> Option<*mut u8> {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address.
    let pages = unsafe { mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE) };
    Some(pages.ok()?.cast())
}
