//! Holds the report and the hang verdict against simulated jobs, whose causes and costs are known.
//!
//! Every case comes from a seed. One that fails leaves its recording behind, and says where.

mod absent_ranks;
mod blind_spots;
mod cases;
mod hard_hangs;
mod hidden_transfers;
mod late_ranks;
mod other_causes;
mod suspensions;
mod trial;
mod waits;
mod whatif;
