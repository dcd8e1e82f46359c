//! A loaded module's dynamic symbols, read without the loader.
//!
//! `dlsym` would do, but it takes a lock that a library's constructor may be holding while it waits
//! for this thread, and it destroys the job's `dlerror`.

use super::image::Image;
use libc::{Elf64_Rela, Elf64_Sym};
use std::ffi::CStr;
use std::slice;

const JUMP_RELOCATIONS_SIZE: usize = 2;
const HASH: usize = 4;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const RELOCATIONS: usize = 7;
const RELOCATIONS_SIZE: usize = 8;
const JUMP_RELOCATIONS: usize = 23;
const GNU_HASH: usize = 0x6fff_fef5;
const RELATIVE_RELOCATIONS: usize = 0x6fff_fff9;

const WEAK: u8 = 2;
const INDIRECT_FUNCTION: u8 = 10;
const UNDEFINED: u16 = 0;

/// The loader has followed these same tables, so they are trusted.
#[derive(Clone, Copy)]
pub struct Dynamic<'a> {
    image: Image<'a>,
    entries: &'a [[usize; 2]],
    strings: usize,
    symbols: *const Elf64_Sym,
}

impl<'a> Dynamic<'a> {
    /// # Safety
    /// The module must stay loaded while the result is in use.
    pub unsafe fn of(image: Image<'a>) -> Option<Self> {
        let span = image.spans(libc::PT_DYNAMIC).next()?;
        // SAFETY: the segment is mapped, by the caller's promise.
        let entries = unsafe { slice::from_raw_parts(span.start as *const _, span.len() / 16) };
        let tables = Self { image, entries, strings: 0, symbols: std::ptr::null() };
        let strings = tables.address(STRINGS)?;
        Some(Self { strings, symbols: tables.address(SYMBOLS)? as *const _, ..tables })
    }

    fn value(self, tag: usize) -> Option<usize> {
        let mut entries = self.entries.iter().take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader adds the bias in place, where it can write.
    fn address(self, tag: usize) -> Option<usize> {
        let is_biased = |value| self.image.allows(value, libc::PF_R).is_some();
        self.value(tag)
            .map(|value| if is_biased(value) { value } else { value.wrapping_add(self.image.bias) })
    }

    /// # Safety
    /// `index` must come from one of the module's own tables.
    unsafe fn symbol(self, index: usize) -> (&'a Elf64_Sym, impl Fn() -> &'a CStr) {
        // SAFETY: the caller's promise, and that of `of`.
        unsafe {
            let symbol = &*self.symbols.add(index);
            (symbol, move || CStr::from_ptr((self.strings + symbol.st_name as usize) as *const _))
        }
    }

    /// Where this very module defines `name`.
    pub fn definition(self, name: &CStr) -> Option<usize> {
        let defined_at = |index: u32| {
            // SAFETY: the indices below are the hash table's.
            let (symbol, its_name) = unsafe { self.symbol(index as usize) };
            let is_plain = symbol.st_shndx != UNDEFINED && symbol.st_info & 15 != INDIRECT_FUNCTION;
            (is_plain && its_name() == name)
                .then(|| self.image.bias.wrapping_add(symbol.st_value as usize))
        };
        // SAFETY: each word is within the table, as the words before it describe it.
        let word = |table: usize, index: u32| unsafe { *(table as *const u32).add(index as usize) };
        let Some(table) = self.address(GNU_HASH) else {
            return (0..word(self.address(HASH)?, 1)).find_map(defined_at);
        };
        // A header of four words, a Bloom filter, the buckets, and a hash for each symbol in them.
        let mix = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        let hash = name.to_bytes().iter().fold(5381, mix);
        let (buckets, first_hashed, first_bucket) =
            (word(table, 0), word(table, 1), 4 + 2 * word(table, 2));
        let first = Some(word(table, first_bucket + hash.checked_rem(buckets)?))
            .filter(|&first| first >= first_hashed.max(1));
        let is_last =
            |index: u32| word(table, first_bucket + buckets + index - first_hashed) & 1 == 1;
        std::iter::successors(first, |&index| (!is_last(index)).then_some(index + 1))
            .find_map(defined_at)
    }

    /// Each word that holds the address of something which the module can do without, and its name.
    pub fn weak_references(self) -> impl Iterator<Item = (usize, &'a CStr)> {
        self.imports(self.symbolic_relocations(), |symbol| symbol.st_info >> 4 == WEAK)
    }

    /// The same for all that it takes from other modules. A function's word may not be filled in yet.
    pub fn references(self) -> impl Iterator<Item = (usize, &'a CStr)> {
        let tables = [
            self.symbolic_relocations(),
            self.relocations(JUMP_RELOCATIONS, JUMP_RELOCATIONS_SIZE),
        ];
        tables.into_iter().flat_map(move |table| self.imports(table, |_| true))
    }

    fn relocations(self, table: usize, size: usize) -> &'a [Elf64_Rela] {
        let count = self.value(size).unwrap_or(0) / size_of::<Elf64_Rela>();
        // SAFETY: see `of`.
        self.address(table)
            .map_or(&[], |at| unsafe { slice::from_raw_parts(at as *const _, count) })
    }

    fn symbolic_relocations(self) -> &'a [Elf64_Rela] {
        let relative = self.value(RELATIVE_RELOCATIONS).unwrap_or(0);
        self.relocations(RELOCATIONS, RELOCATIONS_SIZE).get(relative..).unwrap_or_default()
    }

    fn imports(
        self,
        relocations: &'a [Elf64_Rela],
        is_wanted: fn(&Elf64_Sym) -> bool,
    ) -> impl Iterator<Item = (usize, &'a CStr)> {
        relocations.iter().filter_map(move |relocation| {
            // SAFETY: the index is the relocation's.
            let (symbol, name) = unsafe { self.symbol((relocation.r_info >> 32) as usize) };
            let word = self.image.bias.wrapping_add(relocation.r_offset as usize);
            (is_wanted(symbol) && symbol.st_shndx == UNDEFINED).then(|| (word, name()))
        })
    }
}
