//! Finds what the job has left in the recording.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rankscope_format::process::Identity;
use rankscope_trace::{End, Recording, World};

/// Inside a launcher, the other ranks end a moment after the one that prints the summary.
const OTHER_RANKS_TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What the user is to be told when the job has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Summary {
    None,
    /// The job seemed to succeed. If a rank failed all the same, the diagnosis comes first.
    Profile,
    /// The job failed or was interrupted. If its ranks finished all the same, the profile is shown.
    Diagnosis {
        stuck_after: Option<Duration>,
    },
}

/// The numbers of the job's worlds. The folder may hold other jobs too.
pub fn worlds_of(recording: &Recording, is_ours: impl Fn(&Identity) -> bool) -> Vec<usize> {
    let has_ours = |world: &World| world.ranks.iter().any(|rank| is_ours(&rank.identity));
    (0..recording.worlds.len()).filter(|&number| has_ours(&recording.worlds[number])).collect()
}

/// Opens the recording, having given the job's other ranks a moment to end.
pub fn wait_for_ranks(dir: &Path, is_ours: impl Fn(&Identity) -> bool) -> Result<Recording> {
    let mut recording = Recording::open(dir)?;
    let deadline = Instant::now() + OTHER_RANKS_TIMEOUT;
    while Instant::now() < deadline
        && let Some(last) = worlds_of(&recording, &is_ours).pop()
        && recording.worlds[last].ranks.iter().any(|rank| rank.end == End::Running)
    {
        thread::sleep(POLL_INTERVAL);
        recording = Recording::open(dir)?;
    }
    Ok(recording)
}
