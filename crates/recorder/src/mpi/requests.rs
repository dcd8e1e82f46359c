//! Requests and statuses: which operations a call has ended, and what they received.
//!
//! Nothing is looked up here. Handles and statuses are recorded as they are, and the ledger works
//! out later which operation each one was.

use super::Mpi;
use super::abi::Family;
use crate::arguments::Arguments;
use crate::call::Call;
use crate::log::Ending;
use crate::process::lock;
use rankscope_format::event::{Outcome, Status, Token};
use rankscope_format::functions::{Completes, Role, Slot};
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::*};

/// The requests that `MPI_Cancel` was called on. Only their statuses are asked whether it worked:
/// MPI need not fill in the others'.
#[derive(Default)]
pub struct Cancelled {
    any: AtomicBool,
    handles: Mutex<Vec<u64>>,
}

impl Cancelled {
    fn add(&self, request: Token) {
        let mut handles = lock(&self.handles);
        handles.push(request.handle());
        self.any.store(true, Release);
    }

    #[inline(always)]
    fn take(&self, request: Token) -> bool {
        self.any.load(Acquire) && {
            let mut handles = lock(&self.handles);
            let found = handles.extract_if(.., |handle| *handle == request.handle()).count() > 0;
            self.any.store(!handles.is_empty(), Release);
            found
        }
    }
}

impl Mpi {
    #[inline(always)]
    pub(super) fn token_behind(&self, arguments: Arguments, slot: Slot) -> Option<Token> {
        Some(Token::new(self.handle_behind(arguments, slot)?, arguments.word(slot)?))
    }

    /// Notes the call's requests, since it will overwrite those that it ends.
    #[inline(always)]
    pub(super) fn note_requests(&self, arguments: Arguments, call: &mut Call) {
        if let Some(array) = arguments.word(Slot::Requests).filter(|&array| array != 0) {
            let count = arguments.int(Slot::RequestCount).map_or(1, |count| count.max(0) as usize);
            call.arguments.extend((0..count).map(|index| {
                let variable = array + index * self.abi.handle_size();
                // SAFETY: the array holds `count` requests.
                let handle = unsafe { self.abi.read_handle(variable) };
                if handle == self.abi.request_null {
                    Token::NONE.0
                } else {
                    Token::new(handle, variable).0
                }
            }));
        } else if let Some(word) = arguments.word(Slot::Request) {
            call.arguments.push(Token::new(self.abi.handle(word), 0).0);
        }
        if arguments.form.role == Role::Cancel {
            call.arguments.iter().for_each(|&request| self.cancelled.add(Token(request)));
        }
    }

    /// Makes sure that there will be statuses to read, though the program may ignore them.
    #[inline(always)]
    pub(super) fn lend_statuses(&self, arguments: Arguments, call: &mut Call) {
        let role = arguments.form.role;
        let count = match role {
            Role::Complete(Completes::Some | Completes::All) => call.arguments.len(),
            Role::Inspect | Role::Write | Role::Other => return,
            _ => 1,
        };
        let given = arguments.word(Slot::Status).unwrap_or(0);
        if given == self.abi.status_ignore {
            let words = (count.max(1) * self.abi.status_ints).div_ceil(2);
            if call.statuses.len() < words {
                call.statuses.resize(words, 0);
            }
            arguments.replace(Slot::Status, call.statuses.as_mut_ptr() as usize);
        } else if self.abi.family == Family::Standard && matches!(role, Role::Complete(_)) {
            // A send leaves its status as it was, and the library objects to garbage when we ask.
            const PUBLIC_INTS: usize = 3;
            for status in (0..count).map(|index| self.status_at(arguments, index)) {
                // SAFETY: it is an output of the call, and these are its private fields.
                unsafe {
                    status.add(PUBLIC_INTS).write_bytes(0, self.abi.status_ints - PUBLIC_INTS)
                };
            }
        }
    }

    /// Whether a poll that succeeded has nothing to show for it.
    #[inline(always)]
    pub(super) fn found_nothing(&self, arguments: Arguments, call: &Call) -> bool {
        // SAFETY: the call has just set these `int`s.
        let output = |slot| unsafe { arguments.element::<c_int>(slot, 0) };
        output(Slot::Flag).or_else(|| output(Slot::OutCount)).is_none_or(|found| found == 0)
            || (arguments.has(Slot::Requests)
                && call.arguments.iter().all(|&request| request == Token::NONE.0))
    }

