//! The database that queries run on. It is made once, and kept in the recording.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_export::sqlite;
use rankscope_export::tables::Table;
use rankscope_export::timeline::Cut;
use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use crate::progress;
use crate::recording::{Opened, Picked};
use crate::run::{library, private};

const PREFIX: &str = ".query-";

pub fn open(picked: Picked) -> Result<Connection> {
    let name = picked.world.stamp().map(|stamp| format!("{PREFIX}{stamp:016x}.sqlite"));
    // A recording that is somebody else's, or read-only, gets ours.
    let own = library::lasting_places().filter_map(|place| private::create(&place).ok());
    let mut places = [picked.dir.clone()].into_iter().chain(own);
    let (place, draft) = loop {
        let place = places
            .next()
            .context("there is nowhere to keep the tables\n  try: set XDG_CACHE_HOME")?;
        if let Some(kept) = name.as_ref().and_then(|name| connect(&place.join(name)).ok()) {
            return Ok(kept);
        }
        if let Ok(draft) = NamedTempFile::with_prefix_in(PREFIX, &place) {
            break (place, draft);
        }
    };
    // Each place keeps one. That also rids it of drafts whose makers were killed.
    earlier_in(&place).for_each(|path| _ = fs::remove_file(path));

    let opened = Opened::read(picked);
    let load = || sqlite::write(&opened.source(), &Cut::ALL, Table::ALL, draft.path());
    progress::during("loading", &opened.world.ranks, 1, load).with_context(|| {
        format!("cannot keep the tables in {}; they take about 150 bytes a call", place.display())
    })?;
    let database = connect(draft.path())?;
    name.map(|name| draft.persist(place.join(name)));
    Ok(database)
}

/// Leaves out drafts that another query may still be writing.
fn earlier_in(place: &Path) -> impl Iterator<Item = PathBuf> {
    let is_abandoned =
        |path: &Path| Some(path.metadata().ok()?.modified().ok()?.elapsed().ok()?.as_secs() > 3600);
    let entries = fs::read_dir(place).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    ours.map(|entry| entry.path())
        .filter(move |path| path.extension().is_some() || is_abandoned(path) == Some(true))
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    // It never changes, and Lustre may have no locks.
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database =
        Connection::open_with_flags_and_vfs(Path::new(".").join(path), flags, c"unix-none")?;
    database.execute_batch("SELECT count(*) FROM warnings").map(|()| database)
}
