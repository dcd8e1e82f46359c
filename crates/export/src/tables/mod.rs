//! A world's events as rows, in no particular format. Each rank's come from its own log alone,
//! but for its waits, which are found beforehand from all logs.

mod inferred_steps;
mod rows;
mod schema;

pub use schema::{Cell, Kind, Table};

use crate::Cut;
use crate::names::RankNames;
use crate::waiting::{CallWaits, has_operations};
use rankscope_analysis::waits;
use rankscope_model::stream::StreamOptions;
use rankscope_model::{Model, Rank};
use rayon::prelude::*;
use std::io;

const FEWEST_CALLS_IN_PART: u64 = 100_000;
const MOST_CALLS_IN_PART: u64 = 10_000_000;

/// A format's side of the tables.
pub trait Rows {
    fn wants(&self, table: Table) -> bool;
    /// It has a cell for each column.
    fn add(&mut self, table: Table, row: &[Cell]) -> io::Result<()>;
}

/// Whether these tables have waits, which take one more reading of every log.
pub fn have_waits(model: &Model, wanted: &[Table]) -> bool {
    let has_collectives =
        wanted.contains(&Table::Collectives) && model.ranks.iter().any(has_operations);
    (wanted.contains(&Table::Calls) || has_collectives) && !model.world.is_dump()
}

pub(crate) fn find_waits<'a>(
    model: &'a Model,
    cut: &Cut,
    wanted: &[Table],
) -> io::Result<Option<CallWaits<'a>>> {
    if !have_waits(model, wanted) {
        return Ok(None);
    }
    let stream = model.stream(|_| (), StreamOptions::default());
    let (waits, _) = CallWaits::of(model, cut, stream, waits::Options::default())?;
    Ok(Some(waits))
}

/// Without `waits`, their columns are empty.
pub fn fill(
    model: &Model,
    cut: &Cut,
    waits: Option<&CallWaits>,
    out: &mut impl Rows,
) -> io::Result<()> {
    fill_ranks(model, &cut.ranks_of(model), cut, waits, out)
}

/// Divides the ranks into runs, and fills those on all cores. `open` is given each run's number.
/// The results of `close` come back in the order of the ranks.
pub fn fill_in_parts<R: Rows, T: Send>(
    model: &Model,
    cut: &Cut,
    waits: Option<&CallWaits>,
    open: impl Fn(usize) -> io::Result<R> + Sync,
    close: impl Fn(R) -> io::Result<T> + Sync,
) -> io::Result<Vec<T>> {
    let chosen = cut.ranks_of(model);
    let all = chosen.iter().map(|rank| rank.ledger.calls).fold(0, u64::saturating_add);
    let for_all_cores = (2 * rayon::current_num_threads() as u64).min(all / FEWEST_CALLS_IN_PART);
    let parts = for_all_cores.max(all / MOST_CALLS_IN_PART).max(1);
    let parts = Vec::from_iter(chosen.chunks(chosen.len().div_ceil(parts as usize).max(1)));
    let fill = |(number, ranks)| {
        let mut out = open(number)?;
        fill_ranks(model, ranks, cut, waits, &mut out)?;
        close(out)
    };
    // There is one part even without ranks, so that the tables exist.
    let parts = if parts.is_empty() { vec![&[][..]] } else { parts };
    parts.into_par_iter().enumerate().with_max_len(1).map(fill).collect()
}

fn fill_ranks(
    model: &Model,
    ranks: &[&Rank],
    cut: &Cut,
    waits: Option<&CallWaits>,
    out: &mut impl Rows,
) -> io::Result<()> {
    let mut waits = waits.map(|waits| waits.read(ranks)).transpose()?;
    ranks
        .iter()
        .try_for_each(|rank| rows::of_rank(&RankNames::new(model, rank), cut, waits.as_mut(), out))
}
