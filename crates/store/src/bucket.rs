//! The objects under one URL, through blocking calls.

use std::error::Error as _;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io, iter};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use rankscope_format::capture::{REQUEST_FILE, Request};
use tokio::runtime::{Builder, Runtime};

use crate::http::{Connector, StoreClock};

const REQUESTS_AT_ONCE: usize = 32;
/// Ranges of one object with less than this between them are fetched in one request.
const SMALL_GAP: u64 = 32 << 10;
/// A request is tried again within this. An upload that fails all the same has its next turn.
const RETRY_TIMEOUT: Duration = Duration::from_secs(4);

/// `s3://BUCKET/PREFIX`.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Url {
    bucket: String,
    prefix: Path,
}

impl Url {
    /// Whether `text` is meant as a URL, and not as a path.
    pub fn is_meant(text: &str) -> bool {
        let scheme = text.split_once("://").map_or("", |(scheme, _)| scheme);
        !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric())
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let rest = text.strip_prefix("s3://").filter(|rest| !rest.contains('?'));
        let (bucket, prefix) = rest.and_then(|rest| rest.split_once('/')).ok_or(Error::BadUrl)?;
        let is_plain = bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match Path::parse(prefix) {
            Ok(prefix) if is_plain && !bucket.is_empty() && !prefix.as_ref().is_empty() => {
                Ok(Self { bucket: bucket.into(), prefix })
            }
            _ => Err(Error::BadUrl),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.prefix)
    }
}

/// None of these holds a credential, so none quotes a request or a URL that was refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the URL must be s3://BUCKET/JOB, with no credentials in it; for another store than AWS, set AWS_ENDPOINT_URL"
    )]
    BadUrl,
    #[error("{0}; check the bucket's name")]
    NotFound(String),
    #[error(
        "{0}; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the role, and what they allow"
    )]
    Refused(String),
    #[error("{0}; check AWS_ENDPOINT_URL, AWS_REGION and the credentials")]
    Failed(String),
    #[error("nothing has been uploaded there; give the URL of `rankscope run --upload`")]
    Empty,
    #[error(
        "the index in {0} is damaged, or from a later rankscope; upgrade, or delete that object"
    )]
    BadIndex(String),
    #[error(transparent)]
    Local(#[from] io::Error),
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::*;
        // The outer ones quote the endpoint, which may have a password in it.
        let root = iter::successors(error.source(), |&it| it.source()).last();
        let cause = root.map_or_else(|| error.to_string(), ToString::to_string);
        let cause = cause.replace("Server returned non-2xx status code:", "the store answered");
        let cause = cause.trim_end_matches([':', ' ']).to_owned();
        match error {
            NotFound { .. } => Self::NotFound(cause),
            PermissionDenied { .. } | Unauthenticated { .. } => Self::Refused(cause),
            _ => Self::Failed(cause),
        }
    }
}

#[derive(Debug)]
pub struct Listed {
    pub key: String,
    pub bytes: u64,
    /// By the store's own clock.
    pub age: Duration,
}

#[derive(Debug)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
    clock: StoreClock,
}

impl Bucket {
    /// Takes the endpoint, the region and the credentials from the usual `AWS_` variables. It starts a thread.
    pub fn open(url: &Url) -> Result<Self, Error> {
        let (builder, clock) = (AmazonS3Builder::from_env(), StoreClock::default());
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = endpoints.iter().find_map(|key| builder.get_config_value(key));
        let builder = match endpoint.is_some_and(|it| it.starts_with("http://")) {
            true => {
                builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true")
            }
            false => builder,
        };
        let store = builder
            .with_bucket_name(&url.bucket)
            // Single deletions cost nothing, and every store has them.
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig {
                max_retries: 4,
                retry_timeout: RETRY_TIMEOUT,
                ..Default::default()
            })
            .with_http_connector(Connector(clock.clone()))
            .build()?;
        Ok(Self { clock, ..Self::of(Arc::new(PrefixStore::new(store, url.prefix.clone())))? })
    }

    pub fn of(store: Arc<dyn ObjectStore>) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { store, runtime, clock: StoreClock::default() })
    }

    pub(crate) fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Error> {
        self.runtime.block_on(self.store.put(&key.into(), bytes.into()))?;
        Ok(())
    }

    /// Each host's uploader passes it on.
    pub fn put_request(&self, request: &Request) -> Result<(), Error> {
        self.put(REQUEST_FILE, request.to_string().into())
    }

    /// The last one, however old.
    pub(crate) fn request(&self) -> Option<Request> {
        let get = async { self.store.get(&REQUEST_FILE.into()).await?.bytes().await };
        Request::parse(str::from_utf8(&self.runtime.block_on(get).ok()?).ok()?)
    }

    /// One that is gone already is no failure.
    pub(crate) fn delete(&self, keys: &[String]) -> Result<(), Error> {
        let deletions = stream::iter(keys).map(async |key| {
            match self.store.delete(&key.as_str().into()).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                outcome => outcome,
            }
        });
        Ok(self.runtime.block_on(deletions.buffer_unordered(REQUESTS_AT_ONCE).try_collect())?)
    }

    /// All that is under `folder`, or without one, what is in no folder.
    pub(crate) fn list(&self, folder: Option<&str>) -> Result<Vec<Listed>, Error> {
        let objects: Vec<_> = match folder {
            Some(folder) => {
                self.runtime.block_on(self.store.list(Some(&folder.into())).try_collect())?
            }
            None => self.runtime.block_on(self.store.list_with_delimiter(None))?.objects,
        };
        let now =
            self.clock.lock().expect("nothing panics with it").unwrap_or_else(SystemTime::now);
        let listed = objects.into_iter().map(|object| Listed {
            key: object.location.into(),
            bytes: object.size,
            age: now.duration_since(object.last_modified.into()).unwrap_or_default(),
        });
        Ok(listed.collect())
    }

    /// Fetches ranges of many objects at once. Gives `take` the bytes of each range, and its label.
    pub(crate) fn get<L>(
        &self,
        wanted: impl IntoIterator<Item = (String, Vec<(Range<u64>, L)>)>,
        mut take: impl FnMut(L, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let requests = stream::iter(wanted).map(async |(key, parts)| {
            let (path, (ranges, labels)): (Path, (Vec<_>, Vec<_>)) =
                (key.into(), parts.into_iter().unzip());
            let get = |range| self.store.get_range(&path, range);
            Ok::<_, Error>(
                labels
                    .into_iter()
                    .zip(object_store::coalesce_ranges(&ranges, get, SMALL_GAP).await?),
            )
        });
        let mut answers = requests.buffer_unordered(REQUESTS_AT_ONCE);
        self.runtime.block_on(async {
            while let Some(mut parts) = answers.try_next().await? {
                parts.try_for_each(|(label, bytes)| take(label, &bytes))?;
            }
            Ok(())
        })
    }
}

#[test]
fn a_url_names_a_bucket_and_a_job() {
    let url = "s3://my-jobs/2026/run 7/".parse::<Url>().unwrap();
    assert_eq!(url.to_string(), "s3://my-jobs/2026/run 7");
    for bad in [
        "s3://jobs",
        "s3://jobs/",
        "gs://jobs/a",
        "s3://id:secret@jobs/a",
        "s3://jobs/a?key=secret",
        "s3://jobs/../a",
    ] {
        assert!(Url::is_meant(bad) && bad.parse::<Url>().is_err(), "{bad}");
    }
    assert!(!Url::is_meant("runs/a://b"));
}
