//! Finds the files of a recording that one uploader is to send.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankscope_format::layout;
use rankscope_format::process::Identity;
use rankscope_trace::RankLog;

use crate::index::SYMBOLS_SUFFIX;

/// A log that has not grown for this long has no heartbeat.
const LONGEST_BETWEEN_BEATS: Duration = Duration::from_millis(2500);

/// Its bytes never change, but more may follow them.
pub struct HostFile {
    pub content: Content,
    pub length: u64,
    pub is_complete: bool,
}

pub enum Content {
    File(PathBuf),
    Bytes(Arc<[u8]>),
}

impl HostFile {
    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        match &self.content {
            Content::Bytes(all) => Ok(all[range.start as usize..range.end as usize].into()),
            Content::File(path) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                File::open(path)?.read_exact_at(&mut bytes, range.start).map(|()| bytes)
            }
        }
    }
}

/// The files at one moment.
pub struct Listing {
    pub dir: PathBuf,
    pub taken: Instant,
    /// By their names in the store.
    pub files: BTreeMap<String, HostFile>,
    pub beating: BTreeSet<String>,
    /// The segments of each process that has recorded more since the listing before, or has ended.
    pub grown: BTreeMap<String, Vec<u32>>,
}

pub struct HostFiles<'a> {
    dir: &'a Path,
    host: String,
    uploader: String,
    is_ours: &'a dyn Fn(&Identity) -> bool,
    ours: BTreeMap<String, Watched>,
    /// The stems of other hosts' and other jobs' processes.
    others: HashSet<String>,
    symbols: (u32, Arc<[u8]>),
}

struct Watched {
    segments: Vec<u32>,
    /// Its last segment, with that one's length, and when it was first seen there.
    reached: ((u32, u64), Instant),
    has_ended: bool,
}

impl<'a> HostFiles<'a> {
    /// `uploader` names it among those of all hosts.
    pub fn new(
        dir: &'a Path,
        host: &str,
        uploader: &str,
        is_ours: &'a dyn Fn(&Identity) -> bool,
    ) -> Self {
        Self {
            dir,
            host: host.into(),
            uploader: uploader.into(),
            is_ours,
            ours: BTreeMap::new(),
            others: HashSet::new(),
            symbols: Default::default(),
        }
    }

    /// Puts these symbols in `listing`, and in all later ones. Returns whether they are new.
    pub fn set_symbols(&mut self, json: Vec<u8>, listing: &mut Listing) -> bool {
        let is_new = *self.symbols.1 != json;
        if is_new {
            listing.files.remove(&self.symbols_file().0);
            self.symbols = (self.symbols.0 + 1, json.into());
            listing.files.extend([self.symbols_file()]);
        }
        is_new
    }

    /// Each version has a name of its own, since a file's bytes never change.
    fn symbols_file(&self) -> (String, HostFile) {
        let (version, json) = &self.symbols;
        let (length, content) = (json.len() as u64, Content::Bytes(json.clone()));
        (
            format!("{}-{version}{SYMBOLS_SUFFIX}", self.uploader),
            HostFile { content, length, is_complete: true },
        )
    }

    pub fn list(&mut self) -> Listing {
        let taken = Instant::now();
        let mut grown = self.watch_processes();
        if !grown.is_empty() {
            // The ring rescuer waits for the job's end, and the host may not last until then.
            let _ = rankscope_trace::rescue_rings(self.dir, &layout::ring_dir(self.dir));
        }
        let (mut files, mut beating) = (BTreeMap::new(), BTreeSet::new());
        let on_disk = |name: &str, is_complete| {
            let path = self.dir.join(name);
            let length = path.metadata().ok()?.len();
            Some(HostFile { content: Content::File(path), length, is_complete })
        };
        for (stem, process) in &mut self.ours {
            let last = process.segments.last().copied();
            for &number in &process.segments {
                let name = layout::segment_name(stem, number);
                let Some(file) = on_disk(&name, Some(number) != last) else { continue };
                if (number, file.length) > process.reached.0 {
                    process.reached = ((number, file.length), Instant::now());
                    grown.insert(stem.clone(), process.segments.clone());
                }
                files.insert(name, file);
            }
            if process.has_ended {
                let name = layout::ring_name(stem);
                files.extend(on_disk(&name, true).map(|file| (name, file)));
            } else if process.reached.1.elapsed() < LONGEST_BETWEEN_BEATS {
                beating.insert(stem.clone());
            }
        }
        // A pod that is started again has the same name, and another disk.
        let signals = on_disk(&layout::signals_name(&self.host), false);
        files.extend(signals.map(|file| (layout::signals_name(&self.uploader), file)));
        files.extend([self.symbols_file()]);
        files.retain(|_, file| file.length > 0);
        Listing { dir: self.dir.into(), taken, files, beating, grown }
    }

    /// Returns the segments of those that have ended since the last time.
    fn watch_processes(&mut self) -> BTreeMap<String, Vec<u32>> {
        let mut found = BTreeMap::<String, Vec<u32>>::new();
        for entry in fs::read_dir(self.dir).into_iter().flatten().flatten() {
            if let Some((stem, number)) =
                entry.file_name().to_str().and_then(layout::parse_segment_name)
                && !self.others.contains(stem)
            {
                found.entry(stem.into()).or_default().push(number);
            }
        }
        let mut ended = BTreeMap::new();
        for (stem, segments) in found {
            if self.ours.get(&stem).is_some_and(|process| process.has_ended) {
                continue;
            }
            let Some(log) = RankLog::open(self.dir, &stem, segments) else { continue };
            if !(self.is_ours)(&log.identity) {
                self.others.insert(stem);
                continue;
            }
            let reached = self.ours.get(&stem).map_or(((0, 0), Instant::now()), |it| it.reached);
            let (segments, has_ended) = (log.segments(), log.has_ended());
            ended.extend(has_ended.then(|| (stem.clone(), segments.clone())));
            self.ours.insert(stem, Watched { segments, reached, has_ended });
        }
        ended
    }
}
