//! The table of traced functions. Hooks, filters and readers all derive from it.

mod api;
mod ccl;
mod collective;
mod family;
mod mpi;
mod selection;
mod shmem;
mod signature;
mod torch;

pub use api::{Api, ApiProperties};
pub use ccl::{CCL_IN_PROGRESS, RCCL_TABLE, ccl_data_type, ccl_reduction};
pub use collective::{Flow, MOST_LISTED_BLOCKS, Pattern, Reduction};
pub use family::MpiFamily;
pub use selection::Selection;
pub use signature::{Parameter, Slot, Type};
pub use torch::StoreKeys;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

/// A hash of the function's name, so the table can grow and be reordered without a new format.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct FunctionId(pub u32);

#[derive(Debug)]
pub struct Function {
    pub id: FunctionId,
    /// In C's spelling.
    pub name: String,
    pub api: Api,
    pub role: Role,
    pub mode: Mode,
    /// Counts are 64 bits wide, in arrays too: MPI's `_c` forms and all of NCCL.
    pub large: bool,
    /// It returns a result code, and not a value or nothing.
    pub returns_code: bool,
    /// A collective's is the same as that of its other spellings, which it matches.
    pub kind: FunctionId,
    /// It is a collective's `v` or `w` form, whose members' blocks may differ in size.
    pub has_count_for_each: bool,
    /// The size of its data, where its name says what type that has. Otherwise 0.
    pub element_size: u8,
    signature: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Finalize,
    Send,
    Recv,
    /// Calls carry the receive's source and tag as arguments, and a third if this MPI is known to
    /// leave the status blank.
    SendRecv,
    Probe,
    MatchedProbe,
    /// Calls carry the message's token as their argument.
    MatchedRecv,
    /// See [`MOST_LISTED_BLOCKS`] for the arguments of MPI's.
    Collective(Pattern),
    /// Calls of these five roles carry their requests' tokens as arguments, but for long lists
    /// that are polled or waited for piecemeal.
    Complete(Completes),
    Start,
    Cancel,
    FreeRequest,
    /// Acts on requests, or asks about them, without ending them.
    Inspect,
    /// One-sided, with data going out, coming in, or both.
    Put,
    Get,
    GetAccumulate,
    /// Begins or ends an epoch of one-sided calls, or completes those so far.
    Window(WindowSync),
    Read,
    Write,
    /// Makes a communicator, window or file.
    Create(Lineage),
    Free,
    GroupStart,
    GroupEnd,
    /// Calls of these two carry [`StoreKeys`]. Any process may set the key that another waits for.
    AwaitKey,
    SetKey,
    /// Waits for a write to its own memory, or for a lock. Its arguments are the flags, each as the
    /// tag that a write to it has.
    AwaitFlag,
    /// Gives up a lock, whose flag is its tag.
    Unlock,
    /// A question with a local answer. It is no sign of progress.
    Query,
    /// `MPI_Pcontrol`, which is obeyed and not recorded.
    Control,
    /// Names a communicator or window. The name is recorded, and the call is not.
    SetName,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// MPI may buffer the message, or wait for its receive.
    Standard,
    Synchronous,
    Buffered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowSync {
    Post,
    Start,
    Complete,
    Wait,
    Lock,
    LockAll,
    Unlock,
    UnlockAll,
    Flush,
    /// It may end before MPI has taken the epoch's lock.
    FlushLocal,
    /// `MPI_Win_sync`, after which the caller reads its own part of the window.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completes {
    One,
    Any,
    Some,
    All,
}

/// How a new communicator relates to the one that it was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lineage {
    /// The parent's members in the parent's order.
    Copy,
    /// All of the parent's members take part in making it.
    Child,
    /// Only its own members take part.
    Subgroup,
    /// Its members share no parent.
    Orphan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    Nonblocking,
    Persistent,
    /// Returns at once, and calls that find nothing are folded into a tally.
    Poll,
}

impl Role {
    /// Whether all of a communicator's members make such a call, in the same order.
    #[inline(always)]
    pub fn is_collective(self) -> bool {
        matches!(self, Self::Collective(_) | Self::Create(Lineage::Copy | Lineage::Child))
    }
}

impl Function {
    fn new(api: Api, name: String, signature: &str, role: Role, mode: Mode) -> Self {
        let (id, signature) = (FunctionId::of(name.as_bytes()), signature.into());
        let (kind, has_count_for_each) = match role {
            Role::Collective(_) | Role::Create(_) => collective::kind_of(&name),
            _ => (id, false),
        };
        let (large, returns_code, element_size) = (false, true, 0);
        Self {
            id,
            name,
            api,
            role,
            mode,
            large,
            returns_code,
            kind,
            has_count_for_each,
            element_size,
            signature,
        }
    }

