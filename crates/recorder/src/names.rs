//! Gives each name of a kernel, a region or the like an id, and defines it once.

use crate::process::{Process, lock};
use crate::slow_path;
use rankscope_format::definition::Definition;
use rankscope_format::event::NameId;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::Mutex;

/// Every checkpoint holds all names, and a program can make up new ones without end.
const MOST_NAMES: usize = 1 << 16;
const MOST_BYTES: usize = 16 << 20;
const MOST_FILES: usize = 1 << 10;
pub const LONGEST: usize = 16 << 10;

/// Each has a budget of its own, so that regions such as `step 7` leave the kernels their names.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Region,
    File,
    Other,
}

#[derive(Default)]
pub struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    ids: FxHashMap<&'static [u8], NameId>,
    /// By id, from 1. Each is terminated, and is never freed, since tools keep pointers to them.
    texts: Vec<&'static [u8]>,
    /// The names and the bytes of each kind.
    spent: [(usize, usize); 3],
}

pub fn is_spent(names: usize, bytes: usize) -> bool {
    names >= MOST_NAMES || bytes >= MOST_BYTES
}

impl Kind {
    /// Stands for all that are beyond the budget.
    pub fn overflow_name(self) -> &'static CStr {
        match self {
            Self::Region => c"(other regions)",
            Self::File => c"(other files)",
            Self::Other => c"(other names)",
        }
    }
}

/// A thread's latest names, by where the program had them. It spares regions the lock.
pub struct RecentNames([(&'static [u8], NameId); 64]);

impl Default for RecentNames {
    fn default() -> Self {
        Self([(&[], NameId::default()); 64])
    }
}

impl RecentNames {
    #[inline(always)]
    pub fn id(&mut self, process: &Process, name: &[u8]) -> NameId {
        let address = name.as_ptr() as usize;
        let known = &mut self.0[(address ^ address >> 6 ^ name.len()) % 64];
        if known.0 != name || known.1 == NameId::default() {
            let id = process.names.id(process, Kind::Region, name);
            *known = (process.names.text(id).to_bytes(), id);
        }
        known.1
    }
}

impl Names {
    pub fn text(&self, id: NameId) -> &'static CStr {
        let text = lock(&self.0).texts.get((id.0 as usize).wrapping_sub(1)).copied();
        text.and_then(|text| CStr::from_bytes_until_nul(text).ok()).unwrap_or_default()
    }

    pub fn id(&self, process: &Process, kind: Kind, name: &[u8]) -> NameId {
        // Opening the log may load libraries, which must not happen under the names' lock.
        process.log();
        let name = &name[..name.len().min(LONGEST)];
        let known = lock(&self.0).ids.get(name).copied();
        known.unwrap_or_else(|| slow_path(|| self.define(process, kind, name)))
    }

    fn define(&self, process: &Process, kind: Kind, name: &[u8]) -> NameId {
        let mut table = lock(&self.0);
        let (names, bytes) = table.spent[kind as usize];
        let is_full = is_spent(names, bytes) || (kind == Kind::File && names >= MOST_FILES);
        let name = if is_full { kind.overflow_name().to_bytes() } else { name };
        table.ids.get(name).copied().unwrap_or_else(|| {
            if kind != Kind::File && name == kind.overflow_name().to_bytes() {
                let what = if kind == Kind::Region { "regions and marks" } else { "kernels" };
                process.note(format!(
                    "it named more {what} than rankscope keeps apart ({MOST_NAMES} names, or 16 MiB), \
                     so the later ones are merged"
                ));
            }
            let id = NameId(table.ids.len() as u32 + 1);
            let text = [name, b"\0"].concat().leak();
            table.ids.insert(&text[..name.len()], id);
            table.texts.push(text);
            table.spent[kind as usize] = (names + 1, bytes + name.len());
            // Under the lock, so that no other thread can use the id before it is defined.
            process.define(&Definition::Name(id, String::from_utf8_lossy(name).into()));
            id
        })
    }
}
