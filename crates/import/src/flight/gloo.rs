//! Gloo's entries. Its collectives run on the host, so one that is open becomes an open call.

use crate::process::Operation;
use crate::vocabulary;
use rankscope_format::functions::{FunctionId, GLOO_COLLECTIVES, Role};

const PREFIX: &str = "gloo:";
/// No thread stands for the main one, which a dump does not name.
pub const THREAD_OF_FINISHED: u32 = 1;

/// None unless the entry is Gloo's.
pub fn function(profiling_name: &str) -> Option<FunctionId> {
    profiling_name.starts_with(PREFIX).then_some(())?;
    let role = vocabulary::function(profiling_name).function().role;
    let by_name = GLOO_COLLECTIVES.iter().find(|(name, _)| *name == profiling_name);
    let by_role =
        || GLOO_COLLECTIVES.iter().find(|(_, pattern)| role == Role::Collective(*pattern));
    let [.., other] = &GLOO_COLLECTIVES;
    Some(FunctionId::of(by_name.or_else(by_role).unwrap_or(other).0.as_bytes()))
}

/// Several can be open at once, and a thread's calls cannot overlap.
pub fn thread_of_open(group: u64, number: u64) -> u32 {
    THREAD_OF_FINISHED + 1 + (((group % 1024) << 20) | (number % (1 << 20))) as u32
}

impl Operation {
    pub fn is_on_host(&self) -> bool {
        self.function.function().name.starts_with(PREFIX)
    }
}
