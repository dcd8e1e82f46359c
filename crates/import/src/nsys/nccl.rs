//! NCCL's own NVTX ranges, whose payloads say which operation a kernel has carried out.

use super::members;
use crate::matching::operations_of_kernels;
use crate::names::Namer;
use crate::process::{Call, Operation, Process};
use rankscope_format::event::NameId;
use rankscope_format::functions::{Function, FunctionId, Pattern, Role};
use rankscope_format::members::Members;
use rankscope_format::rank::{CommRank, WorldRank};
use serde::Deserialize;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops;

const NO_PAYLOADS: &str = "the export lacks the arguments of NCCL's calls. For them, give `nsys export` the \
    option `--include-json true`";
const UNEXPLAINED: &str = "some of NCCL's kernels were launched by a graph or by another thread, so no waiting is found in them";
const UNORDERED: &str = "the ranks' order in one of NCCL's communicators is not known, so no waiting is found in its \
    sends and receives. Trace the job's start or its end too";

pub struct Range {
    function: &'static Function,
    thread: u32,
    during: ops::Range<u64>,
    payload: Option<Payload>,
}

#[derive(Clone, Copy, Deserialize)]
struct Payload {
    #[serde(rename = "NCCL communicator ID")]
    comm: u64,
    #[serde(rename = "Message size [bytes]", default)]
    bytes: u64,
    #[serde(rename = "Peer rank", alias = "Root")]
    peer: Option<i32>,
    #[serde(rename = "Rank")]
    rank: Option<i32>,
    #[serde(rename = "No. of ranks")]
    size: Option<u32>,
}

impl Range {
    /// None unless it is a call of NCCL's.
    pub fn new<'a>(
        name: &str,
        thread: u32,
        during: ops::Range<u64>,
        payload: impl FnOnce() -> Option<Cow<'a, str>>,
    ) -> Option<Self> {
        let function = name.starts_with("nccl").then(|| FunctionId::of(name.as_bytes()).function());
        let function = function.filter(|it| it.name == name)?;
        Some(Self {
            function,
            thread,
            during,
            payload: payload().and_then(|it| serde_json::from_str(&it).ok()),
        })
    }
}

