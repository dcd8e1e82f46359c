//! A world's events as rows, in no particular format. Each rank's come from its own log alone.

mod rows;
mod schema;

pub use schema::{Cell, Kind, Table};

use crate::timeline::{CommNumbers, Cut, Source, number_comms};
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

pub fn fill(source: &Source, cut: &Cut, out: &mut impl Rows) -> io::Result<()> {
    fill_ranks(source, &chosen(source, cut), &number_comms(source), cut, out)
}

/// Divides the ranks into runs, and fills those on all cores. `open` is given each run's number.
/// The results of `close` come back in the order of the ranks.
pub fn fill_in_parts<R: Rows, T: Send>(
    source: &Source,
    cut: &Cut,
    open: impl Fn(usize) -> io::Result<R> + Sync,
    close: impl Fn(R) -> io::Result<T> + Sync,
) -> io::Result<Vec<T>> {
    let (chosen, comm_numbers) = (chosen(source, cut), number_comms(source));
    let calls = |&at: &usize| source.histories[at].ledger.calls;
    let all = chosen.iter().map(calls).fold(0, u64::saturating_add);
    let for_all_cores = (2 * rayon::current_num_threads() as u64).min(all / FEWEST_CALLS_IN_PART);
    let parts = for_all_cores.max(all / MOST_CALLS_IN_PART).max(1);
    let parts = Vec::from_iter(chosen.chunks(chosen.len().div_ceil(parts as usize).max(1)));
    let fill = |(number, ranks)| {
        let mut out = open(number)?;
        fill_ranks(source, ranks, &comm_numbers, cut, &mut out)?;
        close(out)
    };
    // There is one part even without ranks, so that the tables exist.
    let parts = if parts.is_empty() { vec![&[][..]] } else { parts };
    parts.into_par_iter().enumerate().with_max_len(1).map(fill).collect()
}

/// Places among the world's ranks.
fn chosen(source: &Source, cut: &Cut) -> Vec<usize> {
    let ranks = &source.world.ranks;
    (0..ranks.len()).filter(|&at| cut.includes(ranks[at].rank)).collect()
}

fn fill_ranks(
    source: &Source,
    places: &[usize],
    comm_numbers: &CommNumbers,
    cut: &Cut,
    out: &mut impl Rows,
) -> io::Result<()> {
    places.iter().try_for_each(|&at| {
        let (rank, history) = (&source.world.ranks[at], &source.histories[at]);
        rows::of_rank(rows::Lookup::new(source, rank, history, comm_numbers), cut, out)
    })
}
