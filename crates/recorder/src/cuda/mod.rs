//! `--gpu` on NVIDIA's GPUs: kernels, copies and runtime calls, through the job's own CUPTI.

mod callbacks;
mod converter;
mod counters;
pub mod other_tools;
mod phase;
mod tracing;

use crate::gpu::{is_wanted, note_not_traced};
use crate::loader::Module;
use crate::process::Process;
use crate::{isolated, lifecycle};
use phase::Phase;
use rankscope_format::{clock, settings};
use rankscope_vendor::nvidia::cupti::Cupti;
use rankscope_vendor::nvidia::driver::Driver;
use std::error::Error;
use std::ffi::{CStr, c_int};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, process, ptr};
use tracing::Tracing;

/// Whoever comes first has CUPTI.
static CLIENT: OnceLock<Client> = OnceLock::new();

enum Client {
    Us(&'static Session),
    Other(String),
}

pub struct Session {
    pub driver: Driver,
    pub cupti: Cupti,
    /// A forked child has a copy of all this, and cannot use CUDA.
    pid: u32,
    tracing: OnceLock<Tracing>,
    phase: Phase,
}

/// What `--gpu` cannot record, because the user has given another tool our place.
pub fn notes_on_variables() -> impl Iterator<Item = String> {
    let places = [("CUDA_INJECTION64_PATH", "kernels"), ("NVTX_INJECTION64_PATH", "NVTX ranges")];
    places.into_iter().filter(|_| is_wanted()).filter_map(|(variable, what)| {
        let tool = PathBuf::from(env::var_os(variable)?);
        let is_ours = tool.file_name() == Path::new(&Module::ours()?.path).file_name();
        let tool = tool.display();
        (!is_ours)
            .then(|| format!("its {what} were not traced: {variable} names another tool, {tool}"))
    })
}

/// The driver calls this from inside the first `cuInit`, as `CUDA_INJECTION64_PATH` asks. No device
/// can be asked about yet.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    isolated(|| start().unwrap_or_else(note_not_traced));
    1
}

fn start() -> Result<(), Box<dyn Error>> {
    let Some(driver) = Driver::loaded().filter(|_| is_wanted()) else { return Ok(()) };
    let named = env::var_os(settings::CUPTI).map(PathBuf::from);
    let cupti = Cupti::find(driver.version()?, named.as_deref())
        .map_err(|error| format!("{error}; name one with --cupti /path/to/libcupti.so"))?;
    let (pid, tracing, phase) = (process::id(), OnceLock::new(), Phase::default());
    let ours = &*Box::leak(Box::new(Session { driver, cupti, pid, tracing, phase }));
    match CLIENT.get_or_init(|| Client::Us(ours)) {
        Client::Us(session) if ptr::eq(*session, ours) => {}
        Client::Us(_) => return Ok(()),
        Client::Other(tool) => {
            return Err(format!("{tool} first, and CUPTI serves one tool").into());
        }
    }
    let started = ours.start();
    if !ours.phase.end_start() {
        ours.halt();
        return Err("another tool called CUPTI while rankscope was starting it".into());
    }
    // SAFETY: the handler stays loaded, since the library is linked with `nodelete`.
    unsafe { libc::atexit(at_exit) };
    started
}

/// Leaves CUPTI to the code at `caller`, which is about to call `function`.
fn hand_over_cupti(function: &CStr, caller: usize) {
    if !is_wanted() {
        return;
    }
    let module = Module::containing(caller).filter(|module| !module.is_executable());
    let who = module.as_ref().map_or("the program", Module::file_name);
    let tool = format!("{who} called {}", function.to_string_lossy());
    CLIENT.get_or_init(|| Client::Other(tool.clone()));
    if Session::current().is_some_and(Session::stop) {
        let age = clock::now().since(lifecycle::started().time);
        Process::get().note(format!(
            "its kernels, copies and runtime calls were traced for its first {:.1} s only: then \
             {tool}, and CUPTI serves one tool",
            age as f64 / 1e9
        ));
    }
}

impl Session {
    fn current() -> Option<&'static Self> {
        match CLIENT.get()? {
            Client::Us(session) if session.pid == process::id() => Some(session),
            _ => None,
        }
    }

    /// Everything that uses CUPTI starts here.
    fn start(&'static self) -> Result<(), Box<dyn Error>> {
        let tracing = Tracing::start(self)?;
        self.tracing.get_or_init(|| tracing);
        callbacks::start(self, counters::start(self));
        Ok(())
    }

    /// At exit, or to hand CUPTI to another tool. Returns false if it was not running.
    fn stop(&self) -> bool {
        self.phase.stop(|| self.halt()) == Some(true)
    }

    /// Everything that uses CUPTI stops here.
    fn halt(&self) -> bool {
        if counters::stop() {
            callbacks::stop();
        }
        self.tracing.get().map(Tracing::stop).is_some()
    }
}

/// Registered after the driver's own handlers, so it runs while CUDA still works.
pub extern "C" fn at_exit() {
    isolated(|| Session::current().map(Session::stop));
}
