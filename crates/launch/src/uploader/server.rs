//! The uploader's process. It takes a turn at intervals, and whenever a `run` is about to end.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{mem, process, thread};

use nix::unistd::gethostname;
use rankscope_format::layout;
use rankscope_store::{Bucket, Error, HostFiles, INTERVAL, Upload};

use super::symbols::Resolver;
use super::{UploadedJob, is_our_user};
use crate::capture_request;

/// A host's ranks end together, and one turn does for all of them.
const GATHERING_TIME: Duration = Duration::from_millis(50);
/// How long it goes on trying once the job has ended.
const RETRIES_AFTER_THE_JOB: Duration = Duration::from_secs(600);
const USUAL_SYMBOLS_TIMEOUT: Duration = Duration::from_millis(300);
const LAST_SYMBOLS_TIMEOUT: Duration = Duration::from_secs(5);

enum Event {
    Joined(usize, Arc<UnixStream>),
    Left(usize),
}

/// The `run`s of this host.
struct Clients {
    events: Receiver<Event>,
    running: BTreeMap<usize, Arc<UnixStream>>,
    /// Each waits until its connection is dropped.
    leaving: Vec<Arc<UnixStream>>,
}

impl Clients {
    fn listen(listener: UnixListener) -> io::Result<Self> {
        let (sender, events) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            for (number, connection) in
                listener.incoming().flatten().filter(is_our_user).enumerate()
            {
                let sender = sender.clone();
                let _ = thread::Builder::new().spawn(move || follow(number, connection, &sender));
            }
        })?;
        let mut clients = Self { events, running: BTreeMap::new(), leaving: Vec::new() };
        // The `run` that started us has connected already.
        clients.events.recv().into_iter().for_each(|event| clients.note(event));
        Ok(clients)
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Joined(number, connection) => _ = self.running.insert(number, connection),
            Event::Left(number) => self.leaving.extend(self.running.remove(&number)),
        }
    }

    /// Returns at `deadline`, or soon after one has left.
    fn wait(&mut self, mut deadline: Instant) {
        while let Ok(event) =
            self.events.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.note(event);
            if !self.leaving.is_empty() {
                deadline = deadline.min(Instant::now() + GATHERING_TIME);
            }
        }
    }

    /// One of them prints it.
    fn say(&self, message: &str) {
        let mut all = self.leaving.iter().chain(self.running.values());
        all.any(|connection| writeln!(&**connection, "{}", message.replace('\n', " ")).is_ok());
    }
}

fn follow(number: usize, connection: UnixStream, events: &Sender<Event>) {
    let connection = Arc::new(connection);
    let _ = events.send(Event::Joined(number, connection.clone()));
    let _ = (&*connection).read(&mut [0]);
    let _ = events.send(Event::Left(number));
}

pub fn serve(job: &UploadedJob, listener: UnixListener) -> io::Result<()> {
    let (mut clients, url) = (Clients::listen(listener)?, job.url);
    let host = gethostname()?.to_string_lossy().into_owned();
    let name = layout::stem(&host, process::id(), since_epoch().subsec_nanos());
    let mut upload = match Bucket::open(url) {
        Ok(bucket) => Upload::new(bucket, &name),
        Err(error) => {
            clients.say(&format!("{host} will upload nothing to {url}: {error}"));
            return Ok(());
        }
    };
    let (mut files, mut resolver) =
        (HostFiles::new(job.dir, &host, &name, job.is_ours), Resolver::start(job.dir)?);
    let (mut is_failing, mut has_warned_of_deleting) = (false, false);
    let (mut last_needed, mut last_request) = (Instant::now(), 0);
    loop {
        let (next_turn, is_for_leavers) = (next_turn(), !clients.leaving.is_empty());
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
        let is_over = clients.running.is_empty() && listing.beating.is_empty();
        if !is_failing
            && let Err(error @ Error::Refused(_)) = upload.delete_unneeded(is_over)
            && !mem::replace(&mut has_warned_of_deleting, true)
        {
            clients.say(&format!(
                "{url} will grow beyond --keep-last, since {host} cannot delete there: {error}"
            ));
        }
        clients.leaving.clear();

        if !is_over {
            last_needed = Instant::now();
        }
        let is_done = is_over && (!is_failing || last_needed.elapsed() > RETRIES_AFTER_THE_JOB);
        // A launcher may be about to start its next rank here.
        clients.wait(if is_done { Instant::now() } else { next_turn });
        let is_wanted = !clients.running.is_empty() || !clients.leaving.is_empty();
        if !is_wanted && (is_done || !job.dir.exists()) {
            return Ok(());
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
