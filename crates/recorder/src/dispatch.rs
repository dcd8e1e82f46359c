//! The path of every traced call: [`before`], then the real function, then [`after`].

use crate::arch::{CONVENTION, FREQUENT_FORMS, Frame, Returned};
use crate::arguments::Arguments;
use crate::form::Form;
use crate::hook::{Export, Hook, Library};
use crate::log::{EntryState, ThreadLane};
use crate::pauses::{self, Change, Switch};
use crate::process::Process;
use crate::sites::CallOrigin;
use crate::thread::{self, MAX_DEPTH, State, Thread};
use crate::{ccl, contexts, isolated, loader, slow_path, tools, torch, warn};
use rankscope_format::definition::Context;
use rankscope_format::event::{Enter, SiteId};
use rankscope_format::functions::{Api, Mode, Role, Slot};
use rankscope_format::rank::CommRank;
use std::sync::Once;

enum Plan {
    /// The call is open at this depth.
    Trace(&'static Hook, usize),
    Forward(&'static Hook),
}

/// No value with a destructor lives across the real function, which may throw or `longjmp`.
///
/// # Safety
/// Only the entry point of `export` may call it, with its own frame.
pub unsafe extern "C-unwind" fn dispatch<const FORM: usize>(
    frame: Frame,
    export: Export,
) -> Returned {
    // SAFETY: each hook is bound to `export`, and so to the function that `frame` is a call of.
    // `thread` is used only within this call.
    unsafe {
        let thread = Thread::current();
        let plan = thread.with_state(
            #[inline(always)]
            |state| before::<FORM>(state, frame, export),
        );
        match plan.flatten() {
            Some(Plan::Trace(hook, depth)) => {
                let returned = frame.forward(hook.real, form::<FORM>(hook).stack_words);
                thread.with_state(
                    #[inline(always)]
                    |state| {
                        let arguments = Arguments::new(frame, hook, form::<FORM>(hook));
                        let result =
                            if arguments.form.returns_code { returned.0 as i32 } else { 0 };
                        after(state, arguments, depth, result, returned)
                    },
                );
                returned
            }
            Some(Plan::Forward(hook)) => frame.forward(hook.real, hook.form.stack_words),
            None => forward_unbound(frame, export),
        }
    }
}

/// Ends the call of `frame` as a failure, while a C++ exception leaves it.
///
/// # Safety
/// `frame` must have been given to [`dispatch`], and still be on the stack.
#[cold]
pub unsafe fn record_exception(frame: Frame) {
    thread::with_existing_state(|state| {
        let open = &state.calls[..state.depth];
        let depth = open.iter().rposition(|call| call.stack == frame.caller().sp)?;
        let hook = open[depth].hook?;
        // SAFETY: the hook is that of this very call.
        let arguments = unsafe { Arguments::new(frame, hook, &hook.form) };
        after(state, arguments, depth, 1, Returned(0, 0));
        Some(())
    });
}

#[inline(always)]
fn form<const FORM: usize>(hook: &'static Hook) -> &'static Form {
    FREQUENT_FORMS.get(FORM).unwrap_or(&hook.form)
}

/// # Safety
/// `frame` must be a call of `export`.
#[inline(always)]
unsafe fn before<const FORM: usize>(
    state: &mut State,
    frame: Frame,
    export: Export,
) -> Option<Plan> {
    let caller = frame.caller();
    while state.depth > 0 && state.calls[state.depth - 1].stack <= caller.sp {
        state.depth -= 1;
    }
    let depth = state.depth;
    let outer = depth.checked_sub(1).and_then(|outer| state.calls[outer].hook);
    // SAFETY: these are the registers of the function that is calling us.
    let (hook, origin) = unsafe { state.callers.identify(state.process, export, caller, outer)? };
    let (CallOrigin::Program(site), true) = (origin, depth < MAX_DEPTH) else {
        return Some(Plan::Forward(hook));
    };
    if form::<FORM>(hook).role == Role::Control {
        // SAFETY: `hook` is bound to `export`.
        apply_pcontrol(state, unsafe { Arguments::new(frame, hook, &hook.form) });
    }
    let lane = match &mut state.lane {
        Some(lane) => lane,
        None => match open_lane(state, hook, site) {
            Some(lane) => state.lane.insert(lane),
            None => return Some(Plan::Forward(hook)),
        },
    };

    // SAFETY: `hook` is bound to `export`.
    let arguments = unsafe { Arguments::new(frame, hook, form::<FORM>(hook)) };
    let call = &mut state.calls[depth];
    (call.hook, call.stack) = (Some(hook), caller.sp);
    call.arguments.clear();
    if hook.tool_operation.is_some() {
        tools::entering(arguments, &mut call.tool_call);
    }
    let (function, peer) = (hook.id, CommRank::NONE);
    let mut enter = Enter { site, function, depth: depth as u8, peer, ..Enter::default() };
    let has_context = matches!(arguments.form.role, Role::Collective(_) | Role::Create(_));
    // SAFETY: these are the registers of the function that is calling us.
    let mut identify = |context| unsafe {
        contexts::identify(&mut state.contexts, state.process, caller, context).0 as i32
    };
    enter = match &hook.library {
        Library::Mpi(mpi) if arguments.form.api == Api::Mpi => {
            enter = mpi.before(state.process, &mut state.comms, arguments, enter, call);
            if has_context {
                enter.tag = identify(mpi.context(arguments, &enter, &state.comms));
            }
            enter
        }
        Library::Ccl(ccl) if arguments.form.api == Api::Ccl => {
            if has_context {
                enter.tag = identify(ccl::context(arguments));
            }
            call.enter = enter;
            ccl.before(state.process, &mut state.ccl, arguments, call);
            call.enter
        }
        Library::Torch(torch) if arguments.form.api == Api::Torch => {
            if has_context {
                enter.tag = identify(torch::context(arguments));
            }
            call.enter = enter;
            torch.before(state.process, arguments, call);
            call.enter
        }
        Library::Shmem(shmem) if arguments.form.api == Api::Shmem => {
            if has_context {
                enter.tag = identify(Context::default());
            }
            call.enter = enter;
            shmem.before(state.process, &mut state.teams, arguments, call);
            call.enter
        }
        _ => return Some(Plan::Forward(hook)),
    };
    if hook.tool_operation.is_some() {
        call.tool_call.bytes = [enter.sent, enter.received];
    }
    lane.enter(arguments, enter, call);
    if bounds_a_stretch(state.process, arguments, depth) {
        match call.entry {
            EntryState::Recorded => {
                let time = lane.latest();
                state.stretches.entered(state.process, lane, arguments, site, time)
            }
            EntryState::Folded(_) => state.stretches.entered_folded_poll(site),
            EntryState::Skipped | EntryState::Lost => {}
        }
    }
    if arguments.form.api == Api::Ccl {
        ccl::entered(state.process, &mut state.ccl, lane, arguments, call);
    }
    state.depth += 1;
    Some(Plan::Trace(hook, depth))
}

/// A question with a local answer is part of the work around it. Before a process has a communicator,
/// its use of a store is part of its start-up.
#[inline(always)]
fn bounds_a_stretch(process: &Process, arguments: Arguments, depth: usize) -> bool {
    match arguments.form.role {
        Role::Query => false,
        Role::AwaitKey | Role::SetKey => depth == 0 && process.is_rank(),
        _ => depth == 0,
    }
}

/// Levels other than these two are the standard's request for a flush, or another tool's own.
#[cold]
fn apply_pcontrol(state: &mut State, pcontrol: Arguments) {
    if let Some(level @ (0 | 1)) = pcontrol.int(Slot::Level) {
        pauses::change(state, Change::Set(Switch::Pcontrol, level == 0));
    }
}

#[cold]
fn open_lane(state: &State, hook: &Hook, site: SiteId) -> Option<ThreadLane> {
    let log = state.process.log()?;
    let lane = if state.broken { None } else { slow_path(|| ThreadLane::open(log, true)) };
    if lane.is_none() && hook.selected {
        log.count_unlogged(site, hook.function.id);
    }
    lane
}

#[inline(always)]
fn after(state: &mut State, arguments: Arguments, depth: usize, result: i32, returned: Returned) {
    let Some(lane) = &mut state.lane else { return };
    let (hook, call) = (arguments.hook(), &mut state.calls[depth]);
    // User-level threads can switch stacks inside a call, and another call then takes its place.
    if call.stack != arguments.caller().sp {
        return;
    }
    state.depth = depth;
    let mut exit = lane.begin_exit(depth as u8, result);
    let (time, is_poll) = (exit.event.time, arguments.form.mode == Mode::Poll);
    let is_bound = bounds_a_stretch(state.process, arguments, depth);
    // Within the call, so that a reader knows of it when the call ends.
    if is_bound && !is_poll {
        if matches!(call.entry, EntryState::Recorded) {
            if let Library::Mpi(mpi) = &hook.library {
                mpi.note_file_access(
                    state.process,
                    arguments,
                    call,
                    state.stretches.since(),
                    &mut exit,
                );
            }
            state.stretches.left(state.process, exit.lane, arguments, time);
        } else {
            state.stretches.left_unrecorded();
        }
    }
    match &hook.library {
        Library::Mpi(mpi) if arguments.form.api == Api::Mpi => {
            mpi.after(state.process, arguments, call, &mut exit)
        }
        Library::Ccl(ccl) if arguments.form.api == Api::Ccl => {
            ccl.after(state.process, &mut state.ccl, arguments, call, &mut exit)
        }
        Library::Torch(torch) if arguments.form.api == Api::Torch => {
            let is_true = returned.0 as u8 != 0;
            torch.after(state.process, &state.torch, arguments, call, &mut exit, is_true)
        }
        Library::Shmem(shmem) if arguments.form.api == Api::Shmem => {
            shmem.after(state.process, arguments, call, &mut exit, returned.0)
        }
        _ => {}
    }
    // A record in between would keep a poll from being folded.
    if is_bound && is_poll {
        match call.entry {
            EntryState::Recorded if !lane.is_polling() => {
                state.stretches.left(state.process, lane, arguments, time)
            }
            _ => state.stretches.left_unrecorded(),
        }
    }
    if hook.tool_operation.is_some() {
        let result = if arguments.form.returns_code { result.into() } else { returned.0 as i64 };
        tools::leaving(arguments, &mut call.tool_call, result);
    }
}

/// For a call that interrupted our own code, or that has no function behind it.
///
/// # Safety
/// `frame` must be a call of `export`.
#[cold]
unsafe fn forward_unbound(frame: Frame, export: Export) -> Returned {
    static WARNED: Once = Once::new();
    let find = || {
        let real = loader::resolve(export, frame.caller().pc);
        if real.is_none() {
            let name = &export.function().name;
            WARNED.call_once(|| warn(&format!("{name} was called, but no loaded library has it")));
        }
        real.map(|real| (real, Form::of(export.function(), &CONVENTION).stack_words))
    };
    match isolated(|| slow_path(find)).flatten() {
        // SAFETY: the loader found it under the name that was called.
        Some((real, stack_words)) => unsafe { frame.forward(real, stack_words) },
        None => slow_path(|| unsupported(export)),
    }
}

fn unsupported(export: Export) -> Returned {
    const NCCL_INVALID_USAGE: usize = 5;
    let function = export.function();
    let value = match (function.api, function.returns_code) {
        (Api::Mpi, _) => crate::mpi::unsupported_operation() as usize,
        (Api::Ccl, true) => NCCL_INVALID_USAGE,
        (Api::Ccl, false) if function.name.contains("Error") => {
            c"NCCL is not loaded".as_ptr() as usize
        }
        (Api::Ccl | Api::Torch | Api::Shmem, _) => 0,
    };
    Returned(value, 0)
}
