//! `rankscope run`, driven as a user would drive it.

mod clocks;
mod environment;
mod errors;
mod hosts;
mod manners;
mod options;
mod other_users;
mod ring_rescuer;
mod sandbox;
mod signals;
mod slurm;
mod terminal;
mod upload;
