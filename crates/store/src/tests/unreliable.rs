//! A store in memory that counts its requests, and fails a share of its uploads.

use std::fmt;
use std::sync::{Arc, Mutex};

use futures_util::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;

use crate::Bucket;

#[derive(Debug)]
pub struct Unreliable {
    inner: InMemory,
    random: Mutex<fastrand::Rng>,
    pub failure_rate: Mutex<f64>,
    pub counts: Mutex<Counts>,
}

#[derive(Debug, Default)]
pub struct Counts {
    pub puts: u64,
    pub bytes_put: u64,
    pub gets: u64,
    pub bytes_got: u64,
}

impl Unreliable {
    pub fn new(seed: u64) -> Arc<Self> {
        let random = fastrand::Rng::with_seed(seed).into();
        Arc::new(Self {
            inner: InMemory::new(),
            random,
            failure_rate: 0.0.into(),
            counts: Mutex::default(),
        })
    }

    pub fn bucket(self: &Arc<Self>) -> Bucket {
        Bucket::of(self.clone()).unwrap()
    }

    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.counts.lock().unwrap())
    }

    fn may_fail(&self) -> Result<()> {
        match self.random.lock().unwrap().f64() < *self.failure_rate.lock().unwrap() {
            true => Err(Error::Generic { store: "test", source: "it failed".into() }),
            false => Ok(()),
        }
    }
}

impl fmt::Display for Unreliable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait::async_trait]
impl ObjectStore for Unreliable {
    /// It may be the request that is lost, or the answer.
    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.may_fail()?;
        let length = bytes.content_length() as u64;
        let result = self.inner.put_opts(path, bytes, options).await;
        let mut counts = self.counts.lock().unwrap();
        (counts.puts, counts.bytes_put) = (counts.puts + 1, counts.bytes_put + length);
        self.may_fail().and(result)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let result = self.inner.get_opts(path, options).await?;
        let mut counts = self.counts.lock().unwrap();
        counts.gets += 1;
        counts.bytes_got += result.range.end - result.range.start;
        Ok(result)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
