//! `rankscope report` on generated recordings, whose answers are known.

mod blind_spots;
mod diff;
mod generated;
mod gpus;
#[allow(dead_code)]
#[path = "../jobs/rig/hostile.rs"]
mod hostile;
mod html;
mod metrics;
mod restarts;
#[allow(dead_code, unused_macros, reason = "the recorder's tests use the rest")]
#[path = "../jobs/rig/mod.rs"]
mod rig;
mod steps;
mod suspensions;
mod terminal;
mod versions;
mod worlds;
