//! The tables as folders of Parquet files, each file holding a run of ranks.

use crate::Cut;
use crate::tables::{self, Cell, Kind, Rows, Table};
use parquet::basic::{Compression, ConvertedType, Encoding, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use rankscope_model::Model;
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// This many rows of each table are in memory, for each core.
const ROWS_IN_GROUP: usize = 1 << 16;

/// One of several processes that share an export.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    fn file_name(self, part: usize) -> String {
        format!("part-{:05}-of-{:05}-{part:04}.parquet", self.index, self.count)
    }

    /// Whether a file is from an earlier export, and would repeat rows of this one.
    pub fn supersedes(self, file: &str) -> bool {
        let owner = || {
            let (index, rest) = file.strip_prefix("part-")?.split_once("-of-")?;
            let (count, _) = rest.strip_suffix(".parquet")?.split_once('-')?;
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        };
        owner().is_some_and(|owner| owner == self || owner.count != self.count)
    }
}

/// Returns the number of rows.
pub fn write(
    model: &Model,
    cut: &Cut,
    wanted: &[Table],
    shard: Shard,
    folder: &Path,
) -> io::Result<u64> {
    wanted.iter().try_for_each(|table| fs::create_dir_all(folder.join(table.name())))?;
    let open = |part| {
        let sheet = |&table: &Table| {
            let path = folder.join(table.name()).join(shard.file_name(part));
            // Readers take the columns from a file, so even an empty table has one.
            wanted.contains(&table).then(|| Sheet::new(table, path, (shard.index, part) == (0, 0)))
        };
        Ok(Part(Table::ALL.iter().map(sheet).collect()))
    };
    let close = |Part(sheets)| {
        sheets.into_iter().flatten().map(Sheet::close).sum::<Result<u64>>().map_err(as_io)
    };
    // A shard reads only its own ranks' logs, which do not show whom they waited for.
    let waits = if shard == Shard::WHOLE { tables::find_waits(model, cut, wanted)? } else { None };
    Ok(tables::fill_in_parts(model, cut, waits.as_ref(), open, close)?.into_iter().sum())
}

/// By table.
struct Part(Vec<Option<Sheet>>);

struct Sheet {
    table: Table,
    path: PathBuf,
    is_needed_empty: bool,
    file: Option<SerializedFileWriter<File>>,
    columns: Vec<Column>,
    rows: u64,
}

#[derive(Default)]
struct Column {
    /// 0 for a row that has no value.
    levels: Vec<i16>,
    integers: Vec<i64>,
    reals: Vec<f64>,
    texts: Vec<ByteArray>,
    /// Spares each row a copy of its text.
    known: FxHashMap<Box<str>, ByteArray>,
}

impl Rows for Part {
    fn wants(&self, table: Table) -> bool {
        self.0[table as usize].is_some()
    }

    #[inline]
    fn add(&mut self, table: Table, row: &[Cell]) -> io::Result<()> {
        let Some(sheet) = &mut self.0[table as usize] else { return Ok(()) };
        sheet.columns.iter_mut().zip(row).for_each(|(column, &cell)| column.push(cell));
        sheet.rows += 1;
        if sheet.columns[0].levels.len() == ROWS_IN_GROUP {
            sheet.write_group().map_err(as_io)?;
        }
        Ok(())
    }
}

impl Sheet {
    fn new(table: Table, path: PathBuf, is_needed_empty: bool) -> Self {
        let columns = table.columns().iter().map(|_| Column::default()).collect();
        Self { table, path, is_needed_empty, file: None, columns, rows: 0 }
    }

    fn write_group(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(create(self.table, &self.path)?),
        };
        let mut group = file.next_row_group()?;
        for (column, &(_, kind)) in self.columns.iter_mut().zip(self.table.columns()) {
            group.next_column()?.map(|writer| column.write(kind, writer)).transpose()?;
        }
        group.close().map(drop)
    }

    fn close(mut self) -> Result<u64> {
        if !self.columns[0].levels.is_empty() {
            self.write_group()?;
        } else if self.rows == 0 && self.is_needed_empty {
            self.file = Some(create(self.table, &self.path)?);
        }
        self.file.map(SerializedFileWriter::close).transpose()?;
        Ok(self.rows)
    }
}

impl Column {
    #[inline]
    fn push(&mut self, cell: Cell) {
        self.levels.push((!matches!(cell, Cell::Null)).into());
        match cell {
            Cell::Null => {}
            Cell::Integer(value) => self.integers.push(value),
            Cell::Real(value) => self.reals.push(value),
            Cell::Text(text) => {
                let known = self.known.get(text).cloned();
                self.texts.push(known.unwrap_or_else(|| {
                    self.known.entry(text.into()).or_insert(text.into()).clone()
                }));
            }
        }
    }

    fn write(&mut self, kind: Kind, mut to: SerializedColumnWriter) -> Result<()> {
        let levels = Some(&self.levels[..]);
        match kind {
            Kind::Integer => to.typed::<Int64Type>().write_batch(&self.integers, levels, None),
            Kind::Real => to.typed::<DoubleType>().write_batch(&self.reals, levels, None),
            Kind::Text => to.typed::<ByteArrayType>().write_batch(&self.texts, levels, None),
        }?;
        self.levels.clear();
        self.integers.clear();
        self.reals.clear();
        self.texts.clear();
        self.known.clear();
        to.close()
    }
}

fn create(table: Table, path: &Path) -> Result<SerializedFileWriter<File>> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_data_page_row_count_limit(ROWS_IN_GROUP)
        .set_write_batch_size(ROWS_IN_GROUP / 8);
    let mut fields = Vec::new();
    for &(name, kind) in table.columns() {
        let (physical, meaning) = match kind {
            Kind::Integer => (Physical::INT64, ConvertedType::NONE),
            Kind::Real => (Physical::DOUBLE, ConvertedType::NONE),
            Kind::Text => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
        };
        let field = Type::primitive_type_builder(name, physical).with_converted_type(meaning);
        fields.push(Arc::new(field.with_repetition(Repetition::OPTIONAL).build()?));
        if kind == Kind::Integer {
            properties = properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
        }
        // Rows are in the order of these two, so a reader can skip groups by them.
        if matches!(name, "rank" | "start_ns") {
            properties =
                properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
        }
    }
    let schema = Type::group_type_builder(table.name()).with_fields(fields).build()?;
    SerializedFileWriter::new(File::create(path)?, schema.into(), properties.build().into())
}

/// Keeps the kind of an error of the file system's.
fn as_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => {
            inner.downcast().map_or_else(io::Error::other, |error| *error)
        }
        other => io::Error::other(other),
    }
}
