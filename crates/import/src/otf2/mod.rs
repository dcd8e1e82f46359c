//! An OTF2 archive, as Score-P writes it: MPI's calls, the program's regions, and kernels.

mod definitions;
mod events;
mod record;
#[allow(unsafe_code)]
mod sys;

pub use sys::dump;

use crate::names::Namer;
use crate::process::{Process, Tool};
use anyhow::{Context, Result, ensure};
use definitions::Definitions;
use events::{Importing, LocationReader, Meaning};
use record::Record;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, iter};
use walkdir::WalkDir;

/// The running program must [`dump`] the archive whose path follows this argument.
pub const SUBCOMMAND: &str = "dump-otf2";

/// A record takes two bytes of the archive or more, and then far fewer than this in the pipe.
const MOST_DUMPED_PER_BYTE: u64 = 64;
const CUT: &str = "its events are cut off or damaged, so the later ones are missing";

pub fn is_anchor(head: &[u8]) -> bool {
    head.get(2..7) == Some(b"OTF2\0")
}

pub fn read(anchor: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(SUBCOMMAND).arg(std::path::absolute(anchor)?).stdin(Stdio::null());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // On a file that is cut off, libotf2 may go over the same events without end.
    let most = MOST_DUMPED_PER_BYTE.saturating_mul(size_of_archive(anchor)) + (1 << 20);
    let mut pipe = BufReader::new(child.stdout.take().context("it has no pipe")?.take(most));
    let mut room = vec![0; sys::LONGEST_TEXT];
    let records = iter::from_fn(|| Some(postcard::from_io((&mut pipe, &mut room)).ok()?.0));
    let processes = import(records, anchor, names);
    drop(pipe);
    let ending = child.wait_with_output()?;
    let message = String::from_utf8_lossy(&ending.stderr);
    ensure!(
        ending.status.code() != Some(1),
        "{}",
        message.trim().trim_start_matches("rankscope: ")
    );
    ensure!(
        ending.status.success(),
        "it is so damaged that libotf2 fails on it; copy the whole archive again"
    );
    Ok(if processes.is_empty() { vec![Process::new(Tool::Otf2, anchor)] } else { processes })
}

fn size_of_archive(anchor: &Path) -> u64 {
    let parts = [anchor.with_extension("def"), anchor.with_extension("")];
    let files =
        parts.into_iter().flat_map(|it| WalkDir::new(it).max_depth(1).follow_links(true)).flatten();
    files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

fn import(records: impl Iterator<Item = Record>, anchor: &Path, names: &mut Namer) -> Vec<Process> {
    let (mut records, mut definitions) = (records.peekable(), Definitions::default());
    while let Some(Record::Define(definition)) =
        records.next_if(|it| matches!(it, Record::Define(_)))
    {
        definitions.add(definition);
    }
    let meanings = definitions.regions.keys().map(|&id| (id, Meaning::of(&definitions, id, names)));
    let (meanings, ranks) = (FxHashMap::from_iter(meanings), definitions.ranks());
    let mut processes = BTreeMap::new();
    while let Some(Record::Begin { location }) = records.next() {
        let Some(location) = definitions.locations.get(&location) else { break };
        let id = definitions.owner(location);
        let owner = processes.entry(id).or_insert_with(|| {
            let (rank, size) =
                (ranks.get(&id).copied(), Some(ranks.len() as u32).filter(|&it| it > 0));
            Importing::new(Process {
                rank,
                size,
                host: definitions.host(id),
                ..Process::new(Tool::Otf2, anchor)
            })
        });
        let (mut reader, mut is_sound) = (LocationReader::new(&definitions, owner, location), true);
        let is_whole = loop {
            match records.next() {
                Some(Record::Event { ticks, event }) => {
                    is_sound = is_sound && reader.add(ticks, event, &meanings, names).is_some()
                }
                end => break is_sound && matches!(end, Some(Record::End { is_whole: true })),
            }
        };
        reader.leave_down_to(0);
        if !is_whole {
            owner.process.note(CUT);
        }
    }
    // Score-P has location groups of its own for a host's metrics.
    processes
        .into_values()
        .map(|it| it.process)
        .filter(|it| it.rank.is_some() || ranks.is_empty())
        .collect()
}
