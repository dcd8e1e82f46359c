//! `--gpu` on AMD's GPUs: the recorder as a tool of rocprofiler-sdk.

mod backlog;
mod converter;
mod counters;
pub mod rccl_table;
mod symbols;

use crate::ccl::GroupPayload;
use crate::gpu::{self, FLUSH_PERIOD, Flusher, note_not_traced};
use crate::loader::{self, Module};
use crate::process::{Process, lock};
use crate::{background, isolated};
use backlog::Backlog;
use converter::RocmConverter;
use counters::Counters;
use rankscope_vendor::amd::sdk::{
    self, Configured, Launch, Listener, Record, Sdk, Service, Version,
};
use rankscope_vendor::{Error, Library};
use std::env;
use std::ffi::{CStr, c_char, c_int};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, TryRecvError::Empty};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Instant;

/// The SDK starts once, and a forked child inherits that. So these two are not the process's.
static SDK: OnceLock<Sdk> = OnceLock::new();
static SERVICES: OnceLock<Services> = OnceLock::new();

struct Services {
    tracing: Service,
    counting: Option<Service>,
}

#[derive(Default)]
pub struct State {
    /// Set when the process first loads code onto a GPU. A launcher that only counts them has none.
    /// Without the thread, records still come whenever the SDK's buffer is half full.
    flusher: OnceLock<Option<Flusher>>,
    backlog: Mutex<Backlog>,
    converter: Mutex<RocmConverter>,
    counters: Counters,
}

impl State {
    pub fn has_used_a_gpu(&self) -> bool {
        self.flusher.get().is_some()
    }
}

/// What `dlsym` answers for [`sdk::CONFIGURE`]. The name is not exported, since ROCm would then load
/// the SDK into every job, and abort those that have none. `asker` is the code that wants to know.
pub fn configure_function(asker: usize) -> Option<usize> {
    if !gpu::is_wanted() {
        return None;
    }
    // The runtime would then load none of those.
    if env::var_os("HSA_TOOLS_LIB").is_some_and(|tools| !tools.is_empty()) {
        note_not_traced("HSA_TOOLS_LIB names another tool; unset it");
        return None;
    }
    match find_sdk(asker) {
        Ok(_) => Some(configure as *const () as usize),
        Err(error) => {
            let fix = "install rocprofiler-sdk, or set ROCPROFILER_REGISTER_LIBRARY to its library";
            note_not_traced(format_args!("{error}; {fix}"));
            None
        }
    }
}

/// Looks only where ROCm would: an SDK of another release might not fit the job's runtime.
fn find_sdk(asker: usize) -> Result<Library, Error> {
    let loaded = loader::find_anywhere(c"rocprofiler_create_context").and_then(Module::containing);
    if let Some(module) = loaded {
        return Library::open(module.path);
    }
    let named = env::var_os("ROCPROFILER_REGISTER_LIBRARY").filter(|path| !path.is_empty());
    let beside =
        || Library::find_in(Path::new(&Module::containing(asker)?.path).parent()?, sdk::NAME);
    let path = named.map(PathBuf::from).or_else(beside);
    Library::open_for_all(path.unwrap_or(sdk::NAME.into()))
}

unsafe extern "C" fn configure(
    version: u32,
    text: *const c_char,
    _priority: u32,
    client: *mut *const c_char,
) -> Option<&'static Configured> {
    static TOOL: Configured =
        Configured { size: size_of::<Configured>(), initialise, finalise, data: 0 };
    isolated(|| {
        let bound = find_sdk(text.addr()).and_then(|library| Sdk::bind(library, Version(version)));
        let sdk = bound.map_err(note_not_traced).ok()?;
        // SAFETY: `client` is this call's.
        unsafe { sdk.set_client_name(client, c"rankscope") };
        SDK.set(sdk).ok().map(|()| &TOOL)
    })?
}

extern "C" fn initialise(_: usize, _: usize) -> c_int {
    let start = || {
        let sdk = SDK.get()?;
        let tracing = sdk.trace::<Recorder>().map_err(note_not_traced).ok()?;
        let counting = counters::are_wanted().then(|| sdk.count::<Recorder>());
        let counting = counting.and_then(|it| it.map_err(counters::note_failure).ok());
        SERVICES.set(Services { tracing, counting }).ok()
    };
    isolated(start).flatten().map_or(-1, |()| 0)
}

/// The SDK's exit handler runs before ours, which closes the log.
extern "C" fn finalise(_: usize) {
    isolated(|| {
        let process = Process::existing()?;
        // The thread must be gone before the SDK is: that aborts on a flush that comes too late.
        if process.rocm.flusher.get()?.as_ref().is_none_or(Flusher::stop) {
            flush();
        } else {
            gpu::note_unwritten();
        }
        process.rocm.counters.report();
        Some(())
    });
}

fn keep_flushing(stopped: &Receiver<()>) {
    let mut flushed = Instant::now();
    while stopped.try_recv() == Err(Empty) && !background::are_last_threads() {
        if flushed.elapsed() >= FLUSH_PERIOD {
            let _ = catch_unwind(flush);
            flushed = Instant::now();
        }
        let _ = catch_unwind(convert);
        thread::park_timeout(FLUSH_PERIOD.saturating_sub(flushed.elapsed()));
    }
}

fn convert() -> Option<()> {
    let (sdk, state) = (SDK.get()?, &Process::get().rocm);
    // It is taken first, so that records keep their order.
    let mut converter = lock(&state.converter);
    let (records, lost) = lock(&state.backlog).take();
    (!records.is_empty() || lost > 0).then(|| converter.write(sdk, records, lost))
}

fn flush() -> Option<()> {
    let (sdk, Services { tracing, counting }) = (SDK.get()?, SERVICES.get()?);
    tracing.flush(sdk);
    counting.inspect(|counting| counting.flush(sdk));
    convert();
    if Process::get().rocm.counters.have_just_ended() {
        counting.inspect(|counting| counting.stop(sdk));
    }
    Some(())
}

struct Recorder;

impl Listener for Recorder {
    fn symbol(kernel: u64, name: &CStr, registers: u32) {
        isolated(|| {
            symbols::add(kernel, name, registers);
            Process::get().rocm.flusher.get_or_init(|| Flusher::start(keep_flushing).ok());
        });
    }

    fn label() -> u64 {
        GroupPayload::of_this_thread().map_or(0, GroupPayload::to_word)
    }

    fn counters_for(launch: &Launch) -> Option<u64> {
        isolated(|| Process::get().rocm.counters.choose(SDK.get()?, launch))?
    }

    fn batch(buffer: u64, records: impl Iterator<Item = Record>, dropped: u64) {
        isolated(|| {
            let state = &Process::get().rocm;
            lock(&state.backlog).add(buffer, records, dropped);
            match state.flusher.get() {
                Some(Some(flusher)) => flusher.wake(),
                Some(None) => _ = convert(),
                // A launcher that only counts the GPUs gets no log.
                None => lock(&state.backlog).lose_all(),
            }
        });
    }

    fn rccl_table(slots: &mut [usize]) {
        rccl_table::take_over(slots);
    }
}