/// A kernel is launched inside its call, or inside the `ncclGroupEnd` that ends its call's group.
pub fn add_operations(process: &mut Process, mut ranges: Vec<Range>, names: &mut Namer) {
    let has_payloads = ranges.iter().any(|it| it.payload.is_some());
    if !has_payloads && ranges.iter().any(|it| it.function.enqueues_operation()) {
        process.note(NO_PAYLOADS);
    }
    // A process with several GPUs is several members of one communicator.
    if !has_payloads || BTreeSet::from_iter(process.kernels.iter().map(|it| it.device)).len() > 1 {
        return;
    }
    let of_kernels = operations_of_kernels(process, names.shared);
    let launch = |(_, kernel): &(usize, Operation)| {
        kernel.call.as_ref().map(|it| (it.thread, it.during.start))
    };
    let launches =
        BTreeMap::from_iter(of_kernels.iter().filter_map(|it| Some(((launch(it)?, it.0), &it.1))));
    let (mut queued, mut depth, mut explained) = (Vec::new(), 0_u32, 0);
    ranges.sort_by_key(|it| (it.thread, it.during.start));
    for range @ &Range { function, thread, ref during, payload } in &ranges {
        if let Some(payload) = payload {
            let group = names.id(&format!("NCCL {}", payload.comm));
            let place = &mut process.groups.entry(group).or_default().place;
            *place = payload.rank.map(CommRank).zip(payload.size).or(*place);
            queued.extend(function.enqueues_operation().then_some((group, range, payload)));
        }
        match function.role {
            Role::GroupStart => depth += 1,
            Role::GroupEnd => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 && !queued.is_empty() {
            let inside =
                launches.range(((thread, during.start), 0)..=((thread, during.end), usize::MAX));
            let kernels = Vec::from_iter(inside.map(|(_, &kernel)| kernel));
            explained += kernels.len();
            process.operations.extend(operations(&std::mem::take(&mut queued), &kernels));
        }
    }
    if explained < of_kernels.len() {
        process.note(UNEXPLAINED);
    }
}

/// NCCL launches a kernel for each communicator of a group of calls, in the order of their first use.
fn operations(calls: &[(NameId, &Range, Payload)], kernels: &[&Operation]) -> Vec<Operation> {
    let mut groups = Vec::new();
    let mut operation =
        |&(group, range, Payload { bytes, peer, .. }): &(NameId, &Range, Payload)| {
            let place = groups.iter().position(|&it| it == group).unwrap_or(groups.len());
            groups.extend((place == groups.len()).then_some(group));
            Some(Operation {
                group,
                function: range.function.id,
                peer: peer.map_or(CommRank::NONE, CommRank),
                sent: bytes,
                received: bytes,
                call: Some(Call {
                    thread: range.thread,
                    during: range.during.clone(),
                    site: None,
                    waited: 0,
                }),
                ..(*kernels.get(place).or(kernels.last())?).clone()
            })
        };
    calls.iter().filter_map(&mut operation).collect()
}

/// A rank's place is in the ranges of the calls that make and destroy a communicator. Without those,
/// its members are the ranks that use it, which are in order only if they are all `size` ranks.
pub fn find_members(ranks: &mut [Process], size: u32) {
    let mut users = BTreeMap::<NameId, Vec<_>>::new();
    for process in &*ranks {
        for (&name, group) in &process.groups {
            users.entry(name).or_default().extend(process.rank.map(|rank| (group.place, rank)));
        }
    }
    let describe = |users: Vec<(Option<(CommRank, u32)>, WorldRank)>| -> (Members, bool) {
        let places: Option<Vec<(CommRank, u32)>> = users.iter().map(|(place, _)| *place).collect();
        let ranks = users.iter().map(|&(_, rank)| rank);
        match places.as_deref() {
            Some(all @ [(_, size), ..]) => {
                (members(*size, all.iter().map(|it| it.0).zip(ranks)), true)
            }
            _ => (ranks.map(|rank| rank.0 as i32).collect(), users.len() == size as usize),
        }
    };
    let found = BTreeMap::from_iter(users.into_iter().map(|(name, users)| (name, describe(users))));
    for process in ranks {
        process.groups.iter_mut().for_each(|(name, group)| group.members = found[name].0.clone());
        let before = process.operations.len();
        process.operations.retain(|it| it.is_collective() || found[&it.group].1);
        if process.operations.len() < before {
            process.note(UNORDERED);
        }
        for operation in &mut process.operations {
            let (members, is_ordered) = &found[&operation.group];
            operation.peer = if *is_ordered { operation.peer } else { CommRank::NONE };
            let is_root =
                operation.peer.position().is_some_and(|it| members.get(it) == process.rank);
            (operation.sent, operation.received) = sizes(operation, members.len().into(), is_root);
        }
    }
}

/// A payload has the size of one rank's block.
fn sizes(operation: &Operation, members: u64, is_root: bool) -> (u64, u64) {
    let (block, all) = (operation.sent, operation.sent.saturating_mul(members));
    let of_root = |bytes| if is_root { bytes } else { 0 };
    match operation.function.function().role {
        Role::Collective(Pattern::Broadcast) => (of_root(block), block - of_root(block)),
        Role::Collective(Pattern::Reduce) => (block, of_root(block)),
        Role::Collective(Pattern::Gather) => (block, of_root(all)),
        Role::Collective(Pattern::Scatter) => (of_root(all), block),
        Role::Collective(Pattern::AllGather) => (block, all),
        Role::Collective(Pattern::ReduceScatter) => (all, block),
        Role::Collective(Pattern::AllToAll) => (all, all),
        _ => (block, block),
    }
}
