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
use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;

/// Older runs count as trimmed. These take 48 MiB.
const MOST_RUNS: usize = 1 << 20;

pub type RecordedMember<'a> = (&'a Process<'a>, &'a MemberEntries<'a>);

pub struct Class<'a> {
    pub members: Vec<RecordedMember<'a>>,
    /// The member whose log is read. Site ids mean something only with its definitions.
    pub representative: RecordedMember<'a>,
    /// That member's, of the collectives that all classes have begun.
    pub sums: CollectiveSums,
    /// How many collectives all classes have begun.
    end: u64,
}

/// The largest comes first, and then the others from the smallest. Empty if a member has no sums.
/// The representative of each is its first member.
pub fn classes_by<'a, K: Eq + Hash>(
    job: &'a Job<'a>,
    shared: &'a Communicator<'a>,
    key: impl Fn(&Definitions, &CollectiveSums) -> K,
) -> Vec<Class<'a>> {
    let end = shared.recorded.values().map(|it| it.called.collectives).min().unwrap_or(0);
    let mut classes = FxHashMap::<K, Class>::default();
    for member @ (process, _) in job.recorded(shared) {
        let Some(sums) = sums_of(member, end) else { return Vec::new() };
        classes
            .entry(key(&process.ledger.definitions, &sums))
            .or_insert(Class { members: Vec::new(), representative: member, sums, end })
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

fn sums_of((process, entries): RecordedMember, end: u64) -> Option<CollectiveSums> {
    process.ledger.definitions.collective_sums(entries.called, end)
}

impl<'a> Class<'a> {
    /// Makes the representative the first member whose count of collectives has the least `key`.
    pub fn choose_representative<K: Ord>(&mut self, key: impl Fn(u64) -> K) {
        let least = self.members.iter().min_by_key(|(_, it)| key(it.called.collectives));
        self.representative = least.copied().unwrap_or(self.representative);
        self.sums = sums_of(self.representative, self.end).unwrap_or_default();
    }

    /// Whether its members have first used the same paths at different points.
    pub fn takes_turns(&self) -> bool {
        let first_uses = |sums: &CollectiveSums| {
            let used = sums.callers.values().filter(|it| it.count > 0);
            BTreeSet::from_iter(used.map(|it| it.first.0))
        };
        let usual = first_uses(&self.sums);
        let mut all = self.members.iter().filter_map(|&member| sums_of(member, self.end));
        all.any(|sums| first_uses(&sums) != usual)
    }

    pub fn ranks(&self) -> Vec<WorldRank> {
        self.members.iter().map(|(process, _)| process.rank).collect()
    }

    /// The representative's.
    pub fn definitions(&self) -> &'a Definitions {
        &self.representative.0.ledger.definitions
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
