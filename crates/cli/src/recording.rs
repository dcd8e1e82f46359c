//! Choosing and opening a recording, for every command that reads one.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rankscope_analysis::clocks::{self, ClockRow};
use rankscope_analysis::evidence;
use rankscope_analysis::survey::{self, Survey};
use rankscope_analysis::traffic::Traffic;
use rankscope_export::timeline::Source;
use rankscope_format::layout;
use rankscope_trace::{History, Leftovers, Membership, Recording, Symbols, World};

use crate::draft::Draft;
use crate::run::keep::LEFTOVERS_TIMEOUT;
use crate::{Failure, complain, import, progress, text};

#[derive(clap::Args)]
pub struct Choice {
    /// The recording, or another tool's traces [default: the newest recording in the current folder]
    #[arg(value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Which of its launches to show, counted from 0 [default: the last]
    #[arg(long, value_name = "N")]
    world: Option<usize>,
    #[arg(skip)]
    imported: OnceCell<Draft>,
}

/// One world of a recording, of which only the ends of the logs have been read.
pub struct Picked {
    pub dir: PathBuf,
    pub world: World,
    pub number: usize,
    pub worlds: usize,
    pub warnings: Vec<String>,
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
    pub fn new(paths: Vec<PathBuf>, world: Option<usize>) -> Self {
        Self { paths, world, imported: OnceCell::new() }
    }

    pub fn pick(&self) -> Result<Picked> {
        self.find().map(|(recording, world)| Picked::from(recording, world))
    }

    /// That of the first path given, which is not the recording's own if it had to be imported.
    pub fn name(&self, dir: &Path) -> String {
        let path = self.paths.first().map_or(dir, PathBuf::as_path);
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    fn find(&self) -> Result<(Recording, Option<usize>)> {
        let recording = Recording::open(&self.dir()?)?;
        collect_rings(&recording);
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
        let folder = import::temporarily(job)?;
        Ok(self.imported.get_or_init(|| folder).path().into())
    }
}

impl Opened {
    pub fn read(Picked { dir, mut world, number, worlds, mut warnings }: Picked) -> Self {
        let (histories, mut surveys) =
            progress::during("reading", &world.ranks, 1, || survey::read(&world));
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

    pub fn source(&self) -> Source<'_> {
        let Self { world, histories, membership, symbols, warnings, .. } = self;
        Source { world, histories, membership, symbols, warnings }
    }
}

impl Picked {
    /// `number` must be one of the recording's worlds. None is the last. This takes up to 2.5 s if
    /// a rank on another host is silent.
    pub fn from(recording: Recording, number: Option<usize>) -> Self {
        let Recording { dir, worlds: all, warnings } = recording;
        let worlds = all.len();
        let number = number.unwrap_or(worlds.saturating_sub(1));
        let mut world = all.into_iter().nth(number).unwrap_or_default();
        world.listen_for_heartbeats();
        Self { dir, world, number, worlds, warnings }
    }

    /// For commands that make nothing of an empty recording.
    pub fn with_calls(self) -> Result<Self> {
        let dir = self.dir.display();
        ensure!(
            !self.world.ranks.is_empty(),
            "{dir} holds no calls\n  try: rankscope report {dir}, which gives the likely cause"
        );
        Ok(self)
    }

    pub fn mention_other_worlds(&self) {
        let Self { number, worlds, .. } = self;
        if *worlds > 1 {
            complain(format_args!(
                "this is world {number} of {worlds}, counted from 0; --world N picks another"
            ));
        }
    }
}

/// Moves the dead rings of this host into their recordings, this one's first.
fn collect_rings(recording: &Recording) {
    let homes = recording.ring_dirs();
    for home in &homes {
        // A recording that is read-only is read with its rings where they are.
        let _ = rankscope_trace::rescue_rings(&recording.dir, home);
    }
    if let Some(leftovers) = Leftovers::find(homes) {
        let (under_way, done) = mpsc::channel::<()>();
        let _ = thread::Builder::new().spawn(move || {
            leftovers.clear();
            drop(under_way);
        });
        let _ = done.recv_timeout(LEFTOVERS_TIMEOUT);
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| complain(format_args!("warning: {}", text::plain(warning))));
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
