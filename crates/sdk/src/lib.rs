//! Annotations for a program, and the interface for [`mod@tool`]s.
//!
//! Annotations do nothing in a job that is not recorded, and there is no library to link:
//!
//! ```
//! for _ in 0..3 {
//!     rankscope_sdk::step();
//!     let _region = rankscope_sdk::region("solve");
//!     rankscope_sdk::counter("residual", 0.25);
//! }
//! ```

pub mod abi;
mod annotations;
pub mod tool;

pub use annotations::{Pause, Region, counter, idle, is_recorded, mark, pause, region, step};
