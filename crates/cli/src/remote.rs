//! Opening a recording that is in object storage.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use rankscope_format::capture::Request;
use rankscope_store::{Bucket, Error, Mirror, Url};
use rankscope_trace::Recording;

use crate::draft::Draft;
use crate::{Failure, complain};

pub fn parse_url(text: &str) -> Result<Url, Failure> {
    text.parse().map_err(|error: Error| Failure::usage(error.to_string()))
}

/// What it fetches is kept in a temporary folder, for as long as this lives.
pub struct RemoteRecording {
    url: Url,
    mirror: Arc<Mirror>,
    folder: Draft,
}

impl RemoteRecording {
    pub fn connect(url: Url) -> Result<Self> {
        let folder = Draft::folder(&env::temp_dir())
            .context("cannot make a temporary folder\n  try: set TMPDIR")?;
        let bucket = Bucket::open(&url).with_context(|| format!("cannot read {url}"))?;
        let mirror = Mirror::new(bucket, url.clone(), folder.path(), give_up)?;
        Ok(Self { url, mirror: mirror.into(), folder })
    }

    pub fn request_capture(&self, request: &Request) -> Result<()> {
        self.mirror
            .bucket()
            .put_request(request)
            .with_context(|| format!("cannot write to {}", self.url))
    }

    /// As it is now.
    pub fn open(&self) -> Result<Recording> {
        self.mirror.refresh().with_context(|| format!("cannot read {}", self.url))?;
        Ok(Recording::open_with(self.folder.path(), Some(self.mirror.clone()))?)
    }
}

/// The reading may be on any thread, and has no way to fail. So it is unwound, up to [`catch_failure`].
fn give_up(url: &Url, error: Error) -> ! {
    *failure() = Some(anyhow::Error::new(error).context(format!("cannot read {url}")));
    panic::resume_unwind(Box::new(()))
}

fn failure() -> MutexGuard<'static, Option<anyhow::Error>> {
    static FAILURE: Mutex<Option<anyhow::Error>> = Mutex::new(None);
    FAILURE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes an error of a store's failure in the middle of `work`.
pub fn catch_failure<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        Err(failure().take().unwrap_or_else(|| panic::resume_unwind(panic)))
    })
}

/// For a command that watches a job, and is to outlast an outage. The inner error is the store's.
pub fn look_again<T>(look: impl FnOnce() -> Result<T>) -> Result<Result<T, String>> {
    match catch_failure(look) {
        Err(error) if error.is::<Error>() => Ok(Err(format!("{error:#}"))),
        outcome => outcome.map(Ok),
    }
}

/// Calls `look` after each `pause` until it has an answer. Only at first is the store's failure an error.
pub fn watch<T>(pause: Duration, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut answer = look()?;
    loop {
        if let Some(answer) = answer {
            return Ok(answer);
        }
        thread::sleep(pause);
        answer = look_again(&mut look)?.map_err(complain).ok().flatten();
    }
}
