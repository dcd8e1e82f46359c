//! What a dump's entries and counts mean, whether it was a pickle or JSON.

use super::gloo;
use crate::json::as_text;
use crate::names::Namer;
use crate::process::{Call, Group, Operation, Process, Progress, Tool, rank_in};
use crate::vocabulary;
use anyhow::{Context, Result, ensure};
use rankscope_format::definition::CodeLocation;
use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_format::functions::{FunctionId, Pattern, Role};
use rankscope_format::members::Members;
use rankscope_format::rank::{CommRank, WorldRank};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const NO_TIMES: &str = "a flight-recorder dump has no durations, and only a rank's last \
    collectives. Its times are unknown, and it serves `rankscope status`";
const STATES: [&str; 3] = ["scheduled", "started", "completed"];
const MOST_STATES_NAMED: usize = 4;
const LONGEST_STATE: usize = 40;

#[derive(Default)]
pub struct Dump {
    pub entries: Vec<Entry>,
    /// By the name that a group has on all ranks.
    pub groups: BTreeMap<String, Configuration>,
    /// By the number that a group has on this rank alone.
    pub counts: BTreeMap<String, Counts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    process_group: Vec<String>,
    pg_id: u64,
    #[serde(alias = "seq_id")]
    collective_seq_id: u64,
    p2p_seq_id: u64,
    is_p2p: bool,
    profiling_name: String,
    time_created_ns: u64,
    time_discovered_started_ns: Option<u64>,
    state: String,
    retired: Option<bool>,
    input_sizes: Vec<Vec<u64>>,
    output_sizes: Vec<Vec<u64>>,
    input_dtypes: Vec<String>,
    output_dtypes: Vec<String>,
    #[serde(rename = "frames", deserialize_with = "caller")]
    site: Option<CodeLocation>,
}

#[derive(Deserialize)]
pub struct Configuration {
    ranks: Value,
    #[serde(default)]
    desc: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Counts {
    last_enqueued_collective: Value,
    last_completed_collective: Value,
}

/// PyTorch writes -1 for none. JSON dumps have as text what pickles have as values.
fn count(value: &Value) -> u64 {
    as_text(value).parse::<i64>().map_or(0, |count| count.max(0) as u64)
}

/// The innermost frame that is not PyTorch's own.
fn caller<'a, D: Deserializer<'a>>(from: D) -> Result<Option<CodeLocation>, D::Error> {
    #[derive(Deserialize)]
    struct Frame {
        name: String,
        filename: String,
        line: u32,
    }
    let frames = Vec::<Frame>::deserialize(from)?;
    let is_own = |frame: &&Frame| {
        frame.filename.ends_with(".py") && !frame.filename.split('/').any(|part| part == "torch")
    };
    let found = frames.iter().find(is_own).or(frames.first());
    Ok(found.map(|it| CodeLocation::Source {
        file: it.filename.clone(),
        line: it.line,
        function: it.name.clone(),
    }))
}

impl Dump {
    pub fn into_process(self, path: &Path, names: &mut Namer) -> Result<Process> {
        let mut process = Process::new(Tool::FlightRecorder, path);
        process.note(NO_TIMES);
        let members = |group: &Configuration| vocabulary::members(&as_text(&group.ranks));
        let groups = self.groups.iter().filter_map(|(name, it)| Some((&**name, members(it)?)));
        let mut groups = BTreeMap::from_iter(groups);
        let rank = rank(path, &groups)?;
        process.rank = Some(rank);

        let counts = self.counts_by_name();
        let mut next = BTreeMap::from_iter(
            counts.iter().map(|(&name, it)| (name, count(&it.last_enqueued_collective) + 1)),
        );
        let started = |it: &Entry| it.state == "started" || it.time_discovered_started_ns > Some(0);
        let tracks_starts = self.entries.iter().any(started);
        self.note_unknown_states(&mut process);
        let lists_only_open = !self.entries.iter().any(|entry| self.is_over(entry));
        // A batch has an entry for each of its parts, and then one for the whole, which alone ends.
        let mut batches = BTreeMap::<_, Vec<&Entry>>::new();
        for entry in &self.entries {
            let key = (entry.group(), entry.collective_seq_id, entry.p2p_seq_id);
            batches.entry(key).or_default().push(entry);
        }
        for ((name, collectives, messages), batch) in batches {
            if batch[0].is_of_default_group() {
                groups.entry(name).or_default();
            }
            let Some(members) = groups.get(name) else {
                process.note("the dump does not list the ranks of some process groups, so their operations are left out");
                continue;
            };
            next.insert(name, collectives.saturating_add(1));
            let (last, is_of_messages) = (batch[batch.len() - 1], batch[0].is_message());
            // A dump of what is open keeps the parts of finished batches. One count serves both kinds.
            let is_overtaken = counts
                .get(name)
                .is_some_and(|it| count(&it.last_completed_collective) > collectives.max(messages));
            let lost_its_whole =
                lists_only_open && last.is_p2p && (batch.len() > 1 || is_overtaken);
            let progress = match &*last.state {
                _ if lost_its_whole || self.is_over(last) => Progress::Over,
                "scheduled" if tracks_starts => Progress::Queued,
                _ => Progress::Running,
            };
            // Ranks keep different lengths of history, so finished messages could not be paired.
            let is_wanted = |entry: &&Entry| match is_of_messages {
                true => entry.is_message() && progress != Progress::Over,
                false => std::ptr::eq(*entry, last),
            };
            for entry in batch.into_iter().filter(is_wanted) {
                process.operations.extend(entry.operation(members, rank, progress, names));
            }
        }
        for (name, members) in groups {
            let of_entry =
                || self.entries.iter().find(|it| it.group() == name)?.process_group.get(1);
            let description = self.groups.get(name).map(|it| &it.desc).filter(|it| !it.is_empty());
            let given_name =
                description.or_else(of_entry).and_then(|it| vocabulary::group_name(it));
            let group = Group {
                members,
                next: next.get(name).copied(),
                given_name,
                is_on_host: false,
                place: None,
            };
            process.groups.insert(names.id(name), group);
        }
        Ok(process)
    }

