//! An append-only map for the few keys that a program uses millions of times.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::hash::Hash;

pub trait Key: Copy + Eq + Hash {
    /// Costs next to nothing, and differs between the keys of a typical loop.
    fn hint(&self) -> u8;
}

/// A key that was used lately is found by its hint and one comparison. The hash map is behind that.
#[derive(Clone, Debug)]
pub struct Table<K, V> {
    entries: Vec<(K, V)>,
    recent: [u32; 256],
    rows: FxHashMap<K, u32>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new(), recent: [0; 256], rows: FxHashMap::default() }
    }
}

impl<K: Key, V> Table<K, V> {
    pub fn entries(&self) -> &[(K, V)] {
        &self.entries
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn row(&mut self, row: u32) -> Option<&mut V> {
        self.entries.get_mut(row as usize).map(|(_, value)| value)
    }

    /// The key's row and value, which `make` supplies the first time.
    #[inline(always)]
    pub fn find(&mut self, key: K, make: impl FnOnce() -> V) -> (u32, &mut V) {
        let mut row = self.recent[usize::from(key.hint())];
        if !self.entries.get(row as usize).is_some_and(|(known, _)| *known == key) {
            row = self.look_up(key, make);
        }
        (row, &mut self.entries[row as usize].1)
    }

    #[inline(always)]
    pub fn get(&mut self, key: K) -> Option<&mut V> {
        let mut row = self.recent[usize::from(key.hint())];
        if !self.entries.get(row as usize).is_some_and(|(known, _)| *known == key) {
            row = *self.rows.get(&key)?;
        }
        self.row(row)
    }

    #[inline(never)]
    fn look_up(&mut self, key: K, make: impl FnOnce() -> V) -> u32 {
        let row = *self.rows.entry(key).or_insert_with(|| {
            self.entries.push((key, make()));
            self.entries.len() as u32 - 1
        });
        self.recent[usize::from(key.hint())] = row;
        row
    }

    pub fn take(&mut self) -> Vec<(K, V)> {
        self.rows.clear();
        std::mem::take(&mut self.entries)
    }
}

impl<K: Serialize, V: Serialize> Serialize for Table<K, V> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(to)
    }
}

impl<'a, K: Key + Deserialize<'a>, V: Deserialize<'a>> Deserialize<'a> for Table<K, V> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        Vec::deserialize(from).map(Self::from_iter)
    }
}

impl<K: Key, V> FromIterator<(K, V)> for Table<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = Vec::from_iter(entries);
        let rows = entries.iter().map(|(key, _)| *key).zip(0..).collect();
        Self { entries, rows, ..Self::default() }
    }
}

impl<K, V> IntoIterator for Table<K, V> {
    type Item = (K, V);
    type IntoIter = std::vec::IntoIter<(K, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

impl Key for (crate::event::SiteId, crate::functions::FunctionId) {
    #[inline(always)]
    fn hint(&self) -> u8 {
        self.0.0 as u8
    }
}
