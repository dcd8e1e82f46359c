//! A process's native stacks. A thread that is asleep is not disturbed, since stopping it would
//! make some system calls fail. One that is running is stopped while its stack is copied.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rankscope_format::definition::{CodeLocation, Module};
use rankscope_format::event::ModuleId;
use rankscope_format::kernel_state::KernelState;
use rankscope_ledger::Definitions;
use rankscope_stacks::sys::while_stopped;
use rankscope_stacks::{AddressSpace, Stack, StartRegisters};

const STACK_COPY_SIZE: usize = 1 << 20;

#[derive(Default)]
pub struct Thread {
    pub id: u32,
    pub name: String,
    /// Innermost first.
    pub locations: Vec<CodeLocation>,
    pub is_complete: bool,
    pub kernel: KernelState,
}

/// Adds the frames' modules to `definitions`, and reports why any thread could not be read.
pub fn read(
    pid: u32,
    definitions: &mut Definitions,
    mut report_failure: impl FnMut(io::Error),
) -> Vec<Thread> {
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let (mut space, mut threads) = (AddressSpace::new(&folder), Vec::new());
    for entry in fs::read_dir(folder.join("task")).into_iter().flatten().flatten() {
        let Some(id) = entry.file_name().to_str().and_then(|id| id.parse().ok()) else { continue };
        let name = fs::read(entry.path().join("comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
        if id != pid && name.starts_with("rankscope") {
            continue;
        }
        let kernel = KernelState::of(&entry.path());
        match unwind(&mut space, &entry.path(), id) {
            Ok(Stack { addresses, is_complete }) => {
                let locate = |address| define(&mut space, address, definitions);
                let locations = addresses.into_iter().map(locate).collect();
                threads.push(Thread { id, name, locations, is_complete, kernel });
            }
            Err(error) if entry.path().exists() => report_failure(error),
            Err(_) => {}
        }
    }
    threads
}

fn unwind(space: &mut AddressSpace, thread: &Path, id: u32) -> io::Result<Stack> {
    space.open()?;
    let asleep = StartRegisters::of_sleeping_thread(thread).ok().flatten();
    let copy = asleep.map(|start| (start, space.read(start.sp, STACK_COPY_SIZE)));
    let (start, stack) =
        match copy.filter(|_| StartRegisters::of_sleeping_thread(thread).ok() == Some(asleep)) {
            Some(copy) => copy,
            None => while_stopped(id, |start| (start, space.read(start.sp, STACK_COPY_SIZE)))?,
        };
    Ok(space.unwind(start, &stack))
}

fn define(space: &mut AddressSpace, address: u64, definitions: &mut Definitions) -> CodeLocation {
    let Some(found) = space.module(address - 1) else { return CodeLocation::Unknown };
    let number = definitions.modules.len() as u32;
    let (module, address) = (ModuleId(number), address.wrapping_sub(found.bias));
    let file = Module { path: found.path.clone(), build_id: found.build_id.clone() };
    definitions.modules.insert(module, file);
    CodeLocation::Native { module, address }
}
