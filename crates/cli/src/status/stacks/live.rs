//! The stacks of a rank on this host as they are now, in the form in which a recorder saves them.

use std::{fs, io};

use nix::unistd::gethostname;
use rankscope_format::definition::{Frame, SavedThread};
use rankscope_format::event::FrameId;
use rankscope_ledger::Definitions;
use rankscope_trace::{End, RankLog};

use super::{native, python};

pub const HOW_TO_ALLOW_STACKS: &str = "run it as root, or have an administrator run `sysctl kernel.yama.ptrace_scope=0`; in a container, add the capability SYS_PTRACE";

/// Also returns why any of them could not be read.
pub fn read(rank: &RankLog) -> (Definitions, Vec<SavedThread>, Vec<String>) {
    let (pid, mut definitions, mut failures) =
        (rank.identity.pid, Definitions::default(), Vec::new());
    let maps = match maps_of(rank) {
        Ok(maps) => maps,
        Err(reason) => return (definitions, Vec::new(), vec![reason]),
    };
    let mut threads = native::read(pid, &mut definitions, |error| failures.push(reason(&error)));
    let mut python =
        python::read(pid, &maps).map_err(|reason| failures.push(reason)).unwrap_or_default();
    let unplaced = python.iter_mut().filter(|(id, _)| threads.iter().all(|it| Some(it.id) != *id));
    let unplaced =
        Vec::from_iter(unplaced.zip((0..u32::MAX).rev()).map(|((id, _), spare)| native::Thread {
            id: *id.get_or_insert(spare),
            name: "(Python)".into(),
            is_complete: true,
            ..Default::default()
        }));
    threads.extend(unplaced);

    let saved =
        threads.into_iter().map(|native::Thread { id, name, locations, is_complete, kernel }| {
            let mut add = |frame| {
                let id = FrameId(definitions.frames.len() as u32 + 1);
                definitions.frames.insert(id, frame);
                id
            };
            let mut innermost = add(Frame::Thread { name, is_main: id == pid });
            if !is_complete {
                innermost = add(Frame::Missing { caller: innermost });
            }
            let of_python = python
                .iter()
                .filter(|(of, _)| *of == Some(id))
                .flat_map(|(_, frames)| frames.clone());
            for location in Vec::from_iter(locations.into_iter().chain(of_python)).into_iter().rev()
            {
                innermost = add(Frame::Code { caller: innermost, location });
            }
            SavedThread { id, innermost, kernel, has_woken: false }
        });
    let saved = saved.collect();
    (definitions, saved, failures)
}

/// Fails unless the maps show that the process with the rank's id is still that rank.
fn maps_of(rank: &RankLog) -> Result<String, String> {
    let (host, pid) = (&rank.identity.host, rank.identity.pid);
    match fs::read(format!("/proc/{pid}/maps")).map(|maps| String::from_utf8_lossy(&maps).into_owned()) {
        Ok(maps) if maps.contains(rank.stem()) => Ok(maps),
        _ if rank.end != End::Running => Err("no stacks, since the process has ended or gives no sign of life, and had saved none since its last progress".into()),
        _ if gethostname().is_ok_and(|own| own != **host) => Err(format!("no stacks from here, since it has not stood still; try: status --stacks on {host}")),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(reason(&error)),
        _ => Err("no stacks, since the process is not visible; try: status --stacks inside its container".into()),
    }
}

fn reason(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => format!(
            "stacks are missing, since looking is not permitted, or a debugger is attached; try: {HOW_TO_ALLOW_STACKS}"
        ),
        _ => format!("a thread's stack is missing: {error}"),
    }
}
