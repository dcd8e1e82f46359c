//! Writes a model in other tools' formats: a module for each, which knows nothing of the others.
//!
//! [`timeline`] decides what a picture of a job shows. [`perfetto`] and [`chrome`] only spell it.
//! [`tables`] does the same for [`csv`], [`parquet`] and [`sqlite`].
#![deny(unsafe_code)]

pub mod chrome;
mod counters;
pub mod csv;
mod cut;
pub mod excerpts;
pub mod folded;
mod names;
pub mod otf2;
mod output;
pub mod parquet;
pub mod perfetto;
pub mod prometheus;
mod sorter;
pub mod sqlite;
pub mod tables;
pub mod text;
pub mod timeline;
mod waiting;

pub use cut::Cut;
