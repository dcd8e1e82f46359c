//! `--gpu` on NVIDIA's GPUs: kernels, copies and runtime calls, through the job's own CUPTI.

mod callbacks;
pub mod capture;
mod converter;
mod counters;
pub mod other_tools;
mod phase;
mod tracing;

use crate::gpu::{is_wanted, note_not_traced};
use crate::loader::Module;
use crate::process::{Process, lock};
use crate::{isolated, lifecycle};
use phase::Phase;
use rankscope_format::time::LocalTime;
use rankscope_format::{clock, settings};
use rankscope_vendor::nvidia::cupti::{Cupti, Scope, Tracer};
use rankscope_vendor::nvidia::driver::Driver;
use std::error::Error;
use std::ffi::{CStr, c_int};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::{env, process, ptr};
use tracing::Tracing;

const INJECTION: &str = "CUDA_INJECTION64_PATH";

/// Whoever comes first has CUPTI.
static CLIENT: OnceLock<Client> = OnceLock::new();
static OTHER_TOOL: OnceLock<OtherTool> = OnceLock::new();

enum Client {
    Us(&'static Session),
    Other(&'static OtherTool),
}

/// The first that called CUPTI. It keeps it for the rest of the process.
pub struct OtherTool {
    /// Such as "libtorch_cpu.so called cuptiSubscribe".
    pub first_call: String,
    pub time: LocalTime,
}

impl OtherTool {
    fn came_first(&self) -> String {
        format!("{} first, and CUPTI serves one tool", self.first_call)
    }
}

pub fn other_tool() -> Option<&'static OtherTool> {
    OTHER_TOOL.get()
}

pub struct Session {
    pub driver: Driver,
    pub cupti: Cupti,
    /// A forked child has a copy of all this, and cannot use CUDA.
    pid: u32,
    tracing: Mutex<Option<Tracing>>,
    phase: Phase,
}

/// What `--gpu` cannot record, because the user has given another tool our place.
pub fn notes_on_variables() -> impl Iterator<Item = String> {
    let places = [(INJECTION, "kernels"), ("NVTX_INJECTION64_PATH", "NVTX ranges")];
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
    let Some(session) = Session::claim(driver)? else { return Ok(()) };
    let started = session.start_tracing(Scope::WorkAndCalls);
    if started.is_ok() {
        callbacks::start(session, counters::start(session));
    }
    session.end_start(started)
}

/// Leaves CUPTI to the code at `caller`, which is about to call `function`.
fn hand_over_cupti(function: &CStr, caller: usize) {
    let module = Module::containing(caller).filter(|module| !module.is_executable());
    let who = module.as_ref().map_or("the program", Module::file_name);
    let first_call = format!("{who} called {}", function.to_string_lossy());
    let tool = OTHER_TOOL.get_or_init(|| OtherTool { first_call, time: clock::now() });
    CLIENT.get_or_init(|| Client::Other(tool));
    // A capture says so itself.
    if Session::current().is_some_and(Session::stop) && is_wanted() {
        Process::get().note(format!(
            "its kernels, copies and runtime calls were traced for its first {:.1} s only: then \
             {}, and CUPTI serves one tool",
            tool.time.since(lifecycle::started().time) as f64 / 1e9,
            tool.first_call
        ));
    }
}

impl Session {
    /// None if we have CUPTI already. [`Self::end_start`] must follow.
    fn claim(driver: Driver) -> Result<Option<&'static Self>, Box<dyn Error>> {
        let named = env::var_os(settings::CUPTI).map(PathBuf::from);
        let cupti = Cupti::find(driver.version()?, named.as_deref())
            .map_err(|error| format!("{error}; name one with --cupti /path/to/libcupti.so"))?;
        let (pid, tracing, phase) = (process::id(), Mutex::default(), Phase::default());
        let ours = &*Box::leak(Box::new(Self { driver, cupti, pid, tracing, phase }));
        match CLIENT.get_or_init(|| Client::Us(ours)) {
            Client::Us(session) => Ok(ptr::eq(*session, ours).then_some(ours)),
            Client::Other(tool) => Err(tool.came_first().into()),
        }
    }

    fn end_start(&self, started: Result<(), Box<dyn Error>>) -> Result<(), Box<dyn Error>> {
        if !self.phase.end_start() {
            self.halt();
            return Err("another tool called CUPTI while rankscope was starting it".into());
        }
        // SAFETY: the handler stays loaded, since the library is linked with `nodelete`.
        unsafe { libc::atexit(at_exit) };
        started
    }

    fn current() -> Option<&'static Self> {
        match CLIENT.get()? {
            Client::Us(session) if session.pid == process::id() => Some(session),
            _ => None,
        }
    }

    fn start_tracing(&'static self, scope: Scope) -> Result<(), Box<dyn Error>> {
        let tracing = Tracing::start(self, scope)?;
        *lock(&self.tracing) = Some(tracing);
        Ok(())
    }

    fn tracer(&self) -> Option<Tracer> {
        lock(&self.tracing).as_ref().map(|tracing| tracing.tracer.clone())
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
        let tracing = lock(&self.tracing).take();
        tracing.inspect(Tracing::stop).is_some()
    }
}

/// Registered after the driver's own handlers, so it runs while CUDA still works.
pub extern "C" fn at_exit() {
    isolated(|| Session::current().map(Session::stop));
}
