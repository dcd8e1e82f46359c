//! What the tests of whole recordings are built from.
//!
//! [`job`], [`mpi`], [`ledger`] and [`report`] record real programs with the real binary, which
//! only the tests of the `rankscope` package have. The other modules write recordings event by
//! event, for the tests of any crate.

#![forbid(unsafe_code)]
#![allow(clippy::new_without_default, reason = "these constructors make folders")]

pub mod causes;
pub mod drifting_clocks;
pub mod generated;
pub mod hangs;
pub mod job;
pub mod ledger;
pub mod mpi;
pub mod report;
pub mod scenario;
pub mod stragglers;
pub mod torch;

/// Turns each function of an [`mpi::Mpi`] into a module with one test for each MPI named.
#[macro_export]
macro_rules! on_mpis {
    ($mpis:tt: $(fn $name:ident($mpi:ident) $body:block)+) => {
        $($crate::on_mpis!(@one $mpis $name $mpi $body);)+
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
