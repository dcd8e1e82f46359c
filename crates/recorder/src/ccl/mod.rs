//! What an NCCL or RCCL call means.

mod comms;
mod driver;
pub mod kernels;
mod launching;
mod operations;
mod payload;
pub mod plugin;

pub use launching::entered;
pub use payload::GroupPayload;

use crate::arguments::Arguments;
use crate::call::Call;
use crate::hook::Export;
use crate::lineage::hash;
use crate::loader::Module;
use crate::log::PendingExit;
use crate::process::Process;
use crate::rocm::rccl_table;
use crate::sizes::{self, Buffer, CommView};
use crate::{slow_path, thread, torch};
use driver::Driver;
use rankscope_format::definition::Context;
use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_format::functions::{
    CCL_IN_PROGRESS, Lineage, Mode, Pattern, Reduction, Role, Slot, Type, ccl_data_type,
};
use rankscope_format::rank::CommRank;
use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

type UniqueId = [u8; 128];
type Query = Option<unsafe extern "C" fn(usize, *mut c_int) -> c_int>;

#[derive(Default)]
pub struct State {
    comms: comms::State,
    operations: operations::Operations,
    kernels: kernels::Groups,
    plugin: plugin::State,
    driver: OnceLock<Driver>,
}

impl State {
    pub fn has_communicator(&self) -> bool {
        self.comms.any()
    }

    /// None if the job had loaded none when it first needed one.
    fn driver(&self) -> Option<Driver> {
        // The search asks the loader, so it is not made under the cell's lock.
        let driver = self.driver.get().copied().unwrap_or_else(|| {
            let found = slow_path(Driver::find);
            *self.driver.get_or_init(|| found)
        });
        driver.is_loaded().then_some(driver)
    }

    pub fn before_exit(&self) {
        if self.operations.has_stamps() {
            thread::record(|_, lane| self.operations.await_last_stamps(lane, None));
        }
    }
}

/// What a thread keeps to itself, so that its calls take no lock.
#[derive(Default)]
pub struct Local {
    comm: comms::LastComm,
    /// The size of its current call's communicator.
    ranks: u32,
    payload: GroupPayload,
    launches: operations::Launches,
    kernels: kernels::Local,
    plugin: plugin::Local,
    pub pytorch: torch::nccl::Local,
}

/// One loaded NCCL or RCCL, and the questions that we ask of it. All have local answers.
pub struct Ccl {
    async_error: Query,
    user_rank: Query,
    count: Query,
    device: Query,
}

impl Ccl {
    pub fn beside(real: usize) -> Self {
        let library = Module::containing(real);
        let find = |name: &CStr| {
            let address = library
                .as_ref()
                .and_then(|library| library.definition(name).or_else(|| library.symbol(name)))
                .or_else(|| rccl_table::real(Export::named(name.to_str().ok()?)?));
            // SAFETY: all four take a communicator and an `int *`.
            unsafe { std::mem::transmute::<usize, Query>(address.unwrap_or(0)) }
        };
        Self {
            async_error: find(c"ncclCommGetAsyncError"),
            user_rank: find(c"ncclCommUserRank"),
            count: find(c"ncclCommCount"),
            device: find(c"ncclCommCuDevice"),
        }
    }

    /// A communicator's rank, size and device. None while it is not ready, when asking would
    /// count as a misuse.
    ///
    /// # Safety
    /// `comm` must be valid.
    unsafe fn describe(&self, comm: usize) -> Option<(CommRank, u32, Option<u32>)> {
        let ask = |query: Query| {
            let mut answer = 0;
            // SAFETY: the caller's promise.
            (unsafe { query?(comm, &mut answer) } == 0).then_some(answer as u32)
        };
        let is_ready = ask(self.async_error).is_none_or(|state| state == 0);
        is_ready.then_some(())?;
        Some((CommRank(ask(self.user_rank)? as i32), ask(self.count)?, ask(self.device)))
    }

    #[inline(always)]
    pub fn before(
        &self,
        process: &Process,
        local: &mut Local,
        arguments: Arguments,
        call: &mut Call,
    ) {
        call.arguments.extend(arguments.places().map(|(ty, place)| {
            // SAFETY: the table says what type lies at each place.
            unsafe {
                match ty {
                    Type::Int => *place as i32 as u64,
                    // The id is what lets a process join the job, so only its hash is recorded.
                    Type::UniqueId => hash(&*place.cast::<UniqueId>()),
                    _ => *place as u64,
                }
            }
        }));
        let role = arguments.form.role;
        call.ticket = 0;
        call.enter.peer =
            arguments.int(Slot::Peer).filter(|&peer| peer >= 0).map_or(CommRank::NONE, CommRank);
        let known = process.ccl.comms.comm_of(self, process, arguments, &mut local.comm);
        let (id, view) = known.unwrap_or_default();
        (call.enter.comm, local.ranks) = (id, view.size);
        if let Role::Create(_) = role {
            slow_path(|| process.ccl.comms.before_create(process, arguments, call));
        } else if let Some(datatype) =
            arguments.int(Slot::SendType).filter(|_| arguments.has(Slot::Comm))
        {
            (call.enter.sent, call.enter.received) =
                sizes(process, arguments, datatype, &view, call.enter.peer);
        }
        local.payload.add_call(role, &call.enter);
    }

