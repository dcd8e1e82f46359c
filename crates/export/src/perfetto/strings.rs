//! Strings that a trace spells out once, and names by number from then on.

use super::proto::{InternedData, InternedString};
use rustc_hash::FxHashMap;
use std::mem::take;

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
    /// By address and length.
    constants: FxHashMap<(usize, usize), u64>,
    unwritten: Vec<InternedString>,
}

impl Table {
    #[inline]
    pub fn id_of_constant(&mut self, text: &'static str) -> u64 {
        let place = (text.as_ptr().addr(), text.len());
        self.constants.get(&place).copied().unwrap_or_else(|| {
            let id = self.id(text);
            *self.constants.entry(place).or_insert(id)
        })
    }

    pub fn id(&mut self, text: &str) -> u64 {
        self.ids.get(text).copied().unwrap_or_else(|| {
            let iid = self.ids.len() as u64 + 1;
            self.ids.insert(text.into(), iid);
            self.unwritten.push(InternedString { iid, str: text.into() });
            iid
        })
    }
}

impl Strings {
    /// They must go in the packet that first uses them.
    pub fn take_unwritten(&mut self) -> Option<Box<InternedData>> {
        let tables = [&self.categories, &self.event_names, &self.argument_names, &self.labels];
        tables.iter().any(|table| !table.unwritten.is_empty()).then(|| {
            Box::new(InternedData {
                event_categories: take(&mut self.categories.unwritten),
                event_names: take(&mut self.event_names.unwritten),
                debug_annotation_names: take(&mut self.argument_names.unwritten),
                debug_annotation_string_values: take(&mut self.labels.unwritten),
            })
        })
    }
}
