//! Records real programs with the real binary, and holds `report --json` against what each program
//! says that it did (see `programs/ledger.h`).
//!
//! `cargo xtask setup` installs the tools. A test whose tool is missing is skipped, as
//! [`rankscope_testkit::skip`] describes. `RANKSCOPE_TEST_MPI=<prefix>` runs the MPI tests on the
//! installation under that prefix, and on no other.

#[macro_use]
extern crate rankscope_rig;

mod annotations;
mod applications;
mod awkward;
mod bounds;
mod capture;
mod counters;
mod damage;
mod doctor;
mod endings;
mod exits;
mod faults;
mod filters;
mod hang_watchdog;
mod hangs;
mod hard_hangs;
mod harm;
mod kernels;
mod kill_stuck;
mod kills;
mod languages;
mod late_rank;
mod metrics;
mod mistakes;
mod mpi_calls;
mod nccl;
mod nccl_detail;
mod nccl_plugin;
mod nccl_stamps;
mod neighbours;
mod other_mpis;
mod planted;
mod pytorch;
mod pytorch_hangs;
mod report;
mod rings;
mod rocm;
mod sampling;
mod shmem;
mod start_order;
mod tools;
mod watching;
mod whatif;
mod worlds;
