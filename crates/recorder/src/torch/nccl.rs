//! What PyTorch calls the operations that it hands to NCCL, and their groups.

use super::objects::word;
use crate::loader::{self, Module};
use crate::process::{Process, lock};
use crate::slow_path;
use rankscope_format::definition::Definition;
use rankscope_format::event::{CommId, NameId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// `c10::DeviceType::CUDA`, which stands for AMD's GPUs too.
const CUDA: u8 = 1;
const LIBRARIES: [&str; 2] = ["libtorch_cuda", "libtorch_hip"];
/// It has the functions that programs call, such as `barrier`.
const PUBLIC_MODULE: &[u8] = b"/distributed_c10d.py";
const BACKENDS: [&CStr; 2] =
    [c"_ZTVN4c10d16ProcessGroupNCCLE", c"_ZTVN4c10d5nccl216ProcessGroupNCCLE"];
const WORD: usize = size_of::<usize>();
/// From a class's table of methods to where its objects point.
const TO_FIRST_METHOD: usize = 2 * WORD;
/// A back end has under half as many.
const MOST_METHODS: usize = 160;

static BACKENDS_DESTROYED: AtomicU64 = AtomicU64::new(0);

/// One thread's.
#[derive(Default)]
pub struct Local {
    /// The `ProcessGroup` whose operation it has begun, and that one's back end.
    group: Option<(usize, usize)>,
    /// How many back ends had been destroyed by then.
    destroyed: u64,
    /// By return address, for as long as no library is unloaded. None for code that is not PyTorch's.
    callers: FxHashMap<usize, Option<Library>>,
    unloads: u64,
    named: FxHashSet<CommId>,
}

#[derive(Clone, Copy)]
struct Library {
    /// The tables of methods of its back ends for NCCL.
    backends: [Option<usize>; 2],
    /// The place in them of `getSequenceNumberForGroup`.
    count: Option<usize>,
}

impl Library {
    fn at(pc: usize) -> Option<Self> {
        let is_it = |module: &Module| LIBRARIES.iter().any(|it| module.file_name().starts_with(it));
        let module = Module::containing(pc).filter(is_it)?;
        let backends = BACKENDS.map(|name| Some(module.definition(name)? + TO_FIRST_METHOD));
        // The newer back end's method has no symbol. Gloo's has, and the same place.
        let count = || {
            let methods =
                loader::find_anywhere(c"_ZTVN4c10d16ProcessGroupGlooE")? + TO_FIRST_METHOD;
            let method =
                loader::find_anywhere(c"_ZN4c10d16ProcessGroupGloo25getSequenceNumberForGroupEv")?;
            // SAFETY: the table has that method, so the search ends within it.
            (0..MOST_METHODS).find(|place| unsafe { word(methods + place * WORD) } == method)
        };
        Some(Self { backends, count: count() })
    }

    /// # Safety
    /// `backend` must point to a live `c10d::Backend`.
    unsafe fn seq_num(self, backend: usize) -> Option<u64> {
        type Count = unsafe extern "C" fn(usize) -> u64;
        // SAFETY: the caller's promise. In these two classes the method only reads a field.
        unsafe {
            let methods = Some(word(backend)).filter(|&it| self.backends.contains(&Some(it)))?;
            Some(std::mem::transmute::<usize, Count>(word(methods + self.count? * WORD))(backend))
        }
    }
}

pub fn backend_destroyed() {
    BACKENDS_DESTROYED.fetch_add(1, Relaxed);
}

impl Local {
    pub fn begin(&mut self, group: usize, device_type: u8, backend: usize) {
        self.group = (device_type == CUDA && backend != 0).then_some((group, backend));
        self.destroyed = BACKENDS_DESTROYED.load(Relaxed);
    }

    pub fn end(&mut self) {
        self.group = None;
    }

    /// The operation's name and its `SeqNum`, as far as they are known, for a call that returns to `pc`.
    /// It also gives `comm` its group's name.
    pub fn describe(&mut self, process: &Process, pc: usize, comm: CommId) -> (NameId, u64) {
        let group = self.group.filter(|_| self.destroyed == BACKENDS_DESTROYED.load(Relaxed));
        let Some((group, backend)) = group else { return Default::default() };
        if std::mem::replace(&mut self.unloads, loader::unloads()) != self.unloads {
            self.callers.clear();
        }
        let library = *self.callers.entry(pc).or_insert_with(|| slow_path(|| Library::at(pc)));
        let Some(library) = library else { return Default::default() };
        if self.named.insert(comm) {
            let name = lock(&process.torch.groups).description_of(group);
            name.into_iter().for_each(|name| process.define(&Definition::CommName(comm, name)));
        }
        // SAFETY: none has been destroyed since the group gave it out.
        let seq_num = unsafe { library.seq_num(backend) };
        (public_function(process).unwrap_or_default(), seq_num.unwrap_or(0))
    }
}

fn public_function(process: &Process) -> Option<NameId> {
    // SAFETY: it is used only here.
    let innermost = unsafe { process.python()?.instructions() }.next()?;
    innermost.file()?.bytes.ends_with(PUBLIC_MODULE).then_some(())?;
    Some(process.name(innermost.function()?.bytes))
}
