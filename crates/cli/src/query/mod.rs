//! `rankscope query`.

mod cache;
mod database;
mod output;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use rankscope_export::sqlite;
use rankscope_export::tables::Table;
use rusqlite::{Connection, Statement};

use crate::recording::{Choice, mention_other_worlds, warn};
use crate::{Failure, text};

#[derive(clap::Args)]
#[command(override_usage = "rankscope query [OPTIONS] [DIR] <SQL>", after_help = help())]
pub struct Options {
    /// The recording, or another tool's traces [default: the newest recording in the current folder]
    #[arg(value_name = "DIR")]
    first: Option<OsString>,
    /// One SELECT, in SQLite's dialect
    sql: Option<String>,
    /// Which of its launches to use, counted from 0 [default: the last]
    #[arg(long, value_name = "N")]
    world: Option<usize>,
    /// Print an array of objects, one for each row
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// The most that all recordings' tables may keep in the cache folder
    #[arg(long, value_name = "SIZE", env = "RANKSCOPE_CACHE_SIZE", default_value = "4GiB")]
    cache_size: ByteSize,
}

fn help() -> String {
    let tables =
        Table::ALL.iter().map(|&table| format!("  {:12} {}\n", table.name(), columns(table)));
    format!(
        "Tables:\n{}\nExamples:\n  \
         rankscope query 'SELECT name, sum(count), sum(time_ns) FROM calls GROUP BY name'\n  \
         rankscope query job --json 'SELECT * FROM messages WHERE bytes > 1e6'",
        String::from_iter(tables)
    )
}

fn columns(table: Table) -> String {
    Vec::from_iter(table.columns().iter().map(|&(name, _)| name)).join(", ")
}

pub fn execute(Options { first, sql, world, json, csv, cache_size }: Options) -> Result<ExitCode> {
    // clap can skip a missing first word itself, but then takes no option between the two.
    let (dir, sql) = match (first, sql) {
        (dir, Some(sql)) => (dir.map(PathBuf::from), sql),
        (Some(sql), None) if !Path::new(&sql).is_dir() => (None, sql.to_string_lossy().into()),
        _ => bail!(Failure::usage(
            "there is no query\n  try: rankscope query DIR 'SELECT * FROM ranks'".into()
        )),
    };
    // A mistake in the query should not have to wait for the loading.
    prepare(&sqlite::empty()?, &sql)?;
    let choice = Choice::new(Vec::from_iter(dir), world);
    let world = choice.pick_with_calls()?;
    mention_other_worlds(&world.info);
    let database = database::open(world, cache_size.as_u64())?;
    // Sorting, and so grouping, can use more cores.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    database.pragma_update(None, "threads", cores)?;
    let mut warnings = database.prepare("SELECT text FROM warnings")?;
    warn(&warnings.query_map([], |row| row.get(0))?.collect::<Result<Vec<_>, _>>()?);

    let (mut statement, mut out) = (prepare(&database, &sql)?, BufWriter::new(io::stdout().lock()));
    match (json, csv) {
        (true, _) => output::json(&mut statement, &mut out),
        (_, true) => output::csv(&mut statement, &mut out),
        _ => output::table(&mut statement, &mut out),
    }?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn prepare<'a>(database: &'a Connection, sql: &str) -> Result<Statement<'a>> {
    let cause = match database.prepare(sql) {
        Ok(statement) if statement.readonly() && statement.column_count() > 0 => {
            return Ok(statement);
        }
        Ok(_) => bail!(
            "a query only reads\n  try: a SELECT, or export --format sqlite for a database of your own"
        ),
        Err(rusqlite::Error::MultipleStatement) => {
            bail!("that is several statements\n  try: one at a time, or WITH")
        }
        Err(rusqlite::Error::SqlInputError { msg, .. }) => msg,
        Err(error) => error.to_string(),
    };
    let words = Vec::from_iter(sql.split(|c: char| !c.is_alphanumeric()));
    let is_named = |it: &&Table| words.iter().any(|word| word.eq_ignore_ascii_case(it.name()));
    let named = Table::ALL.iter().filter(is_named);
    let named = Vec::from_iter(named.map(|&it| format!("{} has {}", it.name(), columns(it))));
    let next_step = if cause.starts_with("no such column") && !named.is_empty() {
        named.join("; ")
    } else {
        let all = Vec::from_iter(Table::ALL.iter().map(|it| it.name())).join(", ");
        format!("the tables are {all}; --help has their columns")
    };
    bail!("{}\n  try: {next_step}", text::plain(&cause))
}
