//! The tools that `--tool` loads. `include/rankscope_tool.h` is their side, and [`api`] ours.
//!
//! Their code always runs inside [`thread::with_state`], which is what keeps their own calls
//! untraced.

mod annotations;
mod api;
mod buffer;
mod catalogue;
mod gpu;
mod local;
mod tool_call;
mod values;

pub use annotations::OpenRegions;
pub use gpu::{Launch, LaunchKind, gpu_work_ended, launched, launching};
pub use local::Local;
pub use tool_call::ToolCall;

use crate::arguments::Arguments;
use crate::loader::{Module, after_fork};
use crate::process::{Process, lock};
use crate::{cuda, isolated, slow_path, thread, warn};
use buffer::Buffer;
use catalogue::Entry;
use rankscope_format::functions::Function;
use rankscope_format::settings;
use rankscope_sdk::abi;
use rankscope_vendor::Library;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Mutex, OnceLock};
use values::Values;

/// The addresses of the tools' code.
static CODE: OnceLock<Vec<Range<usize>>> = OnceLock::new();

pub struct Tools {
    /// Those that some context has selected, by domain and id.
    operations: FxHashMap<(u32, u32), Operation>,
    buffers: Vec<&'static Buffer>,
    finalizers: Mutex<Vec<unsafe extern "C" fn()>>,
    annotations: annotations::Shared,
    gpu: gpu::Shared,
}

pub struct Operation {
    entry: &'static Entry,
    /// In the order in which they were made.
    contexts: Vec<&'static Context>,
}

struct Context {
    /// Its place among all tools' contexts.
    number: usize,
    callback: Option<abi::Callback>,
    request_external: Option<abi::RequestExternal>,
    buffer: Option<&'static Buffer>,
    data: usize,
    is_started: AtomicBool,
}

/// What the tools have made so far.
#[derive(Default)]
struct Registrations {
    contexts: usize,
    selections: Vec<(&'static Context, &'static Entry)>,
    buffers: Vec<&'static Buffer>,
}

pub fn is_tool(address: usize) -> bool {
    CODE.get().is_some_and(|all| all.iter().any(|code| code.contains(&address)))
}

