//! A process's Python stacks, which py-spy reads from its memory without stopping it.

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};
use rankscope_format::definition::CodeLocation;

/// The interpreter may change its frames while they are read.
const ATTEMPTS: usize = 5;

/// Each thread's id, if that is known, and its frames.
pub type Stacks = Vec<(Option<u32>, Vec<CodeLocation>)>;

/// Empty for a process whose `maps` show no Python.
pub fn read(pid: u32, maps: &str) -> Result<Stacks, String> {
    let mut files = maps.lines().filter_map(|line| line.rsplit_once('/'));
    if !files.any(|(_, name)| name.starts_with("python") || name.starts_with("libpython")) {
        return Ok(Stacks::new());
    }
    let config = Config { blocking: LockingStrategy::NonBlocking, ..Config::default() };
    let attempt = || PythonSpy::new(pid as i32, &config)?.get_stack_traces();
    let traces = (1..ATTEMPTS).find_map(|_| attempt().ok()).map_or_else(attempt, Ok);
    let traces = traces.map_err(|error| format!("Python's stacks cannot be read: {error}"))?;
    let last = traces.len().saturating_sub(1);
    let stacks = traces.iter().enumerate().map(|(at, StackTrace { os_thread_id, frames, .. })| {
        // Before 3.11 a thread does not know its id. The oldest is listed last.
        let id = os_thread_id.map(|id| id as u32).or((at == last).then_some(pid));
        let frames = frames.iter().map(|frame| {
            let (file, function) = (frame.filename.clone(), frame.name.clone());
            CodeLocation::Source { file, line: frame.line.max(0) as u32, function }
        });
        (id, frames.collect())
    });
    Ok(stacks.collect())
}
