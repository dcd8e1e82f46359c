//! What a call of OpenSHMEM's or NVSHMEM's means: its team, peer and sizes, and the flags that it touches.

mod flags;
mod queries;
mod teams;

pub use teams::TeamCache;

use crate::arguments::Arguments;
use crate::call::Call;
use crate::loader::Module;
use crate::log::PendingExit;
use crate::process::{Process, lock};
use crate::sizes::{self, Buffer};
use crate::slow_path;
use flags::SymmetricMemory;
use queries::Queries;
use rankscope_format::event::{Enter, Status, UNKNOWN_SIZE};
use rankscope_format::functions::{Function, Mode, Role, Slot};
use rankscope_format::rank::CommRank;
use rankscope_format::time::Ticks;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// A larger write is data, and no flag.
const LARGEST_FLAG: u64 = 8;
const MOST_AWAITED_FLAGS: u64 = 64;

/// One loaded library.
pub struct Shmem {
    queries: Queries,
    teams: teams::Teams,
    memory: SymmetricMemory,
}

#[derive(Default)]
pub struct State {
    /// By where they begin.
    libraries: Mutex<FxHashMap<usize, &'static Shmem>>,
}

/// A buffer whose blocks all have this size.
struct Blocks(u64);

impl Buffer for Blocks {
    fn block(&self, _: u32) -> u64 {
        self.0
    }

    fn blocks(&self, count: u32) -> u64 {
        self.0.saturating_mul(count.into())
    }
}

impl State {
    /// The library that defines `function` in `home`, or that a tool's wrapper there leads to.
    pub fn library(&self, function: &Function, home: &Module) -> Option<&'static Shmem> {
        let (start, queries) = Queries::find(function.name.starts_with("nv"), home)?;
        let memory = SymmetricMemory::of_this_process();
        let new = || &*Box::leak(Box::new(Shmem { queries, teams: Default::default(), memory }));
        Some(lock(&self.libraries).entry(start).or_insert_with(new))
    }
}

impl Shmem {
    pub fn before(
        &self,
        process: &Process,
        cache: &mut TeamCache,
        arguments: Arguments,
        call: &mut Call,
    ) {
        let (function, role) = (arguments.hook().function, arguments.form.role);
        if let Role::Create(_) = role {
            return slow_path(|| self.before_init(process, call));
        }
        let Some(team) = self.team_of(process, cache, arguments) else { return };
        let count = arguments.count(Slot::SendCount).unwrap_or(1);
        let bytes = count.saturating_mul(function.element_size.into());
        let enter = &mut call.enter;
        enter.comm = team.id;
        enter.peer =
            arguments.int(Slot::Peer).filter(|&pe| pe >= 0).map_or(CommRank::NONE, CommRank);
        match role {
            Role::Collective(pattern) => {
                let blocks = &Blocks(bytes);
                let (sent, received) =
                    sizes::of_collective(pattern, &team.view, enter.peer, blocks, blocks);
                // Only the library knows how much the others give.
                let received = if function.has_count_for_each { UNKNOWN_SIZE } else { received };
                (enter.sent, enter.received) = (sent, received);
            }
            Role::Put | Role::Get | Role::GetAccumulate => {
                self.before_access(arguments, bytes, enter)
            }
            Role::Unlock => enter.tag = self.lock_flag(arguments).unwrap_or(0),
            Role::AwaitFlag => {
                let first = arguments.word(Slot::Target).into_iter();
                let each = first.flat_map(|first| (first..).step_by(function.element_size.into()));
                let own = each.take(count.min(MOST_AWAITED_FLAGS) as usize);
                let own = own.map(|address| self.memory.flag(team.view.rank, address));
                call.arguments.extend(own.chain(self.lock_flag(arguments)).map(|it| it as u64));
            }
            _ => {}
        }
    }

    fn before_access(&self, arguments: Arguments, bytes: u64, enter: &mut Enter<Ticks>) {
        let only_unless = |role| if arguments.form.role == role { 0 } else { bytes };
        (enter.sent, enter.received) = (only_unless(Role::Get), only_unless(Role::Put));
        let small = arguments.word(Slot::Target).filter(|_| bytes <= LARGEST_FLAG);
        if let Some(address) = arguments.word(Slot::Signal).or(small) {
            enter.tag = self.memory.flag(enter.peer, address);
        }
    }

    fn lock_flag(&self, arguments: Arguments) -> Option<i32> {
        arguments.word(Slot::Lock).map(|address| self.memory.flag(CommRank::ANY, address))
    }

    pub fn after(
        &self,
        process: &Process,
        arguments: Arguments,
        call: &mut Call,
        exit: &mut PendingExit,
        returned: usize,
    ) {
        if arguments.form.mode == Mode::Poll && returned as i32 == 0 {
            return exit.found_nothing(call);
        }
        exit.begin(call);
        // It tells a poll that has found its flag from one that has not.
        if arguments.form.mode == Mode::Poll {
            exit.status(call, Status { source: CommRank::NONE, ..Status::default() });
        }
        exit.finish(call);
        match arguments.form.role {
            Role::Create(_) => slow_path(|| self.after_init(process, arguments, call)),
            Role::Free | Role::Finalize => slow_path(|| self.after_free(process, arguments)),
            Role::Collective(_) => self.memory.note_result(arguments.hook().function, returned),
            _ => {}
        }
    }
}
