//! A child of `run` that holds its connection to the uploader, and starts another uploader if that dies.

use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{UploadedJob, connect_or_start};
use crate::Frontend;

/// Each new uploader sends everything again, so one that keeps dying young is given up.
const MOST_EARLY_DEATHS: u32 = 3;
const SHORT_LIFE: Duration = Duration::from_secs(60);

/// Returns once the uploader has taken its last turn for this `run`, which asks for that by closing its half.
pub fn stay_connected(
    mut connection: UnixStream,
    run: &UnixStream,
    mut job: UploadedJob,
    frontend: &impl Frontend,
) {
    let mut early_deaths = 0;
    loop {
        let connected = Instant::now();
        if pass_on_messages(&connection, run, frontend).is_ok() {
            return;
        }
        early_deaths = if connected.elapsed() < SHORT_LIFE { early_deaths + 1 } else { 0 };
        let next = match early_deaths {
            0..=MOST_EARLY_DEATHS => connect_or_start(&mut job),
            _ => Err(io::Error::other("it keeps dying")),
        };
        match next {
            Ok(next) => connection = next,
            Err(error) => {
                let (url, dir) = (job.url, job.dir.display());
                return frontend.complain(format_args!(
                    "cannot start the uploader again ({error}), so {url} will lack the rest of {dir}"
                ));
            }
        }
    }
}

/// Fails if the uploader has died.
fn pass_on_messages(
    connection: &UnixStream,
    run: &UnixStream,
    frontend: &impl Frontend,
) -> io::Result<()> {
    let (mut reader, mut is_leaving) = (BufReader::new(connection), false);
    loop {
        if !is_leaving && reader.buffer().is_empty() && has_left_first(run, connection)? {
            is_leaving = true;
            connection.shutdown(Shutdown::Write)?;
        }
        let mut line = String::new();
        match reader.read_line(&mut line)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            _ if line == "\n" => return Ok(()),
            _ => frontend.complain(line.trim_end()),
        }
    }
}

/// Waits until `run` has closed its half, or the uploader has something to say.
fn has_left_first(run: &UnixStream, connection: &UnixStream) -> io::Result<bool> {
    let mut both = [run, connection].map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN));
    loop {
        match poll(&mut both, PollTimeout::NONE) {
            Err(Errno::EINTR) => {}
            polled => return Ok(polled.map(|_| both[0].any() == Some(true))?),
        }
    }
}
