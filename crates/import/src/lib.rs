//! Turns other tools' traces into an ordinary recording.
//!
//! [`input`] finds the files and their kinds. A module for each format reads them into
//! [`process::Process`]es. [`ranks`] makes those one job, [`matching`] lines up its collectives, and
//! [`mod@write`] logs each rank as the recorder would have.

#![deny(unsafe_code)]

mod empty;
mod flight;
mod input;
mod json;
mod matching;
mod mpi;
mod names;
mod npkit;
mod nsys;
mod one_group;
pub mod otf2;
mod process;
mod pytorch;
mod ranks;
mod rocprof;
mod sqlite;
mod vocabulary;
mod windows;
mod write;

use anyhow::{Context, Result, bail};
use input::{Input, Kind};
use names::{Namer, Names};
use process::{Process, Tool};
use rayon::prelude::*;
use std::path::{Path, PathBuf};

pub const FORMATS: &str = "PyTorch profiler traces and flight-recorder dumps, rocprofv3's JSON, \
    CSV and rocpd files, Nsight Systems' SQLite exports, OTF2 archives, and NPKit dumps";

/// Hears of each further stretch of the files that has been read, in bytes.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

pub struct Files(Vec<Input>);

/// A job that has been read, and is not yet written.
pub struct Job {
    names: Names,
    ranks: Vec<Process>,
    /// Files that hold no trace.
    pub passed_over: usize,
}

impl Files {
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        input::find(paths).map(Self)
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|input| input.bytes).sum()
    }

    /// None if none of them is of a kind that we know.
    pub fn read(&self, progress: Progress) -> Result<Option<Job>> {
        let names = Names::default();
        let read_one = |input: &Input| {
            read(input, &mut Namer::new(&names), progress)
                .with_context(|| format!("cannot import {}", input.path.display()))
        };
        // In two steps, so that the error is always that of the first bad file.
        let found: Vec<_> = self.0.par_iter().map(read_one).collect();
        let found = found.into_iter().collect::<Result<Vec<_>>>()?;
        let passed_over = found.iter().filter(|processes| processes.is_empty()).count();
        let empty = empty::describe(&found);
        let processes = Vec::from_iter(found.into_iter().flatten().filter(|it| !it.is_empty()));
        let Some(first) = processes.first() else {
            return empty.map_or(Ok(None), |empty| Err(anyhow::Error::msg(empty)));
        };
        if let Some(other) = processes.iter().find(|other| other.tool != first.tool) {
            let origin = |it: &Process| format!("{} is from {}", it.file.display(), it.tool.name());
            bail!("{}, and {}; import one tool's files at a time", origin(first), origin(other));
        }
        let mut ranks = ranks::assemble(processes)?;
        if let Some(empty) = &empty {
            ranks.iter_mut().for_each(|rank| rank.note(format!("a file is left out: {empty}")));
        }
        matching::line_up(&mut ranks, &names);
        Ok(Some(Job { names, ranks, passed_over }))
    }
}

impl Job {
    pub fn tool(&self) -> &'static str {
        self.ranks[0].tool.name()
    }

    pub fn is_dump(&self) -> bool {
        self.ranks[0].tool == Tool::FlightRecorder
    }

    pub fn ranks(&self) -> usize {
        self.ranks.len()
    }

    /// `dir` must not be a recording yet.
    pub fn write(self, dir: &Path) -> std::io::Result<()> {
        let names = self.names.into_list();
        self.ranks.into_par_iter().try_for_each(|rank| write::log(rank, &names, dir))
    }
}

/// Nothing for a file of no kind that we know. One without events gives an empty process.
fn read(input: &Input, names: &mut Namer, progress: Progress) -> Result<Vec<Process>> {
    let path = &input.path;
    let Some((kind, content)) = input.open(progress)? else { return Ok(Vec::new()) };
    match kind {
        Kind::Profile => pytorch::read(content, path, names),
        Kind::FlightJson => flight::read_json(content, path, names),
        Kind::FlightPickle => flight::read_pickle(content, path, names),
        Kind::RocprofJson => rocprof::json::read(content, path, names),
        Kind::RocprofCsv => rocprof::csv::read(content, path, names),
        Kind::Npkit => npkit::read(path, names),
        Kind::Otf2 => otf2::read(path, names),
        Kind::Database => {
            let database = sqlite::Database::open(path, input.bytes)?;
            let (tool, processes) = if rocprof::rocpd::is_one(&database) {
                (Tool::Rocprof, rocprof::rocpd::read(&database, path, names)?)
            } else if nsys::is_one(&database) {
                (Tool::Nsight, nsys::read(&database, path, names)?)
            } else {
                return Ok(Vec::new());
            };
            Ok(if processes.is_empty() { vec![Process::new(tool, path)] } else { processes })
        }
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        rng_seed,
        cases: 1000,
        failure_persistence: None,
        ..Default::default()
    }
}
