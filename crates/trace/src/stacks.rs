//! Sampled call stacks, by the names of their functions.

use crate::Symbols;
use rankscope_format::definition::{CodeLocation, Frame};
use rankscope_format::event::FrameId;
use rankscope_format::layout::RECORDER_NAME;
use rankscope_ledger::Definitions;

/// How the names of the system's libraries begin.
const GLIBC: [&str; 8] =
    ["libc.", "libc-", "libm.", "libm-", "libpthread", "librt", "libdl", "ld-"];
const RUNTIMES: [&str; 8] =
    ["libstdc++", "libgcc_s", "libgfortran", "libgomp", "libomp.", "libiomp", "libffi", "[vdso]"];

/// Takes the name of a module's file.
pub fn is_systems(module: &str) -> bool {
    GLIBC.iter().chain(&RUNTIMES).any(|start| module.starts_with(start))
}

/// Likewise.
pub fn is_interpreter(module: &str) -> bool {
    module.starts_with("python") || module.starts_with("libpython")
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack<'a> {
    pub thread: &'a str,
    pub is_main: bool,
    /// Outermost first.
    pub functions: Vec<StackFunction<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackFunction<'a> {
    /// Its module's, if it has none.
    pub name: &'a str,
    /// It is in the C library or the like, so its name says little of what the program is doing.
    pub is_system: bool,
}

impl Symbols {
    pub fn stack<'a>(&'a self, definitions: &'a Definitions, innermost: FrameId) -> Stack<'a> {
        let mut stack = Stack::default();
        let functions = &mut stack.functions;
        let unknown = |name| StackFunction { name, is_system: true };
        for (_, frame) in definitions.stack(innermost) {
            let stand_in = match frame {
                Frame::Thread { name, is_main } => {
                    (stack.thread, stack.is_main) = (name, *is_main);
                    continue;
                }
                Frame::Missing { .. } => unknown("..."),
                Frame::Code { location, .. } => {
                    let (names, module) = self.functions_at(definitions, location);
                    let is_system = is_systems(module);
                    let before = functions.len();
                    let named = |name| StackFunction { name, is_system };
                    match module.starts_with(RECORDER_NAME) {
                        // It is on the way to every traced call.
                        true if before > 0 => continue,
                        true => named("(rankscope)"),
                        false if *location == CodeLocation::Unknown => unknown("(unknown)"),
                        false => {
                            functions.extend(names.map(as_called).map(named));
                            if functions.len() > before {
                                continue;
                            }
                            named(module)
                        }
                    }
                }
            };
            if functions.last() != Some(&stand_in) {
                functions.push(stand_in);
            }
        }
        functions.reverse();
        stack
    }
}

/// An MPI's functions have two names each.
pub fn as_called(function: &str) -> &str {
    function.strip_prefix('P').filter(|plain| plain.starts_with("MPI_")).unwrap_or(function)
}
