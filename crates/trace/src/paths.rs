//! Call paths: the part of a stack that tells the user where in their program it is.

use crate::Symbols;
use crate::stacks::is_systems;
use crate::symbols::source_position;
use rankscope_format::definition::{CodeLocation, Frame};
use rankscope_format::event::FrameId;
use rankscope_format::layout::RECORDER_NAME;
use rankscope_format::python_files;
use rankscope_ledger::Definitions;
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

/// How the names of the libraries that wrap MPI or NCCL for a program begin, and of their functions
/// where they may be linked statically or inlined.
#[rustfmt::skip]
const WRAPPER_MODULES: [&str; 25] = [
    "liboshmem", "libnvshmem", "libopen_mpi",
    "libmpi", "libopen-", "libpmix", "libuc", "libfabric", "mca_", "libmca_", "libnccl", "librccl",
    "libcuda", "libamdhip", "libboost_mpi", "libPstream", "libpetsc", "libhdf5", "libnetcdf",
    "libpnetcdf", "libadios", "libHYPRE", "libscalapack", "libtorch", "libc10",
];
#[rustfmt::skip]
const WRAPPER_FUNCTIONS: [&str; 14] = [
    "MPI_", "PMPI_", "ompi_", "nccl", "H5", "Petsc", "boost::mpi::", "Teuchos::", "Foam::Pstream",
    "Foam::UPstream", "Foam::allReduce", "Foam::reduce", "Foam::returnReduce", "Foam::sumReduce",
];
/// Parts of the names of C's, C++'s and gfortran's functions for it.
#[rustfmt::skip]
const FORMATTING: [&str; 7] =
    ["printf", "scanf", "strtod", "num_put", "num_get", "_M_insert", "_gfortran_transfer_real"];
/// The C library's functions in which a thread waits for another process.
#[rustfmt::skip]
const ON_DESCRIPTORS: [&str; 17] = [
    "read", "readv", "recv", "recvfrom", "recvmsg", "write", "writev", "send", "sendto", "sendmsg",
    "poll", "ppoll", "pselect", "accept", "accept4", "epoll_wait", "epoll_pwait",
];
/// Of a long path, this many of the innermost functions are shown.
const SHOWN: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct CallPath<'a> {
    /// Outermost first, without the system's libraries, and without all that is inside a traced call.
    pub frames: Vec<PathFrame<'a>>,
    pub is_main_thread: bool,
    pub is_in_call: bool,
    pub service: Option<Service>,
}

/// What the system's libraries or the GPU's driver are doing at the end of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Waiting for a mutex or the like.
    Lock,
    /// A call that is made on files, and hardly on anything else.
    File,
    /// Turning numbers into text, or back.
    Formatting,
    /// A call that is made on sockets or pipes. `read` and `write` may also be on a file.
    Socket,
    /// The same, unless it is a way to sleep, as in Python before 3.11.
    Select,
    GpuWait,
}

impl Service {
    fn of_system(function: &str) -> Option<Self> {
        let has = |words: &[&str]| words.iter().any(|word| function.contains(word));
        let is_lock = function.matches("lock").count() > function.matches("clock").count()
            && !has(&["unlock", "lockfile", "block", "mlock"]);
        // The C library has several names for each function: `read`, `__read`, `__GI___libc_read`.
        let plain = ["_", "GI_", "_", "libc_"]
            .iter()
            .fold(function.trim_end_matches("_chk"), |name, start| name.trim_start_matches(start));
        if is_lock || has(&["sem_wait", "critical"]) {
            Some(Self::Lock)
        } else if has(&["fsync", "fdatasync", "pwrite", "pread", "fwrite"]) {
            Some(Self::File)
        } else if ON_DESCRIPTORS.contains(&plain) {
            Some(Self::Socket)
        } else if plain == "select" {
            Some(Self::Select)
        } else {
            has(&FORMATTING).then_some(Self::Formatting)
        }
    }

