//! The two ways to read the interpreter's objects.

use rankscope_stacks::AddressSpace;
use std::cell::RefCell;

/// It holds all the fields of a frame, a code object or a thread's state that are read.
const CHUNK: usize = 152;

pub trait Memory: Copy {
    fn field<const N: usize>(self, object: usize, offset: usize) -> Option<[u8; N]>;
    fn bytes(self, address: usize, length: usize) -> Option<Vec<u8>>;

    /// None if it is null.
    #[inline(always)]
    fn pointer(self, object: usize, offset: usize) -> Option<usize> {
        self.field(object, offset).map(usize::from_ne_bytes).filter(|&address| address != 0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct OwnFrames(());

impl OwnFrames {
    /// # Safety
    /// It must be asked only for fields of objects that the calling thread's frames keep alive.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for OwnFrames {
    #[inline(always)]
    fn field<const N: usize>(self, object: usize, offset: usize) -> Option<[u8; N]> {
        // SAFETY: the promise of `new`.
        Some(unsafe { *((object + offset) as *const [u8; N]) })
    }

    fn bytes(self, address: usize, length: usize) -> Option<Vec<u8>> {
        // SAFETY: the promise of `new`.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, length) }.into())
    }
}

/// Any address may be asked for. Each object is read once, so that its fields agree.
pub struct OtherThreads<'a> {
    space: RefCell<&'a mut AddressSpace>,
    /// The last two objects: a frame and its code.
    recent: RefCell<[(usize, Vec<u8>); 2]>,
}

impl<'a> OtherThreads<'a> {
    pub fn new(space: &'a mut AddressSpace) -> Self {
        Self { space: space.into(), recent: RefCell::default() }
    }
}

impl Memory for &OtherThreads<'_> {
    fn field<const N: usize>(self, object: usize, offset: usize) -> Option<[u8; N]> {
        let mut recent = self.recent.borrow_mut();
        if recent[0].0 != object {
            recent.swap(0, 1);
        }
        if recent[0].0 != object {
            recent[0] = (object, self.space.borrow_mut().read(object as u64, CHUNK));
        }
        recent[0].1.get(offset..)?.first_chunk().copied()
    }

    fn bytes(self, address: usize, length: usize) -> Option<Vec<u8>> {
        Some(self.space.borrow_mut().read(address as u64, length)).filter(|it| it.len() == length)
    }
}
