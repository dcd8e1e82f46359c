//! What PyTorch calls the operations that it hands to NCCL, and their groups.

use super::objects::word;
use crate::loader::{self, Module};
use crate::process::{Process, lock};
use crate::slow_path;
use rankscope_format::definition::Definition;
use rankscope_format::event::{CommId, NameId};
use rustc_hash::{FxHashMap, FxHashSet};

/// `c10::DeviceType::CUDA`, which stands for AMD's GPUs too.
const CUDA: u8 = 1;
const LIBRARIES: [&str; 2] = ["libtorch_cuda", "libtorch_hip"];
/// It has the functions that programs call, such as `barrier`.
const PUBLIC_MODULE: &[u8] = b"/distributed_c10d.py";
/// From a class's table of methods to where its objects point.
const TO_FIRST_METHOD: usize = 2 * size_of::<usize>();

/// One thread's.
#[derive(Default)]
pub struct Local {
    /// The `ProcessGroup` whose operation it has begun, and that one's back end.
    group: Option<(usize, usize)>,
    /// By return address, for as long as no library is unloaded. None for code that is not PyTorch's.
    callers: FxHashMap<usize, Option<Library>>,
    unloads: u64,
    named: FxHashSet<CommId>,
}

#[derive(Clone, Copy)]
struct Library {
    /// `ProcessGroupNCCL`'s table of methods, and the one that tells its count.
    class: Option<(usize, unsafe extern "C" fn(usize) -> u64)>,
}

impl Library {
    fn at(pc: usize) -> Option<Self> {
        let is_it = |module: &Module| LIBRARIES.iter().any(|it| module.file_name().starts_with(it));
        let module = Module::containing(pc).filter(is_it)?;
        let methods = module.definition(c"_ZTVN4c10d16ProcessGroupNCCLE");
        let count = module.definition(c"_ZN4c10d16ProcessGroupNCCL25getSequenceNumberForGroupEv");
        // SAFETY: this is its type in PyTorch's header.
        let count = count.map(|it| unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(usize) -> u64>(it)
        });
        Some(Self { class: methods.map(|it| it + TO_FIRST_METHOD).zip(count) })
    }
}

impl Local {
    pub fn begin(&mut self, group: usize, device_type: u8, backend: usize) {
        self.group = (device_type == CUDA && backend != 0).then_some((group, backend));
    }

    pub fn end(&mut self) {
        self.group = None;
    }

    /// The operation's name and its `SeqNum`, as far as they are known, for a call that returns to `pc`.
    /// It also gives `comm` its group's name.
    pub fn describe(&mut self, process: &Process, pc: usize, comm: CommId) -> (NameId, u64) {
        let Some((group, backend)) = self.group else { return Default::default() };
        if std::mem::replace(&mut self.unloads, loader::unloads()) != self.unloads {
            self.callers.clear();
        }
        let library = *self.callers.entry(pc).or_insert_with(|| slow_path(|| Library::at(pc)));
        let Some(library) = library else { return Default::default() };
        if self.named.insert(comm) {
            let name = lock(&process.torch.groups).description_of(group);
            name.into_iter().for_each(|name| process.define(&Definition::CommName(comm, name)));
        }
        // SAFETY: the group has just given out its back end, whose class is checked. The method only
        // reads a field.
        let seq_num = library.class.and_then(|(methods, count)| unsafe {
            (word(backend) == methods).then(|| count(backend))
        });
        (public_function(process).unwrap_or_default(), seq_num.unwrap_or(0))
    }
}

fn public_function(process: &Process) -> Option<NameId> {
    // SAFETY: it is used only here.
    let innermost = unsafe { process.python()?.instructions() }.next()?;
    innermost.file()?.bytes.ends_with(PUBLIC_MODULE).then_some(())?;
    Some(process.name(innermost.function()?.bytes))
}