    fn of_library(function: &str) -> Option<Self> {
        let is_the_drivers = function.starts_with("cu") || function.starts_with("hip");
        let waits = function.ends_with("Synchronize") || function.contains("Memcpy");
        (is_the_drivers && waits).then_some(Self::GpuWait)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathFrame<'a> {
    /// Its module's, if it has none.
    pub name: &'a str,
    /// It is in a wrapper, or in a package of Python's.
    pub is_library: bool,
    /// The file, and the line if that is not 0.
    pub source: Option<(&'a str, u32)>,
}

impl Symbols {
    pub fn path<'a>(&'a self, definitions: &'a Definitions, innermost: FrameId) -> CallPath<'a> {
        let mut path = CallPath::default();
        for (_, frame) in definitions.stack(innermost) {
            match frame {
                Frame::Thread { is_main, .. } => path.is_main_thread = *is_main,
                Frame::Code { location, .. } => self.add_frames(definitions, location, &mut path),
                Frame::Missing { .. } => {}
            }
        }
        path.frames.reverse();
        // A stripped program's entry point has no name, and nor have its other functions.
        path.frames.dedup_by_key(|frame| frame.name);
        path
    }

    /// Whether it lies in neither the system's libraries nor a wrapper.
    pub fn is_programs_own(&self, definitions: &Definitions, location: &CodeLocation) -> bool {
        let mut path = CallPath::default();
        self.add_frames(definitions, location, &mut path);
        path.frames.iter().any(|frame| !frame.is_library)
    }

    /// Equal for two stacks, of any processes, that go through the same lines of the program. What
    /// happens inside a wrapper does not count, unless there is nothing else.
    pub fn path_key<'a>(
        &self,
        definitions: &'a Definitions,
        locations: impl Iterator<Item = &'a CodeLocation>,
    ) -> u64 {
        let (mut own, mut all) = (None::<FxHasher>, FxHasher::default());
        for location in locations {
            let mut path = CallPath::default();
            self.add_frames(definitions, location, &mut path);
            // A compiler may make several calls of one line. Without lines, the address must do.
            let has_line = path.frames.first().is_some_and(|frame| frame.source.is_some());
            let address = (!has_line).then(|| self.place_at(definitions, location).address);
            (&path.frames, &address).hash(&mut all);
            if path.frames.iter().any(|frame| !frame.is_library) {
                (&path.frames, &address).hash(own.get_or_insert_default());
            }
        }
        own.unwrap_or(all).finish()
    }

    fn add_frames<'a>(
        &'a self,
        definitions: &'a Definitions,
        location: &'a CodeLocation,
        path: &mut CallPath<'a>,
    ) {
        let (names, module) = self.functions_at(definitions, location);
        let mut names = names.peekable();
        if module.starts_with(RECORDER_NAME) {
            *path = CallPath { is_in_call: true, ..CallPath::default() };
        } else if is_systems(module) {
            // The outermost of the system's functions says best what the program asked for.
            let service = names.find_map(Service::of_system).filter(|_| path.frames.is_empty());
            path.service = service.or(path.service);
        } else if module.starts_with("libmpi") && path.frames.is_empty() {
            // A language binding is part of the call.
        } else if *location != CodeLocation::Unknown && names.peek() != Some(&"_start") {
            let is_wrapper = match location {
                CodeLocation::Source { file, .. } => python_files::is_library(file),
                _ => {
                    WRAPPER_MODULES.iter().any(|start| module.starts_with(start))
                        || module.contains(".cpython-")
                }
            };
            let (unnamed, mut source) =
                (names.peek().is_none().then_some(module), self.source_at(definitions, location));
            path.frames.extend(names.chain(unnamed).map(|name| PathFrame {
                name,
                is_library: is_wrapper
                    || WRAPPER_FUNCTIONS.iter().any(|start| name.starts_with(start)),
                source: source.take(),
            }));
            let outermost = path.frames.last().and_then(|it| Service::of_library(it.name));
            path.service = outermost.or(path.service);
        }
    }
}

impl PathFrame<'_> {
    pub fn names(path: &[Self]) -> Vec<String> {
        path.iter().map(|frame| frame.name.into()).collect()
    }

    /// Such is the path of a Python process whose program has ended.
    pub fn is_only_interpreter(path: &[Self]) -> bool {
        path.iter().take(2).any(|frame| ["Py_BytesMain", "Py_RunMain"].contains(&frame.name))
    }

    /// The innermost few of the program's own, or of any if it has none.
    pub fn own(path: &[Self]) -> Vec<Self> {
        let has_own = path.iter().any(|frame| !frame.is_library);
        let own =
            Vec::from_iter(path.iter().copied().filter(|frame| !(has_own && frame.is_library)));
        own[own.len().saturating_sub(SHOWN)..].into()
    }

    /// `step > forces > mp_sum (mp.f90:9)`.
    pub fn describe(path: &[Self]) -> String {
        let own = Self::own(path);
        Self::names(&own).join(" > ") + &own.last().map(Self::position).unwrap_or_default()
    }

    /// ` (mp.f90:9)`, or nothing.
    pub fn position(&self) -> String {
        let source = self.source.map(|(file, line)| format!(" ({})", source_position(file, line)));
        source.unwrap_or_default()
    }
}

#[test]
fn the_systems_functions_are_told_by_their_names() {
    use Service::*;
    for (functions, service) in [
        ("pthread_spin_lock __lll_lock_wait pthread_mutex_clocklock omp_set_lock", Some(Lock)),
        ("recv __GI___libc_read __poll __recvfrom_chk epoll_wait __write", Some(Socket)),
        ("select __select", Some(Select)),
        ("_gfortran_transfer_real_write", Some(Formatting)),
        ("std::chrono::_V2::steady_clock::now pthread_mutex_unlock _gfortran_st_read", None),
        ("pread64 fwrite_unlocked", Some(File)),
        ("clock __clock_nanosleep mlock sigblock pthread_join start_thread", None),
    ] {
        functions.split(' ').for_each(|it| assert_eq!(Service::of_system(it), service, "{it}"));
    }
}
