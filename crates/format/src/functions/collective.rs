//! The kinds of collective, and the one table of who depends on whom in each.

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
