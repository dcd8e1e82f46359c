//! Brings the store up to date with one host's files, turn by turn.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use rankscope_format::capture::Request;
use rankscope_format::layout;

use crate::bucket::{Bucket, Error};
use crate::host_files::{HostFile, Listing};
use crate::index::{BundleId, CHUNK_BYTES, Index, Place, SYMBOLS_SUFFIX, chunk_key, chunks_of};

/// Between turns.
pub const INTERVAL: Duration = Duration::from_secs(5);
/// This many bundles of a level become one of the next. So a reader finds a log's end in a few
/// objects, and yet a byte is sent only a few times.
const MERGED_AT_ONCE: usize = 8;
const LARGEST_BUNDLE: u64 = 8 << 20;
/// The end of a complete file stays in bundles if it is smaller than this.
const SMALLEST_CHUNK: u64 = 1 << 20;
/// A reader may have just read the index that still named an object.
const DELETION_DELAY: Duration = Duration::from_secs(20);

pub struct Upload {
    bucket: Bucket,
    name: String,
    /// What the store holds. Readers learn of it when a turn succeeds.
    index: Index,
    has_unpublished: bool,
    levels: BTreeMap<BundleId, u32>,
    /// The bundle with the index that readers see.
    published: Option<BundleId>,
    bundles_begun: u64,
    /// When the recording's folder was made, and the files that went with an earlier one.
    folder_made: Option<SystemTime>,
    orphans: HashSet<String>,
    /// All that may be in the store, and since when no index has needed it.
    objects: BTreeMap<String, Option<Instant>>,
}

impl Upload {
    /// `name` is that of no other uploader.
    pub fn new(bucket: Bucket, name: &str) -> Self {
        Self {
            bucket,
            name: name.into(),
            index: Index::default(),
            has_unpublished: true,
            levels: BTreeMap::new(),
            published: None,
            bundles_begun: 0,
            folder_made: None,
            orphans: HashSet::new(),
            objects: BTreeMap::new(),
        }
    }

    /// After a failure, readers see the turn before, and the next goes on from what got through.
    pub fn send(&mut self, listing: &Listing) -> Result<(), Error> {
        self.forget_deleted(listing);
        // Each index of a live process is a sign of life.
        self.has_unpublished |= !listing.beating.is_empty()
            || !self.index.beating.is_empty()
            || self.missing_bytes(listing) > 0;
        if !self.has_unpublished {
            return Ok(());
        }
        self.send_chunks(listing)?;
        self.send_bundles(listing)?;
        self.has_unpublished = false;
        self.note_unneeded();
        Ok(())
    }

    /// The last request for a capture that was put in the store, however old.
    pub fn capture_request(&self) -> Option<Request> {
        self.bucket.request()
    }

    /// How much of the files the store lacks.
    pub fn missing_bytes(&self, listing: &Listing) -> u64 {
        self.gaps(listing).iter().map(|(_, _, gap)| gap.end - gap.start).sum()
    }

    /// Deletes the objects that have been replaced or trimmed a while ago, or with `at_once`, all of them.
    pub fn delete_unneeded(&mut self, at_once: bool) -> Result<(), Error> {
        let is_due = |since: &Option<Instant>| {
            since.is_some_and(|it| at_once || it.elapsed() > DELETION_DELAY)
        };
        let due = Vec::from_iter(self.objects.extract_if(.., |_, since| is_due(since)));
        let deleted = self.bucket.delete(&Vec::from_iter(due.iter().map(|(key, _)| key.clone())));
        // Where deleting is not allowed, the list would grow for ever.
        if matches!(deleted, Err(Error::Failed(_))) {
            self.objects.extend(due);
        }
        deleted
    }

