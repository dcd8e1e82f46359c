//! A process's executable and libraries, from its maps and their headers in its memory.

use object::LittleEndian as Little;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const MAX_NOTES_SIZE: u64 = 4096;

#[derive(Clone, Debug)]
pub struct Module {
    pub path: String,
    pub build_id: Vec<u8>,
    /// What was added to the addresses in its file.
    pub bias: u64,
    pub(crate) code: Range<u64>,
    pub(crate) eh_frame_hdr: Option<u64>,
}

/// Up to `length` bytes, as far as they are mapped.
pub fn read(memory: &File, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let count = memory.read_at(&mut bytes, address).unwrap_or(0);
    bytes.truncate(count);
    bytes
}

/// Memory that can be executed.
pub struct Mapping {
    pub code: Range<u64>,
    /// The file's path, and the address of its header. None for code in no file.
    file: Option<(String, u64)>,
}

/// In the order of their addresses. `maps` is the text of `/proc/PID/maps`.
pub fn mappings(maps: &str) -> Vec<Mapping> {
    // The path and the address of the last mapping that began a file.
    let mut head = None;
    let executable = maps.lines().filter_map(|line| {
        let mut fields = line.splitn(6, ' ');
        let (range, permissions, offset) = (fields.next()?, fields.next()?, fields.next()?);
        let path = fields.nth(2).unwrap_or_default().trim_start();
        let (start, end) = range.split_once('-')?;
        let code = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        // Some linkers begin a small file's code in the page that has its header, and map that twice.
        let is_first = |head: (&str, u64)| head.0 != path || !permissions.contains('x');
        if offset.bytes().all(|digit| digit == b'0')
            && !path.is_empty()
            && head.is_none_or(is_first)
        {
            head = Some((path, code.start));
        }
        let file = head.filter(|head| head.0 == path).map(|(path, start)| (path.into(), start));
        permissions.contains('x').then_some(Mapping { code, file })
    });
    executable.collect()
}

impl Module {
    pub(crate) fn of(mapping: &Mapping, memory: &File) -> Option<Self> {
        let &(ref path, start) = mapping.file.as_ref()?;
        let first_page = read(memory, start, 4096);
        let header = FileHeader64::<Little>::parse(&*first_page).ok()?;
        let segments = header.program_headers(Little, &*first_page).ok()?;
        let of_kind = |kind| segments.iter().filter(move |it| it.p_type(Little) == kind);
        let first = of_kind(elf::PT_LOAD).next()?;
        let bias = start.wrapping_sub(first.p_vaddr(Little).wrapping_sub(first.p_offset(Little)));
        let address =
            |segment: &elf::ProgramHeader64<Little>| bias.wrapping_add(segment.p_vaddr(Little));
        let build_id = of_kind(elf::PT_NOTE).find_map(|segment| {
            let size = segment.p_filesz(Little).min(MAX_NOTES_SIZE);
            let notes = read(memory, address(segment), size as usize);
            let notes =
                NoteIterator::<FileHeader64<Little>>::new(Little, segment.p_align(Little), &notes);
            let mut notes = notes.ok()?.map_while(Result::ok);
            let id = notes.find(|it| {
                (it.name(), it.n_type(Little)) == (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID)
            });
            Some(id?.desc().to_vec())
        });
        Some(Self {
            path: path.trim_end_matches(" (deleted)").into(),
            build_id: build_id.unwrap_or_default(),
            bias,
            code: mapping.code.clone(),
            eh_frame_hdr: of_kind(elf::PT_GNU_EH_FRAME).next().map(address),
        })
    }
}
