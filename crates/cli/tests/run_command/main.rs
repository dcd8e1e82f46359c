//! `rankscope run`, driven as a user would drive it.

mod clocks;
mod environment;
mod errors;
mod hosts;
mod keeper;
mod options;
mod sandbox;
mod signals;
mod terminal;
