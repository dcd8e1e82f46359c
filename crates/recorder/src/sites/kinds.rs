//! Tells the program's code from the library's, and from what lies between them.

use super::unwind::Rule;
use crate::hook::{Export, Hook, Library};
use crate::loader::Module;

#[derive(Clone, Copy)]
pub enum Kind {
    Program,
    /// Native code that calls on behalf of a Python program.
    Python,
    /// A language binding or another PMPI tool: the site is further out, by this rule.
    Binding(Option<Rule>),
    Library,
    /// Our own forwarding, seen when the real function ends by jumping to another traced one. Also
    /// any caller of a library that we do not know.
    Unrecorded,
}

const MPI_BINDINGS: [&str; 12] = [
    "libmpi_mpifh",
    "libmpi_usempi",
    "libmpi_cxx",
    "libmpi_ibm_mpifh",
    "libmpi_ibm_usempi",
    "libmpi_ibm_cxx",
    "libmpichfort",
    "libmpichcxx",
    "libmpifort",
    "libmpicxx",
    "libmpi_abi_f",
    "libboost_mpi",
];
/// Open MPI's other parts. ROMIO and its OpenSHMEM are themselves MPI programs.
const MPI_COMPONENTS: [&str; 4] = ["mca_", "libmca_", "libopen_mpi", "liboshmem"];
const PYTHON_LIBRARIES: [&str; 4] = ["libtorch", "libffi", "_ctypes", "_cffi_backend"];
const PYTHON_PACKAGES: [&str; 4] = ["/mpi4py/", "/cupy_backends/", "/cupy/", "/nccl/bindings/"];
/// A public function of RCCL's only calls its slot, and the functions after it call other slots.
const LONGEST_FORWARDER: usize = 512;

impl Kind {
    /// # Safety
    /// `module` must hold `pc` and stay loaded.
    pub unsafe fn of(module: Option<&Module>, pc: usize, export: Export, hook: &Hook) -> Self {
        if matches!(hook.library, Library::Unknown) {
            return Self::Unrecorded;
        }
        let Some(module) = module else { return Self::Program };
        let is_named =
            |starts: &[&str]| starts.iter().any(|start| module.file_name().starts_with(start));
        if module.is_ours() {
            return Self::Unrecorded;
        }
        if let Library::Mpi(mpi) = hook.library {
            if mpi.home.contains(&pc) || is_named(&MPI_COMPONENTS) {
                return Self::Library;
            }
            let is_tool =
                || !module.is_executable() && module.defines(&export.without_twin().name());
            if is_named(&MPI_BINDINGS) || is_tool() {
                // SAFETY: the caller's promise.
                return Self::Binding(unsafe { Rule::at(module, pc) });
            }
        } else if export.is_slot() {
            let public = module.definition(&export.without_twin().name());
            if public.is_some_and(|start| (start..start + LONGEST_FORWARDER).contains(&pc)) {
                // SAFETY: the caller's promise.
                return Self::Binding(unsafe { Rule::at(module, pc) });
            }
            if is_named(&["librccl"]) {
                return Self::Unrecorded;
            }
        } else if matches!(hook.library, Library::Shmem(_)) && is_named(&MPI_COMPONENTS)
            || hook.home.contains(&pc) && !matches!(hook.library, Library::Torch(_))
        {
            return Self::Unrecorded;
        }
        let is_python = is_named(&PYTHON_LIBRARIES)
            || PYTHON_PACKAGES.iter().any(|package| module.path.contains(package));
        if is_python { Self::Python } else { Self::Program }
    }
}
