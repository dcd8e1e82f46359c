//! Resolves call sites while the job runs, since whoever reads the upload lacks its binaries.
//!
//! That can take seconds, so it has a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rankscope_trace::{RankLog, Symbols};

use crate::watched_job::PAUSE_PER_CPU_TIME;

/// The first look at a large library is slow, and says nothing of the next.
const LONGEST_REST: Duration = Duration::from_secs(20);

/// The numbers of each process's segments, by its stem.
type Processes = BTreeMap<String, Vec<u32>>;

pub struct Resolver {
    requests: Sender<Processes>,
    /// With how long each took.
    answers: Receiver<(Vec<u8>, Duration)>,
    waiting: Processes,
    is_busy: bool,
    rests_until: Instant,
}

impl Resolver {
    pub fn start(dir: &Path) -> io::Result<Self> {
        let ((requests, to_resolve), (resolved, answers)) =
            (mpsc::channel::<Processes>(), mpsc::channel());
        let dir = dir.to_owned();
        thread::Builder::new().spawn(move || {
            for processes in to_resolve {
                let began = Instant::now();
                let logs =
                    processes.into_iter().filter_map(|(stem, it)| RankLog::open(&dir, &stem, it));
                let symbols =
                    Symbols::resolve(&dir, &Vec::from_iter(logs.map(|it| it.definitions())));
                let _ = symbols.save(&dir);
                let _ = resolved.send((symbols.to_json(), began.elapsed()));
            }
        })?;
        Ok(Self {
            requests,
            answers,
            waiting: Processes::new(),
            is_busy: false,
            rests_until: Instant::now(),
        })
    }

    /// Takes the processes whose logs have grown, and returns all symbols if there is a new answer.
    /// It takes a small share of a core, unless it `is_urgent`.
    pub fn poll(&mut self, grown: Processes, wait: Duration, is_urgent: bool) -> Option<Vec<u8>> {
        self.waiting.extend(grown);
        let deadline = Instant::now() + wait;
        let earlier = self.take(deadline);
        if !self.is_busy
            && !self.waiting.is_empty()
            && (is_urgent || self.rests_until < Instant::now())
        {
            self.is_busy = self.requests.send(std::mem::take(&mut self.waiting)).is_ok();
        }
        self.take(deadline).or(earlier)
    }

    fn take(&mut self, deadline: Instant) -> Option<Vec<u8>> {
        self.is_busy.then_some(())?;
        let (json, took) =
            self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
        (self.is_busy, self.rests_until) =
            (false, Instant::now() + (took * PAUSE_PER_CPU_TIME).min(LONGEST_REST));
        Some(json)
    }
}