    fn note_unknown_states(&self, process: &mut Process) {
        let states = BTreeSet::from_iter(self.entries.iter().map(|entry| entry.state.as_str()));
        for state in states.iter().filter(|state| !STATES.contains(state)).take(MOST_STATES_NAMED) {
            let state = String::from_iter(state.chars().take(LONGEST_STATE));
            process.note(format!(
                "the dump has entries in the unknown state {state:?}, so the verdict may be wrong. \
                 They are taken to be over if `retired` says so or, without that, `pg_status`"
            ));
        }
    }

    /// Gloo leaves every state at `scheduled`. NCCL also retires an entry that has timed out.
    fn is_over(&self, entry: &Entry) -> bool {
        if STATES.contains(&&*entry.state)
            && vocabulary::gloo_function(&entry.profiling_name).is_none()
        {
            return entry.state == "completed";
        }
        let is_passed = |counts: &Counts| {
            !entry.is_message()
                && count(&counts.last_completed_collective) >= entry.collective_seq_id
        };
        let by_counts = || self.counts.get(&entry.pg_id.to_string()).is_some_and(is_passed);
        entry.state == "completed" || entry.retired.unwrap_or_else(by_counts)
    }

    /// Counts and configurations are both in the order in which the groups were made, where groups
    /// have numbers for names. The entries must bear that out.
    fn counts_by_name(&self) -> BTreeMap<&str, &Counts> {
        fn in_order<T>(map: &BTreeMap<String, T>) -> Option<BTreeMap<u64, (&str, &T)>> {
            map.iter().map(|(key, value)| Some((key.parse().ok()?, (&**key, value)))).collect()
        }
        let both = in_order(&self.counts).zip(in_order(&self.groups));
        let Some((counts, groups)) = both.filter(|(counts, groups)| counts.len() == groups.len())
        else {
            return BTreeMap::new();
        };
        let pairs = counts.into_iter().zip(groups.into_values());
        let pairs =
            BTreeMap::from_iter(pairs.map(|((id, (_, counts)), (name, _))| (id, (name, counts))));
        let agrees =
            |entry: &Entry| pairs.get(&entry.pg_id).is_some_and(|(name, _)| *name == entry.group());
        let is_borne_out = self.entries.iter().all(agrees);
        pairs.values().copied().filter(|_| is_borne_out).collect()
    }
}

/// A dump does not say whose it is. But its rank is in all of its groups, and PyTorch ends the
/// file's name with it.
fn rank(path: &Path, groups: &BTreeMap<&str, Members>) -> Result<WorldRank> {
    let smallest = groups.values().min_by_key(|members| members.len());
    let is_in_all = |rank| groups.values().all(|members| rank_in(members, rank).is_some());
    // Larger groups leave too many, and would take long to try.
    let few = smallest.into_iter().filter(|members| members.len() <= 64);
    let few = few.flat_map(|members| members.iter().flatten());
    let candidates = BTreeSet::from_iter(few.filter(|&rank| is_in_all(rank)));
    if let (Some(&only), 1) = (candidates.first(), candidates.len()) {
        return Ok(only);
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let numbers = |text: &str| -> Vec<u32> {
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
    };
    let labelled = name.rsplit_once("rank").and_then(|(_, rest)| numbers(rest).first().copied());
    let rank = labelled.or(numbers(&name).pop()).map(WorldRank).context(
        "neither the dump nor its name tells its rank; end the name with that, as PyTorch does",
    )?;
    ensure!(
        is_in_all(rank),
        "its name says rank {rank}, which is not in all of its process groups; end the name with its true rank"
    );
    Ok(rank)
}

impl Entry {
    fn group(&self) -> &str {
        self.process_group.first().map_or("", String::as_str)
    }

    /// Early releases, and some later ones, do not list its ranks.
    fn is_of_default_group(&self) -> bool {
        self.process_group.get(1).map_or(self.pg_id == 0, |purpose| purpose == "default_pg")
    }

    fn is_message(&self) -> bool {
        self.is_p2p || self.ends().is_some()
    }

    /// This rank and the other, within the group, from `nccl:send 0->3` or `nccl:recv 0<-3`.
    fn ends(&self) -> Option<(u32, CommRank)> {
        let ends = self.profiling_name.rsplit_once(' ')?.1;
        let (own, other) = ends.split_once("->").or(ends.split_once("<-"))?;
        own.parse().ok().zip(other.parse().ok().map(CommRank))
    }

    fn operation(
        &self,
        members: &Members,
        rank: WorldRank,
        progress: Progress,
        names: &mut Namer,
    ) -> Option<Operation> {
        let is_own = |&(own, _): &(u32, _)| members.get(own).unwrap_or(WorldRank(own)) == rank;
        let peer = if self.is_message() { self.ends().filter(is_own)?.1 } else { CommRank::NONE };
        let of_gloo = vocabulary::gloo_function(&self.profiling_name);
        let function = of_gloo.unwrap_or_else(|| vocabulary::function(&self.profiling_name));
        let thread = match of_gloo {
            Some(_) if self.is_message() => return None,
            Some(_) if progress == Progress::Over => gloo::THREAD_OF_FINISHED,
            Some(_) => gloo::thread_of_open(self.pg_id, self.collective_seq_id),
            None => 0,
        };
        let input = bytes(&self.input_sizes, &self.input_dtypes);
        let sizes = [input, bytes(&self.output_sizes, &self.output_dtypes)];
        let unknown = (function, [UNKNOWN_SIZE; 2]);
        let (function, [sent, received]) = match function.function().role {
            // PyTorch has one name for even and uneven ones.
            Role::Collective(Pattern::AllToAll) if of_gloo.is_some() => unknown,
            Role::Collective(Pattern::AllToAll) => (FunctionId::of(b"ncclAlltoAllv"), sizes),
            // Without its root, the ranks' different sizes would look like a mismatch.
            Role::Collective(Pattern::Gather | Pattern::Scatter | Pattern::Custom) => unknown,
            _ => (function, sizes),
        };
        let during = self.time_created_ns..self.time_created_ns;
        Some(Operation {
            group: names.id(self.group()),
            function,
            peer,
            sent,
            received,
            number: (!self.is_message()).then_some(self.collective_seq_id),
            device: None,
            call: Some(Call { thread, during, site: self.site.clone(), waited: 0 }),
            progress,
        })
    }
}

fn bytes(shapes: &[Vec<u64>], scalars: &[String]) -> u64 {
    let each = shapes.iter().enumerate().map(|(place, shape)| {
        let elements = shape.iter().try_fold(1u64, |product, &length| product.checked_mul(length));
        vocabulary::bytes(elements, scalars.get(place).map_or("", String::as_str))
    });
    each.fold(0, u64::saturating_add)
}
