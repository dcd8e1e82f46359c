//! Finds this host's rings as they appear, and writes into each when and how its process died.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::unistd::geteuid;
use rankscope_format::process::Identity;
use rankscope_format::time::LocalTime;
use rankscope_format::{clock, layout};

use super::exit_status::ExitStatusSource;
use crate::sys::ring_page::RingPage;

/// A process makes its ring, then its log, and only then sets its futex. The log's disk may be slow.
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For changes of which the kernel does not notify us.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct WatchedRings {
    recording: PathBuf,
    ring_dir: PathBuf,
    watched: Mutex<Vec<WatchedRing>>,
}

struct WatchedRing {
    page: Arc<RingPage>,
    /// Added to our clock, it gives the process's.
    clock_offset: u64,
}

impl WatchedRings {
    pub fn new(recording: &Path) -> Self {
        let ring_dir = layout::ring_dir(recording);
        Self { recording: recording.into(), ring_dir, watched: Mutex::default() }
    }

    /// Never returns.
    pub fn watch_new_rings(self: Arc<Self>) {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC).and_then(|inotify| {
            inotify.add_watch(&self.ring_dir, AddWatchFlags::IN_CREATE).map(|_| inotify)
        });
        let listing = || {
            let entries = fs::read_dir(&self.ring_dir).into_iter().flatten().flatten();
            Vec::from_iter(entries.map(|entry| entry.file_name()))
        };
        let (mut names, mut known) = (listing(), HashSet::new());
        loop {
            let stem_of =
                |name: &OsString| Some(layout::parse_ring_name(name.to_str()?)?.to_owned());
            for stem in names.iter().filter_map(stem_of).filter(|stem| known.insert(stem.clone())) {
                let rings = Arc::clone(&self);
                let _ = thread::Builder::new().spawn(move || rings.watch(&stem));
            }
            names = match inotify.as_ref().map(Inotify::read_events) {
                Ok(Ok(events)) => events.into_iter().filter_map(|event| event.name).collect(),
                _ => {
                    thread::sleep(POLL_INTERVAL);
                    listing()
                }
            };
        }
    }

    pub fn wait_until_all_have_ended(&self) {
        let is_pending = |watched: &WatchedRing| {
            let words = watched.page.exit_words();
            words.value_while_alive().is_some() || words.has_ended() && words.is_watched()
        };
        while self.lock().iter().any(is_pending) {
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn watch(&self, stem: &str) -> Option<()> {
        let name = layout::ring_name(stem);
        let page = Arc::new(open_when_ready(&self.ring_dir.join(&name))?);
        let owner = rankscope_trace::owner_of_new_ring(&self.recording, stem)?;
        let words = page.exit_words();
        let clock_offset = clock_offset(&owner);
        {
            // Nobody can say when a process died that was not seen alive.
            let mut watched = self.lock();
            (words.value_while_alive().is_some() && words.watch()).then_some(())?;
            watched.push(WatchedRing { page: Arc::clone(&page), clock_offset });
        }
        let source = ExitStatusSource::open(owner.pid, &name);
        page.wait_for_death();
        self.note_deaths();
        // A process that has removed its ring has put its status in its log.
        let is_needed = self.ring_dir.join(&name).exists();
        words.note_status(source.filter(|_| is_needed).and_then(ExitStatusSource::read));
        self.lock().retain(|watched| !Arc::ptr_eq(&watched.page, &page));
        Some(())
    }

    /// Our threads wake in no particular order, so the first to do so looks at every process. Those
    /// that it finds dead get one time, and an earlier time always means an earlier death.
    fn note_deaths(&self) {
        let watched = self.lock();
        let is_new = |one: &&WatchedRing| {
            one.page.exit_words().has_ended() && one.page.exit_words().death().is_none()
        };
        let (mut dead, mut now) = (Vec::new(), LocalTime(0));
        // A process may die just after we have looked at it, so look until no more are found.
        while let found = Vec::from_iter(watched.iter().filter(is_new))
            && found.len() > dead.len()
        {
            (dead, now) = (found, clock::now());
        }
        for one in dead {
            one.page.exit_words().note_time(LocalTime(now.0.wrapping_add(one.clock_offset)));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<WatchedRing>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn open_when_ready(path: &Path) -> Option<RingPage> {
    // Anybody can put a file in /dev/shm.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let ring = File::options().read(true).write(true).custom_flags(flags).open(path).ok()?;
    ring.metadata().ok().filter(|file| file.is_file() && file.uid() == geteuid().as_raw())?;
    let is_ready = |page: &RingPage| {
        page.exit_words().value_while_alive().is_some() || page.exit_words().has_ended()
    };
    let mut pause = FIRST_PAUSE;
    while pause < LONGEST_PAUSE {
        if let Some(page) = RingPage::map(&ring).filter(is_ready) {
            return Some(page);
        }
        thread::sleep(pause);
        pause += pause / 4;
    }
    None
}

/// A process in another time namespace shares only the real-time clock with us.
fn clock_offset(process: &Identity) -> u64 {
    if process.clock == clock::name() {
        return 0;
    }
    let unix_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let to_real_time = (unix_ns as u64).wrapping_sub(clock::now().0);
    to_real_time.wrapping_sub(process.unix_ns).wrapping_add(process.opened.time.0)
}
