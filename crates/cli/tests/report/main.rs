//! `rankscope report` on generated recordings, whose answers are known.

mod generated;
mod gpus;
mod metrics;
mod terminal;
mod worlds;
