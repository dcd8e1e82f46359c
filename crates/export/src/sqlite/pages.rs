//! A table's B-tree, built from the leaves up. See <https://sqlite.org/fileformat2.html>.

use super::Room;
use super::record::{Record, push_varint};
use crate::tables::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub const PAGE: usize = 16 << 10;
/// A child takes a pointer to its cell, its page's number and a key.
pub const MOST_CHILDREN: usize = (PAGE - Page::INTERIOR.1) / (2 + 4 + 8);
/// SQLite takes its locks on these bytes, and stores nothing there.
const LOCK_PAGE: u32 = (1 << 30) / PAGE as u32 + 1;
const PAGES_A_REQUEST: u32 = 64;
const OFFSET_OF_PAGE_COUNT: u64 = 28;
/// The most and the least of a long record that stay in its leaf.
const MOST_LOCAL: usize = PAGE - 35;
const LEAST_LOCAL: usize = (PAGE - 12) * 32 / 255 - 23;
const IN_OVERFLOW_PAGE: usize = PAGE - 4;

/// The file, to which any thread may add a page.
pub struct Pages<'a> {
    file: File,
    room: Room<'a>,
    count: AtomicU32,
}

/// A run of one table's rows.
pub struct Leaves {
    written: Vec<Child>,
    page: Page,
    last_row: u64,
    record: Record,
    cell: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Child {
    number: u32,
    last_row: u64,
}

/// Pointers grow from its header, and cells from its end.
struct Page {
    bytes: Vec<u8>,
    header: usize,
    cells: usize,
    first_cell: usize,
}

impl<'a> Pages<'a> {
    pub fn after(path: &Path, room: Room<'a>) -> io::Result<Self> {
        let file = File::options().write(true).open(path)?;
        Ok(Self { count: ((file.metadata()?.len() / PAGE as u64) as u32).into(), file, room })
    }

    /// Joins the runs, which are in order, into the tree under `root`.
    pub fn write_tree(&self, root: u32, runs: impl Iterator<Item = Leaves>) -> io::Result<()> {
        let runs = Vec::from_iter(runs.filter(|run| run.page.cells > 0));
        match &runs[..] {
            [] => return Ok(()),
            [only] if only.written.is_empty() => return self.write(root, &only.page.bytes),
            _ => {}
        }
        let mut level = Vec::new();
        for run in runs {
            level.extend(run.written);
            level.push(Child { number: self.append(&run.page.bytes)?, last_row: run.last_row });
        }
        while level.len() > MOST_CHILDREN {
            // Evenly, since no page may have just one child.
            let (children, parents) = (level.len(), level.len().div_ceil(MOST_CHILDREN));
            let parent = |at: usize| {
                let own = &level[at * children / parents..(at + 1) * children / parents];
                Ok(Child { number: self.append(&Page::above(own).bytes)?, ..own[own.len() - 1] })
            };
            level = (0..parents).map(parent).collect::<io::Result<_>>()?;
        }
        self.write(root, &Page::above(&level).bytes)
    }

    pub fn finish(&self) -> io::Result<()> {
        self.file.write_all_at(&self.count.load(Relaxed).to_be_bytes(), OFFSET_OF_PAGE_COUNT)
    }

    fn append(&self, page: &[u8]) -> io::Result<u32> {
        let number = self.count.fetch_add(1, Relaxed) + 1;
        if number.is_multiple_of(PAGES_A_REQUEST) {
            (self.room)(u64::from(number + PAGES_A_REQUEST) * PAGE as u64)?;
        }
        match number {
            LOCK_PAGE => self.append(page),
            _ => self.write(number, page).map(|()| number),
        }
    }

    fn write(&self, number: u32, page: &[u8]) -> io::Result<()> {
        self.file.write_all_at(page, u64::from(number - 1) * PAGE as u64)
    }

    /// Returns the first page of a chain that holds the bytes.
    fn overflow(&self, bytes: &[u8]) -> io::Result<u32> {
        bytes.chunks(IN_OVERFLOW_PAGE).rev().try_fold(0, |next: u32, piece| {
            let mut page = [&next.to_be_bytes(), piece].concat();
            page.resize(PAGE, 0);
            self.append(&page)
        })
    }
}

impl Leaves {
    pub fn new(rows_before: u64) -> Self {
        let (page, record) = (Page::new(Page::LEAF), Record::default());
        Self { written: Vec::new(), page, last_row: rows_before, record, cell: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, pages: &Pages, row: &[Cell]) -> io::Result<()> {
        let (record, cell) = (self.record.of(row), &mut self.cell);
        cell.clear();
        push_varint(cell, record.len() as u64);
        push_varint(cell, self.last_row + 1);
        if record.len() <= MOST_LOCAL {
            cell.extend_from_slice(record);
        } else {
            let filling = LEAST_LOCAL + (record.len() - LEAST_LOCAL) % IN_OVERFLOW_PAGE;
            let (local, rest) =
                record.split_at(if filling <= MOST_LOCAL { filling } else { LEAST_LOCAL });
            cell.extend_from_slice(local);
            cell.extend_from_slice(&pages.overflow(rest)?.to_be_bytes());
        }
        if !self.page.has_room_for(cell) {
            self.written
                .push(Child { number: pages.append(&self.page.bytes)?, last_row: self.last_row });
            self.page = Page::new(Page::LEAF);
        }
        self.page.push(cell);
        self.last_row += 1;
        Ok(())
    }
}

impl Page {
    /// A page's first byte, and the length of its header.
    const LEAF: (u8, usize) = (13, 8);
    const INTERIOR: (u8, usize) = (5, 12);

    fn new((kind, header): (u8, usize)) -> Self {
        let mut bytes = vec![0; PAGE];
        bytes[0] = kind;
        Self { bytes, header, cells: 0, first_cell: PAGE }
    }

    /// The last child is in the header.
    fn above(children: &[Child]) -> Self {
        let (mut page, last) = (Self::new(Self::INTERIOR), children.len() - 1);
        for child in &children[..last] {
            let mut cell = child.number.to_be_bytes().to_vec();
            push_varint(&mut cell, child.last_row);
            page.push(&cell);
        }
        page.bytes[8..12].copy_from_slice(&children[last].number.to_be_bytes());
        page
    }

    fn has_room_for(&self, cell: &[u8]) -> bool {
        self.header + 2 * (self.cells + 1) + cell.len() <= self.first_cell
    }

    #[inline]
    fn push(&mut self, cell: &[u8]) {
        self.first_cell -= cell.len();
        self.bytes[self.first_cell..][..cell.len()].copy_from_slice(cell);
        self.set(self.header + 2 * self.cells, self.first_cell);
        self.cells += 1;
        self.set(3, self.cells);
        self.set(5, self.first_cell);
    }

    fn set(&mut self, offset: usize, value: usize) {
        self.bytes[offset..offset + 2].copy_from_slice(&(value as u16).to_be_bytes());
    }
}
