//! `rankscope capture`: looks for a request, and holds it for its time.

use super::stacks::{self, Rate};
use crate::process::Process;
use crate::{background, clock, descriptor};
use rankscope_format::capture::{Capture, Kind, REQUEST_FILE, Request};
use rankscope_format::definition::Definition;
use rankscope_format::time::LocalTime;
use rustix::fs::{Mode, OFlags};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};

/// All ranks look at the same moments, and so begin together.
const SECONDS_BETWEEN_LOOKS: u64 = 2;
const LONGEST_REQUEST: u64 = 256;
/// Ticks come a little early or late.
const HALF_A_TICK_NS: u64 = super::PERIOD_NS / 2;

/// One that the log has been told of.
pub struct Begun(Capture);

impl Begun {
    pub fn new(request: u64, kind: Kind, remark: Option<String>) -> Self {
        let capture =
            Capture { request, kind, from: rankscope_format::clock::now(), until: None, remark };
        Process::get().define(&Definition::Capture(capture.clone()));
        Self(capture)
    }

    pub fn end(self, time: LocalTime, remark: Option<String>) {
        let (until, remark) = (Some(time.max(self.0.from)), remark.or(self.0.remark));
        Process::get().define(&Definition::Capture(Capture { until, remark, ..self.0 }));
    }
}

pub fn decline(request: u64, kind: Kind, reason: impl ToString) {
    let (from, remark) = (rankscope_format::clock::now(), Some(reason.to_string()));
    Process::get().define(&Definition::Capture(Capture {
        request,
        kind,
        from,
        until: Some(from),
        remark,
    }));
}

/// It lives on the host's sampling thread.
#[derive(Default)]
pub struct Watcher {
    last_request: u64,
    /// The request that is in force, and its end.
    held: Option<(Request, LocalTime)>,
    /// With the way to stop a thread that was started for it.
    stacks: Option<(Begun, Option<Sender<()>>)>,
}

impl Watcher {
    /// Call it once a second. Returns the request for the GPU that is in force.
    pub fn tick(&mut self) -> Option<u64> {
        let now = rankscope_format::clock::now();
        let next = self.new_request();
        if self.held.take_if(|(_, end)| next.is_some() || now + HALF_A_TICK_NS >= *end).is_some()
            && let Some((begun, _thread)) = self.stacks.take()
        {
            Process::get().captures_stacks.store(false, Relaxed);
            begun.end(now, None);
        }
        if let Some(request) = next {
            self.last_request = request.unix_ns;
            if request.kinds.contains(&Kind::Sample) {
                self.stacks = begin_stacks(request.unix_ns);
            }
            let end = now + u64::from(request.seconds) * super::PERIOD_NS;
            self.held = Some((request, end));
        }
        let (request, _) = self.held.as_ref()?;
        request.kinds.contains(&Kind::Gpu).then_some(request.unix_ns)
    }

    fn new_request(&self) -> Option<Request> {
        let unix_ns = clock::read(libc::CLOCK_REALTIME);
        let second = (unix_ns + HALF_A_TICK_NS) / super::PERIOD_NS;
        (second.is_multiple_of(SECONDS_BETWEEN_LOOKS) && descriptor::check_usable().is_ok())
            .then_some(())?;
        let request = read_request(&Process::get().existing_log()?.dir).ok().flatten()?;
        (request.unix_ns != self.last_request && request.is_valid_at(unix_ns)).then_some(request)
    }
}

/// None if another user could have written it.
fn read_request(dir: &Path) -> io::Result<Option<Request>> {
    // Opening the folder makes NFS forget that it has found no such file there.
    let folder = File::open(dir)?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::openat(folder, REQUEST_FILE, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Ok(None);
    }
    Ok(Request::parse(&io::read_to_string(file.take(LONGEST_REQUEST))?))
}

fn begin_stacks(request: u64) -> Option<(Begun, Option<Sender<()>>)> {
    let usual = Rate::chosen();
    if usual.is_some_and(|rate| rate.is_asked_for && rate.period_ns <= Rate::OF_CAPTURES.period_ns)
    {
        decline(request, Kind::Sample, "its stacks are sampled all the time, by --sample");
        return None;
    }
    let is_captured = &Process::get().captures_stacks;
    is_captured.store(true, Relaxed);
    let spawn = || {
        let (stop, told_to_stop) = mpsc::channel();
        let work = move || drop(std::panic::catch_unwind(|| stacks::run(told_to_stop)));
        background::spawn("rankscope-stack", work).map(|_| stop)
    };
    let thread = usual.is_none().then(spawn).transpose().inspect_err(|error| {
        is_captured.store(false, Relaxed);
        decline(request, Kind::Sample, format_args!("it cannot start a thread: {error}"));
    });
    let thread = thread.ok()?;
    let remark = (!stacks::may_try_system_calls()).then(|| {
        "native stacks on the CPU are missing, since its seccomp filter might kill it for perf events".into()
    });
    Some((Begun::new(request, Kind::Sample, remark), thread))
}
