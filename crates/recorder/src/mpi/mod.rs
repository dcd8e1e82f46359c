//! What an MPI call means: its communicator, peer and sizes before, and what it did after.

mod abi;
mod comms;
mod files;
mod queries;
mod requests;
mod sizes;
mod world;

pub use comms::CommCache;

use crate::arguments::Arguments;
use crate::call::Call;
use crate::loader::{self, Module};
use crate::log::PendingExit;
use crate::process::{Process, lock};
use crate::slow_path;
use abi::Abi;
use queries::Queries;
use rankscope_format::event::{EXCLUSIVE_LOCK, Enter, SHARED_LOCK};
use rankscope_format::functions::{Mode, Pattern, Reduction, Role, Slot};
use rankscope_format::rank::CommRank;
use rankscope_format::time::Ticks;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Mutex;

/// One loaded MPI library.
pub struct Mpi {
    pub home: Range<usize>,
    pub abi: Abi,
    queries: Queries,
    predefined: sizes::Predefined,
    /// Those that are open.
    sessions: Mutex<Vec<usize>>,
    comms: comms::Comms,
    cancelled: requests::Cancelled,
    file_names: files::FileNames,
}

#[derive(Default)]
pub struct State {
    libraries: Mutex<FxHashMap<Range<usize>, &'static Mpi>>,
}

/// Only a real MPI has this: tools do not wrap `PMPI_` names, and serial stubs lack them.
const SIGN_OF_MPI: &std::ffi::CStr = c"PMPI_Comm_rank";

impl State {
    /// The MPI that `real` belongs to or, if that is another tool's wrapper, leads to.
    pub fn library(&self, real: usize) -> Option<&'static Mpi> {
        let home = Module::containing(real)?;
        let inside = home.definition(SIGN_OF_MPI).or_else(|| home.symbol(SIGN_OF_MPI));
        let inside = inside.or_else(|| loader::look_up_global(SIGN_OF_MPI));
        let library = Module::containing(inside?)?;
        if let Some(known) = lock(&self.libraries).get(&library.range) {
            return Some(known);
        }
        let mpi = Mpi {
            home: library.range.clone(),
            abi: Abi::of(&library)?,
            queries: Queries::of(&library),
            predefined: sizes::Predefined::default(),
            sessions: Mutex::default(),
            comms: comms::Comms::default(),
            cancelled: requests::Cancelled::default(),
            file_names: Mutex::default(),
        };
        Some(lock(&self.libraries).entry(library.range).or_insert_with(|| Box::leak(Box::new(mpi))))
    }
}

/// `MPI_ERR_UNSUPPORTED_OPERATION`, as the job's MPI numbers it.
pub fn unsupported_operation() -> i32 {
    let library = loader::find_anywhere(SIGN_OF_MPI).and_then(Module::containing);
    library.and_then(|library| Abi::of(&library)).unwrap_or(abi::STANDARD).error_unsupported
}

impl Mpi {
    #[inline(always)]
    pub fn before(
        &self,
        process: &Process,
        cache: &mut CommCache,
        arguments: Arguments,
        mut enter: Enter<Ticks>,
        call: &mut Call,
    ) -> Enter<Ticks> {
        let role = arguments.form.role;
        let comm = self.comm_of(process, cache, arguments);
        enter.comm = comm.map(|comm| comm.id).unwrap_or_default();
        let peer = arguments.int(Slot::Peer).or(arguments.int(Slot::Source));
        enter.peer = peer.map_or(CommRank::NONE, |rank| self.abi.peer(rank));
        enter.tag = arguments.int(Slot::Tag).map_or(0, |tag| self.abi.tag(tag));
        // Without a communicator MPI may not even be running, and must not be asked anything.
        let moves_data = comm.is_some() && enter.peer != CommRank::NONE;
        match role {
            Role::Send if moves_data => enter.sent = self.message_size(arguments, sizes::SEND),
            Role::Recv if moves_data => enter.received = self.message_size(arguments, sizes::RECV),
            Role::Send | Role::Recv => {}
            Role::Complete(_) | Role::Start | Role::Cancel | Role::FreeRequest | Role::Inspect => {
                self.note_requests(arguments, call)
            }
            Role::Probe | Role::MatchedProbe => {}
            // It is frequent, and needs nothing of `before_rarer` but its sizes.
            Role::Collective(Pattern::AllReduce) if let Some(comm) = comm => {
                (enter.sent, enter.received) = self.sizes(arguments, &comm.view, enter.peer)
            }
            _ => {
                call.enter = enter;
                self.before_rarer(process, comm, arguments, call);
                enter = call.enter;
            }
        }
        if arguments.has(Slot::Status) {
            self.lend_statuses(arguments, call);
        }
        enter
    }

