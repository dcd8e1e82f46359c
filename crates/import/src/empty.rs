//! Names the files that are a tool's, but hold no events.

use crate::process::{Process, Tool};
use std::collections::BTreeSet;

const WORKING: &str = "Check that the job used a GPU while it was traced";

/// `files` has each file's processes. None if no file is empty.
pub fn describe(files: &[Vec<Process>]) -> Option<String> {
    // A process that made no copies may well have a file for them.
    let with_events = files.iter().flatten().filter(|process| !process.is_empty());
    let bundles = BTreeSet::from_iter(with_events.filter_map(|process| process.bundle.as_ref()));
    let mut empty = files
        .iter()
        .filter(|processes| processes.iter().all(Process::is_empty))
        .filter_map(|processes| processes.first())
        .filter(|process| process.bundle.as_ref().is_none_or(|own| !bundles.contains(own)));
    let first = empty.next()?;
    let (what, advice) = match first.tool {
        Tool::Nsight => (
            "an export of Nsight Systems with no CUDA work, MPI calls or NVTX ranges",
            "Profile with --trace=cuda,mpi,nvtx, while the job is at work",
        ),
        Tool::Rocprof => ("an output of rocprofv3 with a header, but no rows of events", WORKING),
        Tool::Profiler => ("a trace of PyTorch's profiler with no GPU work or regions", WORKING),
        Tool::Otf2 => {
            ("an OTF2 archive with no events", "Check that its folder of events was copied too")
        }
        Tool::Npkit => ("a dump of NPKit with no events", WORKING),
        Tool::FlightRecorder => (
            "a dump of PyTorch's flight recorder with no groups or operations",
            "Check that TORCH_FR_BUFFER_SIZE is not 0",
        ),
    };
    let others = match empty.count() {
        0 => String::new(),
        others => format!(" (other files without events: {others})"),
    };
    Some(format!("{} is {what}{others}. {advice}", first.file.display()))
}
