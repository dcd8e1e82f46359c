//! A Markdown table that also reads well in a terminal: a column of labels, then figures.

use std::fmt;

pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(headings: [&str; N]) -> Table {
        Table { rows: vec![headings.map(String::from).into()] }
    }

    pub fn row<const N: usize>(&mut self, cells: [String; N]) {
        self.rows.push(cells.into());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        for (index, row) in self.rows.iter().enumerate() {
            write!(f, "| {:<1$} |", row[0], width(0))?;
            for (column, cell) in row.iter().enumerate().skip(1) {
                write!(f, " {cell:>0$} |", width(column))?;
            }
            if index == 0 {
                write!(f, "\n|-{}-|", "-".repeat(width(0)))?;
                for column in 1..row.len() {
                    write!(f, "-{}:|", "-".repeat(width(column)))?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
