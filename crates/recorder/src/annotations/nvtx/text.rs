//! The forms in which NVTX takes a text.

use crate::checkers::Unchecked;
use crate::names::{self, Kind};
use rustc_hash::FxHashSet;
use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const NARROW: i32 = 1;
const WIDE: i32 = 2;
const REGISTERED: i32 = 3;

/// An argument of the job's.
pub trait Text: Copy {
    /// # Safety
    /// It must be null or what NVTX's header says that it is, and last for `'a`.
    unsafe fn bytes<'a>(self) -> Cow<'a, [u8]>;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Narrow(*const c_char);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wide(*const libc::wchar_t);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Attributes(*const EventAttributes);

#[repr(C)]
struct EventAttributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: usize,
}

impl Narrow {
    pub const NONE: Self = Self(std::ptr::null());

    /// A copy that lasts for good, and through a fork. It is the handle of a domain or a string.
    pub fn lasting(text: &[u8]) -> Self {
        static KEPT: RwLock<Option<FxHashSet<&'static CStr>>> = RwLock::new(None);
        static COPIES: AtomicUsize = AtomicUsize::new(0);
        static BYTES: AtomicUsize = AtomicUsize::new(0);
        let _unchecked = Unchecked::new();
        let text = CString::new(&text[..text.len().min(names::LONGEST)]).unwrap_or_default();
        // A second copy does no harm. Waiting would, in a child that was forked under this lock.
        let known = KEPT.try_read().ok().and_then(|kept| kept.as_ref()?.get(&*text).copied());
        let copy = known.unwrap_or_else(|| {
            let bytes = BYTES.fetch_add(text.count_bytes(), Relaxed);
            if names::is_spent(COPIES.fetch_add(1, Relaxed), bytes) {
                return Kind::Region.overflow_name();
            }
            let copy = &*Box::leak(text.into_boxed_c_str());
            if let Ok(mut kept) = KEPT.try_write() {
                kept.get_or_insert_default().insert(copy);
            }
            copy
        });
        Self(copy.as_ptr())
    }
}

impl Text for Narrow {
    unsafe fn bytes<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: it is terminated.
        unsafe { crate::ffi::terminated(self.0) }.into()
    }
}

impl Text for Wide {
    unsafe fn bytes<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: it is terminated, and nothing past that is read.
        let at = |index| if self.0.is_null() { 0 } else { unsafe { *self.0.add(index) } };
        let codes = (0..).map(at).take_while(|&code| code != 0);
        let letter =
            |code| char::from_u32(i64::from(code) as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        String::from_iter(codes.map(letter)).into_bytes().into()
    }
}

impl Text for Attributes {
    unsafe fn bytes<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: every version begins with its size, and the rest is read only if it is there.
        let message = unsafe {
            let is_whole =
                !self.0.is_null() && usize::from((*self.0).size) >= size_of::<EventAttributes>();
            is_whole.then(|| ((*self.0).message_type, (*self.0).message))
        };
        // SAFETY: the message is of the type that stands beside it.
        unsafe {
            match message {
                Some((NARROW | REGISTERED, text)) => Narrow(text as _).bytes(),
                Some((WIDE, text)) => Wide(text as _).bytes(),
                _ => Cow::default(),
            }
        }
    }
}
