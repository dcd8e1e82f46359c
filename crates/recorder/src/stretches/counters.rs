//! The kernel's counts of the calling thread's time.

use crate::python::gc;
use crate::{clock, thread};
use rankscope_format::activity::{StretchKind, ThreadTime};
use rustix::fs::{Mode, OFlags};

/// Less time off the core than this is the reading's own error, or an interrupt.
const NOISE_NS: u64 = 20_000;
/// A shorter sleep is not worth asking the scheduler about.
const SHORT_SLEEP_NS: u64 = 500_000;
/// Without a traced call on a file, time is I/O only if it moved a byte in each so many nanoseconds.
const SLOWEST_BYTE_NS: u64 = 100;

pub struct Counters {
    last: Reading,
    /// Its time in the scheduler's queue that has been accounted for. None if that cannot be read.
    queued: Option<u64>,
}

#[derive(Clone, Copy)]
struct Reading {
    wall: u64,
    cpu: u64,
    gc: u64,
    usage: libc::rusage,
}

impl Reading {
    fn now() -> Self {
        // Reading this clock first brings the kernel's other counts up to date.
        let (cpu, wall) =
            (clock::read(libc::CLOCK_THREAD_CPUTIME_ID), clock::read(libc::CLOCK_MONOTONIC));
        let usage = thread::usage();
        Self { wall, cpu, gc: gc::total_ns(), usage }
    }
}

impl Counters {
    pub fn new() -> Self {
        Self { queued: time_queued(), last: Reading::now() }
    }

    /// The time since the last reading, of which `in_files` went to traced calls on files.
    pub fn read(&mut self, in_files: u64, kind: StretchKind) -> ThreadTime {
        let now = Reading::now();
        let last = std::mem::replace(&mut self.last, now);
        let more = |count: fn(&libc::rusage) -> i64| {
            (count(&now.usage) - count(&last.usage)).max(0) as u64
        };
        let duration = now.wall.saturating_sub(last.wall);
        let off_core = duration.saturating_sub(now.cpu.saturating_sub(last.cpu));
        let off_core = if off_core < NOISE_NS { 0 } else { off_core };
        let (sleeps, major_faults) = (more(|it| it.ru_nvcsw), more(|it| it.ru_majflt));
        let no_core = self.no_core(off_core, sleeps, more(|it| it.ru_nivcsw));

        let mut asleep = off_core - no_core;
        let system = 1000 * more(|it| it.ru_stime.tv_sec * 1_000_000 + it.ru_stime.tv_usec);
        let mut kernel = system.min(duration - off_core);
        let mut user = duration - off_core - kernel;
        let bytes = 512 * more(|it| it.ru_inblock + it.ru_oublock);
        let mut in_files = in_files;
        if 2 * major_faults > sleeps {
            kernel += std::mem::take(&mut asleep);
        } else if kind == StretchKind::Work
            && in_files == 0
            && bytes * SLOWEST_BYTE_NS >= asleep + kernel
        {
            // The C library writes its own buffers by calls that cannot be interposed.
            in_files = asleep + kernel;
        }
        let io = take(in_files, [&mut asleep, &mut kernel, &mut user]);
        let gc = take(now.gc.saturating_sub(last.gc), [&mut user, &mut kernel, &mut asleep]);
        let faults = major_faults + more(|it| it.ru_minflt);
        ThreadTime { duration, io, no_core, asleep, gc, kernel, faults, ..ThreadTime::default() }
    }

    /// A thread that never slept was ready to run throughout, also while its control group was
    /// throttled or the hypervisor had its core. Otherwise the scheduler knows.
    fn no_core(&mut self, off_core: u64, sleeps: u64, preemptions: u64) -> u64 {
        match &mut self.queued {
            Some(queued) if sleeps == 0 => {
                *queued += if preemptions > 0 { off_core } else { 0 };
                off_core
            }
            Some(queued) if off_core >= SHORT_SLEEP_NS => {
                let all = time_queued().unwrap_or(*queued);
                all.saturating_sub(std::mem::replace(queued, all)).min(off_core)
            }
            // A sandbox may count no switches at all.
            None if sleeps == 0 && preemptions > 0 => off_core,
            _ => 0,
        }
    }
}

/// Takes `wanted` out of the `parts`, in their order, and returns how much there was.
fn take(wanted: u64, parts: [&mut u64; 3]) -> u64 {
    parts.into_iter().fold(0, |taken, part| {
        let more = (wanted - taken).min(*part);
        *part -= more;
        taken + more
    })
}

/// The file is not kept open, since the job may close any descriptor.
fn time_queued() -> Option<u64> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(c"/proc/thread-self/schedstat", flags, Mode::empty()).ok()?;
    let mut text = [0; 64];
    let length = rustix::io::read(&file, &mut text).ok()?;
    let mut fields = str::from_utf8(&text[..length]).ok()?.split_whitespace();
    // A kernel that does not keep these says that the thread has never run.
    fields.next().filter(|&ran| ran != "0")?;
    fields.next()?.parse().ok()
}
