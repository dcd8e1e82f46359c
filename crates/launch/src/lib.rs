//! Starts a job with the recorder preloaded, and stays out of its way: see [`run`].
//!
//! Beside the job there may be five more processes:
//!
//! - the *ring rescuer*, which saves the rings of a job that is killed whole;
//! - the *exit monitor*, which notes when and how each rank dies;
//! - the *hang watchdog*, which says when the job is stuck, and may end it;
//! - the *slowdown watchdog*, which says when a rank slows it;
//! - the *uploader*, which sends the host's logs to object storage.
//!
//! This crate prints nothing. What there is to say goes to a [`Frontend`].
#![deny(unsafe_code)]

mod agent;
mod alert;
pub mod capture_request;
mod ending;
mod environment;
mod exit_monitor;
pub mod folder;
mod hang_watchdog;
mod job;
mod job_processes;
pub mod library;
pub mod load_path;
pub mod private;
mod process_tree;
mod program;
pub mod ring_rescuer;
pub mod settings;
mod signal_detector;
mod slowdown_watchdog;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod unrecorded;
mod uploader;
mod watched_job;

use std::fmt::Display;
use std::path::Path;

use rankscope_analysis::Report;
use rankscope_analysis::hang::Diagnosis;
use rankscope_format::rank::WorldRank;
use rankscope_model::Snapshot;
use rankscope_trace::Recording;

pub use ending::Summary;
pub use job::run;
pub use program::CannotStart;
pub use ring_rescuer::LEFTOVERS_TIMEOUT;
pub use sys::{die_on_closed_pipe, take_default_action};

/// Analyses a recording and speaks to the user, for [`run`]. All but `complain` are called only in
/// forked children, so they may start threads, and cannot change the caller's state.
pub trait Frontend {
    fn complain(&self, message: impl Display);

    /// Tells the user that the job which records into `dir` is in trouble. Returns the same as JSON.
    fn announce(&self, snapshot: Snapshot, diagnosis: Diagnosis, dir: &Path) -> String;

    /// Tells the user that these ranks have begun to slow the job. Returns the report as JSON.
    fn announce_slowdown(&self, report: &Report, ranks: &[WorldRank]) -> String;

    /// The job has ended. `worlds` are the numbers of its own, among the recording's.
    fn conclude(
        &self,
        recording: Recording,
        worlds: Vec<usize>,
        summary: Summary,
    ) -> anyhow::Result<()>;
}
