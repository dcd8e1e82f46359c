//! Writes a trace in other tools' formats: a module for each, which knows nothing of the others.
//!
//! [`timeline`] decides what a picture of a job shows. [`perfetto`] and [`chrome`] only spell it.
//! [`tables`] and [`csv`] are such a pair too.
#![forbid(unsafe_code)]

pub mod chrome;
pub mod csv;
pub mod folded;
mod output;
pub mod perfetto;
pub mod tables;
pub mod timeline;
