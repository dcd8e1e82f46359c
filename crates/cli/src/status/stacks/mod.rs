//! `status --stacks`: where the ranks' threads are, grouped by the frames that matter.
//!
//! A live rank on this host is looked into. For any other, its recorder's saved stacks are shown.

mod frames;
mod live;
mod native;
mod python;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use rankscope_analysis::hang::{Diagnosis, Naming};
use rankscope_format::definition::SavedThread;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Definitions;
use rankscope_model::{Snapshot, SnapshotOfRank};
use rankscope_trace::Symbols;
use serde::Serialize;

use self::frames::ThreadFrames;
pub use self::live::HOW_TO_ALLOW_STACKS;
use super::{Status, names};
use crate::text::counted;

const MAX_GROUPS_SHOWN: usize = 12;
/// How many frames are shown at each end of a long stack.
const FRAMES_SHOWN: usize = 6;

#[derive(Serialize)]
pub struct Stacks {
    /// Those of main threads come first.
    stacks: Vec<Group>,
    unread_stacks: Vec<Unread>,
}

#[derive(Serialize)]
struct Group {
    ranks: BTreeSet<WorldRank>,
    threads: u32,
    /// How long before the rank was last seen its oldest stack was saved. None if all were read now.
    saved_ns: Option<u64>,
    /// Those of its first thread.
    #[serde(flatten)]
    frames: ThreadFrames,
}

#[derive(Serialize)]
struct Unread {
    ranks: BTreeSet<WorldRank>,
    reason: String,
}

/// One rank's threads, with the definitions of their frames.
struct Seen<'a> {
    rank: &'a SnapshotOfRank,
    definitions: Definitions,
    threads: Cow<'a, [SavedThread]>,
    saved_ns: Option<u64>,
}

impl Stacks {
    pub fn read(snapshot: &Snapshot, diagnosis: &Diagnosis) -> Self {
        let mut unread = BTreeMap::<String, BTreeSet<WorldRank>>::new();
        let mut seen = Vec::new();
        for rank in &snapshot.ranks {
            let (definitions, threads, failures) = live::read(&rank.log);
            let is_current =
                diagnosis.rank(rank.log.rank).is_some_and(|state| state.saved.is_some());
            match Seen::saved(rank).filter(|_| is_current && !failures.is_empty()) {
                Some(saved) => seen.push(saved),
                None => {
                    failures.into_iter().for_each(|reason| {
                        _ = unread.entry(reason).or_default().insert(rank.log.rank)
                    });
                    seen.push(Seen { rank, definitions, threads: threads.into(), saved_ns: None });
                }
            }
        }

        let symbols = Symbols::resolve(&snapshot.world.dir, seen.iter().map(|it| &it.definitions));
        let mut groups = BTreeMap::<_, Group>::new();
        for Seen { rank, definitions, threads, saved_ns } in seen {
            let calling = rank
                .state
                .summary
                .ledger
                .threads()
                .filter(|it| it.calls.len() + it.polls.len() > 0);
            let calling = Vec::from_iter(calling.map(|open| open.thread.id));
            for frames in ThreadFrames::of_all(&symbols, &definitions, &threads, &calling) {
                let empty = Group { ranks: BTreeSet::new(), threads: 0, saved_ns, frames };
                let group = groups.entry(empty.frames.key()).or_insert(empty);
                group.ranks.insert(rank.log.rank);
                group.threads += 1;
                group.saved_ns = group.saved_ns.max(saved_ns);
            }
        }
        let mut stacks = Vec::from_iter(groups.into_values());
        stacks.sort_by_key(|it| {
            (!it.frames.main_thread, it.frames.idle_helper, it.ranks.first().copied())
        });
        let unread_stacks =
            unread.into_iter().map(|(reason, ranks)| Unread { ranks, reason }).collect();
        Self { stacks, unread_stacks }
    }

    pub fn paragraphs(&self, status: &Status) -> Vec<Vec<String>> {
        let (helpers, mut groups): (Vec<_>, Vec<_>) =
            self.stacks.iter().partition(|it| it.frames.idle_helper);
        let has_culprit =
            |it: &Group| status.diagnosis.culprits.iter().any(|rank| it.ranks.contains(rank));
        groups.sort_by_key(|it| !(it.frames.main_thread && has_culprit(it)));
        let rest = groups.split_off(groups.len().min(MAX_GROUPS_SHOWN));
        let left_out = [
            (rest.len() as u64, "other stack"),
            (helpers.iter().map(|it| u64::from(it.threads)).sum(), "idle helper thread"),
        ];
        let left_out = Vec::from_iter(
            left_out.into_iter().filter(|it| it.0 > 0).map(|(count, what)| counted(count, what)),
        );
        let more = (!left_out.is_empty())
            .then(|| format!("and {}; --json has all", left_out.join(" and ")));
        let unread = self
            .unread_stacks
            .iter()
            .map(|it| format!("{}: {}", status.ranks(&it.ranks), it.reason));
        groups
            .into_iter()
            .map(|group| group.lines(status))
            .chain([more.into_iter().chain(unread).collect()])
            .collect()
    }

    /// Leaves out the ranks of other worlds, whose numbers would mean nothing in the JSON.
    pub fn keep_own(&mut self, snapshot: &Snapshot) {
        let keep = |ranks: &mut BTreeSet<WorldRank>| {
            ranks.retain(|&rank| snapshot.world.is_own(rank));
            !ranks.is_empty()
        };
        self.stacks.retain_mut(|it| keep(&mut it.ranks));
        self.unread_stacks.retain_mut(|it| keep(&mut it.ranks));
    }
}

impl<'a> Seen<'a> {
    fn saved(rank: &'a SnapshotOfRank) -> Option<Self> {
        let all = &rank.state.summary.ledger.definitions;
        let saved = all.saved_stacks.as_ref()?;
        let definitions = all.excerpt([], saved.threads.iter().map(|it| it.innermost));
        let saved_ns = Some(rank.state.now.since(saved.time));
        Some(Self { rank, definitions, threads: saved.threads.as_slice().into(), saved_ns })
    }
}

impl Group {
    fn lines(&self, status: &Status) -> Vec<String> {
        let ThreadFrames { main_thread, thread_name, kernel, shown, .. } = &self.frames;
        let which = match self.threads {
            _ if *main_thread => "main thread".into(),
            threads => format!("{} named {thread_name}", counted(threads, "thread")),
        };
        let kernel = kernel.iter().map(|state| format!(", {state}"));
        let saved = self.saved_ns.map(|ns| format!(" (saved {} earlier)", names::span(ns)));
        let title = format!(
            "{}, {which}{}:",
            status.ranks(&self.ranks),
            String::from_iter(kernel.chain(saved))
        );
        let mut frames = shown.clone();
        if frames.len() > 2 * FRAMES_SHOWN + 1 {
            let middle = FRAMES_SHOWN..frames.len() - FRAMES_SHOWN;
            frames.splice(middle.clone(), [format!("... {} more", middle.len())]);
        }
        [title].into_iter().chain(frames.iter().map(|frame| format!("    {frame}"))).collect()
    }
}
