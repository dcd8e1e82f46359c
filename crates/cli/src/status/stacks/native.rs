//! A process's native stacks. A thread that is asleep is not disturbed, since stopping it would
//! make some system calls fail. One that is running is stopped while its stack is copied.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rankscope_format::definition::{CodeLocation, Module};
use rankscope_format::event::{ModuleId, SiteId};
use rankscope_format::layout::RECORDER_NAME;
use rankscope_ledger::Definitions;
use rankscope_stacks::sys::while_stopped;
use rankscope_stacks::{AddressSpace, Stack, StartRegisters};
use rankscope_trace::{Place, Symbols, as_called};

const STACK_COPY_SIZE: usize = 1 << 20;

pub struct Thread {
    pub id: u32,
    pub name: String,
    /// Innermost first.
    locations: Vec<CodeLocation>,
    is_complete: bool,
}

/// Adds the frames' locations to `definitions`, and reports why any thread could not be read.
pub fn read(
    pid: u32,
    definitions: &mut Definitions,
    mut report_failure: impl FnMut(String),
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
        match unwind(&mut space, &entry.path(), id) {
            Ok(Stack { addresses, is_complete }) => {
                let locate = |address| define(&mut space, address, definitions);
                let locations = addresses.into_iter().map(locate).collect();
                threads.push(Thread { id, name, locations, is_complete });
            }
            Err(error) if entry.path().exists() => report_failure(super::reason(&error)),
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
    let number = definitions.sites.len() as u32;
    let (module, address) = (ModuleId(number), address.wrapping_sub(found.bias));
    let location = CodeLocation::Native { module, address };
    let file = Module { path: found.path.clone(), build_id: found.build_id.clone() };
    definitions.modules.insert(module, file);
    definitions.sites.insert(SiteId(number), location.clone());
    location
}

impl Thread {
    /// The frames inside the outermost traced call, and that call with those around it.
    pub fn frames(
        &self,
        symbols: &Symbols,
        definitions: &Definitions,
    ) -> (Vec<String>, Vec<String>) {
        let (mut frames, mut call) = (Vec::new(), None);
        for location in &self.locations {
            let (functions, module) = symbols.functions_at(definitions, location);
            if module.starts_with(RECORDER_NAME) {
                call = frames.len().checked_sub(1);
                continue;
            }
            let place = symbols.place_at(definitions, location);
            let function = place.function.as_deref().map(|name| as_called(name).to_owned());
            frames.push((function.clone(), Place { function, ..place }.to_string()));
            frames.extend(functions.skip(1).map(|outer| (Some(outer.into()), outer.into())));
        }
        if let Some((Some(function), text)) = call.map(|call| &mut frames[call]) {
            *text = function.clone();
        }
        let cut_off = (!self.is_complete).then(|| "...".into());
        let mut inner = Vec::from_iter(frames.into_iter().map(|(_, text)| text).chain(cut_off));
        let outer = inner.split_off(call.unwrap_or(0));
        (inner, outer)
    }
}
