//! The rare events that give meaning to the ids in the frequent ones.

use crate::capture::Capture;
use crate::event::{CommId, ContextId, FrameId, ModuleId, NameId, SiteId};
use crate::functions::{FunctionId, Reduction};
use crate::kernel_state::KernelState;
use crate::members::Members;
use crate::rank::{self, CommRank, WorldRank};
use crate::time::LocalTime;
use serde::{Deserialize, Serialize};

/// Variants are stored by position: add new ones at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Module(ModuleId, Module),
    Site(SiteId, CodeLocation),
    /// The lane that carries this definition belongs to a new thread from here on.
    Thread(Thread),
    /// A later definition of the same id replaces this one, once more is known.
    Comm(CommId, Comm),
    CommFreed(CommId),
    /// Something that the recorder could not do, in words for the report.
    Note(String),
    Name(NameId, String),
    /// A GPU, by the number that this process knows it by.
    Device(u32, Device),
    /// Kernels are traced from here on, by this library. Its records arrive up to a second late.
    GpuTracer(String),
    Frame(FrameId, Frame),
    /// The number of a communicator's next collective, where those before it are not in the log.
    NextCollective(CommId, u64),
    /// It replaces an earlier one that had no more busy threads.
    Placement(Placement),
    /// A region's name stands for the function at this place, whose own name only a reader can find.
    FunctionName(NameId, CodeLocation),
    Sampling(Sampling),
    Context(ContextId, Context),
    /// It follows the communicator's first definition.
    CommOrigin(CommId, CommOrigin),
    /// The name that the program has given it.
    CommName(CommId, String),
    /// They replace the earlier ones.
    SavedStacks(SavedStacks),
    /// The globs of `--idle-at`.
    IdleAt(String),
    /// One that is being handled follows the saved stacks, and lasts as long as they do.
    Raised(Raised),
    /// The number of the next step to begin, where those before it could not be marked.
    NextStep(u64),
    /// It replaces the one of the same request and kind.
    Capture(Capture),
}

/// An exception that has ended the main thread's Python, or that this thread was handling while the
/// process made no progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Raised {
    pub time: LocalTime,
    pub is_uncaught: bool,
    pub exception: Exception,
    /// The first of those in whose handling it was raised.
    pub original: Option<Exception>,
}

/// Its message may hold the job's data, and is not recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    pub type_name: String,
    /// The innermost line of its traceback that is the program's own, or else the innermost.
    pub location: CodeLocation,
}

/// All of a collective call that is the same whenever the program makes it, beyond its site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Context {
    /// The default if it is not known.
    pub path: FrameId,
    pub reduction: Option<Reduction>,
    /// That of its data type, if that is a predefined one. Otherwise 0.
    pub element_size: u32,
}

/// The call that made a communicator. For the one that leads to a spawned job's parent, `MPI_Init`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommOrigin {
    pub function: FunctionId,
    pub site: SiteId,
    pub context: ContextId,
    /// The one on which that call was a collective.
    pub parent: CommId,
}

/// Where all threads of a process were, when it had made no progress for a while.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedStacks {
    pub time: LocalTime,
    /// Without the recorder's.
    pub threads: Vec<SavedThread>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedThread {
    pub id: u32,
    pub innermost: FrameId,
    pub kernel: KernelState,
    /// One of its timed sleeps has ended in this standstill.
    pub has_woken: bool,
}

/// How a process's stacks are sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampling {
    pub period_ns: u64,
    /// By `--sample`.
    pub is_asked_for: bool,
}

/// Where a process runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Those on which any of its busy threads may run, in order, and their NUMA nodes.
    pub cpus: Vec<u32>,
    pub numa_nodes: Vec<u32>,
    /// Without the recorder's.
    pub threads: u32,
    pub busy_threads: u32,
    pub host_cpus: u32,
    /// The CPU time that its control group may use, in thousandths of a core.
    pub quota: Option<u32>,
    pub launcher: Launcher,
}

/// Variants are stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Launcher {
    #[default]
    Unknown,
    OpenMpi,
    Hydra,
    Slurm,
    Pals,
}

/// A node in the tree of call stacks. Its caller has a smaller id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// The root for all threads of one name.
    Thread {
        name: String,
        is_main: bool,
    },
    Code {
        caller: FrameId,
        location: CodeLocation,
    },
    /// Stands for frames that could not be unwound, or that there was no room for.
    Missing {
        caller: FrameId,
    },
}

impl Frame {
    pub fn location(&self) -> Option<&CodeLocation> {
        if let Self::Code { location, .. } = self { Some(location) } else { None }
    }

    pub fn caller(&self) -> Option<FrameId> {
        match *self {
            Self::Thread { .. } => None,
            Self::Code { caller, .. } | Self::Missing { caller } => Some(caller),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    /// Equal for processes that share the GPU.
    pub uuid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// Empty if the linker gave it none.
    pub build_id: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CodeLocation {
    /// A return address, as the module's own file numbers it.
    Native { module: ModuleId, address: u64 },
    /// A line of an interpreted program.
    Source { file: String, line: u32, function: String },
    /// Code that belongs to no file, such as a just-in-time compiler's.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comm {
    pub kind: CommKind,
    /// The same in every member, though they never communicate about it: a hash of how it was made.
    pub key: u64,
    /// The key by which members that joined through `ncclCommGrow` know it.
    pub alias: Option<u64>,
    #[serde(with = "rank::unsigned")]
    pub rank: CommRank,
    pub size: u32,
    /// Empty unless its API [lists them](crate::functions::ApiProperties::lists_members).
    pub members: Members,
    /// The other group of an intercommunicator.
    pub remote: Members,
    pub device: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CommKind {
    Mpi,
    Window,
    File,
    Ccl,
    Gloo,
    /// The collective kernels of another library, whose name it has. Only a reader can tell its members,
    /// so the log gives it a size of 0.
    Kernels,
    /// OpenSHMEM's or NVSHMEM's, or an active set.
    Team,
}

impl Comm {
    /// The world rank that a call on this communicator means by `peer`, if it lists its members.
    pub fn world_rank(&self, peer: CommRank) -> Option<WorldRank> {
        self.peers().get(peer.position()?)
    }

    /// Those that its messages go to.
    pub fn peers(&self) -> &Members {
        if self.is_inter() { &self.remote } else { &self.members }
    }

    /// Whether it is an intercommunicator, which joins two groups.
    pub fn is_inter(&self) -> bool {
        !self.remote.is_empty()
    }

    /// Whether this process is the root of a collective to which it has given `root`.
    pub fn is_root(&self, root: CommRank) -> bool {
        root == if self.is_inter() { CommRank::ROOT } else { self.rank }
    }

    /// Whether its data moves in operations on a GPU.
    pub fn runs_on_gpu(&self) -> bool {
        self.kind.api().runs_on_gpu()
    }
}
