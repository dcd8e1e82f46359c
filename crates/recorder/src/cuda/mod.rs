//! `--gpu`: kernels, copies and runtime calls, through the job's own CUPTI.

use crate::process::Process;
use rankscope_format::settings;
use rankscope_nvidia::cupti::Cupti;
use rankscope_nvidia::driver::Driver;
use std::env;
use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::OnceLock;

static SESSION: OnceLock<Session> = OnceLock::new();

pub struct Session {
    pub driver: Driver,
    pub cupti: Cupti,
    /// A forked child has a copy of all this, and cannot use CUDA.
    pid: u32,
}

/// The driver calls this from inside the first `cuInit`, as `CUDA_INJECTION64_PATH` asks. No device
/// can be asked about yet.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    let _ = std::panic::catch_unwind(|| {
        if let Err(error) = start() {
            Process::get().note(format!("its kernels were not traced: {error}"));
        }
    });
    1
}

fn start() -> rankscope_nvidia::Result<()> {
    let is_wanted = env::var_os(settings::OUTPUT).and(env::var_os(settings::GPU)).is_some();
    let Some(driver) = Driver::loaded().filter(|_| is_wanted) else { return Ok(()) };
    let named = env::var_os(settings::CUPTI).map(PathBuf::from);
    let cupti = Cupti::find(driver.version()?, named.as_deref())?;
    SESSION.get_or_init(|| Session { driver, cupti, pid: std::process::id() }).start();
    // SAFETY: the handler stays loaded, since the library is linked with `nodelete`.
    unsafe { libc::atexit(at_exit) };
    Ok(())
}

impl Session {
    fn current() -> Option<&'static Self> {
        SESSION.get().filter(|session| session.pid == std::process::id())
    }

    /// Everything that uses CUPTI starts here.
    fn start(&'static self) {}

    /// Everything that uses CUPTI stops here: at exit, or to make way for another tool.
    fn stop(&self) {}
}

/// Registered after the driver's own handlers, so it runs while CUDA still works.
extern "C" fn at_exit() {
    let _ = std::panic::catch_unwind(|| Session::current().map(Session::stop));
}
