//! `--upload`: `run`'s side of the uploader, a detached process for each host and job.
//!
//! Each `run` of the host holds a connection to it, over which it hears of trouble. When its command
//! has ended it closes its half, and the uploader closes the other after one more turn. The uploader
//! begins with the job's `since_ns`, and ends with an empty line.

mod clients;
mod relay;
mod server;
mod symbols;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{geteuid, gethostname};
use rankscope_store::Url;

use crate::job_processes::JobProcesses;
use crate::{Frontend, sys};

/// Kubernetes gives a pod 30 s to end.
const LAST_TURN_TIMEOUT: Duration = Duration::from_secs(20);
/// Another `run` may have bound the name and not be listening yet, or an uploader may be ending.
const CONNECTION_ATTEMPTS: usize = 50;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct UploadedJob<'a> {
    pub dir: &'a Path,
    pub url: &'a Url,
    /// Since the host's first `run` began, as far as is known. Its uploader tells the others when that was.
    pub processes: JobProcesses<'a>,
}

pub struct Uploader {
    /// We close our half when the command has ended, and the relay its own after the last turn.
    relay: UnixStream,
}

impl Uploader {
    /// Starts one unless this host has one for the job. All signals must be blocked.
    pub fn connect(mut job: UploadedJob, frontend: &impl Frontend) -> io::Result<Self> {
        let (connection, (relay, run)) = (connect_or_start(&mut job)?, UnixStream::pair()?);
        sys::fork_dying_with_us(move || relay::stay_connected(connection, &run, job, frontend))?;
        Ok(Self { relay })
    }

    /// Waits until all that has been recorded is in the store, since a pod's disk goes when `run`
    /// does. Returns false if that takes too long.
    pub fn finish(self) -> bool {
        let _ = self.relay.shutdown(Shutdown::Write);
        let deadline = Instant::now() + LAST_TURN_TIMEOUT;
        // SIGTERM is how a pod is told to end, and so no reason to give up.
        while sys::wait_until_readable(&self.relay, PollTimeout::from(100u8)) != Ok(true) {
            if Instant::now() > deadline || sys::is_pending(libc::SIGINT) {
                return false;
            }
        }
        true
    }
}

fn connect_or_start(job: &mut UploadedJob) -> io::Result<UnixStream> {
    let folder = job.dir.metadata()?;
    let key =
        (geteuid(), gethostname()?, folder.dev(), folder.ino(), job.url, job.processes.run_id);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
    let address = SocketAddr::from_abstract_name(format!("rankscope-upload-{hash:016x}"))?;
    for _ in 0..CONNECTION_ATTEMPTS {
        let listener = match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => None,
            bound => Some(bound?),
        };
        let Ok(connection) = UnixStream::connect_addr(&address) else {
            thread::sleep(BETWEEN_ATTEMPTS);
            continue;
        };
        if !is_our_user(&connection) {
            return Err(io::Error::other("another user holds the uploader's socket"));
        }
        if let Some(listener) = listener {
            sys::fork(|| _ = detach_and_serve(job, listener))?;
        }
        connection.set_read_timeout(Some(GREETING_TIMEOUT))?;
        let mut greeting = [0; 8];
        match (&connection).read_exact(&mut greeting) {
            Ok(()) => {
                job.processes.since_ns = job.processes.since_ns.min(u64::from_le_bytes(greeting));
                return connection.set_read_timeout(None).map(|()| connection);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            _ => {}
        }
    }
    Err(io::Error::other("this host's uploader does not answer"))
}

fn detach_and_serve(job: &UploadedJob, listener: UnixListener) -> io::Result<()> {
    sys::become_daemon(c"rankscope-send", Some(listener.as_fd()))?;
    server::serve(job, listener)
}

/// Any user of the host can reach an abstract socket.
fn is_our_user(connection: &UnixStream) -> bool {
    getsockopt(connection, sockopt::PeerCredentials).is_ok_and(|it| it.uid() == geteuid().as_raw())
}
