//! `--only` and `--skip`.

use super::{Function, all};
use wildmatch::WildMatch;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    only: Vec<WildMatch>,
    skip: Vec<WildMatch>,
}

impl Selection {
    /// Each list is comma-separated globs, in any case, as Fortran users spell names.
    pub fn new(only: &str, skip: &str) -> Self {
        let globs = |list: &str| {
            let globs = list.split(',').map(str::trim).filter(|glob| !glob.is_empty());
            globs.map(WildMatch::new_case_insensitive).collect()
        };
        Self { only: globs(only), skip: globs(skip) }
    }

    pub fn includes(&self, function: &Function) -> bool {
        let in_list = |globs: &[WildMatch]| globs.iter().any(|glob| glob.matches(&function.name));
        (self.only.is_empty() || in_list(&self.only)) && !in_list(&self.skip)
    }

    /// The globs that match no traced function: most likely mistyped.
    pub fn unmatched_patterns(&self) -> Vec<String> {
        let is_unmatched = |glob: &&WildMatch| !all().iter().any(|f| glob.matches(&f.name));
        self.only.iter().chain(&self.skip).filter(is_unmatched).map(WildMatch::pattern).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::functions::named;

    #[test]
    fn skip_narrows_only() {
        let selection = Selection::new("mpi_all*, ncclSend,MPI_Snd", "MPI_Allgather?");
        let includes = |name| selection.includes(named(name).unwrap());
        assert!(includes("MPI_Allreduce") && includes("MPI_Allgather") && includes("ncclSend"));
        assert!(!includes("MPI_Allgatherv") && !includes("MPI_Send"));
        assert_eq!(selection.unmatched_patterns(), ["MPI_Snd"]);
    }
}