    #[inline(always)]
    pub(super) fn record_completions(
        &self,
        arguments: Arguments,
        which: Completes,
        call: &Call,
        ending: &mut Ending,
    ) {
        let result = ending.exit.result;
        let errors_are_in_statuses =
            result != 0 && self.class_of(result) == self.abi.error_in_status;
        if result != 0 && !errors_are_in_statuses {
            return self.record_failure(arguments, call, ending);
        }
        // SAFETY: the call has set the count, and as many indices as it or the function says.
        let output = |slot, index| unsafe { arguments.element::<c_int>(slot, index) }.unwrap_or(-1);
        let ended = match which {
            Completes::One | Completes::Any => 1,
            Completes::Some => output(Slot::OutCount, 0).max(0) as usize,
            Completes::All => call.arguments.len(),
        };
        for position in 0..ended {
            let is_indexed = matches!(which, Completes::Any | Completes::Some);
            // `MPI_UNDEFINED` is negative, and so out of range.
            let index =
                if is_indexed { output(Slot::Indices, position) as usize } else { position };
            let Some(&request) =
                call.arguments.get(index).filter(|&&request| request != Token::NONE.0)
            else {
                continue;
            };
            let place = self.status_at(arguments, position);
            // SAFETY: there is a status for each request that has ended.
            let (mut status, error) = unsafe {
                (self.read_status(place, Token(request)), *place.add(self.abi.status_source + 2))
            };
            if errors_are_in_statuses && error != 0 {
                match self.class_of(error) {
                    class if class == self.abi.error_pending => continue,
                    class if class == self.abi.error_truncate => {}
                    _ => status.outcome = Outcome::Failed,
                }
            }
            ending.status(call, status);
        }
    }

    /// After an error, the requests that have ended are those whose handles are gone.
    #[cold]
    fn record_failure(&self, arguments: Arguments, call: &Call, ending: &mut Ending) {
        let was_truncated = self.class_of(ending.exit.result) == self.abi.error_truncate;
        let array = arguments.word(Slot::Requests).unwrap_or(0);
        for (index, request) in call.arguments.iter().map(|&request| Token(request)).enumerate() {
            // SAFETY: these are the variables that `note_requests` read.
            let handle = unsafe { self.abi.read_handle(array + index * self.abi.handle_size()) };
            if request != Token::NONE && handle == self.abi.request_null {
                let failed = Status { request, outcome: Outcome::Failed, ..Status::default() };
                // SAFETY: a truncated receive fills in its status.
                let read = || unsafe { self.read_status(self.status_at(arguments, 0), request) };
                ending.status(call, if was_truncated { read() } else { failed });
            }
        }
    }

    pub(super) fn record_freed(&self, call: &Call, ending: &mut Ending) {
        for request in call
            .arguments
            .iter()
            .map(|&request| Token(request))
            .filter(|&request| request != Token::NONE)
        {
            let outcome =
                if self.cancelled.take(request) { Outcome::Cancelled } else { Outcome::Freed };
            ending.status(call, Status { request, outcome, ..Status::default() });
        }
    }

    /// For a blocking receive, probe or read.
    #[inline(always)]
    pub(super) fn record_own_status(&self, arguments: Arguments, call: &Call, ending: &mut Ending) {
        let (role, result) = (arguments.form.role, ending.exit.result);
        if matches!(role, Role::Inspect | Role::Write | Role::Other)
            || (result != 0 && self.class_of(result) != self.abi.error_truncate)
        {
            return;
        }
        // SAFETY: the call has filled it in.
        let status = unsafe { self.read_status(self.status_at(arguments, 0), Token::NONE) };
        let enter = &call.enter;
        let is_as_asked =
            (status.source, status.tag, status.bytes) == (enter.peer, enter.tag, enter.received);
        if !(is_as_asked && role == Role::Recv && result == 0) {
            ending.status(call, status);
        }
    }

    #[inline(always)]
    fn status_at(&self, arguments: Arguments, index: usize) -> *mut c_int {
        (arguments.word(Slot::Status).unwrap_or(0) as *mut c_int)
            .wrapping_add(index * self.abi.status_ints)
    }

    /// # Safety
    /// `status` must point to a status.
    #[inline(always)]
    unsafe fn read_status(&self, status: *mut c_int, request: Token) -> Status {
        // SAFETY: the caller's promise. Where the count lies is part of the first two interfaces.
        unsafe {
            let int = |index: usize| *status.add(index);
            let bytes = match self.abi.family {
                Family::OpenMpi => status.add(4).cast::<u64>().read_unaligned(),
                Family::Mpich => u64::from(int(1) as u32 >> 1) << 32 | u64::from(int(0) as u32),
                Family::Standard => self.queries.bytes_in(status as usize, &self.abi),
            };
            let was_cancelled =
                self.cancelled.take(request) && self.queries.was_cancelled(status as usize);
            Status {
                time: 0,
                request,
                outcome: if was_cancelled { Outcome::Cancelled } else { Outcome::Completed },
                source: self.abi.peer(int(self.abi.status_source)),
                tag: self.abi.tag(int(self.abi.status_source + 1)),
                bytes,
            }
        }
    }

    #[cold]
    fn class_of(&self, code: c_int) -> c_int {
        // SAFETY: every code that comes here is from MPI.
        unsafe { self.queries.error_class(code) }.unwrap_or(code)
    }
}
