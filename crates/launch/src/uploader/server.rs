//! The uploader's process. It takes a turn at intervals, and whenever a `run` is about to end.

use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{io, mem, process};

use nix::unistd::gethostname;
use rankscope_format::layout;
use rankscope_store::{Bucket, Error, HostFiles, INTERVAL, Upload};

use super::UploadedJob;
use super::clients::Clients;
use super::symbols::Resolver;
use crate::capture_request;

/// How long it goes on trying once the job has ended.
const RETRIES_AFTER_THE_JOB: Duration = Duration::from_secs(600);
const USUAL_SYMBOLS_TIMEOUT: Duration = Duration::from_millis(300);
const LAST_SYMBOLS_TIMEOUT: Duration = Duration::from_secs(5);

pub fn serve(job: &UploadedJob, listener: UnixListener) -> io::Result<()> {
    let (mut clients, url) =
        (Clients::listen(listener, job.processes.since_ns.to_le_bytes())?, job.url);
    let host = gethostname()?.to_string_lossy().into_owned();
    let name = layout::stem(&host, process::id(), since_epoch().subsec_nanos());
    let mut upload = match Bucket::open(url) {
        Ok(bucket) => Upload::new(bucket, &name),
        Err(error) => {
            clients.say(&format!("{host} will upload nothing to {url}: {error}"));
            while !clients.close_if_empty() {
                clients.release_leavers();
                clients.wait(next_turn());
            }
            return Ok(());
        }
    };
    let is_ours = |process: &_| job.processes.contains(process);
    let (mut files, mut resolver) =
        (HostFiles::new(job.dir, &host, &name, &is_ours), Resolver::start(job.dir)?);
    let (mut is_failing, mut has_warned_of_deleting) = (false, false);
    let (mut last_needed, mut last_request) = (Instant::now(), 0);
    loop {
        let (next_turn, is_for_leavers) = (next_turn(), clients.is_any_leaving());
        let mut listing = files.list();
        let grown = mem::take(&mut listing.grown);
        resolver
            .poll(grown, USUAL_SYMBOLS_TIMEOUT, is_for_leavers)
            .map(|it| files.set_symbols(it, &mut listing));
        let mut sent = upload.send(&listing);
        // The logs matter more, and have gone first. But for a `run` that ends, the next turn is too late.
        if is_for_leavers
            && sent.is_ok()
            && let Some(json) = resolver.poll([].into(), LAST_SYMBOLS_TIMEOUT, true)
            && files.set_symbols(json, &mut listing)
        {
            sent = upload.send(&listing);
        }
        if sent.is_ok()
            && !listing.beating.is_empty()
            && let Some(request) = upload.capture_request()
            && request.is_valid_at(since_epoch().as_nanos() as u64)
            && mem::replace(&mut last_request, request.unix_ns) != request.unix_ns
        {
            let _ = capture_request::write(job.dir, &request);
        }

        let was_failing = mem::replace(&mut is_failing, sent.is_err());
        match sent {
            Ok(()) if was_failing => {
                clients.say(&format!("{host} has caught up with its upload to {url}"))
            }
            Err(error) if is_for_leavers => clients.say(&format!(
                "{url} lacks the last {} bytes that {host} recorded, which are in {}: {error}",
                upload.missing_bytes(&listing),
                job.dir.display()
            )),
            Err(error) if !was_failing => {
                clients.say(&format!("{host} cannot upload to {url}, and keeps trying: {error}"))
            }
            _ => {}
        }
        let is_over = !clients.is_any_running() && listing.beating.is_empty();
        if !is_failing
            && let Err(error @ Error::Refused(_)) = upload.delete_unneeded(is_over)
            && !mem::replace(&mut has_warned_of_deleting, true)
        {
            clients.say(&format!(
                "{url} will grow beyond --keep-last, since {host} cannot delete there: {error}"
            ));
        }
        clients.release_leavers();

        if !is_over {
            last_needed = Instant::now();
        }
        let is_done = is_over && (!is_failing || last_needed.elapsed() > RETRIES_AFTER_THE_JOB);
        if (is_done || !job.dir.exists()) && clients.close_if_empty() {
            return Ok(());
        }
        if !clients.is_any_leaving() {
            clients.wait(next_turn);
        }
    }
}

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Turns fall on the same moments on all hosts, so that their logs in the store end together. That is
/// a little after a whole second, when the recorders have just written.
fn next_turn() -> Instant {
    const AFTER_THE_SECOND: Duration = Duration::from_millis(100);
    let into_interval =
        since_epoch().saturating_sub(AFTER_THE_SECOND).as_nanos() % INTERVAL.as_nanos();
    Instant::now() + INTERVAL - Duration::from_nanos(into_interval as u64)
}
