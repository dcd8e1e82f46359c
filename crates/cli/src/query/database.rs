//! The database that queries run on. It is made once, and kept if the cache can hold it.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};
use rankscope_export::tables::{self, Table};
use rankscope_export::{Cut, sqlite};
use rankscope_format::functions::Mode;
use rankscope_format::layout;
use rankscope_model::Rank;
use rankscope_trace::{Gap, World, WorldInfo};
use rusqlite::{Connection, OpenFlags};

use super::cache::Cache;
use crate::draft::{self, Draft};
use crate::progress::Progress;
use crate::recording::read_model;

/// No row of `calls` is shorter.
const LEAST_BYTES_A_CALL: u64 = 40;

pub fn open(world: World, cache_size: u64) -> Result<Connection> {
    let cache = Cache::open(cache_size)?;
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let WorldInfo { dir, number, .. } = &world.info;
    let source = hasher.hash_one((fs::canonicalize(dir)?, number));
    // Two imports to one folder may differ in nothing that the stamp covers.
    let made = dir.join(layout::MARKER).metadata()?.modified()?;
    let stamp = world.stamp().filter(|_| !draft::is_draft(dir));
    let columns = Vec::from_iter(Table::ALL.iter().map(|&table| super::columns(table)));
    let path = stamp.map(|stamp| cache.path(source, hasher.hash_one((stamp, made, columns))));
    if let Some(path) = &path
        && let Ok(kept) = connect(path)
    {
        cache.note_use(path);
        return Ok(kept);
    }
    cache.forget(source);

    let draft = load(world, &cache).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::Other => error.to_string(),
            kind => kind.to_string(),
        };
        anyhow!(
            "cannot keep the tables in {}: {cause}\n  try: set XDG_CACHE_HOME to a disk with room, \
             or export --format sqlite with --tables, --ranks, --from or --to",
            cache.folder.display()
        )
    })?;
    let database = connect(draft.path())?;
    let bytes = draft.as_file().metadata()?.len();
    if let Some(path) = path.filter(|_| cache.can_keep(bytes)) {
        // This query does without.
        let _ = draft.finish(|draft| fs::rename(draft, path));
    }
    Ok(database)
}

fn load(world: World, cache: &Cache) -> io::Result<Draft> {
    let draft = Draft::file(&cache.folder, 0o600)?;
    let (model, room) = (read_model(world), |bytes| cache.make_room(draft.path(), bytes));
    let calls = model.ranks.iter().map(least_rows).fold(0, u64::saturating_add);
    room(calls.saturating_mul(LEAST_BYTES_A_CALL))?;
    let passes = 1 + u64::from(tables::have_waits(&model, Table::ALL));
    Progress::of("loading", &model, &Cut::ALL, passes)
        .during(|| sqlite::write(&model, &Cut::ALL, Table::ALL, draft.path(), &room))?;
    room(draft.as_file().metadata()?.len())?;
    Ok(draft)
}

/// Polls share rows, and what a gap has taken has none.
fn least_rows(Rank { ledger, gaps, .. }: &Rank) -> u64 {
    let sites = ledger.sites().filter(|site| site.function.mode != Mode::Poll);
    let calls = sites.map(|site| site.calls).fold(0, u64::saturating_add);
    let missing = gaps.iter().filter(|gap| !matches!(gap, Gap::Paused { .. }));
    missing.filter_map(|gap| gap.clone().amount().copied()).fold(calls, u64::saturating_sub)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    // It never changes, and Lustre may have no locks.
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags_and_vfs(path, flags, c"unix-none")?;
    database.execute_batch("SELECT count(*) FROM warnings").map(|()| database)
}
