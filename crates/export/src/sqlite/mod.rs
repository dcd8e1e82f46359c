//! The tables as an SQLite database.
//!
//! SQLite makes the empty tables, and we append their pages ourselves. It would take several times
//! as long over the rows, and on one core.

mod pages;
mod record;

use crate::Cut;
use crate::tables::{self, Cell, Rows, Table};
use pages::{Leaves, PAGE, Pages};
use rankscope_model::Model;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use std::io;
use std::path::Path;

/// Each part numbers its rows from its own multiple of this.
const ROWS_IN_PART: u64 = 1 << 38;

/// Each table with its root page.
type Roots = Vec<(Table, u32)>;

/// Is asked before the file grows to so many bytes, and may refuse.
pub type Room<'a> = &'a (dyn Fn(u64) -> io::Result<()> + Sync);

/// `to` must be an empty file. Returns the number of rows.
pub fn write(model: &Model, cut: &Cut, wanted: &[Table], to: &Path, room: Room) -> io::Result<u64> {
    let as_io = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => io::ErrorKind::StorageFull.into(),
        _ => io::Error::other(error),
    };
    let roots = create(to, wanted, &model.warnings).map_err(as_io)?;
    let pages = Pages::after(to, room)?;
    let open = |part| {
        let leaves =
            |table| wanted.contains(table).then(|| Leaves::new(part as u64 * ROWS_IN_PART));
        Ok(Part { pages: &pages, tables: Table::ALL.iter().map(leaves).collect(), rows: 0 })
    };
    let waits = tables::find_waits(model, cut, wanted)?;
    let mut parts = tables::fill_in_parts(model, cut, waits.as_ref(), open, Ok)?;
    for (table, root) in roots {
        let runs = parts.iter_mut().filter_map(|part| part.tables[table as usize].take());
        pages.write_tree(root, runs)?;
    }
    pages.finish()?;
    Ok(parts.iter().map(|part| part.rows).sum())
}

/// In memory, with all the tables and no rows.
pub fn empty() -> rusqlite::Result<Connection> {
    let database = Connection::open_in_memory()?;
    create_tables(&database, Table::ALL).map(|_| database)
}

fn create(path: &Path, wanted: &[Table], warnings: &[String]) -> rusqlite::Result<Roots> {
    // A relative path that begins with `file:` would be taken for a URI. Nobody else has the file,
    // and Lustre may have no locks.
    let path = Path::new(".").join(path);
    let database = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), c"unix-none")?;
    database.execute_batch(&format!(
        "PRAGMA page_size = {PAGE}; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN"
    ))?;
    let roots = create_tables(&database, wanted)?;
    for warning in warnings {
        database.execute("INSERT INTO warnings VALUES (?)", [warning])?;
    }
    database.execute_batch("COMMIT").map(|()| roots)
}

fn create_tables(database: &Connection, wanted: &[Table]) -> rusqlite::Result<Roots> {
    database.execute_batch("CREATE TABLE warnings (text text)")?;
    let create = |&table: &Table| {
        let columns = table.columns().iter().map(|(name, kind)| format!("{name} {}", kind.name()));
        let (name, columns) = (table.name(), Vec::from_iter(columns).join(", "));
        database.execute_batch(&format!("CREATE TABLE {name} ({columns})"))?;
        let root = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
        Ok((table, database.query_one(root, [name], |row| row.get(0))?))
    };
    Table::ALL.iter().filter(|table| wanted.contains(table)).map(create).collect()
}

struct Part<'a> {
    pages: &'a Pages<'a>,
    tables: Vec<Option<Leaves>>,
    rows: u64,
}

impl Rows for Part<'_> {
    fn wants(&self, table: Table) -> bool {
        self.tables[table as usize].is_some()
    }

    #[inline]
    fn add(&mut self, table: Table, row: &[Cell]) -> io::Result<()> {
        self.rows += 1;
        self.tables[table as usize].as_mut().map_or(Ok(()), |leaves| leaves.add(self.pages, row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    type Sample = (Option<i64>, f64, String);

    /// Writes each list as a part of `metrics`, and has SQLite check the file and read it back.
    fn round_trip(parts: &[Vec<Sample>]) -> Vec<Sample> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let roots = create(file.path(), &[Table::Metrics], &[]).unwrap();
        let pages = Pages::after(file.path(), &|_| Ok(())).unwrap();
        let parts = parts.iter().zip(0..).map(|(rows, part)| {
            let mut leaves = Leaves::new(part * ROWS_IN_PART);
            for (integer, real, text) in rows {
                let integer = integer.map_or(Cell::Null, Cell::Integer);
                leaves
                    .add(
                        &pages,
                        &[integer, Cell::Null, Cell::Text(text), Cell::Null, Cell::Real(*real)],
                    )
                    .unwrap();
            }
            leaves
        });
        pages.write_tree(roots[0].1, parts).and_then(|()| pages.finish()).unwrap();

        let database = Connection::open(file.path()).unwrap();
        assert_eq!(
            database.query_one("PRAGMA integrity_check", [], |row| row.get(0)),
            Ok("ok".to_string())
        );
        let mut all = database.prepare("SELECT rank, value, name FROM metrics").unwrap();
        all.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }

    fn sample() -> impl Strategy<Value = Sample> {
        let integer = (any::<i64>(), 0..64).prop_map(|(bits, shift)| bits >> shift);
        let length = prop_oneof![0..80usize, PAGE - 80..PAGE, 0..4 * PAGE];
        (
            proptest::option::of(integer),
            -1e300..1e300,
            length.prop_map(|it| "é".repeat(it / 2) + &"x".repeat(it % 2)),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 100, ..Default::default() })]

        #[test]
        fn any_rows_come_back(parts in prop::collection::vec(prop::collection::vec(sample(), 0..12), 0..4)) {
            prop_assert!(round_trip(&parts) == parts.concat());
        }
    }

    #[test]
    fn a_tree_grows_a_third_level() {
        let rows = Vec::from_iter(
            (0..=pages::MOST_CHILDREN as i64).map(|it| (Some(it), 0.5, "x".repeat(PAGE / 2))),
        );
        assert!(round_trip(std::slice::from_ref(&rows)) == rows);
    }
}
