//! Writes a trace in other tools' formats: a module for each, which knows nothing of the others.
//!
//! [`timeline`] decides what a picture of a job shows. [`perfetto`] and [`chrome`] only spell it.
#![forbid(unsafe_code)]

pub mod chrome;
mod output;
pub mod perfetto;
pub mod timeline;
