//! A recording's folder: finds its processes, and sorts them into worlds.

use crate::process::Process;
use crate::{Remote, World, WorldInfo, exit, grouping};
use rankscope_format::layout;
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} does not exist; give the folder that `rankscope run` named", .0.display())]
    Missing(PathBuf),
    #[error("{} is not a recording, and holds no trace that `rankscope import` takes; give the folder that `rankscope run` named", .0.display())]
    NotARecording(PathBuf),
    #[error("cannot read {}; ask its owner for access", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} has format version {version}, and this rankscope reads up to {}; upgrade it", path.display(), rankscope_format::VERSION)]
    Newer { path: PathBuf, version: u32 },
    #[error("there is no world {asked}: the recording has {worlds} world{}, and the last is --world {}", if *worlds == 1 { "" } else { "s" }, worlds.saturating_sub(1))]
    NoSuchWorld { asked: usize, worlds: usize },
    #[error("the recording has nothing in that window; its events are from {:.3} s to {:.3} s after the job's start", *kept_from_ns as f64 / 1e9, *job_ns as f64 / 1e9)]
    EmptyWindow { kept_from_ns: u64, job_ns: u64 },
}

pub struct Recording {
    pub dir: PathBuf,
    /// In the order in which they started. Empty if nothing was recorded.
    pub worlds: Vec<World>,
    /// About files that belong to no world.
    pub warnings: Vec<String>,
    remote: Option<Arc<dyn Remote>>,
}

impl Recording {
    /// The folders outside it in which its ranks had their rings.
    pub fn ring_dirs(&self) -> BTreeSet<PathBuf> {
        let ranks = self.worlds.iter().flat_map(|world| &world.ranks);
        ranks.filter_map(|rank| rank.identity.ring_dir.as_ref().map(PathBuf::from)).collect()
    }

    /// The world with this number, or else the last that is no helper. It has no ranks if nothing was recorded. This
    /// takes up to 2.5 s if a rank on another host is silent.
    pub fn into_world(self, number: Option<usize>) -> Result<World, Error> {
        let Self { dir, worlds: all, warnings, remote } = self;
        let worlds = all.len();
        let number = number.or_else(|| all.iter().rposition(|it| !it.info.is_helper)).unwrap_or(0);
        if number >= worlds.max(1) {
            return Err(Error::NoSuchWorld { asked: number, worlds });
        }
        let mut world = all.into_iter().nth(number).unwrap_or_default();
        let import = world.ranks.first().and_then(|log| log.identity.import.clone());
        world.info = WorldInfo { dir, number, worlds, import, warnings, remote, ..world.info };
        world.listen_for_heartbeats();
        world.info.warnings.extend(world.overdue_uploads());
        Ok(world)
    }

    /// Reads only the two ends of each log.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        Self::open_with(dir, None)
    }

    /// The same for a folder that `remote` may have to fill.
    pub fn open_with(dir: &Path, remote: Option<Arc<dyn Remote>>) -> Result<Self, Error> {
        let entries = fs::read_dir(dir).map_err(|source| match source.kind() {
            io::ErrorKind::NotFound => Error::Missing(dir.into()),
            io::ErrorKind::NotADirectory => Error::NotARecording(dir.into()),
            _ => Error::Unreadable { path: dir.into(), source },
        })?;
        let (mut rings, mut signals) = (Vec::new(), Vec::new());
        let mut segments = BTreeMap::<String, Vec<u32>>::new();
        for name in entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()) {
            if let Some((stem, number)) = layout::parse_segment_name(&name) {
                segments.entry(stem.into()).or_default().push(number);
            }
            rings.extend(layout::parse_ring_name(&name).map(String::from));
            signals.extend(layout::is_signals_name(&name).then_some(name));
        }
        if segments.is_empty() && !layout::is_recording(dir) {
            return Err(Error::NotARecording(dir.into()));
        }

        rings.retain(|stem| !segments.contains_key(stem));
        let mut warnings = Vec::from_iter(rings.iter().min().map(|stem| {
            format!("buffers of events (.ring files) without a log cannot be read: {}, such as that of {stem}", rings.len())
        }));
        if let Ok(reason) = fs::read_to_string(dir.join(layout::UNRECORDED)) {
            warnings.push(format!("a job ran without the recorder: {reason}"));
        }
        let opened = segments
            .into_par_iter()
            .map(|(stem, numbers)| Process::open(dir, stem, numbers, remote.clone()));
        let mut processes = opened.collect::<Result<Vec<_>, _>>()?;
        processes.retain(|process| {
            let is_legible = process.identity.is_some() || process.last_heartbeat.is_some();
            if !is_legible {
                let log = format!("the log of process {}", process.stem);
                warnings.push(format!("{log} is empty, or damaged beyond reading"));
            }
            is_legible
        });
        exit::attach_interruptions(dir, &signals, &mut processes);
        Ok(Self {
            dir: dir.into(),
            worlds: grouping::sort_into_worlds(processes),
            warnings,
            remote,
        })
    }
}
