//! Requests and statuses: which operations a call has ended, and what they received.
//!
//! Nothing is looked up here. Handles and statuses are recorded as they are, and the ledger works
//! out later which operation each one was.

use super::Mpi;
use super::abi::Family;
use crate::arguments::Arguments;
use crate::call::Call;
use crate::log::PendingExit;
use crate::process::{Process, lock};
use crate::warn;
use rankscope_format::event::{Outcome, Status, Token};
use rankscope_format::functions::{Completes, Mode, Role, Slot};
use rankscope_format::time::Ticks;
use rustc_hash::FxHashSet;
use std::ffi::c_int;
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::*};

/// A program calls `MPI_Waitany` once for each request in its list, so to record a long list each
/// time would be quadratic. Such a call is recorded with only the requests that it ends.
const LONGEST_REPEATED_LIST: usize = 32;

/// The requests that `MPI_Cancel` was called on. Only their statuses are asked whether it worked:
/// MPI need not fill in the others'.
#[derive(Default)]
pub struct Cancelled {
    any: AtomicBool,
    handles: Mutex<FxHashSet<u64>>,
}

impl Cancelled {
    fn add(&self, request: Token) {
        let mut handles = lock(&self.handles);
        handles.insert(request.handle());
        self.any.store(true, Release);
    }

