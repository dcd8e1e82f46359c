//! The kinds of collective, and the one table of who depends on whom in each.

use super::FunctionId;
use serde::{Deserialize, Serialize};

/// On a communicator of up to this many members, a call of MPI's that is given a count for each has as
/// its arguments the bytes that it sends to each, and then those that it expects from each.
pub const MOST_LISTED_BLOCKS: u32 = 64;

/// The shape of a collective, which is also its size rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    Reduce,
    AllReduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
    NeighborAllGather,
    NeighborAllToAll,
    /// MSCCL's, whose shape is in a file that we do not read.
    Custom,
}

/// Whose results depend on whose entry. A library may make a member wait for any other besides, as
/// when it relays the data along a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    AllToAll,
    RootToAll,
    AllToRoot,
    /// Each member depends on some others, and the recording does not say on which.
    SomeToSome,
    Unknown,
}

impl Pattern {
    #[inline]
    pub fn flow(self) -> Flow {
        use Pattern::*;
        match self {
            Barrier | AllGather | AllToAll | AllReduce | ReduceScatter => Flow::AllToAll,
            Broadcast | Scatter => Flow::RootToAll,
            Gather | Reduce => Flow::AllToRoot,
            Scan | ExclusiveScan | NeighborAllGather | NeighborAllToAll => Flow::SomeToSome,
            Custom => Flow::Unknown,
        }
    }
}

impl Flow {
    pub fn has_root(self) -> bool {
        matches!(self, Self::RootToAll | Self::AllToRoot)
    }
}

/// A reduction's operator. Variants are stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Reduction {
    Max,
    Min,
    Sum,
    Prod,
    Land,
    Band,
    Lor,
    Bor,
    Lxor,
    Bxor,
    MinLoc,
    MaxLoc,
    Avg,
    /// Any that the program has made. Its handle means nothing to other ranks.
    UserDefined,
}

/// A collective's [`kind`](super::Function::kind), and whether it has a count for each member.
pub(super) fn kind_of(name: &str) -> (FunctionId, bool) {
    let name = name.trim_end_matches("_c").trim_end_matches("Config");
    let name = name.replace("MPIX_", "MPI_").replace("ncclBcast", "ncclBroadcast").to_lowercase();
    (FunctionId::of(name.as_bytes()), name.trim_end_matches("_init").ends_with(['v', 'w']))
}
