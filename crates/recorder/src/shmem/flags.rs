//! Names a place in symmetric memory in the same way on every PE, though its address differs.

use crate::loader::Module;
use rankscope_format::functions::Function;
use rankscope_format::rank::CommRank;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

pub struct SymmetricMemory {
    /// The executable, whose global variables are symmetric.
    program: Range<usize>,
    /// The first block from the symmetric heap, which is the same one on every PE.
    first_block: OnceLock<usize>,
}

impl SymmetricMemory {
    pub fn of_this_process() -> Self {
        let program = Module::matching(|image| image.name.is_empty()).pop();
        Self { program: program.map_or(0..0, |it| it.range), first_block: OnceLock::new() }
    }

    pub fn note_result(&self, function: &Function, returned: usize) {
        let allocates = || function.name.contains("alloc") || function.name.ends_with("_align");
        if self.first_block.get().is_none() && returned != 0 && allocates() {
            let _ = self.first_block.set(returned);
        }
    }

    /// A hash of that place on one PE. It is positive.
    pub fn flag(&self, pe: CommRank, address: usize) -> i32 {
        let is_global = self.program.contains(&address);
        let origin = if is_global { Some(&self.program.start) } else { self.first_block.get() };
        let offset = address.wrapping_sub(origin.copied().unwrap_or(0));
        (FxBuildHasher.hash_one((pe.0, is_global, offset)) as i32 & i32::MAX).max(1)
    }
}
