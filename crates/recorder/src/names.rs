//! Gives each name of a kernel, a region or the like an id, and defines it once.

use crate::process::{Process, lock};
use rankscope_format::definition::Definition;
use rankscope_format::event::NameId;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::Mutex;

/// Every checkpoint holds all names, and a program can make up new ones without end.
const MOST_NAMES: usize = 1 << 16;
const MOST_BYTES: usize = 16 << 20;
pub const LONGEST: usize = 16 << 10;

/// Each has a budget of its own, so that regions such as `step 7` leave the kernels their names.
#[derive(Clone, Copy)]
pub enum Kind {
    Region,
    Other,
}

#[derive(Default)]
pub struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    ids: FxHashMap<Box<[u8]>, NameId>,
    /// The names and the bytes of each kind.
    spent: [(usize, usize); 2],
}

pub fn is_spent(names: usize, bytes: usize) -> bool {
    names >= MOST_NAMES || bytes >= MOST_BYTES
}

impl Kind {
    /// Stands for all that are beyond the budget.
    pub fn the_rest(self) -> &'static CStr {
        match self {
            Self::Region => c"(other regions)",
            Self::Other => c"(other names)",
        }
    }

    fn plural(self) -> &'static str {
        match self {
            Self::Region => "regions and marks",
            Self::Other => "kernels",
        }
    }
}

impl Names {
    pub fn id(&self, process: &Process, kind: Kind, name: &[u8]) -> NameId {
        let name = &name[..name.len().min(LONGEST)];
        let mut table = lock(&self.0);
        if let Some(&id) = table.ids.get(name) {
            return id;
        }
        let (names, bytes) = table.spent[kind as usize];
        let is_full = is_spent(names, bytes);
        let name = if is_full { kind.the_rest().to_bytes() } else { name };
        table.ids.get(name).copied().unwrap_or_else(|| {
            if name == kind.the_rest().to_bytes() {
                process.note(format!(
                    "it named more {} than rankscope keeps apart ({MOST_NAMES} names, or 16 MiB), \
                     so the later ones are merged",
                    kind.plural()
                ));
            }
            let id = NameId(table.ids.len() as u32 + 1);
            table.ids.insert(name.into(), id);
            table.spent[kind as usize] = (names + 1, bytes + name.len());
            // Under the lock, so that no other thread can use the id before it is defined.
            process.define(&Definition::Name(id, String::from_utf8_lossy(name).into()));
            id
        })
    }
}
