//! A call in progress on this thread.

use crate::hook::Hook;
use crate::log::EntryState;
use crate::tools::ToolCall;
use rankscope_format::definition::CommOrigin;
use rankscope_format::event::Enter;
use rankscope_format::time::Ticks;

#[derive(Default)]
pub struct Call {
    pub hook: Option<&'static Hook>,
    /// The caller's stack pointer. A later call from no deeper shows that this one is over,
    /// though an exception or a `longjmp` kept us from seeing it end.
    pub stack: usize,
    pub enter: Enter<Ticks>,
    pub arguments: Vec<u64>,
    /// A copy of an array of requests that is too long to be among the arguments.
    pub unlisted: Vec<u8>,
    pub entry: EntryState,
    /// Lent to MPI when the program ignores its statuses.
    pub statuses: Vec<u64>,
    /// The argument that a wait or test was given for them.
    pub programs_statuses: usize,
    /// The handle of the object that the call frees or moves away, which it will have overwritten.
    pub freed: usize,
    /// That of the operation that an NCCL call hands over, or 0.
    pub ticket: u64,
    pub tool_call: ToolCall,
}

impl Call {
    /// For a call that makes a communicator.
    pub fn as_origin(&self) -> CommOrigin {
        let Enter { function, site, comm: parent, .. } = self.enter;
        CommOrigin { function, site, context: self.enter.context(), parent }
    }
}
