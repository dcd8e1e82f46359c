//! A query's rows as a table, JSON or CSV.

use std::io::Write;

use anyhow::{Result, anyhow, bail};
use rankscope_export::csv::{Writer, write_row};
use rankscope_export::tables::Cell;
use rusqlite::Statement;
use rusqlite::types::ValueRef;

use crate::report::table;
use crate::text::{plain, write_json};

/// A table is aligned this many rows at a time, so that a long one starts at once.
const ROWS_IN_PAGE: usize = 1000;

pub fn json(statement: &mut Statement, out: &mut impl Write) -> Result<()> {
    let (names, mut separator) = (names(statement), "[");
    each_row(statement, |row| {
        out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        for (place, (name, cell)) in names.iter().zip(row).enumerate() {
            out.write_all(if place == 0 { b"{" } else { b"," })?;
            write_json(&mut *out, name)?;
            out.write_all(b":")?;
            match cell {
                Cell::Null => write_json(&mut *out, &()),
                Cell::Integer(value) => write_json(&mut *out, value),
                Cell::Real(value) => write_json(&mut *out, value),
                Cell::Text(text) => write_json(&mut *out, text),
            }?;
        }
        Ok(out.write_all(b"}")?)
    })?;
    Ok(writeln!(out, "{}]", if separator == "[" { "[" } else { "" })?)
}

pub fn csv(statement: &mut Statement, out: &mut impl Write) -> Result<()> {
    let mut file = Writer::from_writer(out);
    write_row(&mut file, &Vec::from_iter(statement.column_names().into_iter().map(Cell::Text)))?;
    each_row(statement, |row| Ok(write_row(&mut file, row)?))?;
    Ok(file.flush()?)
}

pub fn table(statement: &mut Statement, out: &mut impl Write) -> Result<()> {
    let mut headings = Vec::from_iter(names(statement).iter().map(|name| plain(name)));
    let (mut page, mut has_rows) = (Vec::new(), false);
    let mut print = |headings: &[String], page: Vec<Vec<String>>| {
        write!(out, "{}", table::table(&Vec::from_iter(headings.iter().map(String::as_str)), page))
    };
    each_row(statement, |row| {
        if !std::mem::replace(&mut has_rows, true) {
            let of_text =
                headings.iter_mut().zip(row).filter(|(_, cell)| matches!(cell, Cell::Text(_)));
            of_text.for_each(|(heading, _)| heading.insert(0, '<'));
        }
        if page.len() == ROWS_IN_PAGE {
            print(&headings, std::mem::take(&mut page))?;
        }
        page.push(Vec::from_iter(row.iter().map(|cell| match cell {
            Cell::Null => String::new(),
            Cell::Integer(value) => value.to_string(),
            Cell::Real(value) => format!("{value:?}"),
            Cell::Text(text) => text.to_string(),
        })));
        Ok(())
    })?;
    Ok(print(&headings, page)?)
}

fn names(statement: &Statement) -> Vec<String> {
    statement.column_names().into_iter().map(String::from).collect()
}

fn each_row(statement: &mut Statement, mut take: impl FnMut(&[Cell]) -> Result<()>) -> Result<()> {
    let (columns, mut rows) = (statement.column_count(), statement.query([])?);
    while let Some(row) = rows.next().map_err(|error| anyhow!("the query failed: {error}"))? {
        let cell = |column| match row.get_ref_unwrap(column) {
            ValueRef::Null => Ok(Cell::Null),
            ValueRef::Integer(value) => Ok(Cell::Integer(value)),
            ValueRef::Real(value) => Ok(Cell::Real(value)),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => str::from_utf8(bytes).map(Cell::Text),
        };
        let Ok(cells) = (0..columns).map(cell).collect::<Result<Vec<_>, _>>() else {
            bail!("the query gave bytes that are not text\n  try: hex() around them");
        };
        take(&cells)?;
    }
    Ok(())
}
