//! What the tests are built from.

pub mod job;
pub mod ledger;
pub mod mpi;
pub mod report;

pub use rankscope_testkit::{skip, tools};

/// Turns each function of an [`mpi::Mpi`] into a module with one test for each MPI named.
macro_rules! on_mpis {
    ($mpis:tt: $(fn $name:ident($mpi:ident) $body:block)+) => {
        $(on_mpis!(@one $mpis $name $mpi $body);)+
    };
    (@one [$($kind:ident),+] $name:ident $mpi:ident $body:block) => {
        mod $name {
            use super::*;

            fn test($mpi: &Mpi) $body

            $(#[test]
            fn $kind() {
                if let Some(mpi) = Mpi::$kind() {
                    test(&mpi);
                }
            })+
        }
    };
}
