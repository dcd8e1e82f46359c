//! The regions and sampled functions that a replay is to make faster.

use rankscope_format::event::{FrameId, NameId};
use rustc_hash::FxHashMap;

/// For one rank. The maps' values index `factors`.
#[derive(Default)]
pub struct Speedups {
    /// How many times as fast each is.
    pub factors: Vec<f64>,
    pub regions: FxHashMap<NameId, usize>,
    /// By a sample's innermost frame: those that are on its stack.
    pub frames: FxHashMap<FrameId, Vec<usize>>,
}
