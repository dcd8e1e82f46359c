//! Gives each name of a kernel, a region or the like an id, and defines it once.

use crate::process::{Process, lock};
use rankscope_format::definition::Definition;
use rankscope_format::event::NameId;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// Every checkpoint holds all names, and a program can make up new ones without end.
const MOST_NAMES: usize = 1 << 16;
const MOST_BYTES: usize = 16 << 20;
const LONGEST: usize = 16 << 10;
const THE_REST: &[u8] = b"(other names)";

#[derive(Default)]
pub struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    ids: FxHashMap<Box<[u8]>, NameId>,
    bytes: usize,
}

impl Names {
    pub fn id(&self, process: &Process, name: &[u8]) -> NameId {
        let name = &name[..name.len().min(LONGEST)];
        let mut table = lock(&self.0);
        if let Some(&id) = table.ids.get(name) {
            return id;
        }
        let is_full = table.ids.len() >= MOST_NAMES || table.bytes >= MOST_BYTES;
        let name = if is_full { THE_REST } else { name };
        table.ids.get(name).copied().unwrap_or_else(|| {
            if is_full {
                process.note(format!(
                    "it named more kernels and regions than rankscope keeps apart ({MOST_NAMES} names, \
                     or 16 MiB), so the later ones are merged"
                ));
            }
            let id = NameId(table.ids.len() as u32 + 1);
            table.ids.insert(name.into(), id);
            table.bytes += name.len();
            // Under the lock, so that no other thread can use the id before it is defined.
            process.define(&Definition::Name(id, String::from_utf8_lossy(name).into()));
            id
        })
    }
}
