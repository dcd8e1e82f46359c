//! The `run`s that are connected to an uploader.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::is_our_user;

/// A host's ranks end together, and one turn does for all of them.
const GATHERING_TIME: Duration = Duration::from_millis(50);

enum Event {
    Joined(usize, Arc<UnixStream>),
    Left(usize),
}

pub struct Clients {
    events: Receiver<Event>,
    /// It is held while a new one is announced and greeted.
    is_open: Arc<Mutex<bool>>,
    running: BTreeMap<usize, Arc<UnixStream>>,
    /// Each waits to be released.
    leaving: Vec<Arc<UnixStream>>,
}

impl Clients {
    /// Returns once the first has joined.
    pub fn listen(listener: UnixListener, greeting: [u8; 8]) -> io::Result<Self> {
        let ((sender, events), is_open) = (mpsc::channel(), Arc::new(Mutex::new(true)));
        let shared = Arc::clone(&is_open);
        thread::Builder::new().spawn(move || {
            for (number, connection) in
                listener.incoming().flatten().filter(is_our_user).enumerate()
            {
                let is_open = shared.lock().unwrap_or_else(PoisonError::into_inner);
                if !*is_open {
                    return;
                }
                let _ = (&connection).write_all(&greeting);
                admit(number, connection.into(), sender.clone());
            }
        })?;
        let mut clients = Self { events, is_open, running: BTreeMap::new(), leaving: Vec::new() };
        clients.events.recv().into_iter().for_each(|event| clients.note(event));
        Ok(clients)
    }

    pub fn is_any_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn is_any_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Joined(number, connection) => _ = self.running.insert(number, connection),
            Event::Left(number) => self.leaving.extend(self.running.remove(&number)),
        }
    }

    /// Returns at `deadline`, or soon after one has left.
    pub fn wait(&mut self, mut deadline: Instant) {
        while let Ok(event) =
            self.events.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.note(event);
            if self.is_any_leaving() {
                deadline = deadline.min(Instant::now() + GATHERING_TIME);
            }
        }
    }

    /// One of them prints it.
    pub fn say(&self, message: &str) {
        let mut all = self.leaving.iter().chain(self.running.values());
        all.any(|connection| writeln!(&**connection, "{}", message.replace('\n', " ")).is_ok());
    }

    pub fn release_leavers(&mut self) {
        self.leaving.drain(..).for_each(|connection| _ = writeln!(&*connection));
    }

    /// Returns whether none is left. One that comes later then starts another uploader.
    pub fn close_if_empty(&mut self) -> bool {
        let shared = Arc::clone(&self.is_open);
        let mut is_open = shared.lock().unwrap_or_else(PoisonError::into_inner);
        self.wait(Instant::now());
        *is_open = self.is_any_running() || self.is_any_leaving();
        !*is_open
    }
}

fn admit(number: usize, connection: Arc<UnixStream>, events: Sender<Event>) {
    let _ = events.send(Event::Joined(number, Arc::clone(&connection)));
    let _ = thread::Builder::new().spawn(move || {
        let _ = (&*connection).read(&mut [0]);
        let _ = events.send(Event::Left(number));
    });
}
