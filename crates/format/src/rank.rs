//! The two ways to number a process: within its job, and within one communicator.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A process's number in its job, as in `MPI_COMM_WORLD` or torchrun's `RANK`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct WorldRank(pub u32);

/// A member's number in one communicator, or one of the three constants.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct CommRank(pub i32);

impl CommRank {
    /// The peer of a call that has none, or `MPI_PROC_NULL`.
    pub const NONE: Self = Self(-1);
    /// `MPI_ANY_SOURCE`.
    pub const ANY: Self = Self(-2);
    /// `MPI_ROOT`: this process is the root, on an intercommunicator.
    pub const ROOT: Self = Self(-3);

    /// Its position among the communicator's members. None for the constants.
    #[inline]
    pub fn position(self) -> Option<u32> {
        self.0.try_into().ok()
    }
}

impl fmt::Display for WorldRank {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// For `#[serde(with)]`: a process's own rank is never negative, and is stored without a sign.
pub(crate) mod unsigned {
    use super::CommRank;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(rank: &CommRank, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u32(rank.0.cast_unsigned())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<CommRank, D::Error> {
        u32::deserialize(from).map(|rank| CommRank(rank.cast_signed()))
    }
}
