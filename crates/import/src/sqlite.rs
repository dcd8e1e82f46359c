//! Reads another tool's database, and never changes it. Columns vary by release, so they go by name.

use anyhow::{Context, Result};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A view is a program, and need not end. Real ones take under one step for each byte of the file.
const MOST_STEPS_PER_BYTE: u64 = 100;
const STEPS_A_LOOK: u64 = 1 << 16;

pub struct Database(Connection);

pub struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    columns: &'a FxHashMap<String, usize>,
}

impl Database {
    pub fn open(path: &Path, bytes: u64) -> Result<Self> {
        // An immutable one needs no lock and no journal, so its folder may be read-only.
        let whole = std::path::absolute(path)?;
        let whole = whole.as_os_str().as_bytes();
        let escaped = String::from_iter(whole.iter().map(|byte| format!("%{byte:02x}")));
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?;
        let mut looks_left = bytes * MOST_STEPS_PER_BYTE / STEPS_A_LOOK + 100;
        let is_endless = move || {
            looks_left = looks_left.saturating_sub(1);
            looks_left == 0
        };
        connection.progress_handler(STEPS_A_LOOK as i32, Some(is_endless));
        connection
            .query_row("SELECT count(*) FROM sqlite_master", [], |_| Ok(()))
            .context("the database is cut off or damaged; copy or export it again")?;
        Ok(Self(connection))
    }

    pub fn has(&self, table: &str) -> bool {
        self.0.query_row("SELECT 1 FROM sqlite_master WHERE name = ?", [table], |_| Ok(())).is_ok()
    }

    /// Those of `SELECT *`. Asking the statement panics on a name that is not UTF-8.
    fn columns(&self, table: &str) -> rusqlite::Result<Vec<String>> {
        let mut names =
            self.0.prepare("SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 1")?;
        let name =
            |row: &rusqlite::Row| Ok(String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into());
        names.query_map([table], name)?.collect()
    }

    /// A table that does not exist has no rows.
    pub fn each(&self, table: &str, mut each: impl FnMut(&Row)) -> Result<()> {
        if !self.has(table) {
            return Ok(());
        }
        let mut read = || -> rusqlite::Result<()> {
            let mut statement = self.0.prepare(&format!("SELECT * FROM {table}"))?;
            let columns = self.columns(table)?.into_iter().zip(0..).collect();
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                each(&Row { row, columns: &columns });
            }
            Ok(())
        };
        read().with_context(|| format!("its table {table} cannot be read"))
    }
}

impl Row<'_> {
    fn value(&self, column: &str) -> Option<ValueRef<'_>> {
        self.row.get_ref(*self.columns.get(column)?).ok()
    }

    pub fn integer<T: TryFrom<i64>>(&self, column: &str) -> Option<T> {
        self.value(column)?.as_i64().ok()?.try_into().ok()
    }

    pub fn or_zero<T: TryFrom<i64> + Default>(&self, column: &str) -> T {
        self.integer(column).unwrap_or_default()
    }

    pub fn real(&self, column: &str) -> Option<f64> {
        self.value(column)?.as_f64().ok().or(self.integer::<i64>(column).map(|whole| whole as f64))
    }

    pub fn text(&self, column: &str) -> Option<Cow<'_, str>> {
        self.value(column)?.as_bytes().ok().map(String::from_utf8_lossy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_whose_name_is_no_text_leaves_the_others_readable() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sql = "CREATE TABLE kernels(zzz, start); INSERT INTO kernels VALUES (1, 2)";
        Connection::open(&file).unwrap().execute_batch(sql).unwrap();
        let mut bytes = std::fs::read(&file).unwrap();
        let name = bytes.windows(3).position(|three| three == b"zzz").unwrap();
        bytes[name] = 0xff;
        std::fs::write(&file, bytes).unwrap();

        let (database, mut starts) = (Database::open(file.path(), 0).unwrap(), Vec::new());
        database.each("kernels", |row| starts.push(row.integer::<u64>("start"))).unwrap();
        assert_eq!(starts, [Some(2)]);
    }
}
