//! `rankscope capture`: a request to record more for a while, and what each process made of it.

use crate::time::LocalTime;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

/// The file in the recording's folder that holds the [`Request`], as one line.
pub const REQUEST_FILE: &str = "capture.txt";
/// A request that is further than this from a host's own time is not for the processes there.
pub const LONGEST_VALID: Duration = Duration::from_secs(60);

pub const LONGEST_CAPTURE: Duration = Duration::from_secs(3600);

/// It ends any that is still in force.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// When it was made, which also tells it from others.
    pub unix_ns: u64,
    pub seconds: u32,
    pub kinds: Vec<Kind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Gpu,
    Sample,
}

impl Kind {
    /// That of its option.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Sample => "sample",
        }
    }
}

impl Request {
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_suffix('\n')?.split(' ');
        let (unix_ns, seconds) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let kind = |word| [Kind::Gpu, Kind::Sample].into_iter().find(|kind| kind.name() == word);
        Some(Self { unix_ns, seconds, kinds: words.filter_map(kind).collect() })
    }

    pub fn is_valid_at(&self, unix_ns: u64) -> bool {
        Duration::from_nanos(self.unix_ns.abs_diff(unix_ns)) < LONGEST_VALID
            && Duration::from_secs(self.seconds.into()) <= LONGEST_CAPTURE
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kinds = Vec::from_iter(self.kinds.iter().map(|kind| kind.name())).join(" ");
        writeln!(f, "{} {} {kinds}", self.unix_ns, self.seconds)
    }
}

/// A process defines it when it begins, and again when it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    /// See [`Request::unix_ns`].
    pub request: u64,
    pub kind: Kind,
    pub from: LocalTime,
    /// The same as `from` if it was declined.
    pub until: Option<LocalTime>,
    /// Why it was declined or cut short, or what it lacks.
    pub remark: Option<String>,
}

impl Capture {
    pub fn is_declined(&self) -> bool {
        self.until == Some(self.from)
    }
}