    #[inline(always)]
    pub fn after(
        &self,
        process: &'static Process,
        local: &mut Local,
        arguments: Arguments,
        call: &mut Call,
        exit: &mut PendingExit,
    ) {
        let (function, result) = (arguments.hook().function, exit.event.result);
        if arguments.form.mode == Mode::Poll && result == 0 {
            // SAFETY: the call has just set it.
            let state = unsafe { arguments.element::<c_int>(Slot::Flag, 0) };
            if matches!(state, Some(0 | CCL_IN_PROGRESS)) {
                exit.found_nothing(call);
                if state == Some(0) && local.launches.has_any_in_progress() {
                    launching::found_ready(process, local, exit.lane, call.enter.comm);
                }
                return;
            }
        }
        exit.begin(call);
        let has_launched = launching::returned(process, local, arguments, call, exit);
        exit.finish(call);
        if has_launched {
            process.ccl.operations.read_stamps_if_due(exit.lane);
        }
        match arguments.form.role {
            Role::Create(lineage) => {
                process.ccl.comms.after_create(arguments, result);
                if lineage == Lineage::Orphan && function.succeeded(result) {
                    launching::created(process, arguments);
                }
            }
            Role::Free if function.succeeded(result) => {
                process.ccl.operations.close(exit.lane, call.enter.comm);
                process.ccl.comms.after_free(process, arguments, call)
            }
            Role::GroupEnd if result == 0 => process.ccl.comms.collect_expected(),
            _ => {}
        }
    }
}

/// A collective's, but for its path.
#[inline(always)]
pub fn context(arguments: Arguments) -> Context {
    use Reduction::*;
    let named = |code: i32| [Sum, Prod, Max, Min, Avg].get(code as usize).copied();
    let reduction = arguments.int(Slot::Reduction).map(|code| named(code).unwrap_or(UserDefined));
    // Data that is only moved may have any type on any rank.
    let datatype = reduction.and(arguments.int(Slot::SendType));
    let element_size = datatype.and_then(|code| ccl_data_type(code as u64)).map_or(0, |it| it.1);
    Context { reduction, element_size: element_size as u32, ..Context::default() }
}

/// Bytes sent and bytes received.
#[inline(always)]
fn sizes(
    process: &Process,
    arguments: Arguments,
    datatype: i32,
    view: &CommView,
    root: CommRank,
) -> (u64, u64) {
    let [send, recv] = [(Slot::SendCount, Slot::SendCounts), (Slot::RecvCount, Slot::RecvCounts)]
        .map(|(count, counts)| Elements { arguments, count, counts });
    let elements = match arguments.form.role {
        Role::Collective(Pattern::Custom) if arguments.word(Slot::SendCounts) != Some(0) => {
            (send.blocks(view.size), recv.blocks(view.size))
        }
        Role::Collective(pattern) => sizes::of_collective(pattern, view, root, &send, &recv),
        Role::Send | Role::Put => (send.block(0), 0),
        Role::Recv => (0, recv.block(0)),
        _ => return (0, 0),
    };
    let Some((_, size)) = ccl_data_type(datatype as u64) else {
        return unknown_sizes(process, &arguments.hook().function.name, datatype);
    };
    (elements.0.saturating_mul(size), elements.1.saturating_mul(size))
}

#[cold]
fn unknown_sizes(process: &Process, function: &str, datatype: i32) -> (u64, u64) {
    process.note(format!(
        "{function} was given data type {datatype}, whose size rankscope does not know: those \
         calls' bytes are missing from all totals"
    ));
    (UNKNOWN_SIZE, UNKNOWN_SIZE)
}

/// A buffer measured in elements: a call has one data type.
struct Elements {
    arguments: Arguments,
    count: Slot,
    counts: Slot,
}

impl Buffer for Elements {
    #[inline(always)]
    fn block(&self, index: u32) -> u64 {
        // SAFETY: the all-to-alls that have such arrays have a count for each rank.
        let own = unsafe { self.arguments.count_in(self.counts, index as usize) };
        own.or(self.arguments.count(self.count)).unwrap_or(0)
    }

    fn blocks(&self, blocks: u32) -> u64 {
        match self.arguments.has(self.counts) {
            true => (0..blocks).map(|index| self.block(index)).fold(0, u64::saturating_add),
            false => self.block(0).saturating_mul(blocks.into()),
        }
    }
}
