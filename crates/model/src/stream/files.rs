//! MPI's collective calls on files. The ledger does not number them, since as a rule they move no data
//! between ranks.

use super::comm_view::CommView;
use super::event::{Dependency, Exchange, Part, Series};
use rankscope_format::event::CommId;
use rankscope_format::functions::{Function, Mode, Role};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct FileAccesses {
    counts: FxHashMap<CommId, u64>,
    /// By thread. A file that is being closed is gone before its call ends.
    open: FxHashMap<u32, Exchange>,
}

#[inline]
pub fn is_collective_file_access(function: &Function) -> bool {
    match function.role {
        Role::Read | Role::Write => {
            let name = function.name.trim_end_matches("_c");
            (name.ends_with("_all") || name.ends_with("_ordered"))
                && function.mode == Mode::Blocking
        }
        Role::Other | Role::Free => function.name.strip_prefix("MPI_File_").is_some_and(|name| {
            matches!(name, "close" | "sync" | "set_view" | "set_size" | "preallocate")
        }),
        _ => false,
    }
}

impl FileAccesses {
    pub fn enter(&mut self, thread: u32, file: CommId, view: &CommView) -> Exchange {
        let count = self.counts.entry(file).or_default();
        *count += 1;
        let (number, members) = (Series::FileAccesses.number(*count), view.uncounted_members);
        let part = Part::Collective { number, dependency: Dependency::Nobody, members, size: 0 };
        *self.open.entry(thread).insert_entry(Exchange { id: 0, comm: view.comm, part }).get()
    }

    pub fn leave(&mut self, thread: u32) -> Option<Exchange> {
        self.open.remove(&thread)
    }

    pub fn close(&mut self, file: CommId) {
        self.counts.remove(&file);
    }
}
