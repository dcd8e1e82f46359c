//! The tables as a folder of CSV files, with their columns' types in `columns.json`.

pub use csv::Writer;

use crate::Cut;
use crate::tables::{self, Cell, Rows, Table};
use crate::text::spelled_out;
use rankscope_model::Model;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

/// A spreadsheet would run text that begins with one of these. It gets an apostrophe in front, and
/// so does text that has one already, so that a reader can always take one off.
const ACTIVE: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];

struct Csv {
    files: BTreeMap<Table, Writer<File>>,
    rows: u64,
}

/// Returns the number of rows.
pub fn write(model: &Model, cut: &Cut, wanted: &[Table], folder: &Path) -> io::Result<u64> {
    let (mut files, mut types) = (BTreeMap::new(), BTreeMap::new());
    for &table in wanted {
        let mut file = Writer::from_path(folder.join(format!("{}.csv", table.name())))?;
        file.write_record(table.columns().iter().map(|(name, _)| name))?;
        files.insert(table, file);
        let columns = table.columns().iter().map(|(name, kind)| [name, kind.name()]);
        types.insert(table.name(), Vec::from_iter(columns));
    }
    fs::write(folder.join("columns.json"), serde_json::to_vec(&types)?)?;
    let mut csv = Csv { files, rows: 0 };
    let waits = tables::find_waits(model, cut, wanted)?;
    tables::fill(model, cut, waits.as_ref(), &mut csv)?;
    csv.files.values_mut().try_for_each(Writer::flush)?;
    Ok(csv.rows)
}

impl Rows for Csv {
    fn wants(&self, table: Table) -> bool {
        self.files.contains_key(&table)
    }

    fn add(&mut self, table: Table, row: &[Cell]) -> io::Result<()> {
        let Some(file) = self.files.get_mut(&table) else { return Ok(()) };
        self.rows += 1;
        write_row(file, row)
    }
}

pub fn write_row(file: &mut Writer<impl io::Write>, row: &[Cell]) -> io::Result<()> {
    for cell in row {
        match *cell {
            Cell::Null => file.write_field(""),
            Cell::Integer(value) => file.write_field(itoa::Buffer::new().format(value)),
            Cell::Real(value) => file.write_field(format!("{value:?}")),
            Cell::Text(text) if text.starts_with(ACTIVE) => {
                file.write_field(format!("'{}", spelled_out(text)))
            }
            Cell::Text(text) => file.write_field(&*spelled_out(text)),
        }
        .map_err(as_io)?;
    }
    file.write_record(None::<&str>).map_err(as_io)
}

/// The crate's own conversion hides that a disk is full.
fn as_io(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(inner) => io::Error::new(inner.kind(), error),
        _ => error.into(),
    }
}
