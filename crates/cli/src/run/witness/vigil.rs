//! Finds this host's rings as they appear, and writes into each when and how its process died.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{collections::HashSet, thread};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::geteuid;
use rankscope_format::process::Identity;
use rankscope_format::{clock, layout};

use super::exit_status::ExitStatusSource;
use crate::run::sys::ring_page::RingPage;

/// A process makes its ring, then its log, and only then shows a pulse. The log's disk may be slow.
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LAST_PAUSE: Duration = Duration::from_secs(30);
/// Between looks for what nothing announces.
const NAP: Duration = Duration::from_millis(100);

pub struct Vigil {
    recording: PathBuf,
    rings: PathBuf,
    watched: Mutex<Vec<Watched>>,
}

struct Watched {
    page: Arc<RingPage>,
    /// Added to our clock, it gives the process's.
    clock_offset: u64,
}

impl Vigil {
    pub fn new(recording: &Path) -> Self {
        let rings = layout::ring_dir(recording);
        Self { recording: recording.into(), rings, watched: Mutex::default() }
    }

    /// Never returns.
    pub fn admit_newcomers(self: Arc<Self>) {
        let news = Inotify::init(InitFlags::IN_CLOEXEC)
            .and_then(|news| news.add_watch(&self.rings, AddWatchFlags::IN_CREATE).map(|_| news));
        let listing = || {
            let entries = fs::read_dir(&self.rings).into_iter().flatten().flatten();
            Vec::from_iter(entries.map(|entry| entry.file_name()))
        };
        let (mut names, mut known) = (listing(), HashSet::new());
        loop {
            let stem_of =
                |name: &OsString| Some(layout::parse_ring_name(name.to_str()?)?.to_owned());
            for stem in names.iter().filter_map(stem_of).filter(|stem| known.insert(stem.clone())) {
                let vigil = Arc::clone(&self);
                let _ = thread::Builder::new().spawn(move || vigil.watch(&stem));
            }
            names = match news.as_ref().map(Inotify::read_events) {
                Ok(Ok(events)) => events.into_iter().filter_map(|event| event.name).collect(),
                _ => {
                    thread::sleep(NAP);
                    listing()
                }
            };
        }
    }

    pub fn wait_until_all_have_left(&self) {
        let is_pending = |watched: &Watched| {
            let life = watched.page.life();
            life.pulse().is_some() || life.has_ended() && life.is_watched()
        };
        while self.lock().iter().any(is_pending) {
            thread::sleep(NAP);
        }
    }

    fn watch(&self, stem: &str) -> Option<()> {
        let name = layout::ring_name(stem);
        let page = Arc::new(open_when_ready(&self.rings.join(&name))?);
        let owner = rankscope_trace::owner_of_new_ring(&self.recording, stem)?;
        let (life, clock_offset) = (page.life(), clock_offset(&owner));
        {
            // Nobody can say when a process died that was not seen alive.
            let mut watched = self.lock();
            (life.pulse().is_some() && life.watch()).then_some(())?;
            watched.push(Watched { page: Arc::clone(&page), clock_offset });
        }
        let source = ExitStatusSource::open(owner.pid, &name);
        page.sleep_while_it_lives();
        self.note_deaths();
        // A process that has removed its ring has put its status in its log.
        let is_needed = self.rings.join(&name).exists();
        life.note_status(source.filter(|_| is_needed).and_then(ExitStatusSource::read));
        self.lock().retain(|watched| !Arc::ptr_eq(&watched.page, &page));
        Some(())
    }

    /// Our threads wake in no particular order, so the first to do so looks at every process. Those
    /// that it finds dead get one time, and an earlier time always means an earlier death.
    fn note_deaths(&self) {
        let watched = self.lock();
        let is_new =
            |one: &&Watched| one.page.life().has_ended() && one.page.life().death().is_none();
        let (mut dead, mut now) = (Vec::new(), 0);
        // One that we have passed may die before one that we have yet to reach.
        while let found = Vec::from_iter(watched.iter().filter(is_new))
            && found.len() > dead.len()
        {
            (dead, now) = (found, read(ClockId::CLOCK_MONOTONIC));
        }
        dead.iter().for_each(|one| one.page.life().note_time(now.wrapping_add(one.clock_offset)));
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Watched>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn open_when_ready(path: &Path) -> Option<RingPage> {
    // Anybody can put a file in /dev/shm.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let ring = File::options().read(true).write(true).custom_flags(flags).open(path).ok()?;
    ring.metadata().ok().filter(|file| file.is_file() && file.uid() == geteuid().as_raw())?;
    let is_ready = |page: &RingPage| page.life().pulse().is_some() || page.life().has_ended();
    let mut pause = FIRST_PAUSE;
    while pause < LAST_PAUSE {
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
    let to_real_time = read(ClockId::CLOCK_REALTIME).wrapping_sub(read(ClockId::CLOCK_MONOTONIC));
    to_real_time.wrapping_sub(process.unix_ns).wrapping_add(process.opened.ns)
}

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