    #[inline(always)]
    fn take(&self, request: Token) -> bool {
        self.any.load(Acquire) && {
            let mut handles = lock(&self.handles);
            let found = handles.remove(&request.handle());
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

    #[inline(always)]
    fn token(&self, request: usize, variable: usize) -> Token {
        if request == self.abi.request_null { Token::NONE } else { Token::new(request, variable) }
    }

    #[inline(always)]
    fn requests_noted(&self, call: &Call) -> usize {
        if call.unlisted.is_empty() {
            call.arguments.len()
        } else {
            call.unlisted.len() / self.abi.handle_size()
        }
    }

    /// The request that was at `index` before the call, unless it was null.
    #[inline(always)]
    fn request_noted(&self, arguments: Arguments, call: &Call, index: usize) -> Option<Token> {
        let unlisted = || {
            let offset = index.checked_mul(self.abi.handle_size())?;
            let mut handle = [0; 8];
            handle[..self.abi.handle_size()]
                .copy_from_slice(call.unlisted.get(offset..)?.get(..self.abi.handle_size())?);
            Some(self.token(usize::from_le_bytes(handle), arguments.word(Slot::Requests)? + offset))
        };
        let listed = call.arguments.get(index).map(|&token| Token(token));
        listed.or_else(unlisted).filter(|&token| token != Token::NONE)
    }

    /// Notes the call's requests, since it will overwrite those that it ends.
    #[inline(always)]
    pub(super) fn note_requests(&self, arguments: Arguments, call: &mut Call) {
        call.unlisted.clear();
        if let Some(array) = arguments.word(Slot::Requests).filter(|&array| array != 0) {
            let count = arguments.int(Slot::RequestCount).map_or(1, |count| count.max(0) as usize);
            let is_repeated = arguments.form.mode == Mode::Poll
                || matches!(arguments.form.role, Role::Complete(Completes::Any | Completes::Some));
            if is_repeated && count > LONGEST_REPEATED_LIST {
                // SAFETY: the array holds `count` requests.
                let bytes = unsafe {
                    slice::from_raw_parts(array as *const u8, count * self.abi.handle_size())
                };
                return call.unlisted.extend_from_slice(bytes);
            }
            call.arguments.extend((0..count).map(|index| {
                let variable = array + index * self.abi.handle_size();
                // SAFETY: as above.
                self.token(unsafe { self.abi.read_handle(variable) }, variable).0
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
            Role::Complete(Completes::Some | Completes::All) => self.requests_noted(call),
            Role::Inspect | Role::Write | Role::Other => return,
            _ => 1,
        };
        let given = arguments.word(Slot::Status).unwrap_or(0);
        let is_ignored = given == self.abi.status_ignore;
        // A send leaves its status as it was, and this library objects to garbage when we ask.
        let needs_clearing =
            self.abi.family == Family::Standard && matches!(role, Role::Complete(_));
        // The program need have room only for the statuses that it will get.
        let is_swapped = needs_clearing && role == Role::Complete(Completes::Some);
        if matches!(role, Role::Complete(_)) {
            call.programs_statuses = given;
        }
        if is_ignored || is_swapped {
            let words = (count.max(1) * self.abi.status_ints).div_ceil(2);
            if call.statuses.len() < words {
                // Under user-level threads, a call that has yielded may still hold the old one.
                std::mem::replace(&mut call.statuses, vec![0; 2 * words]).leak();
            }
            if self.can_hide_errors(arguments, call) {
                call.statuses[..words].fill(0);
            }
            arguments.replace(Slot::Status, call.statuses.as_mut_ptr() as usize);
        } else if needs_clearing {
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
                && call.unlisted.is_empty()
                && call.arguments.iter().all(|&request| request == Token::NONE.0))
    }

    #[inline(always)]
    pub(super) fn record_completions(
        &self,
        process: &Process,
        arguments: Arguments,
        which: Completes,
        call: &Call,
        exit: &mut PendingExit,
    ) {
        let result = exit.event.result;
        let errors_are_in_statuses =
            result != 0 && self.class_of(result) == self.abi.error_in_status;
        if result != 0 && !errors_are_in_statuses {
            return self.record_failure(arguments, which, call, exit);
        }
        // SAFETY: the call has set the count, and as many indices as it or the function says.
        let output = |slot, index| unsafe { arguments.element::<c_int>(slot, index) }.unwrap_or(-1);
        let ended = match which {
            Completes::One | Completes::Any => 1,
            Completes::Some => output(Slot::OutCount, 0).max(0) as usize,
            Completes::All => self.requests_noted(call),
        };
        if which == Completes::Some && self.abi.family == Family::Standard {
            self.hand_over_statuses(arguments, call, ended, errors_are_in_statuses);
        }
        for position in 0..ended {
            let is_indexed = matches!(which, Completes::Any | Completes::Some);
            // `MPI_UNDEFINED` is negative, and so out of range.
            let index =
                if is_indexed { output(Slot::Indices, position) as usize } else { position };
            let Some(request) = self.request_noted(arguments, call, index) else {
                continue;
            };
            let place = self.status_at(arguments, position);
            let error = place.wrapping_add(self.abi.status_source + 2);
            // SAFETY: there is a status for each request. MPI sets its error only in this case.
            let class = errors_are_in_statuses.then(|| self.class_of(unsafe { *error }));
            let status = match class.filter(|&class| class != 0) {
                Some(class) if class == self.abi.error_pending => continue,
                Some(class) if class != self.abi.error_truncate => {
                    self.cancelled.take(request);
                    Status { request, outcome: Outcome::Failed, ..Status::default() }
                }
                // SAFETY: the request has ended well, or truncated, and so has a status.
                _ => unsafe { self.read_status(place, request) },
            };
            if result == 0 && self.can_hide_errors(arguments, call) {
                // SAFETY: this status is lent, and `lend_statuses` has cleared its error.
                if unsafe { *error } == self.abi.error_truncate {
                    note_hidden_error(process);
                }
            }
            exit.status(call, status);
        }
    }

    /// Copies lent statuses to the program's own, as MPI would have written them.
    #[inline(never)]
    fn hand_over_statuses(
        &self,
        arguments: Arguments,
        call: &Call,
        count: usize,
        with_errors: bool,
    ) {
        let (ints, error) = (self.abi.status_ints, self.abi.status_source + 2);
        if call.programs_statuses != self.abi.status_ignore {
            let (lent, own) = (self.status_at(arguments, 0), call.programs_statuses as *mut c_int);
            for int in (0..count * ints).filter(|int| with_errors || int % ints != error) {
                // SAFETY: both arrays have room for the statuses that the call has returned.
                unsafe { *own.add(int) = *lent.add(int) };
            }
        }
    }

    /// Open MPI's `MPI_Waitall` can miss a persistent request's error, unless it gets no statuses.
    #[inline(always)]
    fn can_hide_errors(&self, arguments: Arguments, call: &Call) -> bool {
        arguments.form.role == Role::Complete(Completes::All)
            && arguments.form.mode != Mode::Poll
            && self.abi.family == Family::OpenMpi
            && call.programs_statuses == self.abi.status_ignore
    }

    /// Open MPI starts a buffered send anew, under another handle, while the last is in flight.
    #[inline(never)]
    pub(super) fn record_replacements(
        &self,
        arguments: Arguments,
        call: &Call,
        exit: &mut PendingExit,
    ) {
        let Some(array) = arguments.word(Slot::Requests) else { return };
        for (index, &old) in call.arguments.iter().enumerate() {
            let variable = array + index * self.abi.handle_size();
            // SAFETY: these are the variables that `note_requests` read.
            let new = self.token(unsafe { self.abi.read_handle(variable) }, variable);
            if new.0 != old {
                let (request, outcome) = (Token(old), Outcome::Replaced);
                exit.status(call, Status { request, outcome, bytes: new.0, ..Status::default() });
            }
        }
    }

    /// After an error, the requests that have ended are those whose handles are gone, and the one
    /// that was truncated, which may be persistent.
    #[cold]
    fn record_failure(
        &self,
        arguments: Arguments,
        which: Completes,
        call: &Call,
        exit: &mut PendingExit,
    ) {
        let was_truncated = self.class_of(exit.event.result) == self.abi.error_truncate;
        let array = arguments.word(Slot::Requests).unwrap_or(0);
        let truncated = match which {
            Completes::One if was_truncated => Some(0),
            // SAFETY: the call has set the index.
            Completes::Any if was_truncated => unsafe {
                arguments.element::<c_int>(Slot::Indices, 0)
            },
            _ => None,
        };
        for index in 0..self.requests_noted(call) {
            // SAFETY: these are the variables that `note_requests` read.
            let handle = unsafe { self.abi.read_handle(array + index * self.abi.handle_size()) };
            if let Some(request) = self.request_noted(arguments, call, index)
                && (handle == self.abi.request_null || truncated == Some(index as c_int))
            {
                let failed = Status { request, outcome: Outcome::Failed, ..Status::default() };
                // SAFETY: a truncated receive fills in its status.
                let read = || unsafe { self.read_status(self.status_at(arguments, 0), request) };
                exit.status(call, if was_truncated { read() } else { failed });
            }
        }
    }

    pub(super) fn record_freed(&self, call: &Call, exit: &mut PendingExit) {
        let requests = call.arguments.iter().map(|&request| Token(request));
        for request in requests.filter(|&request| request != Token::NONE) {
            let outcome =
                if self.cancelled.take(request) { Outcome::Cancelled } else { Outcome::Freed };
            exit.status(call, Status { request, outcome, ..Status::default() });
        }
    }

    /// For a blocking receive, probe or read.
    #[inline(always)]
    pub(super) fn record_own_status(
        &self,
        arguments: Arguments,
        call: &Call,
        exit: &mut PendingExit,
    ) {
        let (role, result) = (arguments.form.role, exit.event.result);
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
            exit.status(call, status);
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
    unsafe fn read_status(&self, status: *mut c_int, request: Token) -> Status<Ticks> {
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
                time: Ticks::ZERO,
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

#[cold]
fn note_hidden_error(process: &Process) {
    let note = "a persistent receive was truncated. Without rankscope, Open MPI would have failed \
                that MPI_Waitall";
    process.note(note.into()).then(|| warn(note));
}
