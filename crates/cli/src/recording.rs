//! Choosing and opening a recording, for every command that reads one.

use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rankscope_analysis::clocks::{self, ClockRow};
use rankscope_analysis::evidence;
use rankscope_analysis::survey::{self, Survey};
use rankscope_analysis::traffic::Traffic;
use rankscope_format::layout;
use rankscope_trace::{History, Membership, Recording, Symbols, World};
use tempfile::TempDir;

use crate::{Failure, import, text};

#[derive(clap::Args)]
pub struct Choice {
    /// The recording, or another tool's traces [default: the newest recording in the current folder]
    #[arg(value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Which of its launches to show, counted from 0 [default: the last]
    #[arg(long, value_name = "N")]
    world: Option<usize>,
    #[arg(skip)]
    imported: OnceCell<TempDir>,
}

/// One world of a recording, read through once.
pub struct Opened {
    pub dir: PathBuf,
    pub world: World,
    pub number: usize,
    pub worlds: usize,
    pub histories: Vec<History>,
    pub surveys: Vec<Survey>,
    pub clocks: Vec<ClockRow>,
    pub membership: Membership,
    pub symbols: Symbols,
    pub traffic: Traffic,
    /// The gaps in the evidence.
    pub warnings: Vec<String>,
}

impl Choice {
    pub fn open(&self) -> Result<Opened> {
        self.find().map(|(recording, world)| Opened::new(recording, world))
    }

    /// Reads only the two ends of each log.
    pub fn find(&self) -> Result<(Recording, Option<usize>)> {
        let recording = Recording::open(&self.dir()?)?;
        let worlds = recording.worlds.len();
        if let Some(asked) = self.world.filter(|&asked| asked >= worlds.max(1)) {
            let (has, last) = (text::counted(worlds as u64, "world"), worlds.saturating_sub(1));
            let message = format!(
                "there is no world {asked}: the recording has {has}, and the last is --world {last}"
            );
            return Err(Failure::usage(message).into());
        }
        Ok((recording, self.world))
    }

    fn dir(&self) -> Result<PathBuf> {
        let first = match (&self.paths[..], self.imported.get()) {
            (_, Some(imported)) => return Ok(imported.path().into()),
            ([], _) => return newest_here(),
            ([only], _) if !only.exists() || layout::is_recording(only) => return Ok(only.clone()),
            ([first, ..], _) => first,
        };
        if let Some(recording) = self.paths.iter().find(|path| layout::is_recording(path)) {
            let message = format!("{} is a recording; name it alone", recording.display());
            return Err(Failure::usage(message).into());
        }
        let Some(job) = import::read(&self.paths)? else { return Ok(first.clone()) };
        let folder =
            TempDir::with_prefix("rankscope-").context("cannot make a temporary folder")?;
        job.write(folder.path())?;
        Ok(self.imported.get_or_init(|| folder).path().into())
    }
}

impl Opened {
    /// `number` must be one of the recording's worlds. None is the last.
    pub fn new(recording: Recording, number: Option<usize>) -> Self {
        let Recording { dir, worlds: all, mut warnings } = recording;
        let worlds = all.len();
        let number = number.unwrap_or(worlds.saturating_sub(1));
        let mut world = all.into_iter().nth(number).unwrap_or_default();
        world.listen_for_heartbeats();
        let (histories, mut surveys) = survey::read(&world);
        let clocks = clocks::align(&mut world, &histories, &mut surveys);
        let membership = Membership::new(&world, &histories);
        let symbols =
            Symbols::resolve(&dir, histories.iter().map(|history| &history.ledger.definitions));
        // The program may be rebuilt next. A recording that is read-only does without.
        let _ = symbols.save(&dir);
        let traffic = Traffic::of(&world, &histories, &membership);
        if worlds > 0 {
            warnings.extend(evidence::warnings(
                &world,
                &histories,
                &surveys,
                &membership,
                &traffic,
            ));
        } else if warnings.is_empty() {
            warnings.push(evidence::NOTHING_RECORDED.into());
        }
        warnings.extend(symbols.warnings.iter().cloned());
        Self {
            dir,
            world,
            number,
            worlds,
            histories,
            surveys,
            clocks,
            membership,
            symbols,
            traffic,
            warnings,
        }
    }
}

fn newest_here() -> Result<PathBuf> {
    let entries = fs::read_dir(".").context("cannot list the current folder")?;
    let dirs = entries.filter_map(|entry| Some(PathBuf::from(entry.ok()?.file_name())));
    // A folder's own time also changes when something is exported into it.
    let last_written = |dir: &PathBuf| {
        let files = fs::read_dir(dir).ok()?.filter_map(Result::ok);
        let ours =
            files.filter(|file| file.file_name().to_str().is_some_and(layout::is_recorded_file));
        ours.filter_map(|file| file.metadata().ok()?.modified().ok()).max()
    };
    let newest = dirs
        .filter(|dir| layout::is_recording(dir))
        .max_by_key(|dir| (last_written(dir), dir.clone()));
    newest
        .or_else(|| layout::is_recording(".".as_ref()).then(|| ".".into()))
        .context("there is no recording in the current folder; name one, or make one with `rankscope run -- COMMAND`")
}
