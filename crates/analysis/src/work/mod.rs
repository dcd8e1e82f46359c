//! Compares the ranks' work, and says how a replay is to change it.

mod chance;
mod even;
mod on_demand;
mod peers;

pub use even::{balance, steady, without_stalls};
pub use peers::{Excess, Peers, mend};
