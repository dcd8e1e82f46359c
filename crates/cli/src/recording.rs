//! Choosing and opening a recording, for every command that reads one.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rankscope_format::layout;
use rankscope_launch::LEFTOVERS_TIMEOUT;
use rankscope_model::Model;
use rankscope_store::Url;
use rankscope_trace::{Error, Leftovers, Recording, World, WorldInfo};

use crate::draft::Draft;
use crate::progress::Progress;
use crate::remote::{self, RemoteRecording};
use crate::{Failure, complain, import, text};

#[derive(clap::Args)]
pub struct Choice {
    /// The recording, its s3:// URL, or another tool's traces [default: the newest recording in the current folder]
    #[arg(value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Which of its launches to show, counted from 0 [default: the last]
    #[arg(long, value_name = "N")]
    world: Option<usize>,
    #[arg(skip)]
    imported: OnceCell<Draft>,
    #[arg(skip)]
    remote: OnceCell<RemoteRecording>,
}

impl Choice {
    pub fn new(paths: Vec<PathBuf>, world: Option<usize>) -> Self {
        Self { paths, world, imported: OnceCell::new(), remote: OnceCell::new() }
    }

    /// Reads only the ends of the logs. This takes up to 2.5 s if a rank on another host is silent.
    pub fn pick(&self) -> Result<World> {
        let recording = match self.remote()? {
            Some(remote) => remote.open()?,
            None => Recording::open(&self.dir()?).inspect(collect_rings)?,
        };
        recording.into_world(self.world).map_err(|error| match error {
            Error::NoSuchWorld { .. } => Failure::usage(error.to_string()).into(),
            error => error.into(),
        })
    }

    /// For commands that make nothing of an empty recording.
    pub fn pick_with_calls(&self) -> Result<World> {
        let world = self.pick()?;
        let dir = self.place(&world.info);
        ensure!(
            !world.ranks.is_empty(),
            "{dir} holds no calls\n  try: rankscope report {dir}, which gives the likely cause"
        );
        Ok(world)
    }

    /// That of the first path given, which is not the recording's own if it had to be imported.
    pub fn name(&self, dir: &Path) -> String {
        let path = self.paths.first().map_or(dir, PathBuf::as_path);
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Its URL or its folder.
    pub fn place(&self, world: &WorldInfo) -> String {
        self.url().map_or_else(|| world.dir.display().to_string(), String::from)
    }

    fn url(&self) -> Option<&str> {
        self.paths.iter().filter_map(|path| path.to_str()).find(|path| Url::is_meant(path))
    }

    /// None for a folder.
    pub fn remote(&self) -> Result<Option<&RemoteRecording>> {
        let (Some(url), None) = (self.url(), self.remote.get()) else {
            return Ok(self.remote.get());
        };
        let url = remote::parse_url(url)?;
        if self.paths.len() > 1 {
            return Err(Failure::usage(format!("{url} is a recording; name it alone")).into());
        }
        let remote = RemoteRecording::connect(url)?;
        Ok(Some(self.remote.get_or_init(|| remote)))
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

pub fn read_model(world: World) -> Model {
    Progress::new("reading", &world.ranks, 1).during(|| Model::of(world))
}

pub fn mention_other_worlds(WorldInfo { number, worlds, .. }: &WorldInfo) {
    if *worlds > 1 {
        complain(format_args!(
            "this is world {number} of {worlds}, counted from 0; --world N picks another"
        ));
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
