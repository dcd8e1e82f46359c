//! Opening a recording that is in object storage.

use std::sync::Arc;
use std::{env, process};

use anyhow::{Context, Result};
use rankscope_format::capture::Request;
use rankscope_store::{Bucket, Error, Mirror, Url};
use rankscope_trace::Recording;

use crate::draft::{self, Draft};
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

fn give_up(url: &Url, error: Error) -> ! {
    draft::remove_all_for_exit();
    complain(format_args!("cannot read {url}: {error}"));
    process::exit(1)
}
