//! Notes when each recorded process of this host dies, and when `run` is told to end the job.
//!
//! A launcher kills the other ranks within milliseconds of the first death, so heartbeats cannot
//! tell which that was. The exit monitor is a detached process, one for each host and job, that
//! sleeps until a ring appears or a process dies.

mod exit_status;
mod rings;

use std::ffi::c_int;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::unistd::gethostname;
use rankscope_format::launch::Launch;
use rankscope_trace::Interruption;

use self::rings::WatchedRings;
use crate::sys;

/// `run`'s side of the exit monitor.
pub struct ExitMonitor {
    dir: PathBuf,
    /// None inside a launcher.
    run_id: Option<String>,
    /// If it closes before a byte is written, the monitor knows that we were killed.
    pipe: Option<PipeWriter>,
}

impl ExitMonitor {
    /// Interruptions can be noted even if the monitor does not start.
    pub fn new(dir: &Path, run_id: Option<&str>) -> Self {
        Self { dir: dir.into(), run_id: run_id.map(String::from), pipe: None }
    }

    /// All signals must be blocked.
    pub fn start(&mut self, launch: &Launch) -> io::Result<()> {
        let wait_for_run = |pipe: Option<PipeReader>| {
            let was_killed = pipe.is_some_and(|mut pipe| pipe.read_exact(&mut [0]).is_err());
            // A launcher also kills us when it is our rank that has died.
            if was_killed && self.run_id.is_some() {
                self.note_interruption(libc::SIGKILL, SystemTime::now());
            }
        };
        let (reader, writer) = io::pipe()?;
        let job = self.run_id.as_ref().unwrap_or(&launch.key);
        spawn(&self.dir, job, Some(reader), wait_for_run)?;
        self.pipe = Some(writer);
        Ok(())
    }

    pub fn note_interruption(&self, signal: c_int, time: SystemTime) {
        let unix_ns = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let run = self.run_id.clone().unwrap_or_default();
        let _ = Interruption { unix_ns, signal, host, run }.save(&self.dir);
    }
}

/// The monitor stays for as long as any process that it watches lives.
impl Drop for ExitMonitor {
    fn drop(&mut self) {
        let _ = self.pipe.as_mut().map(|pipe| pipe.write_all(&[0]));
    }
}

/// Starts a monitor, unless this host has one for the job. It stays at least until `wait` returns.
pub fn spawn(
    dir: &Path,
    job: &str,
    pipe: Option<PipeReader>,
    wait: impl FnOnce(Option<PipeReader>),
) -> io::Result<()> {
    let monitor = || -> io::Result<()> {
        sys::become_daemon(c"rankscope-watch", pipe.as_ref().map(AsFd::as_fd))?;
        let _lock = match lock_for_job(dir, job) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(()),
            lock => lock,
        };
        sys::ask_for_short_slices();
        let rings = Arc::new(WatchedRings::new(dir));
        let shared = Arc::clone(&rings);
        thread::Builder::new().spawn(move || shared.watch_new_rings())?;
        wait(pipe);
        rings.wait_until_all_have_ended();
        Ok(())
    };
    sys::fork(|| _ = monitor()).map(drop)
}

/// An abstract socket's name is a lock that needs no file. Nothing is ever read from it.
fn lock_for_job(dir: &Path, job: &str) -> io::Result<UnixDatagram> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((dir, job));
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("rankscope-{hash:016x}"))?)
}
