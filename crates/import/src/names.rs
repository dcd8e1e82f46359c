//! One numbering of names for all files, so that any two can be joined as they are.

use rankscope_format::event::NameId;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Every checkpoint of a rank holds the names that it uses.
const MOST_NAMES: usize = 1 << 20;
const MOST_BYTES: usize = 128 << 20;
const LONGEST: usize = 64 << 10;
const BEYOND: &str = "(other names)";

#[derive(Default)]
pub struct Names(Mutex<Known>);

#[derive(Default)]
struct Known {
    ids: FxHashMap<Arc<str>, NameId>,
    list: Vec<Arc<str>>,
    bytes: usize,
}

/// One thread's way to [`Names`], which takes the lock only for what it has not seen.
pub struct Namer<'a> {
    pub shared: &'a Names,
    seen: FxHashMap<Arc<str>, NameId>,
}

impl Names {
    pub fn text(&self, id: NameId) -> Arc<str> {
        self.lock().list[id.0 as usize - 1].clone()
    }

    /// The first has the id 1.
    pub fn into_list(self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.lock().list)
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, name: &str) -> (Arc<str>, NameId) {
        let mut known = self.lock();
        let is_full = known.list.len() >= MOST_NAMES || known.bytes >= MOST_BYTES;
        let name = if is_full && !known.ids.contains_key(name) { BEYOND } else { name };
        if let Some((name, &id)) = known.ids.get_key_value(name) {
            return (name.clone(), id);
        }
        let (name, id) = (Arc::<str>::from(name), NameId(known.list.len() as u32 + 1));
        known.bytes += name.len();
        known.list.push(name.clone());
        known.ids.insert(name.clone(), id);
        (name, id)
    }
}

impl<'a> Namer<'a> {
    pub fn new(shared: &'a Names) -> Self {
        Self { shared, seen: FxHashMap::default() }
    }

    #[inline]
    pub fn id(&mut self, name: &str) -> NameId {
        let name = &name[..name.floor_char_boundary(LONGEST)];
        self.seen.get(name).copied().unwrap_or_else(|| {
            let (name, id) = self.shared.add(name);
            self.seen.insert(name, id);
            id
        })
    }
}