impl Tools {
    /// Initialises them on first use, which must be inside [`thread::with_state`]. None if there
    /// are none.
    #[inline(always)]
    pub fn of(process: &'static Process) -> Option<&'static Self> {
        process.tools.get().unwrap_or_else(|| slow_path(|| Self::start(process))).as_ref()
    }

    fn start(process: &'static Process) -> &'static Option<Self> {
        // A forked child has the memory of tools that its parent has initialised, and does without.
        static HAVE_STARTED: AtomicBool = AtomicBool::new(false);
        let list = std::env::var_os(settings::TOOL).filter(|_| !HAVE_STARTED.load(Relaxed));
        let list = list.filter(|_| process.log().is_some());
        let paths = list.iter().flat_map(std::env::split_paths);
        // Not under the lock below: a library's constructor holds the loader's, and can make a call.
        let loaded = Vec::from_iter(paths.filter_map(|path| load(process, path)));
        if !loaded.is_empty() {
            CODE.get_or_init(|| loaded.iter().map(|tool| tool.code.clone()).collect());
        }
        process.tools.get_or_init(|| {
            let is_first = !loaded.is_empty() && !HAVE_STARTED.swap(true, Relaxed);
            is_first.then(|| Local::with(|local| Self::initialize(process, local, &loaded)))
        })
    }

    fn initialize(process: &Process, local: &Local, loaded: &[Loaded]) -> Self {
        let mut finalizers = Vec::new();
        let mut registered = Registrations::default();
        for Loaded { path, description, .. } in loaded {
            let selected = registered.selections.len();
            local.registered.replace(Some(registered));
            // SAFETY: the tool's function has this type, and the table lasts.
            let code =
                description.initialize.map_or(0, |initialize| unsafe { initialize(&api::API) });
            registered = local.registered.take().unwrap_or_default();
            if code == 0 {
                finalizers.extend(description.finalize);
            } else {
                registered.selections.truncate(selected);
                note_left_out(process, path, &format!("its initialize returned {code}"));
            }
        }
        let mut operations = FxHashMap::default();
        registered.selections.sort_by_key(|(context, _)| context.number);
        for (context, entry) in registered.selections {
            let new = || Operation { entry, contexts: Vec::new() };
            let contexts =
                &mut operations.entry((entry.domain, entry.id)).or_insert_with(new).contexts;
            if contexts.last().is_none_or(|last| last.number != context.number) {
                contexts.push(context);
            }
        }
        // Registered now, it runs before the destructors of what the tools have made so far.
        // SAFETY: the handler stays loaded, since the library is linked with `nodelete`.
        unsafe { libc::atexit(at_exit) };

        Self {
            operations,
            buffers: registered.buffers,
            finalizers: Mutex::new(finalizers),
            annotations: annotations::Shared::default(),
            gpu: gpu::Shared::default(),
        }
    }

    pub fn of_function(&self, function: &Function) -> Option<&Operation> {
        self.operations.get(&(catalogue::domain_of(function.api)?, function.id.0))
    }

    fn named(&self, domain: u32, name: &str) -> Option<&Operation> {
        self.operations.get(&(domain, catalogue::id_of(name.as_bytes())))
    }

    /// In the reverse of their order, once nothing more will reach them.
    fn finalize(&self) {
        cuda::at_exit();
        local::end_all_callbacks();
        self.buffers.iter().for_each(|buffer| buffer.close());
        let finalizers = std::mem::take(&mut *lock(&self.finalizers));
        // SAFETY: the tools' functions have this type.
        finalizers.into_iter().rev().for_each(|finalize| unsafe { finalize() });
    }
}

extern "C" fn at_exit() {
    let Some(Some(tools)) = Process::existing().and_then(|process| process.tools.get()) else {
        return;
    };
    // A tool's callback may be what has called `exit`, and the thread's state is in use then.
    let finalize = || isolated(|| tools.finalize());
    thread::with_state(|_| finalize()).unwrap_or_else(finalize);
}

struct Loaded {
    path: PathBuf,
    description: abi::Description,
    code: Range<usize>,
}

fn load(process: &Process, path: PathBuf) -> Option<Loaded> {
    let find = || {
        if !after_fork::can_load() {
            return Err("this process was forked while its parent was loading a library".into());
        }
        let symbol = Library::open(&path).and_then(|library| library.function(abi::SYMBOL));
        let address = symbol.map_err(|error| error.to_string())?.as_ptr() as usize;
        // SAFETY: it is that symbol, and a `Library` is never unloaded.
        Ok::<_, String>((unsafe { abi::Description::at(address) }?, address))
    };
    let (description, address) =
        find().inspect_err(|cause| note_left_out(process, &path, cause)).ok()?;
    Some(Loaded { path, description, code: Module::containing(address)?.range })
}

fn note_left_out(process: &Process, tool: &std::path::Path, cause: &str) {
    let note = format!("the tool {} was left out: {cause}", tool.display());
    if process.note(note.clone()) {
        warn(&note);
    }
}

/// For a call that some tool has selected.
#[inline(never)]
pub fn entering(arguments: Arguments, tool_call: &mut ToolCall) {
    if let Some(operation) = arguments.hook().tool_operation {
        let values = Values::OfCall(&arguments, operation.entry);
        tool_call.begin(operation, operation.entry.name, &values, None);
    }
}

#[inline(never)]
pub fn leaving(arguments: Arguments, tool_call: &mut ToolCall, result: i64) {
    if let Some(operation) = arguments.hook().tool_operation {
        tool_call.end(&Values::OfCall(&arguments, operation.entry), result);
    }
}
