//! A loaded module's memory, as ELF describes it. Nothing here allocates.

use super::after_fork;
use crate::checkers::Unchecked;
use crate::fork_guard::ForkGuard;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::slice;

#[derive(Clone, Copy)]
pub struct Image<'a> {
    /// As the loader knows it: empty for the executable.
    pub name: &'a CStr,
    /// What was added to the addresses in the file.
    pub bias: usize,
    pub segments: &'a [libc::Elf64_Phdr],
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub loads: u64,
    pub unloads: u64,
}

/// How many modules there are, and the loader's counts.
pub fn count_modules() -> (usize, Counts) {
    let mut found = (0, Counts::default());
    each(|_, counts| found = (found.0 + 1, counts));
    found
}

/// Shows `visit` each module in the order of loading, with the loader's counts so far.
/// The loader holds a lock meanwhile, so `visit` must not call it.
pub fn each(mut visit: impl FnMut(Image, Counts)) {
    type Visit<'a> = &'a mut dyn FnMut(Image, Counts);

    unsafe extern "C" fn call(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `visit` is the one below.
        unsafe {
            let info = &*info;
            let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let name = CStr::from_ptr(info.dlpi_name);
            let image = Image { name, bias: info.dlpi_addr as usize, segments };
            let counts = Counts { loads: info.dlpi_adds, unloads: info.dlpi_subs };
            (*visit.cast::<Visit>())(image, counts);
        }
        0
    }

    let _guards = (ForkGuard::new(), Unchecked::new());
    if after_fork::is_lock_stuck() {
        // SAFETY: the lock is stuck, so the list can no longer change.
        return unsafe { after_fork::images() }.for_each(|image| visit(image, Counts::default()));
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: `call` expects exactly this argument.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

impl<'a> Image<'a> {
    /// Where each segment of a type lies.
    pub fn spans(self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.spans_where(move |segment| segment.p_type == kind)
    }

    pub fn allows(self, address: usize, access: u32) -> Option<Range<usize>> {
        let mut spans = self.spans_where(|segment| {
            segment.p_type == libc::PT_LOAD && segment.p_flags & access != 0
        });
        spans.find(|span| span.contains(&address))
    }

    fn spans_where(
        self,
        wanted: impl Fn(&libc::Elf64_Phdr) -> bool,
    ) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().filter(move |segment| wanted(segment)).map(move |segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr as usize);
            start..start + segment.p_memsz as usize
        })
    }

    pub fn range(self) -> Range<usize> {
        let loaded = self.spans(libc::PT_LOAD);
        loaded.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// The memory from `address` to the end of its segment.
    ///
    /// # Safety
    /// The module must stay loaded, as it does while its code is on this thread's stack.
    pub unsafe fn bytes_from(self, address: usize) -> Option<&'a [u8]> {
        let end = self.allows(address, libc::PF_R)?.end;
        // SAFETY: the segment is mapped and readable, by the caller's promise.
        Some(unsafe { slice::from_raw_parts(address as *const u8, end - address) })
    }

    /// # Safety
    /// As for [`Image::bytes_from`].
    pub unsafe fn build_id(self) -> Option<&'a [u8]> {
        const GNU_BUILD_ID: &[u8] = b"\x03\0\0\0GNU\0";
        self.spans(libc::PT_NOTE).find_map(|span| {
            // SAFETY: the caller's promise.
            let notes = unsafe { self.bytes_from(span.start) }?.get(..span.len())?;
            // A note is the lengths of its name and content, its type, its name and its content.
            let at =
                (8..notes.len()).step_by(4).find(|&at| notes[at..].starts_with(GNU_BUILD_ID))?;
            let length = u32::from_le_bytes(*notes[at - 4..].first_chunk()?) as usize;
            notes[at + GNU_BUILD_ID.len()..].get(..length)
        })
    }
}
