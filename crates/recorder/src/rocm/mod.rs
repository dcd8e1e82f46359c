//! `--gpu` on AMD's GPUs: the recorder as a tool of rocprofiler-sdk.

mod converter;
mod counters;
pub mod rccl_table;
mod symbols;

use crate::ccl::GroupPayload;
use crate::gpu::{self, FLUSH_PERIOD, Flusher, note_not_traced};
use crate::loader::{self, Module};
use crate::process::{Process, lock};
use crate::{background, isolated};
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
use std::sync::mpsc::{Receiver, RecvTimeoutError::Timeout};
use std::sync::{Mutex, OnceLock};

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
    /// Only the SDK's thread takes it.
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
    let beside = Module::containing(asker).map(|it| Path::new(&it.path).with_file_name(sdk::NAME));
    let path = named.map(PathBuf::from).or(beside.filter(|path| path.exists()));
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
    while stopped.recv_timeout(FLUSH_PERIOD) == Err(Timeout) && !background::are_last_threads() {
        let _ = catch_unwind(flush);
    }
}

fn flush() -> Option<()> {
    let (sdk, Services { tracing, counting }) = (SDK.get()?, SERVICES.get()?);
    tracing.flush(sdk);
    counting.inspect(|counting| counting.flush(sdk));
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

    fn batch(records: impl Iterator<Item = Record>, dropped: u64) {
        let process = Process::get();
        isolated(|| {
            SDK.get().map(|sdk| lock(&process.rocm.converter).write(sdk, records, dropped))
        });
    }

    fn rccl_table(slots: &mut [usize]) {
        rccl_table::take_over(slots);
    }
}
