//! The sampled stacks as flame graphs: of the job, and of the rank that is blamed first.

use std::collections::BTreeMap;

use rankscope_format::activity::ThreadState;
use rankscope_format::rank::WorldRank;
use rankscope_model::{Model, Rank};
use serde_json::{Value, json};

use super::data::{LONGEST_NAME, cut};

/// The job's graph is of this many ranks, evenly spread.
const MOST_RANKS: usize = 64;
const MOST_FRAMES: usize = 1500;
/// A frame with less than one part in this many of the time is left out.
const NARROWEST: u64 = 500;
const DEEPEST: usize = 60;

#[derive(Default)]
struct Frame<'a> {
    time_ns: u64,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

pub fn of(model: &Model, blamed: Option<WorldRank>) -> Value {
    let sampled = Vec::from_iter(model.sampled_ranks(MOST_RANKS));
    let title = match sampled.len() {
        count if count == model.ranks.len() => "All ranks".into(),
        count => format!("{count} of the ranks"),
    };
    let own = blamed
        .and_then(|rank| model.rank(rank))
        .map(|rank| (format!("Rank {}", rank.id), vec![rank]));
    own.into_iter()
        .chain([(title, sampled)])
        .filter_map(|(title, ranks)| graph(model, &title, &ranks))
        .collect()
}

fn graph(model: &Model, title: &str, ranks: &[&Rank]) -> Option<Value> {
    let mut root = Frame::default();
    for rank in ranks {
        for (&(innermost, state), &time) in &rank.ledger.activities.stacks {
            let stack = model.symbols.stack(rank.definitions(), innermost);
            if stack.is_main || state == ThreadState::Running {
                let thread = if stack.is_main { "main thread" } else { "other threads" };
                root.add(
                    [thread]
                        .into_iter()
                        .chain(stack.functions.iter().filter(|it| !it.is_system).map(|it| it.name))
                        .take(DEEPEST),
                    time,
                );
            }
        }
    }
    let mut frames = Vec::new();
    root.list_callees(0, 0, root.time_ns / NARROWEST, &mut frames);
    frames.sort_by_key(|&(depth, _, time, _)| (std::cmp::Reverse(time), depth));
    frames.truncate(MOST_FRAMES);
    frames.sort();
    (root.time_ns > 0).then(|| json!({ "title": title, "time_ns": root.time_ns, "frames": frames }))
}

impl<'a> Frame<'a> {
    fn add(&mut self, mut path: impl Iterator<Item = &'a str>, time_ns: u64) {
        self.time_ns = self.time_ns.saturating_add(time_ns);
        if let Some(callee) = path.next() {
            self.callees.entry(callee).or_default().add(path, time_ns);
        }
    }

    /// Each as its depth, its start, its time and its name.
    fn list_callees(
        &self,
        depth: usize,
        mut start: u64,
        least: u64,
        all: &mut Vec<(usize, u64, u64, String)>,
    ) {
        for (name, callee) in self.callees.iter().filter(|(_, it)| it.time_ns > least) {
            all.push((depth, start, callee.time_ns, cut(name, LONGEST_NAME)));
            callee.list_callees(depth + 1, start, least, all);
            start = start.saturating_add(callee.time_ns);
        }
    }
}
