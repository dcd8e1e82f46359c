//! The one call path that holds most of some ranks' extra time.
//!
//! It is found from the outermost function inwards. Each step takes the callee in which the ranks spent
//! the most beyond their median peer, for as long as that holds over half of what is left. Peers may
//! wait unseen in the same caller, so a function counts for at least as much as any of its callees.

use super::Usage;
use rankscope_format::activity::ThreadState;
use rankscope_model::{IdleAt, Model, median};
use rankscope_trace::{CallPath, PathFrame, Service};
use std::collections::BTreeMap;

/// A callee is followed if it has this share of its caller's excess.
const MOST_OF_IT: f64 = 0.55;
/// An excess of samples must be this many times the square root of their number.
const DEVIATIONS: f64 = 1.5;
/// That of `--sample`, before recordings said what it was.
const USUAL_PERIOD_NS: u64 = 10_000_000;

/// What the times of paths are taken from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The main thread's samples, outside traced calls. Or only those in which it slept.
    Samples,
    Sleep,
    /// Or those in which it turned numbers into text, or back.
    Formatting,
    /// The samples of other threads that were running the program's own code.
    OtherThreads,
    /// The work before each call, by that call's path.
    Calls,
    /// The I/O in that work, and in MPI's calls on files.
    Io,
}

#[derive(Debug, Default)]
pub struct ExtraPath<'a> {
    /// Outermost first.
    pub frames: Vec<PathFrame<'a>>,
    /// For each of those: the time beyond the peers', and whether most of all its time was asleep.
    pub extra: Vec<(u64, bool)>,
    /// Most of the time at its end is a wait for a lock.
    pub is_in_lock: bool,
    /// Where most of the excess at its end is spread over several callees: the one with the most.
    pub spread_to: Option<&'a str>,
}

struct Timed<'a> {
    path: CallPath<'a>,
    time: u64,
    is_asleep: bool,
}

impl<'a> ExtraPath<'a> {
    /// The ranks are given by their indices. None unless some function has the `least` excess.
    pub fn of(
        model: &'a Model,
        usage: &Usage,
        source: Source,
        (rank, peers): (usize, &[usize]),
        least: u64,
    ) -> Option<Self> {
        let mut own = timed_paths(model, usage, source, rank);
        let peers = peers.iter().map(|&peer| timed_paths(model, usage, source, peer));
        let tree = CallTree::of(&own, peers);
        let period = match source {
            Source::Calls | Source::Io => 0,
            _ => {
                model.ranks[rank].definitions().sampling.map_or(USUAL_PERIOD_NS, |it| it.period_ns)
            }
        };
        let (mut found, mut least, mut certain) = (Self::default(), least.max(1), 0);
        let mut node = &tree.0[0];
        loop {
            let callees = node.callees.iter().map(|(&name, &callee)| (name, &tree.0[callee]));
            let most = callees.max_by_key(|(_, it)| (it.most_excess, it.time));
            let Some((name, callee)) = most.filter(|(_, it)| it.most_excess >= least) else {
                break;
            };
            let (depth, &Node { time, excess, most_excess, .. }) = (found.frames.len(), callee);
            own.retain(|it| it.path.frames.get(depth).is_some_and(|frame| frame.name == name));
            let most_of = |is: fn(&Timed) -> bool| total(own.iter().filter(|it| is(it))) > time / 2;
            let longest = own.iter().max_by_key(|it| (it.time, it.path.frames[depth]));
            found.frames.extend(longest.map(|it| it.path.frames[depth]));
            found.extra.push((most_excess, most_of(|it| it.is_asleep)));
            let chance = DEVIATIONS * ((2.0 * time as f64 - excess as f64) * period as f64).sqrt();
            // Chance may hide the excess in a busy caller, and not in the callee that has all of it.
            if excess >= least && excess as f64 >= chance {
                let is_in_lock = most_of(|it| it.path.service == Some(Service::Lock));
                (certain, found.is_in_lock) = (depth + 1, is_in_lock);
                found.spread_to = tree.spread_to(callee);
            }
            (node, least) = (callee, least.max((MOST_OF_IT * most_excess as f64) as u64));
        }
        found.frames.truncate(certain);
        found.extra.truncate(certain);
        (certain > 0).then_some(found)
    }

    /// The program's own innermost functions, and the library's function in which that path ends.
    pub fn describe(&self) -> String {
        let own = PathFrame::own(&self.frames);
        let beyond = self.frames.last().filter(|last| own.last() != Some(last));
        PathFrame::describe(&self.frames)
            + &beyond.map_or(String::new(), |it| format!(", inside {}", it.name))
    }

    /// Its start, as far as the phase of the program that it lies in. That is the function which has the
    /// least of its caller's time, and one more.
    pub fn phase(&self, model: &Model, usage: &Usage, rank: usize) -> &[PathFrame<'a>] {
        let mut all = timed_paths(model, usage, Source::Samples, rank);
        let times = self.frames.iter().enumerate().map(|(depth, frame)| {
            all.retain(|it| it.path.frames.get(depth).is_some_and(|it| it.name == frame.name));
            total(all.iter())
        });
        let times = Vec::from_iter(times);
        let depth = (1..times.len()).max_by_key(|&depth| times[depth - 1] - times[depth]);
        &self.frames[..self.frames.len().min(depth.unwrap_or(0) + 2)]
    }