    fn gaps<'a>(&self, listing: &'a Listing) -> Vec<(&'a str, &'a HostFile, Range<u64>)> {
        let mut gaps = Vec::new();
        for (name, file) in &listing.files {
            let whole = 0..file.length;
            match self.index.files.get(name) {
                Some(places) => gaps.extend(places.gaps(&whole).map(|gap| (&name[..], file, gap))),
                None => gaps.push((name, file, whole)),
            }
        }
        gaps
    }

    /// Follows the recorder's trimming. Whatever else has vanished, as with `rm -r`, stays in the store.
    fn forget_deleted(&mut self, listing: &Listing) {
        let is_gone = |name: &&String| !listing.dir.join(name).exists();
        // The recorder makes a deleted folder again, and goes on with its next segment.
        let made = listing.dir.join(layout::MARKER).metadata().and_then(|it| it.modified()).ok();
        if mem::replace(&mut self.folder_made, made) != made {
            self.orphans.extend(self.index.files.keys().filter(is_gone).cloned());
        }
        let mut newest = BTreeMap::new();
        for (stem, number) in listing.files.keys().filter_map(|it| layout::parse_segment_name(it)) {
            newest.entry(stem).and_modify(|it| *it = number.max(*it)).or_insert(number);
        }
        self.index.files.retain(|name, _| match layout::parse_segment_name(name) {
            Some((stem, number)) => {
                newest.get(stem).is_none_or(|&newest| newest <= number)
                    || self.orphans.contains(name)
                    || !is_gone(&name)
            }
            None => !name.ends_with(SYMBOLS_SUFFIX) || listing.files.contains_key(name),
        });
    }

    /// None if the file has been trimmed since it was listed.
    fn read(file: &HostFile, range: Range<u64>) -> Result<Option<Vec<u8>>, Error> {
        match file.read(range) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // If it has been trimmed, `forget_deleted` sees to the part that was sent.
                Ok(None)
            }
            read => Ok(Some(read?)),
        }
    }

    fn put(&mut self, key: String, bytes: Vec<u8>) -> Result<(), Error> {
        // A request that fails may have arrived all the same.
        self.objects.insert(key.clone(), None);
        self.bucket.put(&key, bytes)
    }

    fn send_chunks(&mut self, listing: &Listing) -> Result<(), Error> {
        for (name, file) in &listing.files {
            let rest = file.length % CHUNK_BYTES;
            let end =
                file.length - if file.is_complete && rest >= SMALLEST_CHUNK { 0 } else { rest };
            for chunk in chunks_of(0..end) {
                let last_byte = self.index.files.get(name).and_then(|it| it.get(&(chunk.end - 1)));
                if last_byte == Some(&Place::Chunks) {
                    continue;
                }
                let Some(bytes) = Self::read(file, chunk.clone())? else { break };
                self.put(chunk_key(name, chunk.start), bytes)?;
                self.index.files.entry(name.clone()).or_default().insert(chunk, Place::Chunks);
            }
        }
        Ok(())
    }

    fn send_bundles(&mut self, listing: &Listing) -> Result<(), Error> {
        let level = self.give_up_bundles(listing);
        let (mut data, mut parts) = (Vec::new(), Vec::new());
        for (name, file, gap) in self.gaps(listing) {
            let Some(bytes) = Self::read(file, gap.clone())? else { continue };
            if !data.is_empty() && (data.len() + bytes.len()) as u64 > LARGEST_BUNDLE {
                self.send_bundle(mem::take(&mut data), mem::take(&mut parts), level, None)?;
            }
            parts.push((name, gap, data.len() as i64));
            data.extend(bytes);
        }
        self.send_bundle(data, parts, level, Some(listing))
    }

    /// Each part is a range of a file, and where that is in `data`. With a listing, the index is added.
    fn send_bundle(
        &mut self,
        mut data: Vec<u8>,
        parts: Vec<(&str, Range<u64>, i64)>,
        level: u32,
        listing: Option<&Listing>,
    ) -> Result<(), Error> {
        self.bundles_begun += 1;
        let id = BundleId { number: self.bundles_begun, data_bytes: data.len() as u64 };
        for (name, range, offset) in parts {
            let place = Place::Bundle { id, shift: offset - range.start as i64 };
            self.index.files.entry(name.into()).or_default().insert(range, place);
        }
        if let Some(listing) = listing {
            // Segments that were trimmed during this turn would leave holes.
            self.forget_deleted(listing);
            self.index.beating = listing.beating.clone();
            self.index.delay_ms = listing.taken.elapsed().as_millis() as u64;
            data = self.index.append_to(data);
        }
        self.put(id.key(&self.name), data).inspect_err(|_| self.forget_bundle(id))?;
        self.levels.insert(id, level);
        self.published = listing.map(|_| id).or(self.published);
        Ok(())
    }

    fn forget_bundle(&mut self, bundle: BundleId) {
        self.levels.remove(&bundle);
        for places in self.index.files.values_mut() {
            let is_elsewhere =
                |place: &Place| !matches!(*place, Place::Bundle { id, .. } if id == bundle);
            *places =
                mem::take(places).into_iter().filter(|(_, place)| is_elsewhere(place)).collect();
        }
    }

    /// Chooses bundles whose bytes are to be sent again with the new ones, and returns the level of the result.
    fn give_up_bundles(&mut self, listing: &Listing) -> u32 {
        let (mut used, mut irreplaceable) = (BTreeMap::<BundleId, u64>::new(), HashSet::new());
        for (name, places) in &self.index.files {
            for (range, place) in places.iter() {
                if let Place::Bundle { id, .. } = *place {
                    *used.entry(id).or_default() += range.end - range.start;
                    irreplaceable.extend((!listing.files.contains_key(name)).then_some(id.number));
                }
            }
        }
        self.levels.retain(|id, _| used.contains_key(id));
        used.retain(|id, _| !irreplaceable.contains(&id.number));

        // Or a quiet rank's few bytes would keep all that a busy one has trimmed.
        let mut given_up =
            Vec::from_iter(used.extract_if(.., |id, used| *used * 2 < id.data_bytes));
        let mut kept = Vec::from_iter(used);
        let mut level = 0;
        while let Some(first) = kept.len().checked_sub(MERGED_AT_ONCE - 1)
            && kept[first..].iter().all(|(id, _)| self.levels[id] <= level)
            && kept[first..].iter().chain(&given_up).map(|(_, used)| used).sum::<u64>()
                < LARGEST_BUNDLE
        {
            given_up.extend(kept.drain(first..));
            level += 1;
        }
        given_up.into_iter().for_each(|(id, _)| self.forget_bundle(id));
        level
    }

    fn note_unneeded(&mut self) {
        let mut needed = HashSet::<String>::from_iter(self.published.map(|id| id.key(&self.name)));
        for (name, places) in &self.index.files {
            let extents =
                places.iter().flat_map(|(range, it)| it.extents(&self.name, name, range.clone()));
            needed.extend(extents.map(|extent| extent.key));
        }
        for (_, since) in self.objects.iter_mut().filter(|(key, _)| !needed.contains(*key)) {
            since.get_or_insert_with(Instant::now);
        }
    }
}
