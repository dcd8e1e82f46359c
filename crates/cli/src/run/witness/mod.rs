//! Notes when each recorded process of this host dies, and when `run` is told to end the job.
//!
//! A launcher kills the other ranks within milliseconds of the first death, so heartbeats cannot
//! tell which that was. The witness is a detached process, one for each host and job, that sleeps
//! until a ring appears or a process dies.

mod exit_status;
mod vigil;

use std::ffi::c_int;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, thread};

use nix::sys::prctl;
use nix::unistd::{gethostname, setsid};
use rankscope_format::launch::Launch;
use rankscope_trace::Interruption;

use self::vigil::Vigil;
use super::sys;
use crate::complain;

pub struct Witness {
    dir: PathBuf,
    /// Empty inside a launcher.
    run: String,
    /// Closing it without a word tells the witness that we were killed.
    line: Option<PipeWriter>,
}

impl Witness {
    /// All signals must be blocked.
    pub fn summon(dir: &Path, run: Option<&str>, launch: &Launch) -> Self {
        let mut witness = Self { dir: dir.into(), run: run.unwrap_or_default().into(), line: None };
        let job = run.unwrap_or(&launch.key);
        let wait_for_run = |line: Option<PipeReader>| {
            let was_killed = line.is_some_and(|mut line| line.read_exact(&mut [0]).is_err());
            // A launcher also kills us when it is our rank that has died.
            if was_killed && run.is_some() {
                witness.note_interruption(libc::SIGKILL, SystemTime::now());
            }
        };
        let started = io::pipe()
            .and_then(|(theirs, ours)| start(dir, job, Some(theirs), wait_for_run).map(|()| ours));
        match started {
            Ok(line) => witness.line = Some(line),
            Err(error) => {
                complain(format_args!(
                    "if ranks die, it may not be known which was first: {error}"
                ));
            }
        }
        witness
    }

    pub fn note_interruption(&self, signal: c_int, time: SystemTime) {
        let unix_ns = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let _ = Interruption { unix_ns, signal, host, run: self.run.clone() }.save(&self.dir);
    }
}

/// The witness stays for as long as any process that it watches lives.
impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.line.as_mut().map(|line| line.write_all(&[0]));
    }
}

/// Starts a witness, unless this host has one for the job. It stays at least until `wait` returns.
pub fn start(
    dir: &Path,
    job: &str,
    line: Option<PipeReader>,
    wait: impl FnOnce(Option<PipeReader>),
) -> io::Result<()> {
    let attend = || -> io::Result<()> {
        // Out of reach of the SIGKILL that a launcher sends to a rank's whole group.
        let _ = setsid();
        sys::close_inherited_descriptors(line.as_ref().map(AsFd::as_fd))?;
        let _office = match take_office(dir, job) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(()),
            office => office,
        };
        env::set_current_dir("/")?;
        prctl::set_name(c"rankscope-watch")?;
        sys::ask_for_short_slices();
        let vigil = Arc::new(Vigil::new(dir));
        let lookout = Arc::clone(&vigil);
        thread::Builder::new().spawn(move || lookout.admit_newcomers())?;
        wait(line);
        vigil.wait_until_all_have_left();
        Ok(())
    };
    sys::fork(|| _ = attend()).map(drop)
}

/// An abstract socket's name is a lock that needs no file. Nothing is ever read from it.
fn take_office(dir: &Path, job: &str) -> io::Result<UnixDatagram> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((dir, job));
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("rankscope-{hash:016x}"))?)
}
