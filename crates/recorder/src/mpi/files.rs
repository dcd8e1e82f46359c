//! The names of MPI's files, and the time and the bytes of each call on one.

use super::Mpi;
use crate::arguments::Arguments;
use crate::call::Call;
use crate::ffi::terminated;
use crate::log::PendingExit;
use crate::process::{Process, lock};
use crate::{names, slow_path};
use rankscope_format::activity::FileAccess;
use rankscope_format::event::{NameId, known_size};
use rankscope_format::functions::{Role, Slot};
use rankscope_format::time::Ticks;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// By their handles.
pub type FileNames = Mutex<FxHashMap<usize, NameId>>;

impl Mpi {
    /// For any call that was entered at `since`, and has just returned.
    #[inline(always)]
    pub fn note_file_access(
        &self,
        process: &Process,
        arguments: Arguments,
        call: &Call,
        since: Ticks,
        exit: &mut PendingExit,
    ) {
        if (arguments.has(Slot::File) || arguments.has(Slot::FileVariable))
            && exit.event.result == 0
        {
            slow_path(|| {
                let Some(file) = self.file_name(process, arguments, call) else { return };
                let (time, scale) = (exit.event.time, exit.lane.clock().nanoseconds_a_tick());
                let [read, written] =
                    [call.enter.received, call.enter.sent].map(|it| known_size(it).unwrap_or(0));
                let duration = (time.0.saturating_sub(since.0) as f64 * scale) as u64;
                exit.lane.activity_at(time, FileAccess { duration, read, written, file });
            });
        }
    }

    fn file_name(&self, process: &Process, arguments: Arguments, call: &Call) -> Option<NameId> {
        match arguments.form.role {
            Role::Create(_) => {
                // SAFETY: MPI has accepted it as a string.
                let name = unsafe { terminated(arguments.word(Slot::FileName)? as *const _) };
                let name = process.names.id(process, names::Kind::File, name);
                let handle = self.handle_behind(arguments, Slot::FileVariable)?;
                lock(&self.file_names).insert(handle, name);
                Some(name)
            }
            Role::Free => lock(&self.file_names).remove(&call.freed),
            _ => lock(&self.file_names).get(&arguments.word(Slot::File)?).copied(),
        }
    }
}