    #[inline(never)]
    fn before_rarer(
        &self,
        process: &Process,
        comm: Option<&comms::Known>,
        arguments: Arguments,
        call: &mut Call,
    ) {
        match arguments.form.role {
            Role::Init => world::note_init_begun(process),
            Role::Finalize => {
                call.freed = self.handle_behind(arguments, Slot::Session).unwrap_or(0)
            }
            Role::Free => self.before_free(arguments, call),
            Role::MatchedRecv => {
                call.arguments
                    .extend(self.token_behind(arguments, Slot::Message).map(|token| token.0));
                call.enter.received = self.message_size(arguments, sizes::RECV);
            }
            Role::SendRecv => {
                let source =
                    arguments.int(Slot::Source).map_or(CommRank::NONE, |rank| self.abi.peer(rank));
                let tag = arguments.int(Slot::RecvTag).map_or(0, |tag| self.abi.tag(tag));
                call.arguments.extend([source.0 as u64, tag as u64]);
                // MPICH and its descendants do not fill in the status of `MPI_Isendrecv`.
                if self.abi.family != abi::Family::OpenMpi
                    && arguments.form.mode == Mode::Nonblocking
                {
                    call.arguments.push(1);
                }
                let size = |peer, side| {
                    let moves_data = comm.is_some() && peer != CommRank::NONE;
                    if moves_data { self.message_size(arguments, side) } else { 0 }
                };
                (call.enter.sent, call.enter.received) =
                    (size(call.enter.peer, sizes::SEND), size(source, sizes::RECV));
            }
            _ => {
                if let Some(comm) = comm {
                    (call.enter.sent, call.enter.received) =
                        self.sizes(arguments, &comm.view, call.enter.peer);
                    self.list_blocks(arguments, &comm.view, call);
                }
                if let Some(kind) = arguments.int(Slot::LockType) {
                    let is_shared = kind == self.abi.lock_shared;
                    call.enter.tag = if is_shared { SHARED_LOCK } else { EXCLUSIVE_LOCK };
                } else if let Role::Get | Role::GetAccumulate = arguments.form.role
                    && arguments
                        .word(Slot::Reduction)
                        .is_none_or(|it| self.abi.reduction(it) != Reduction::Sum)
                {
                    call.enter.tag = arguments.int(Slot::Displacement).unwrap_or(0).wrapping_add(1);
                }
            }
        }
    }

    #[inline(always)]
    pub fn after(
        &self,
        process: &Process,
        arguments: Arguments,
        call: &mut Call,
        exit: &mut PendingExit,
    ) {
        let form = arguments.form;
        let succeeded = exit.event.result == 0;
        if form.mode == Mode::Poll && succeeded && self.found_nothing(arguments, call) {
            return exit.found_nothing(call);
        }
        exit.begin(call);
        match form.role {
            Role::Send => {}
            Role::Complete(which) => self.record_completions(process, arguments, which, call, exit),
            Role::Start if succeeded => self.record_replacements(arguments, call, exit),
            Role::FreeRequest if succeeded => self.record_freed(call, exit),
            Role::Init | Role::Finalize | Role::Create(_) | Role::Free | Role::SetName
                if succeeded =>
            {
                slow_path(|| self.track_objects(process, arguments, call))
            }
            _ if arguments.has(Slot::Status) => self.record_own_status(arguments, call, exit),
            _ => {}
        }
        if succeeded && (form.mode != Mode::Blocking || form.role == Role::MatchedProbe) {
            let made =
                if form.role == Role::MatchedProbe { Slot::Message } else { Slot::NewRequest };
            exit.event.made = self.token_behind(arguments, made).unwrap_or_default();
        }
        exit.finish(call);
    }

    fn track_objects(&self, process: &Process, arguments: Arguments, call: &Call) {
        match arguments.form.role {
            Role::Init => {
                self.after_init(process, self.handle_behind(arguments, Slot::Session));
                self.define_parent(process, call);
            }
            Role::SetName => comms::define_name(process, arguments, call),
            Role::Finalize => self.after_finalize(process, call.freed),
            Role::Create(lineage) => self.after_create(process, arguments, call, lineage),
            _ => self.after_free(process, arguments, call),
        }
    }

    /// The handle in the variable that an argument points to.
    #[inline(always)]
    fn handle_behind(&self, arguments: Arguments, slot: Slot) -> Option<usize> {
        let variable = arguments.word(slot).filter(|&variable| variable != 0)?;
        // SAFETY: the table gives these slots only to pointers to handles.
        Some(unsafe {
            if slot == Slot::FileVariable {
                *(variable as *const usize)
            } else {
                self.abi.read_handle(variable)
            }
        })
    }
}