    pub fn parameters(&self) -> impl Iterator<Item = Parameter<'_>> {
        self.signature.split_whitespace().map(|word| Parameter::parse(word, self.api, self.large))
    }

    /// Whether it is a C++ function whose first parameter is the place for its result.
    pub fn returns_object(&self) -> bool {
        let is_result = |first: Parameter| matches!(first.name, "newrequest" | "result");
        self.api == Api::Torch && self.parameters().next().is_some_and(is_result)
    }

    #[inline]
    pub fn succeeded(&self, result: i32) -> bool {
        result == 0 || self.api.properties().in_progress == Some(result)
    }

    #[inline]
    pub fn is_collective(&self) -> bool {
        self.role.is_collective()
    }

    /// None unless it is a collective that moves data, or a barrier.
    #[inline]
    pub fn flow(&self) -> Option<Flow> {
        if let Role::Collective(pattern) = self.role { Some(pattern.flow()) } else { None }
    }

    /// None unless it is one of MPI's sends.
    pub fn send_mode(&self) -> Option<SendMode> {
        let is_send = matches!(self.role, Role::Send | Role::SendRecv) && !self.api.runs_on_gpu();
        let mode = self.name.strip_prefix("MPI_").filter(|_| is_send)?.trim_start_matches('I');
        Some(match mode.get(..5) {
            Some("Ssend" | "ssend") => SendMode::Synchronous,
            Some("Bsend" | "bsend") => SendMode::Buffered,
            _ => SendMode::Standard,
        })
    }

    /// Whether a process joins the job by it, as by `MPI_Init` or `ncclCommInitRank`.
    #[inline]
    pub fn ends_start_up(&self) -> bool {
        self.role == Role::Init
            || matches!(self.role, Role::Create(_)) && !self.api.properties().lists_members
    }

    /// Whether it is `MPI_Pready`, in any form.
    #[inline]
    pub fn readies_partitions(&self) -> bool {
        self.role == Role::Inspect && self.mode == Mode::Blocking
    }

    /// Whether it hands a GPU a collective, a send or a receive.
    #[inline]
    pub fn enqueues_operation(&self) -> bool {
        self.api.runs_on_gpu() && matches!(self.role, Role::Collective(_) | Role::Send | Role::Recv)
    }

    #[inline]
    pub fn is_on_store(&self) -> bool {
        matches!(self.role, Role::AwaitKey | Role::SetKey)
    }

    /// Whether it is the call with which all ranks end their communication together.
    pub fn ends_the_world(&self) -> bool {
        self.role == Role::Finalize && self.name != "MPI_Session_finalize"
    }

    /// Whether it is one of MPI's calls on files.
    pub fn is_on_file(&self) -> bool {
        self.name.starts_with("MPI_File_")
    }

    /// Whether sends can still be matched to receives when this function is not recorded.
    pub fn is_needed_for_matching(&self) -> bool {
        use Role::*;
        matches!(self.role, Send | Recv | SendRecv | MatchedProbe | MatchedRecv | Start)
    }
}

static ALL: LazyLock<Vec<Function>> =
    LazyLock::new(|| Api::ALL.into_iter().flat_map(|api| (api.properties().functions)()).collect());

pub fn all() -> &'static [Function] {
    &ALL
}

pub fn named(name: &str) -> Option<&'static Function> {
    ALL.iter().find(|function| function.name == name)
}

/// No library has these, so they are in no list.
const UNNAMED_COLLECTIVE: &str = "(NCCL kernel)";
const COLLECTIVE_KERNEL: &str = "(collective kernel)";

impl FunctionId {
    /// For an imported kernel of NCCL's whose name does not tell what it did.
    pub const UNNAMED_COLLECTIVE: Self = Self::of(UNNAMED_COLLECTIVE.as_bytes());
    /// For the launch of one that is another library's.
    pub const COLLECTIVE_KERNEL: Self = Self::of(COLLECTIVE_KERNEL.as_bytes());

    /// FNV-1a.
    pub const fn of(name: &[u8]) -> Self {
        Self(0x811c_9dc5).then(name)
    }

    /// The id of this name with more after it.
    pub const fn then(mut self, mut more: &[u8]) -> Self {
        while let [byte, rest @ ..] = more {
            (self.0, more) = ((self.0 ^ *byte as u32).wrapping_mul(0x0100_0193), rest);
        }
        self
    }

    /// Whether it makes a partitioned request. Those meet only each other, whatever their tags.
    #[inline]
    pub fn is_partitioned(self) -> bool {
        const MAKERS: [FunctionId; 2] =
            [FunctionId::of(b"MPI_Psend_init"), FunctionId::of(b"MPI_Precv_init")];
        MAKERS.contains(&self)
    }

    /// The function with this id, or a stand-in if only a later release knows it.
    pub fn function(self) -> &'static Function {
        static KERNELS: LazyLock<[Function; 2]> = LazyLock::new(|| {
            let role = Role::Collective(Pattern::Custom);
            [UNNAMED_COLLECTIVE, COLLECTIVE_KERNEL]
                .map(|name| Function::new(Api::Ccl, name.into(), "", role, Mode::Blocking))
        });
        static BY_ID: LazyLock<FxHashMap<FunctionId, &Function>> = LazyLock::new(|| {
            ALL.iter().chain(&*KERNELS).map(|function| (function.id, function)).collect()
        });
        static UNKNOWN: LazyLock<Function> = LazyLock::new(|| {
            Function::new(Api::Mpi, "(unknown)".into(), "", Role::Other, Mode::Blocking)
        });
        BY_ID.get(&self).copied().unwrap_or_else(|| &UNKNOWN)
    }
}

/// For `#[serde(with)]`: stores a reference into the table as its id.
pub mod by_id {
    use super::{Function, FunctionId};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(function: &&Function, to: S) -> Result<S::Ok, S::Error> {
        function.id.serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<&'static Function, D::Error> {
        FunctionId::deserialize(from).map(FunctionId::function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_distinct_and_stable() {
        for function in all() {
            assert!(std::ptr::eq(function.id.function(), function), "{}", function.name);
        }
        assert_eq!(named("MPI_Send").unwrap().id, FunctionId(0x8509_8f2a));
    }

    #[test]
    fn requests_come_from_the_calls_that_do_not_block() {
        for function in all() {
            let makes_request = function.parameters().any(|p| p.slot == Some(Slot::NewRequest));
            let defers = matches!(function.mode, Mode::Nonblocking | Mode::Persistent);
            assert_eq!(makes_request, defers, "{}", function.name);
        }
    }
}
