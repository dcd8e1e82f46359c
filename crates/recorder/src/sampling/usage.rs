//! What the process has used, by the kernel's count.

use crate::descriptor::{self, KeptFile};
use rankscope_format::activity::{Activity, Metric, Sample};
use std::mem;
use std::os::unix::fs::FileExt;

/// The totals when the process began. With them, the last sample less the first covers its whole
/// life, and not only the time since its first traced call.
pub fn initial_samples() -> impl Iterator<Item = Activity> {
    totals(&nothing()).into_iter().map(|(metric, value)| Sample { metric, device: 0, value }.into())
}

pub struct Usage {
    sizes: Option<KeptFile>,
}

impl Usage {
    pub fn open() -> Self {
        // `/proc/self` shows no memory once the first thread has ended.
        Self { sizes: KeptFile::open("/proc/thread-self/statm") }
    }

    pub fn read(&mut self) -> impl Iterator<Item = (Metric, u64)> + use<> {
        let mut usage = nothing();
        // SAFETY: `usage` is valid for the write.
        unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut usage) };
        let resident = self.resident_bytes();
        if resident.is_none() && descriptor::check_usable().is_ok() {
            *self = Self::open();
        }
        totals(&usage).into_iter().chain(resident.map(|bytes| (Metric::ResidentMemory, bytes)))
    }

    fn resident_bytes(&mut self) -> Option<u64> {
        let mut text = [0; 64];
        let length = self.sizes.as_mut()?.file().ok()?.read_at(&mut text, 0).ok()?;
        let pages: u64 = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * rankscope_stacks::sys::page_size() as u64)
    }
}

fn nothing() -> libc::rusage {
    // SAFETY: it is plain integers.
    unsafe { mem::zeroed() }
}

fn totals(usage: &libc::rusage) -> [(Metric, u64); 6] {
    let ns = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    [
        (Metric::UserTime, ns(usage.ru_utime)),
        (Metric::SystemTime, ns(usage.ru_stime)),
        (Metric::MinorFaults, usage.ru_minflt as u64),
        (Metric::MajorFaults, usage.ru_majflt as u64),
        (Metric::VoluntarySwitches, usage.ru_nvcsw as u64),
        (Metric::InvoluntarySwitches, usage.ru_nivcsw as u64),
    ]
}
