//! A folder that stands for a recording in object storage. Its files are sparse, and fill as they are read.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use rankscope_format::layout;
use rankscope_trace::{Remote, Symbols, UploadedState};

use crate::bucket::{Bucket, Error, Url};
use crate::catalogue::{Catalogue, Kind};
use crate::index::CHUNK_BYTES;

/// What opening a recording reads of each log and ring, and what a stuck rank's snapshot does. It is
/// fetched for all of them at once.
const HEAD_BYTES: u64 = 4 << 10;
const TAIL_BYTES: u64 = 64 << 10;
const SMALLEST_FETCH: u64 = 32 << 10;
/// Whoever watches a job reads all that it records, and would fill the disk.
const LONGEST_KEPT: Duration = Duration::from_secs(60);
/// An uploader deletes bundles whose bytes it has put elsewhere.
const MOST_SEARCHES: usize = 4;

#[derive(Debug)]
pub struct Mirror {
    bucket: Bucket,
    dir: PathBuf,
    url: Url,
    /// A reader takes bytes that it cannot get for damage, and would answer from the rest.
    give_up: fn(&Url, Error) -> !,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    catalogue: Catalogue,
    files: HashMap<String, Mirrored>,
    emptied: Option<Instant>,
}

#[derive(Debug, Default)]
struct Mirrored {
    length: u64,
    fetched: RangeSet<u64>,
}

impl Mirror {
    /// `dir` must be empty. `give_up` is called if the store fails in the middle of a reading.
    pub fn new(
        bucket: Bucket,
        url: Url,
        dir: &Path,
        give_up: fn(&Url, Error) -> !,
    ) -> io::Result<Self> {
        layout::create(dir)?;
        Ok(Self { bucket, dir: dir.into(), url, give_up, state: Mutex::default() })
    }

    /// Brings the folder up to date. Nothing may be reading it.
    pub fn refresh(&self) -> Result<(), Error> {
        self.update_catalogue()?;
        self.resize_files()?;
        let (mut lengths, mut new_symbols) = (Vec::new(), Vec::new());
        for (name, file) in &self.state().files {
            lengths.push((name.clone(), file.length));
            if Kind::of(name) == Some(Kind::Symbols) && file.fetched.is_empty() {
                new_symbols.push(self.path_of(name));
            }
        }
        self.fetch_all(&ranges_to_prefetch(&lengths))?;
        if new_symbols.is_empty() {
            return Ok(());
        }
        let mut symbols = Symbols::resolve(&self.dir, []);
        for path in new_symbols {
            symbols.add(&fs::read(path)?);
        }
        Ok(symbols.save(&self.dir)?)
    }

    pub fn bucket(&self) -> &Bucket {
        &self.bucket
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with it")
    }

    fn path_of(&self, name: &str) -> PathBuf {
        // That name is for the symbols of all hosts.
        self.dir.join(if name == layout::SYMBOLS { "copied.symbols" } else { name })
    }

    fn update_catalogue(&self) -> Result<(), Error> {
        let mut state = self.state();
        let mut update = || state.catalogue.update(&self.bucket);
        let mut outcomes = (1..MOST_SEARCHES).map(|_| update());
        outcomes.find(|it| !matches!(it, Err(Error::NotFound(_)))).unwrap_or_else(update)
    }

    fn resize_files(&self) -> io::Result<()> {
        let State { catalogue, files, emptied } = &mut *self.state();
        let is_due = emptied.take_if(|it| it.elapsed() > LONGEST_KEPT).is_some();
        emptied.get_or_insert_with(Instant::now);
        for (name, _) in files.extract_if(|name, _| is_due || !catalogue.files.contains_key(name)) {
            fs::remove_file(self.path_of(&name))?;
        }
        for (name, &(length, _)) in &catalogue.files {
            let file = files.entry(name.clone()).or_default();
            if length > file.length {
                layout::private_file().create(true).open(self.path_of(name))?.set_len(length)?;
                file.length = length;
            }
        }
        Ok(())
    }

    /// It passes over files that have been trimmed.
    fn fetch_all(&self, wanted: &[(&str, Range<u64>)]) -> Result<(), Error> {
        for _ in 1..MOST_SEARCHES {
            match self.try_to_fetch(wanted) {
                Err(Error::NotFound(_)) => self.update_catalogue()?,
                outcome => return outcome,
            }
        }
        self.try_to_fetch(wanted)
    }

    fn try_to_fetch(&self, wanted: &[(&str, Range<u64>)]) -> Result<(), Error> {
        let mut by_object = BTreeMap::<String, Vec<_>>::new();
        let state = self.state();
        for (name, range) in wanted {
            let Some(file) = state.files.get(*name) else { continue };
            let range = range.start.min(file.length)..range.end.min(file.length);
            let gaps = file.fetched.gaps(&range);
            for it in gaps.filter_map(|gap| state.catalogue.locate(name, &gap)).flatten() {
                by_object.entry(it.key).or_default().push((it.in_object, (*name, it.in_file)));
            }
        }
        drop(state);
        self.bucket.get(by_object, |(name, offset), bytes| {
            layout::private_file().open(self.path_of(name))?.write_all_at(bytes, offset)?;
            if let Some(file) = self.state().files.get_mut(name).filter(|_| !bytes.is_empty()) {
                file.fetched.insert(offset..offset + bytes.len() as u64);
            }
            Ok(())
        })
    }

    /// What to fetch for a reading of `range`: the more, the further the reader has come in one go.
    fn with_read_ahead(&self, name: &str, range: &Range<u64>) -> Option<Range<u64>> {
        let state = self.state();
        let file = state.files.get(name)?;
        let start = file.fetched.gaps(&(range.start..range.end.min(file.length))).next()?.start;
        let behind = start.checked_sub(1).and_then(|before| file.fetched.get(&before));
        let ahead = behind.map_or(0, |run| run.end - run.start).clamp(SMALLEST_FETCH, CHUNK_BYTES);
        Some(start..range.end.max(start + ahead))
    }
}

/// The two ends of each log, each ring's header, and all of the small files.
fn ranges_to_prefetch(lengths: &[(String, u64)]) -> Vec<(&str, Range<u64>)> {
    let (mut logs, mut ranges) = (BTreeMap::<&str, Vec<_>>::new(), Vec::new());
    for &(ref name, length) in lengths {
        let name = name.as_str();
        match Kind::of(name) {
            Some(Kind::Segment { stem, number }) => {
                logs.entry(stem).or_default().push((number, name, length))
            }
            Some(Kind::Ring) => ranges.push((name, 0..HEAD_BYTES)),
            _ => ranges.push((name, 0..length)),
        }
    }
    for segments in logs.values() {
        let (first, last) = (segments.iter().min(), segments.iter().max());
        ranges.extend(first.map(|&(_, name, _)| (name, 0..HEAD_BYTES)));
        ranges.extend(last.map(|&(_, name, end)| (name, end.saturating_sub(TAIL_BYTES)..end)));
    }
    ranges
}

impl Remote for Mirror {
    fn fetch(&self, name: &str, range: Range<u64>) -> io::Result<()> {
        let Some(wanted) = self.with_read_ahead(name, &range) else { return Ok(()) };
        if let Err(error) = self.fetch_all(&[(name, wanted)]) {
            (self.give_up)(&self.url, error);
        }
        // It has been trimmed, as a live job's segment in a folder may be.
        self.with_read_ahead(name, &range).map_or(Ok(()), |_| Err(ErrorKind::NotFound.into()))
    }

    fn uploaded_state(&self, stem: &str) -> UploadedState {
        self.state().catalogue.uploaded_state(stem)
    }
}
