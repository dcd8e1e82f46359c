//! Which collective each NCCL kernel is. PyTorch says so on the kernel, or on an operator around
//! its launch.

use super::event::Event;
use super::fields::fields;
use crate::matching;
use crate::names::Namer;
use crate::process::{Call, Group, Operation, Process, rank_in};
use crate::vocabulary::{self, MOST_RANKS};
use rankscope_format::event::NameId;
use rankscope_format::functions::FunctionId;
use rankscope_format::members::Members;
use rankscope_format::rank::{CommRank, WorldRank};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::ops::Range;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Distributed {
    pub rank: Option<WorldRank>,
    pub world_size: Option<u32>,
    pg_config: serde_json::Value,
}

impl Distributed {
    pub fn groups(&self) -> impl Iterator<Item = &serde_json::Value> {
        self.pg_config.as_array().into_iter().flatten()
    }
}

fields! { Arguments {
    name = b"Collective name",
    input = b"In msg nelems",
    output = b"Out msg nelems",
    dtype = b"dtype",
    group = b"Process Group Name",
    members = b"Process Group Ranks",
    size = b"Group size",
    number = b"Seq",
    source = b"Src Rank",
    destination = b"Dst Rank",
}}

#[derive(Clone, Copy)]
struct Details {
    function: FunctionId,
    group: NameId,
    sent: u64,
    received: u64,
    number: Option<u64>,
    peer: Option<WorldRank>,
}

#[derive(Default)]
pub struct Collectives {
    /// By the kernel's place.
    of_kernels: FxHashMap<usize, Details>,
    /// Each with its thread.
    of_spans: Vec<(u32, Range<u64>, Details)>,
    /// Each group's members and size, as far as its events give them.
    groups: FxHashMap<NameId, (Option<Members>, Option<u32>)>,
}

impl Collectives {
    pub fn describe_kernel(&mut self, place: usize, event: &Event, names: &mut Namer) {
        let details = self.details(event, names);
        self.of_kernels.extend(details.map(|details| (place, details)));
    }

    pub fn describe_span(&mut self, event: &Event, names: &mut Namer) -> Option<()> {
        let (during, details) = (event.during()?, self.details(event, names));
        self.of_spans.extend(details.map(|details| (event.thread(), during, details)));
        Some(())
    }

    fn details(&mut self, event: &Event, names: &mut Namer) -> Option<Details> {
        let (arguments, _) = Arguments::split(event.args.0).ok()?;
        let name = arguments.name.text().filter(|name| !["wait", "init"].contains(&&**name))?;
        // Before groups had names, only their size told them apart.
        let by_size = || Some(format!("of {}", arguments.size.text()?).into());
        let group = names.id(&arguments.group.text().or_else(by_size)?);
        let members = || vocabulary::members(&arguments.members.text()?);
        self.groups.entry(group).or_insert_with(|| (members(), arguments.size.number()));
        let scalar = arguments.dtype.text().unwrap_or_default();
        let [sent, received] = [arguments.input, arguments.output]
            .map(|count| vocabulary::bytes(count.number(), &scalar));
        let peer = arguments.destination.number().or(arguments.source.number()).map(WorldRank);
        let (function, number) = (vocabulary::function(&name), arguments.number.number());
        Some(Details { function, group, sent, received, number, peer })
    }

    /// `process` has its kernels and their launches, and those are `base_ns` later than our spans.
    pub fn add_to(
        mut self,
        process: &mut Process,
        job: &Distributed,
        base_ns: u64,
        names: &mut Namer,
    ) {
        let mut given_names = FxHashMap::default();
        for group in job.groups() {
            let given_name = group["pg_desc"].as_str().and_then(vocabulary::group_name);
            given_names.extend(group["pg_name"].as_str().map(|name| (names.id(name), given_name)));
            let known =
                group["pg_name"].as_str().and_then(|name| self.groups.get_mut(&names.id(name)));
            if let Some((members @ None, _)) = known {
                *members = vocabulary::members(&group["ranks"].to_string());
            }
        }
        for (&name, (members, size)) in &self.groups {
            let everyone = size.filter(|&size| Some(size) == job.world_size && size <= MOST_RANKS);
            let members = members.clone().or(everyone.map(|size| (0..size as i32).collect()));
            let given_name = given_names.remove(&name).flatten();
            let group = |members| (name, Group { members, given_name, ..Group::default() });
            process.groups.extend(members.map(group));
        }
        self.of_spans.sort_by_key(|(thread, during, _)| (*thread, during.start));

        let mut unmatched = 0;
        for (place, operation) in matching::operations_of_kernels(process, names.shared) {
            let around = || self.around(operation.call.as_ref()?, base_ns);
            let details = self.of_kernels.get(&place).copied().or_else(around);
            let described = details.and_then(|details| details.apply(operation, process));
            unmatched += u64::from(described.is_none());
            process.operations.extend(described);
        }
        if unmatched > 0 && !process.operations.is_empty() {
            process.note("some NCCL kernels were launched before the trace began, or lack a group or a peer; no waiting is found in those");
        }
    }

    fn around(&self, launch: &Call, base_ns: u64) -> Option<Details> {
        let (thread, time) = (launch.thread, launch.during.start.checked_sub(base_ns)?);
        let next =
            self.of_spans.partition_point(|(own, span, _)| (*own, span.start) <= (thread, time));
        let (own, during, details) = self.of_spans[..next].last()?;
        (*own == thread && during.contains(&time)).then_some(*details)
    }
}

impl Details {
    fn apply(self, operation: Operation, process: &Process) -> Option<Operation> {
        let Self { function, group, sent, received, number, peer } = self;
        let members = &process.groups.get(&group)?.members;
        let (peer, number) = match function.function().is_collective() {
            true => (CommRank::NONE, number),
            false => (rank_in(members, peer?)?, None),
        };
        let described = Operation { function, group, sent, received, number, peer, ..operation };
        // A batch of sends and receives need not involve the whole group.
        (function != FunctionId::UNNAMED_COLLECTIVE).then_some(described)
    }
}
