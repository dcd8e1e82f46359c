//! Gathers what a log says about its process.

use crate::clock::{self, Clock};
use crate::lifecycle;
use rankscope_format::launch::Launch;
use rankscope_format::process::Identity;
use rankscope_format::settings;
use std::{env, fs};

pub fn gather(clock: Clock) -> Identity {
    let text = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    let setting = |name| env::var(name).unwrap_or_default();
    Identity {
        import: None,
        host: host_name(),
        pid: std::process::id(),
        program: text("/proc/self/comm"),
        clock: rankscope_format::clock::name(),
        launch: Launch::detect(),
        run: setting(settings::RUN),
        only: setting(settings::ONLY),
        skip: setting(settings::SKIP),
        ring_dir: None,
        started: clock.convert(lifecycle::started()),
        opened: clock.anchor(),
        unix_ns: clock::read(libc::CLOCK_REALTIME),
    }
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves the last byte alone, so the name stays terminated.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
