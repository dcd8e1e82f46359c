//! What `report`, `status` and `diff` print of generated recordings, whose answers are known.
//!
//! The answers themselves are tested in `rankscope-analysis`.

mod blind_spots;
mod clocks;
mod diff;
mod gpu_hangs;
mod gpus;
mod html;
mod manual;
mod metrics;
mod scaling;
mod status;
mod suspensions;
mod terminal;
mod versions;
mod windows;
mod worlds;
