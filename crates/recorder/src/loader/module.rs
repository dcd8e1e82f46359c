//! The executable and the libraries that are loaded now.

use super::dynamic::Dynamic;
use super::image::{self, Image};
use super::{after_fork, look_up, next_dlclose};
use std::ffi::{CStr, CString, c_void};
use std::ops::Range;

pub struct Module {
    name: CString,
    pub path: String,
    pub range: Range<usize>,
    bias: usize,
    segments: Vec<libc::Elf64_Phdr>,
}

/// Keeps a library loaded until it is dropped.
pub struct Handle(pub(super) *mut c_void);

impl Module {
    /// Allocates only for those that are wanted.
    pub fn matching(mut wanted: impl FnMut(Image) -> bool) -> Vec<Self> {
        let mut found = Vec::new();
        image::each(|image, _| {
            if wanted(image) {
                let (name, path) = (image.name.into(), image.name.to_string_lossy().into());
                let (range, segments) = (image.range(), image.segments.into());
                found.push(Self { name, path, range, bias: image.bias, segments });
            }
        });
        found
    }

    pub fn containing(address: usize) -> Option<Self> {
        Self::matching(|image| image.range().contains(&address)).pop()
    }

    pub fn ours() -> Option<Self> {
        Self::containing(Self::ours as *const () as usize)
    }

    pub fn image(&self) -> Image<'_> {
        Image { name: &self.name, bias: self.bias, segments: &self.segments }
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

    /// Waits if another thread is still loading it.
    pub fn open(&self) -> Option<Handle> {
        if after_fork::is_half_changed() {
            return None;
        }
        // SAFETY: the name is terminated, and `RTLD_NOLOAD` loads nothing.
        let handle =
            unsafe { libc::dlopen(self.name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        // SAFETY: it only clears this thread's last error, which is ours.
        unsafe { libc::dlerror() };
        (!handle.is_null()).then(|| Handle(handle))
    }

    /// Keeps the library loaded for good, because we hold addresses in it. Returns its handle.
    pub fn pin(&self) -> Option<*mut c_void> {
        self.open().map(|handle| std::mem::ManuallyDrop::new(handle).0)
    }

    /// Asks the loader for a symbol of this module or of those that it depends on, other than ours.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        let handle = self.open()?;
        // SAFETY: the handle is open.
        let address = unsafe { look_up(handle.0, name) };
        address.filter(|&address| !Self::containing(address).is_some_and(|home| home.is_ours()))
    }

    /// Where this very module defines `name`, if it is still loaded.
    pub fn definition(&self, name: &CStr) -> Option<usize> {
        let mut found = None;
        image::each(|image, _| {
            if image.bias == self.bias && image.name == &*self.name {
                // SAFETY: the loader's lock keeps it loaded.
                found = unsafe { Dynamic::of(image) }.and_then(|tables| tables.definition(name));
            }
        });
        found
    }

    pub fn defines(&self, name: &CStr) -> bool {
        self.definition(name).is_some()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is from `dlopen`, and is closed only here.
        unsafe { next_dlclose()(self.0) };
    }
}