    pub fn is_in_data_loader(&self) -> bool {
        is_in_data_loader(&self.frames)
    }
}

pub(super) fn is_in_data_loader(path: &[PathFrame]) -> bool {
    let mut files = path.iter().filter_map(|frame| frame.source);
    files.any(|(file, _)| file.ends_with("torch/utils/data/dataloader.py"))
}

fn total<'a>(paths: impl Iterator<Item = &'a Timed<'a>>) -> u64 {
    paths.fold(0, |sum, it| it.time.saturating_add(sum))
}

/// A rank's paths, merged. The root comes first, and every caller before its callees.
struct CallTree<'a>(Vec<Node<'a>>);

#[derive(Default)]
struct Node<'a> {
    callees: BTreeMap<&'a str, usize>,
    time: u64,
    /// Beyond the median peer's time. Then the greatest of that here or in any callee.
    excess: u64,
    most_excess: u64,
}

impl<'a> CallTree<'a> {
    fn of(own: &[Timed<'a>], peers: impl Iterator<Item = Vec<Timed<'a>>>) -> Self {
        let mut nodes = vec![Node::default()];
        for timed in own {
            let mut at = 0;
            for frame in &timed.path.frames {
                let new = nodes.len();
                at = *nodes[at].callees.entry(frame.name).or_insert(new);
                nodes.extend((at == new).then(Node::default));
                nodes[at].time = nodes[at].time.saturating_add(timed.time);
            }
        }
        let mut tree = Self(nodes);
        let theirs = Vec::from_iter(peers.map(|paths| tree.times_of(&paths)));
        for at in (0..tree.0.len()).rev() {
            let usual = median(theirs.iter().map(|times| times[at])).unwrap_or(0);
            let excess = tree.0[at].time.saturating_sub(usual);
            let in_callees = tree.0[at].callees.values().map(|&it| tree.0[it].most_excess);
            let most_excess = in_callees.fold(excess, u64::max);
            (tree.0[at].excess, tree.0[at].most_excess) = (excess, most_excess);
        }
        tree
    }

    fn spread_to(&self, node: &Node<'a>) -> Option<&'a str> {
        let callees = node.callees.iter().map(|(&name, &it)| (self.0[it].excess, name));
        let all = callees.clone().fold(0, |sum, (excess, _)| excess.saturating_add(sum));
        let (most, name) = callees.max()?;
        (all > node.excess / 2 && (most as f64) < MOST_OF_IT * all as f64).then_some(name)
    }

    /// Another rank's time at each node.
    fn times_of(&self, paths: &[Timed]) -> Vec<u64> {
        let mut times = vec![0u64; self.0.len()];
        for timed in paths {
            let mut at = 0;
            for frame in &timed.path.frames {
                let Some(&callee) = self.0[at].callees.get(frame.name) else { break };
                (at, times[callee]) = (callee, times[callee].saturating_add(timed.time));
            }
        }
        times
    }
}

fn timed_paths<'a>(
    model: &'a Model,
    usage: &Usage,
    source: Source,
    index: usize,
) -> Vec<Timed<'a>> {
    let rank = &model.ranks[index];
    let path = |innermost| model.symbols.path(rank.definitions(), innermost);
    let of_call = |innermost, time| Timed { path: path(innermost), time, is_asleep: false };
    match source {
        Source::Calls => {
            return usage.0[index].by_path.iter().map(|it| of_call(it.1, it.2.duration)).collect();
        }
        Source::Io => {
            return usage.0[index].in_files.iter().map(|it| of_call(it.0, it.1)).collect();
        }
        _ => {}
    }
    let idle_at = IdleAt::of(rank.definitions());
    let is_idle = |innermost| idle_at.has_globs() && idle_at.has_path(&model.symbols, innermost);
    let samples = rank.ledger.activities.stacks.iter().filter(|(key, _)| !is_idle(key.0));
    let samples = samples.map(|(&(innermost, state), &time)| Timed {
        path: path(innermost),
        time,
        is_asleep: state == ThreadState::Asleep,
    });
    let is_wanted = |Timed { path, is_asleep, .. }: &Timed| match source {
        _ if path.is_in_call || path.service == Some(Service::GpuWait) => false,
        Source::Formatting => path.is_main_thread && path.service == Some(Service::Formatting),
        // A library's helper thread runs, or sleeps, for as long as its rank lives.
        Source::OtherThreads => {
            !path.is_main_thread && !is_asleep && path.frames.iter().any(|it| !it.is_library)
        }
        _ => path.is_main_thread && (*is_asleep || source != Source::Sleep),
    };
    samples.filter(is_wanted).collect()
}
