//! A world's events as rows, in no particular format. Each rank's come from its own log alone.

mod rows;
mod schema;

pub use schema::{Cell, Kind, Table};

use crate::timeline::{Cut, Source, number_comms};
use std::io;

/// A format's side of the tables.
pub trait Rows {
    fn wants(&self, table: Table) -> bool;
    /// It has a cell for each column.
    fn add(&mut self, table: Table, row: &[Cell]) -> io::Result<()>;
}

pub fn fill(source: &Source, cut: &Cut, out: &mut impl Rows) -> io::Result<()> {
    let comm_numbers = number_comms(source);
    let ranks = source.world.ranks.iter().zip(source.histories);
    ranks.filter(|(rank, _)| cut.includes(rank.rank)).try_for_each(|(rank, history)| {
        rows::of_rank(rows::Lookup::new(source, rank, history, &comm_numbers), cut, out)
    })
}
