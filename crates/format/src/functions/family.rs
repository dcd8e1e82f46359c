//! The binary interfaces of MPI, and how to tell which one a library has.

use std::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MpiFamily {
    OpenMpi,
    /// Also Intel MPI, MVAPICH and Cray MPICH.
    Mpich,
    /// MPI 5.0, chapter 20.
    Standard,
}

impl MpiFamily {
    /// `abi_version` is the major one from `MPI_Abi_get_version`. Libraries with an interface of
    /// their own may have that function too, and answer -1.
    pub fn of(abi_version: Option<i32>, defines: impl Fn(&'static CStr) -> bool) -> Option<Self> {
        // The standard interface may be a layer over either of the others, so it is asked first.
        if abi_version == Some(1) {
            Some(Self::Standard)
        } else if defines(c"ompi_mpi_comm_world") {
            Some(Self::OpenMpi)
        } else {
            // `MPI_DUP_FN` expands to this, so it is part of that family's interface.
            defines(c"MPIR_Dup_fn").then_some(Self::Mpich)
        }
    }
}
