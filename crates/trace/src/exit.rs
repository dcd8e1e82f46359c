//! When and how a process ended, and whether somebody had asked for it.

use crate::RankLog;
use crate::process::Process;
use rankscope_format::layout;
use rankscope_format::process::{Identity, RankSource};
use rankscope_format::time::LocalTime;
use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

/// A job that outlives a signal for this long was not ended by it.
const LONGEST_SHUTDOWN_NS: u64 = 120_000_000_000;
/// A signal to a whole group can kill a rank before `run` has woken to note it.
const LONGEST_WAKING_NS: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessExit {
    /// Deaths on one host whose order was not seen have the same time.
    pub time: LocalTime,
    pub cause: Option<ExitCause>,
    /// `run` had been told to end the job by then. Inside a launcher, it is the launcher that tells
    /// it, and so this also holds for those that were ended because another rank had died.
    pub from_outside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExitCause {
    Exit(i32),
    Signal(i32),
}

/// A signal that told `run` to end its job.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Interruption {
    pub unix_ns: u64,
    pub signal: i32,
    pub host: String,
    /// The job's [`Identity::run`].
    pub run: String,
}

impl Interruption {
    /// Each host has a file of its own, since appends from several hosts overwrite each other.
    pub fn save(&self, recording: &Path) -> io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        let path = recording.join(layout::signals_name(&self.host));
        layout::private_file().create(true).append(true).open(path)?.write_all(line.as_bytes())
    }
}

/// Gives each process the interruptions of its job, from the recording's files of these `names`.
pub(crate) fn attach_interruptions(dir: &Path, names: &[String], processes: &mut [Process]) {
    let mut by_run = HashMap::<String, HashMap<String, Vec<Interruption>>>::new();
    for text in names.iter().filter_map(|name| fs::read_to_string(dir.join(name)).ok()) {
        for one in text.lines().filter_map(|line| serde_json::from_str::<Interruption>(line).ok()) {
            let by_host = by_run.entry(one.run.clone()).or_default();
            by_host.entry(one.host.clone()).or_default().push(one);
        }
    }
    let of = |process: &Identity| match process.run.as_str() {
        // Inside a launcher, only its own host's count: the launcher signals the others after a
        // death, sooner than hosts' clocks agree.
        "" => by_run.get("")?.get(&process.host),
        run => by_run.get(run)?.values().next(),
    };
    for process in processes {
        let interruptions = process.identity.as_ref().and_then(of).into_iter().flatten();
        process.interruptions = interruptions.map(|one| (one.unix_ns, one.signal)).collect();
    }
}

impl RankLog {
    /// It has finalised MPI, whatever became of it afterwards.
    pub fn has_finalized(&self) -> bool {
        self.process.rank_info.closed && self.process.rank_info.source == RankSource::Mpi
    }

    /// None while the rank lives, and if it died with no exit monitor on its host.
    pub fn exit(&self) -> Option<ProcessExit> {
        let Self { process, identity, .. } = self;
        let exit =
            process.last_heartbeat.as_ref().and_then(|beat| Some((beat.now.time, beat.exit?)));
        let (time, cause) = match exit {
            Some((time, status)) => (time, Some(ExitCause::Exit(status & 0xff))),
            None => process.death.map(|death| (death.time, death.status.and_then(cause_of)))?,
        };
        let unix_ns = self.unix_ns(time);
        let from_outside = process.interruptions.iter().any(|&(told_at, signal)| {
            let grace =
                if cause == Some(ExitCause::Signal(signal)) { LONGEST_WAKING_NS } else { 0 };
            let shutdown =
                told_at.saturating_sub(grace)..told_at.saturating_add(LONGEST_SHUTDOWN_NS);
            told_at > identity.unix_ns && shutdown.contains(&unix_ns)
        });
        Some(ProcessExit { time, cause, from_outside })
    }
}

fn cause_of(wait_status: i32) -> Option<ExitCause> {
    let status = ExitStatus::from_raw(wait_status);
    status.code().map(ExitCause::Exit).or(status.signal().map(ExitCause::Signal))
}
