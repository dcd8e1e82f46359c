//! A member's collectives on one communicator, from the whole of its log.
//!
//! A job may have thousands of long logs. So members are first sorted into classes by their ledgers' sums,
//! and only one or two of each class are read.

use super::job::{Communicator, Job, MemberEntries};
use super::process::Process;
use rankscope_format::definition::Thread;
use rankscope_format::event::CommId;
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{
    Call, CollectiveRun, CollectiveSignature, CollectiveSums, Definitions, Observer,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::hash::Hash;

/// Older runs count as trimmed. These take 48 MiB.
const MOST_RUNS: usize = 1 << 20;

pub type RecordedMember<'a> = (&'a Process<'a>, &'a MemberEntries<'a>);

pub struct Class<'a> {
    pub members: Vec<RecordedMember<'a>>,
    /// The first member's, of the collectives that all classes have begun.
    pub sums: CollectiveSums,
}

/// The largest comes first, and then the others from the smallest. Empty if a member has no sums.
pub fn classes_by<'a, K: Eq + Hash>(
    job: &'a Job<'a>,
    shared: &'a Communicator<'a>,
    key: impl Fn(&Definitions, &CollectiveSums) -> K,
) -> Vec<Class<'a>> {
    let end = shared.recorded.values().map(|it| it.called.collectives).min().unwrap_or(0);
    let mut classes = FxHashMap::<K, Class>::default();
    for member @ (process, entries) in job.recorded(shared) {
        let definitions = &process.ledger.definitions;
        let Some(sums) = definitions.collective_sums(entries.called, end) else {
            return Vec::new();
        };
        classes
            .entry(key(definitions, &sums))
            .or_insert(Class { members: Vec::new(), sums })
            .members
            .push(member);
    }
    let mut classes = Vec::from_iter(classes.into_values());
    classes.sort_by_key(|class| (Reverse(class.members.len()), class.members[0].0.rank));
    if let [_, others @ ..] = &mut classes[..] {
        others.sort_by_key(|class| class.members.len());
    }
    classes
}

impl<'a> Class<'a> {
    pub fn first(&self) -> RecordedMember<'a> {
        self.members[0]
    }

    /// The first of those that have entered the most collectives.
    pub fn furthest(&self) -> RecordedMember<'a> {
        let furthest = self.members.iter().min_by_key(|(_, it)| Reverse(it.called.collectives));
        furthest.copied().unwrap_or(self.first())
    }

    pub fn ranks(&self) -> Vec<WorldRank> {
        self.members.iter().map(|(process, _)| process.rank).collect()
    }

    pub fn definitions(&self) -> &'a Definitions {
        &self.members[0].0.ledger.definitions
    }
}

pub struct History {
    /// In order, and without a gap.
    pub runs: Vec<CollectiveRun>,
}

struct HistoryReader {
    comm: CommId,
    /// A live log goes on beyond the snapshot.
    end: u64,
    runs: VecDeque<CollectiveRun>,
}

impl History {
    /// In their order.
    pub fn read_all<'a>(members: impl Iterator<Item = RecordedMember<'a>>) -> Vec<Self> {
        let logs = Vec::from_iter(members.map(|(process, it)| (process.log, it.id, it.called)));
        let read = logs.into_par_iter().map(|(log, comm, entry)| {
            let recent = Vec::from_iter(entry.last_begun.runs().cloned());
            let known_from = recent.first().map_or(0, |(numbers, _)| numbers.start);
            if known_from == 0 {
                return Self { runs: recent };
            }
            let mut reader = HistoryReader { comm, end: known_from, runs: VecDeque::new() };
            log.reader().read_until(LocalTime::MAX, &mut reader);
            recent.into_iter().for_each(|(numbers, entered)| reader.add(numbers, entered));
            Self { runs: reader.runs.into() }
        });
        read.collect()
    }

    /// The number of its first collective.
    pub fn start(&self) -> u64 {
        self.runs.first().map_or(0, |(numbers, _)| numbers.start)
    }
}

impl HistoryReader {
    fn add(&mut self, numbers: std::ops::Range<u64>, entered: CollectiveSignature) {
        match self.runs.back_mut() {
            Some((last, _)) if last.end != numbers.start => self.runs.clear(),
            Some((last, known)) if *known == entered => return last.end = numbers.end,
            _ => {}
        }
        if self.runs.len() >= MOST_RUNS {
            self.runs.pop_front();
        }
        self.runs.push_back((numbers, entered));
    }
}

impl Observer for HistoryReader {
    fn wants_calls(&self) -> bool {
        false
    }

    fn entered(&mut self, _: &Thread, call: &Call) {
        if let Some(number) =
            call.collective.filter(|&it| call.enter.comm == self.comm && it < self.end)
        {
            self.add(number..number + 1, CollectiveSignature::of(&call.enter));
        }
    }
}
