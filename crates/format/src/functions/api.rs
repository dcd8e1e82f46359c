//! The communication libraries that are traced, and how they differ.
//!
//! Code that reads a recording asks for one of these properties, and never for an API by name. So a
//! new API is a row here, and a table of its functions.

use super::{Function, ccl, mpi, shmem, torch};
use crate::definition::CommKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Mpi,
    /// NCCL and RCCL.
    Ccl,
    /// Gloo and the store, as `torch.distributed` uses them.
    Torch,
    /// OpenSHMEM, and the host's side of NVSHMEM.
    Shmem,
}

pub struct ApiProperties {
    /// In lower case. It is the category of its calls in a timeline.
    pub name: &'static str,
    /// Its calls only enqueue operations on a GPU's stream. Otherwise a call, or the wait for its
    /// request, moves the data itself.
    pub runs_on_gpu: bool,
    /// Its messages have tags, and a receive's status says what has arrived.
    pub has_tags: bool,
    /// Each member knows all the others' world ranks, and records them. Otherwise the members are
    /// found by laying all processes' definitions side by side, and a process may be several.
    pub lists_members: bool,
    /// Its calls carry all their arguments, in the order of [`Function::parameters`].
    pub records_arguments: bool,
    /// A result other than 0 that also means success.
    pub in_progress: Option<i32>,
    /// A wait fails when it times out, or when a peer has gone, and so tells of another rank's fault.
    pub has_timeouts: bool,
    /// A small write may end a wait of its target's, and so has the flag that it sets as its tag.
    pub has_flags: bool,
    /// What its users call a communicator's first collective.
    pub first_number: u64,
    pub(super) functions: fn() -> Vec<Function>,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::Mpi, Self::Ccl, Self::Torch, Self::Shmem];

    #[inline(always)]
    pub const fn properties(self) -> ApiProperties {
        match self {
            Self::Mpi => ApiProperties {
                name: "mpi",
                runs_on_gpu: false,
                has_tags: true,
                lists_members: true,
                records_arguments: false,
                in_progress: None,
                has_timeouts: false,
                has_flags: false,
                first_number: 0,
                functions: mpi::functions,
            },
            Self::Ccl => ApiProperties {
                name: "ccl",
                runs_on_gpu: true,
                has_tags: false,
                lists_members: false,
                records_arguments: true,
                in_progress: Some(ccl::CCL_IN_PROGRESS),
                has_timeouts: false,
                has_flags: false,
                first_number: 0,
                functions: ccl::functions,
            },
            Self::Torch => ApiProperties {
                name: "torch",
                runs_on_gpu: false,
                has_tags: true,
                lists_members: false,
                records_arguments: false,
                in_progress: None,
                has_timeouts: true,
                has_flags: false,
                first_number: 1,
                functions: torch::functions,
            },
            Self::Shmem => ApiProperties {
                name: "shmem",
                runs_on_gpu: false,
                has_tags: false,
                lists_members: false,
                records_arguments: false,
                in_progress: None,
                has_timeouts: false,
                has_flags: true,
                first_number: 0,
                functions: shmem::functions,
            },
        }
    }

    /// See [`ApiProperties::runs_on_gpu`], which is asked most often.
    #[inline(always)]
    pub const fn runs_on_gpu(self) -> bool {
        self.properties().runs_on_gpu
    }
}

impl CommKind {
    #[inline(always)]
    pub const fn api(self) -> Api {
        match self {
            Self::Mpi | Self::Window | Self::File => Api::Mpi,
            Self::Ccl | Self::Kernels => Api::Ccl,
            Self::Gloo => Api::Torch,
            Self::Team => Api::Shmem,
        }
    }
}
