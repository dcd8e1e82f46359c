//! The dumps of PyTorch's flight recorder: a rank's last collectives, and which of them are over.

mod dump;
mod gloo;
mod pickle;

use crate::input::Content;
use crate::json::{CutOff, Stream};
use crate::names::Namer;
use crate::process::{Operation, Process, Progress};
use anyhow::{Result, ensure};
use dump::Dump;
use pickle::Pickle;
use rankscope_format::event::NameId;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

const LARGEST_PICKLE: u64 = 256 << 20;

pub fn read_json(content: Content, path: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    let mut dump = Dump::default();
    let outcome = Stream::new(content).members(|stream, key| match key {
        "entries" => stream.append_to(&mut dump.entries),
        "pg_config" => stream.value().map(|groups| dump.groups = groups),
        "pg_status" => stream.value().map(|counts| dump.counts = counts),
        _ => stream.skip(),
    });
    // Its newest entries come last, and a rank that lacked them would be blamed.
    ensure!(
        !outcome.as_ref().is_err_and(|error| error.is::<CutOff>()),
        "the dump is cut off, and lacks what the rank did last; import the other ranks' dumps without it"
    );
    outcome?;
    dump.into_process(path, names).map(|process| vec![process])
}

pub fn read_pickle(content: Content, path: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    let mut bytes = Vec::new();
    content.take(LARGEST_PICKLE).read_to_end(&mut bytes)?;
    let fits = (bytes.len() as u64) < LARGEST_PICKLE;
    ensure!(fits, "the pickle is over {} MiB, which no dump is", LARGEST_PICKLE >> 20);
    let pickle = Pickle::load(&bytes)?;
    let entries = pickle.member("entries").map_or(&[][..], |list| pickle.elements(list));
    let dump = Dump {
        entries: entries.iter().map(|&entry| pickle.parse(entry)).collect::<Result<_>>()?,
        groups: pickle.parse_member("pg_config")?,
        counts: pickle.parse_member("pg_status")?,
    };
    dump.into_process(path, names).map(|process| vec![process])
}

/// Joins two dumps of one rank. False if they cannot be of one run.
pub fn join(earlier: &mut Process, later: Process) -> bool {
    let identity = |operation: &Operation| {
        (operation.group, operation.number, operation.peer, operation.issued())
    };
    let mut known = BTreeMap::from_iter(earlier.operations.drain(..).map(|it| (identity(&it), it)));
    let last_issued = known.keys().map(|&(.., issued)| issued).max();
    let numbered = known.keys().filter_map(|&(group, number, ..)| Some((group, number?)));
    let numbers = BTreeMap::from_iter(numbered);
    let goes_on = |operation: &Operation| {
        let is_next =
            operation.number.is_none() || operation.number > numbers.get(&operation.group).copied();
        known.contains_key(&identity(operation))
            || (is_next && Some(operation.issued()) > last_issued)
    };
    if !later.operations.iter().all(goes_on) {
        return false;
    }
    // What the later dump no longer lists is over.
    let is_newer = later.operations.iter().map(Operation::issued).max() >= last_issued;
    if is_newer {
        known.values_mut().for_each(|operation| operation.progress = Progress::Over);
    }
    for mut operation in later.operations {
        if let Some(same) = known.remove(&identity(&operation)) {
            operation.call = same.call.filter(|call| call.site.is_some()).or(operation.call);
            operation.progress = if is_newer { operation.progress } else { same.progress };
        }
        known.insert(identity(&operation), operation);
    }
    earlier.operations.extend(known.into_values());
    for (name, group) in later.groups {
        let own = earlier.groups.entry(name).or_insert(group.clone());
        own.next = own.next.max(group.next);
    }
    true
}

/// Fills in what one rank's dump lacks from the others'.
pub fn reconcile(ranks: &mut [Process]) {
    let operations = || ranks.iter().flat_map(|rank| &rank.operations);
    let times = || operations().map(Operation::issued);
    let lifetime = times().min().unwrap_or(0)..times().max().unwrap_or(0);
    let mut oldest_open = BTreeMap::<NameId, u64>::new();
    for operation in operations().filter(|operation| operation.progress != Progress::Over) {
        if let Some(number) = operation.number {
            let oldest = oldest_open.entry(operation.group).or_insert(number);
            *oldest = number.min(*oldest);
        }
    }
    let groups = ranks.iter().flat_map(|rank| &rank.groups);
    let members = groups.map(|(&name, group)| (name, group.members.clone()));
    let members = BTreeMap::from_iter(members.filter(|(name, _)| oldest_open.contains_key(name)));
    for rank in ranks {
        rank.lifetime = Some(lifetime.clone());
        // A rank that shows no sign of a group's oldest open collective has not come to it.
        for (&name, members) in &members {
            let group = rank.groups.entry(name).or_default();
            group.members = members.clone();
            group.next.get_or_insert(oldest_open[&name]);
        }
    }
}
