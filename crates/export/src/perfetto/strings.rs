//! Strings that a trace spells out once, and names by number from then on.

use super::proto::{interned_data, interned_string, packet};
use super::wire::Wire;
use rankscope_format::table;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Strings {
    pub categories: Table,
    pub event_names: Table,
    pub argument_names: Table,
    pub labels: Table,
}

#[derive(Default)]
pub struct Table {
    ids: FxHashMap<Box<str>, u64>,
    constants: table::Table<Place, u64>,
    unwritten: Vec<(u64, String)>,
}

/// A constant's address and length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place(usize, usize);

impl table::Key for Place {
    fn hint(&self) -> u8 {
        self.0 as u8
    }
}

impl Table {
    #[inline(always)]
    pub fn id_of_constant(&mut self, text: &'static str) -> u64 {
        let place = Place(text.as_ptr().addr(), text.len());
        self.constants.get(place).copied().unwrap_or_else(|| self.add_constant(place, text))
    }

    #[cold]
    fn add_constant(&mut self, place: Place, text: &str) -> u64 {
        let id = self.id(text);
        *self.constants.find(place, || id).1
    }

    pub fn id(&mut self, text: &str) -> u64 {
        self.ids.get(text).copied().unwrap_or_else(|| {
            let iid = self.ids.len() as u64 + 1;
            self.ids.insert(text.into(), iid);
            self.unwritten.push((iid, text.into()));
            iid
        })
    }

    fn write_new(&mut self, wire: &mut Wire, field: u32) {
        for (iid, text) in self.unwritten.drain(..) {
            wire.message(field, |wire| {
                wire.number(interned_string::IID, iid);
                if !text.is_empty() {
                    wire.text(interned_string::STR, &text);
                }
            });
        }
    }
}

impl Strings {
    /// They must go in the packet that first uses them.
    pub fn write_new(&mut self, wire: &mut Wire) {
        let tables = [
            (interned_data::EVENT_CATEGORIES, &mut self.categories),
            (interned_data::EVENT_NAMES, &mut self.event_names),
            (interned_data::DEBUG_ANNOTATION_NAMES, &mut self.argument_names),
            (interned_data::DEBUG_ANNOTATION_STRING_VALUES, &mut self.labels),
        ];
        if tables.iter().any(|(_, table)| !table.unwritten.is_empty()) {
            wire.message(packet::INTERNED_DATA, |wire| {
                tables.into_iter().for_each(|(field, table)| table.write_new(wire, field));
            });
        }
    }
}
