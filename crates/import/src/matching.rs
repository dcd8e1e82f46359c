//! Lines up the ranks' collectives, where the tool has not numbered them.

use crate::names::{Namer, Names};
use crate::process::{Call, Group, Operation, Process, Progress};
use crate::windows::{self, Round};
use crate::{one_group, vocabulary};
use rankscope_format::event::{NameId, UNKNOWN_SIZE};
use rankscope_format::kernels::is_ccl_kernel;
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

const BY_ORDER: &str = "the files do not say which collective an NCCL kernel is, so the kernels are \
    matched by their order, as if each involved all ranks, which their times allow. Their sizes are unknown";
const UNLIKE: &str = "the files do not say which collective an NCCL kernel is, and the ranks ran \
    different series of them, so no waiting is found";
const APART: &str = "the files do not say which collective an NCCL kernel is, and the kernels' times show \
    that they did not all involve all ranks, so no waiting is found";
const BY_TIME: &str = "the ranks' traces hold different numbers of collectives, so their first \
    common one was chosen by the hosts' clocks";

/// An operation for each of NCCL's kernels, in no group, with the kernel's place.
pub fn operations_of_kernels(process: &Process, names: &Names) -> Vec<(usize, Operation)> {
    let mut functions = FxHashMap::default();
    let kernels = process.kernels.iter().enumerate().filter_map(|(place, kernel)| {
        let function = functions.entry(kernel.name).or_insert_with(|| {
            let name = rankscope_trace::kernel_name(&names.text(kernel.name));
            is_ccl_kernel(&name).then(|| vocabulary::function(&name))
        });
        Some((place, kernel, (*function)?))
    });
    let kernels = Vec::from_iter(kernels);
    let mut launches =
        FxHashMap::from_iter(kernels.iter().map(|(_, kernel, _)| (kernel.correlation, None)));
    for call in process.runtime_calls.iter().filter(|call| call.correlation != 0) {
        launches.entry(call.correlation).and_modify(|launch| *launch = Some(call));
    }
    let each = kernels.into_iter().map(|(place, kernel, function)| {
        let call = launches[&kernel.correlation].map(|launch| Call {
            thread: launch.thread,
            during: launch.start.0..(launch.start + launch.duration).0,
            site: None,
            waited: 0,
        });
        let operation = Operation {
            group: NameId::default(),
            function,
            peer: CommRank::NONE,
            sent: UNKNOWN_SIZE,
            received: UNKNOWN_SIZE,
            number: None,
            device: Some(kernel.device),
            call,
            progress: Progress::Ran { start: kernel.start.0, duration: kernel.duration },
        };
        (place, operation)
    });
    each.collect()
}

pub fn line_up(ranks: &mut [Process], names: &Names) {
    let is_undescribed = ranks.len() > 1 && ranks.iter().all(|rank| rank.operations.is_empty());
    if is_undescribed {
        put_in_one_group(ranks, names);
    }
    for rank in ranks.iter_mut() {
        rank.operations.sort_by_key(|operation| (operation.issued(), operation.progress.during()));
    }
    let all = ranks.iter().flat_map(|rank| &rank.operations);
    let numbered = BTreeSet::from_iter(all.filter(|it| it.number.is_some()).map(|it| it.group));
    let mut next = BTreeMap::new();
    for mut round in windows::take_rounds(ranks) {
        begin_together(&mut round, ranks);
        if is_undescribed {
            let obstacle = match are_alike(&round) {
                true => (!one_group::fits(&round)).then_some(APART),
                false => Some(UNLIKE),
            };
            ranks.iter_mut().for_each(|rank| rank.note(obstacle.unwrap_or(BY_ORDER)));
            round.retain(|_, _| obstacle.is_none());
        }
        number(&mut round, &numbered, &mut next);
        round.into_iter().for_each(|(place, own)| ranks[place].operations.extend(own));
    }
}

fn are_alike(round: &Round) -> bool {
    let longest = round.values().max_by_key(|own| own.len()).map_or(&[][..], Vec::as_slice);
    round.values().all(|own| own.iter().zip(longest).all(|(a, b)| a.function == b.function))
}

/// All ranks count on from `next`, however many collectives each saw in the rounds before.
fn number(round: &mut Round, numbered: &BTreeSet<NameId>, next: &mut BTreeMap<NameId, u64>) {
    let first = next.clone();
    for own in round.values_mut() {
        let mut counts = BTreeMap::new();
        let ran = own.iter_mut().filter(|it| it.is_collective() && it.progress.during().is_some());
        for operation in ran.filter(|it| !numbered.contains(&it.group)) {
            let group = operation.group;
            let count = counts.entry(group).or_insert(first.get(&group).copied().unwrap_or(0));
            operation.number = Some(*count);
            *count += 1;
            next.entry(group).and_modify(|next| *next = (*next).max(*count)).or_insert(*count);
        }
    }
}

fn put_in_one_group(ranks: &mut [Process], names: &Names) {
    let size = ranks.iter().filter_map(|rank| rank.size).max().unwrap_or(0);
    let group = Namer::new(names).id("all ranks");
    for rank in ranks {
        let each = operations_of_kernels(rank, names).into_iter();
        rank.operations.extend(each.map(|(_, operation)| Operation { group, ..operation }));
        if !rank.operations.is_empty() {
            rank.groups
                .insert(group, Group { members: (0..size as i32).collect(), ..Group::default() });
        }
    }
}

/// Where some ranks saw more of a group's collectives, drops those that were over before the last
/// rank's first had begun. Equal counts are better evidence than clocks, and are left alone.
fn begin_together(round: &mut Round, ranks: &mut [Process]) {
    let unnumbered =
        |it: &Operation| it.progress.during().filter(|_| it.number.is_none() && it.is_collective());
    let mut groups = BTreeMap::<NameId, BTreeMap<usize, (u64, usize)>>::new();
    for (&place, own) in &*round {
        for operation in own {
            if let Some((start, _)) = unnumbered(operation) {
                let members = groups.entry(operation.group).or_default();
                members.entry(place).or_insert((start, 0)).1 += 1;
            }
        }
    }
    for (group, members) in groups {
        let counts = || members.values().map(|&(_, count)| count);
        if counts().min() == counts().max() {
            continue;
        }
        let last_first = members.values().map(|&(start, _)| start).max().unwrap_or(0);
        let is_early = |it: &Operation| unnumbered(it).is_some_and(|(_, end)| end < last_first);
        for &place in members.keys() {
            round.entry(place).or_default().retain(|it| it.group != group || !is_early(it));
            ranks[place].note(BY_TIME);
        }
    }
}

impl Progress {
    pub fn during(self) -> Option<(u64, u64)> {
        match self {
            Self::Ran { start, duration } => Some((start, start.saturating_add(duration))),
            _ => None,
        }
    }
}
