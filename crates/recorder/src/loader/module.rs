//! The executable and the libraries that are loaded now.

use super::{look_up, next_dlclose};
use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::slice;

pub struct Module {
    /// As the loader knows it: empty for the executable.
    name: CString,
    pub path: String,
    /// What was added to the addresses in the file.
    pub bias: usize,
    pub range: Range<usize>,
    segments: Vec<libc::Elf64_Phdr>,
}

impl Module {
    pub fn all() -> Vec<Self> {
        Self::matching(&|_| true)
    }

    pub fn containing(address: usize) -> Option<Self> {
        Self::matching(&|range| range.contains(&address)).pop()
    }

    pub fn ours() -> Option<Self> {
        Self::containing(Self::ours as *const () as usize)
    }

    fn matching(wanted: &dyn Fn(&Range<usize>) -> bool) -> Vec<Self> {
        type Search<'a> = (&'a dyn Fn(&Range<usize>) -> bool, Vec<Module>);

        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid description, and `search` is the one below.
            let (name, bias, segments, (wanted, found)) = unsafe {
                let info = &*info;
                let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                let search = &mut *search.cast::<Search>();
                (CStr::from_ptr(info.dlpi_name), info.dlpi_addr as usize, segments, search)
            };
            let loaded = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
            let spans = loaded.map(|segment| span(bias, segment));
            let range = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            if let Some(range) = range.filter(wanted) {
                let path = name.to_string_lossy().into_owned();
                found.push(Module {
                    name: name.into(),
                    path,
                    bias,
                    range,
                    segments: segments.into(),
                });
            }
            0
        }

        let mut search: Search = (wanted, Vec::new());
        // SAFETY: `visit` expects exactly this argument.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    pub fn is_executable(&self) -> bool {
        self.name.is_empty()
    }

    pub fn is_ours(&self) -> bool {
        self.range.contains(&(Self::ours as *const () as usize))
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// A path that still leads to the file after the job has ended.
    pub fn lasting_path(&self) -> String {
        let path = if self.is_executable() { "/proc/self/exe" } else { &self.path };
        let resolved = std::fs::canonicalize(path).or_else(|_| std::fs::read_link(path));
        resolved.map_or_else(|_| path.into(), |path| path.to_string_lossy().into_owned())
    }

    /// A handle that keeps the library loaded until it is closed.
    pub(super) fn open(&self) -> Option<*mut c_void> {
        // SAFETY: the name is terminated, and `RTLD_NOLOAD` runs no code.
        let handle =
            unsafe { libc::dlopen(self.name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        // SAFETY: it only clears this thread's last error, which is ours.
        unsafe { libc::dlerror() };
        (!handle.is_null()).then_some(handle)
    }

    /// Keeps the library loaded for good, because we hold addresses in it.
    pub fn pin(&self) {
        self.open();
    }

    /// A symbol of this module or of those that it depends on, unless it is our own export.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        let handle = self.open()?;
        let address = look_up(handle, name);
        // SAFETY: it was opened just above.
        unsafe { next_dlclose()(handle) };
        address.filter(|&address| !Self::containing(address).is_some_and(|home| home.is_ours()))
    }

    pub fn defines(&self, name: &CStr) -> bool {
        self.symbol(name).is_some_and(|address| self.range.contains(&address))
    }

    /// The address of the index of the module's unwinding tables.
    pub fn unwind_index(&self) -> Option<usize> {
        let index = self.segments.iter().find(|segment| segment.p_type == libc::PT_GNU_EH_FRAME);
        index.map(|segment| span(self.bias, segment).start)
    }

    /// The module's memory from `address` to the end of its segment.
    ///
    /// # Safety
    /// The module must stay loaded, as it does while its code is on this thread's stack.
    pub unsafe fn bytes_from(&self, address: usize) -> Option<&[u8]> {
        let readable =
            |s: &&libc::Elf64_Phdr| s.p_type == libc::PT_LOAD && s.p_flags & libc::PF_R != 0;
        let mut spans =
            self.segments.iter().filter(readable).map(|segment| span(self.bias, segment));
        let end = spans.find(|span| span.contains(&address))?.end;
        // SAFETY: the segment is mapped and readable, by the caller's promise.
        Some(unsafe { slice::from_raw_parts(address as *const u8, end - address) })
    }

    /// # Safety
    /// As for [`Module::bytes_from`].
    pub unsafe fn build_id(&self) -> Option<Vec<u8>> {
        const GNU_BUILD_ID: &[u8] = b"\x03\0\0\0GNU\0";
        let mut notes = self.segments.iter().filter(|segment| segment.p_type == libc::PT_NOTE);
        notes.find_map(|segment| {
            let span = span(self.bias, segment);
            // SAFETY: the caller's promise.
            let notes = unsafe { self.bytes_from(span.start) }?.get(..span.len())?;
            // A note is the lengths of its name and content, its type, its name and its content.
            let at =
                (8..notes.len()).step_by(4).find(|&at| notes[at..].starts_with(GNU_BUILD_ID))?;
            let length = u32::from_le_bytes(*notes[at - 4..].first_chunk()?) as usize;
            Some(notes[at + GNU_BUILD_ID.len()..].get(..length)?.to_vec())
        })
    }
}

fn span(bias: usize, segment: &libc::Elf64_Phdr) -> Range<usize> {
    let start = bias.wrapping_add(segment.p_vaddr as usize);
    start..start + segment.p_memsz as usize
}
