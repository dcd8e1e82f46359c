//! What a store holds of a recording: each uploader's newest index, and files that were copied there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use rankscope_format::layout;
use rankscope_trace::UploadedState;

use crate::bucket::{Bucket, Error, Listed};
use crate::index::{BUNDLES, BundleId, Extent, Index, Place, SYMBOLS_SUFFIX, length_of};
use crate::upload::INTERVAL;

/// An index of this age no longer shows that its processes live.
const OVERDUE: Duration = INTERVAL.saturating_mul(3);
/// In place of an uploader's name, for the files that were copied.
const COPIED: &str = "";

#[derive(Debug, Default)]
pub struct Catalogue {
    /// By uploader, with the key of the bundle that it came from.
    indexes: BTreeMap<String, (String, Index)>,
    /// Each file's length and uploader.
    pub files: BTreeMap<String, (u64, String)>,
    beating: HashMap<String, UploadedState>,
}

impl Catalogue {
    /// Fetches only the indexes that are new.
    pub fn update(&mut self, bucket: &Bucket) -> Result<(), Error> {
        let (bundles, copied) = (bucket.list(Some(BUNDLES))?, bucket.list(None)?);
        let mut newest = BTreeMap::<&str, (BundleId, &Listed)>::new();
        for object in &bundles {
            if let Some((uploader, id)) = BundleId::parse(&object.key)
                && object.bytes > id.data_bytes
                && newest.get(uploader).is_none_or(|(other, _)| *other < id)
            {
                newest.insert(uploader, (id, object));
            }
        }
        if newest.is_empty() && !copied.iter().any(|it| layout::is_recorded_file(&it.key)) {
            return Err(Error::Empty);
        }
        self.indexes
            .retain(|name, (key, _)| newest.get(&name[..]).is_some_and(|it| it.1.key == *key));
        let unread = newest.iter().filter(|(name, _)| !self.indexes.contains_key(**name));
        let wanted = Vec::from_iter(unread.map(|(&name, &(id, object))| {
            (object.key.clone(), vec![(id.data_bytes..object.bytes, (name, &object.key))])
        }));
        bucket.get(wanted, |(name, key), bytes| {
            let index = Index::decode(bytes).ok_or_else(|| Error::BadIndex(key.clone()))?;
            self.indexes.insert(name.into(), (key.clone(), index));
            Ok(())
        })?;
        let copied = copied.into_iter().filter(|object| object.bytes > 0);
        let files = copied.map(|it| (it.key, [(0..it.bytes, Place::Copy)].into())).collect();
        self.indexes.insert(COPIED.into(), (String::new(), Index { files, ..Index::default() }));

        (self.files, self.beating) = Default::default();
        let age_of = |uploader: &str, index: &Index| {
            let age = newest.get(uploader).map_or(Duration::ZERO, |it| it.1.age);
            age.saturating_add(Duration::from_millis(index.delay_ms))
        };
        let successors = furthest_uploaders(&self.indexes, age_of);
        for (uploader, (_, index)) in &self.indexes {
            let speaks_for = |stem: &str| {
                uploader == COPIED || successors.get(stem).is_none_or(|it| it == uploader)
            };
            let is_wanted = |name: &str| match Kind::of(name) {
                Some(Kind::Segment { stem, .. }) => speaks_for(stem),
                kind => kind.is_some(),
            };
            for (name, places) in index.files.iter().filter(|(name, _)| is_wanted(name)) {
                let file = (length_of(places), uploader.clone());
                if self.files.get(name).is_none_or(|other| other.0 < file.0) {
                    self.files.insert(name.clone(), file);
                }
            }
            let age = age_of(uploader, index);
            let state =
                if age > OVERDUE { UploadedState::Overdue(age) } else { UploadedState::Alive };
            self.beating.extend(
                index
                    .beating
                    .iter()
                    .filter(|stem| speaks_for(stem))
                    .map(|stem| (stem.clone(), state)),
            );
        }
        Ok(())
    }

    pub fn uploaded_state(&self, stem: &str) -> UploadedState {
        self.beating.get(stem).copied().unwrap_or(UploadedState::NoHeartbeat)
    }

    /// None if the file is no longer there.
    pub fn locate(&self, name: &str, wanted: &Range<u64>) -> Option<Vec<Extent>> {
        let (_, uploader) = self.files.get(name)?;
        let places = self.indexes.get(uploader)?.1.files.get(name)?;
        let extents = places.overlapping(wanted).flat_map(|(range, place)| {
            place.extents(uploader, name, range.start.max(wanted.start)..range.end.min(wanted.end))
        });
        Some(extents.collect())
    }
}

/// For each process, the uploader that has got furthest with its log. One that has died leaves its index behind.
fn furthest_uploaders(
    indexes: &BTreeMap<String, (String, Index)>,
    age_of: impl Fn(&str, &Index) -> Duration,
) -> HashMap<&str, &str> {
    let mut furthest = HashMap::new();
    for (uploader, (_, index)) in indexes.iter().filter(|(name, _)| *name != COPIED) {
        for (name, places) in &index.files {
            let Some((stem, number)) = layout::parse_segment_name(name) else { continue };
            let reach =
                (number, length_of(places), Reverse(age_of(uploader, index)), &uploader[..]);
            let known = furthest.entry(stem).or_insert(reach);
            *known = reach.max(*known);
        }
    }
    furthest.into_iter().map(|(stem, (.., uploader))| (stem, uploader)).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    Segment { stem: &'a str, number: u32 },
    Ring,
    Signals,
    Symbols,
}

impl<'a> Kind<'a> {
    /// None for a name that is no recording's, such as one that leads out of a folder.
    pub fn of(name: &'a str) -> Option<Self> {
        match layout::parse_segment_name(name) {
            _ if name.contains(['/', '\0']) => None,
            Some((stem, number)) => Some(Self::Segment { stem, number }),
            None if layout::parse_ring_name(name).is_some() => Some(Self::Ring),
            None if layout::is_signals_name(name) => Some(Self::Signals),
            None => {
                (name.ends_with(SYMBOLS_SUFFIX) || name == layout::SYMBOLS).then_some(Self::Symbols)
            }
        }
    }
}
