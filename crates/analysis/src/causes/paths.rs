//! The one call path that holds most of some ranks' extra time.
//!
//! It is found from the outermost function inwards. Each step takes the callee in which the ranks spent
//! the most beyond their median peer, for as long as that holds over half of what is left.

use super::Usage;
use rankscope_format::activity::ThreadState;
use rankscope_model::{Model, median};
use rankscope_trace::{CallPath, PathFrame};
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
        let mut peers =
            Vec::from_iter(peers.iter().map(|&peer| timed_paths(model, usage, source, peer)));
        let period = match source {
            Source::Calls | Source::Io => 0,
            _ => {
                model.ranks[rank].definitions().sampling.map_or(USUAL_PERIOD_NS, |it| it.period_ns)
            }
        };
        let (mut found, mut least, mut certain) = (Self::default(), least.max(1), 0);
        loop {
            let depth = found.frames.len();
            let theirs = Vec::from_iter(peers.iter().map(|paths| callees(paths, depth)));
            let compared = callees(&own, depth).into_iter().map(|(name, time)| {
                let usual = median(theirs.iter().map(|it| it.get(name).copied().unwrap_or(0)));
                (time.saturating_sub(usual.unwrap_or(0)), time, name)
            });
            let Some((excess, time, name)) = compared.max().filter(|it| it.0 >= least) else {
                break;
            };
            let is_its =
                |it: &Timed| it.path.frames.get(depth).is_some_and(|frame| frame.name == name);
            own.retain(is_its);
            peers.iter_mut().for_each(|paths| paths.retain(is_its));
            let most_of = |is: fn(&Timed) -> bool| total(own.iter().filter(|it| is(it))) > time / 2;
            found.frames.extend(
                own.iter()
                    .max_by_key(|it| (it.time, it.path.frames[depth]))
                    .map(|it| it.path.frames[depth]),
            );
            found.extra.push((excess, most_of(|it| it.is_asleep)));
            let chance = DEVIATIONS * ((2.0 * time as f64 - excess as f64) * period as f64).sqrt();
            // Chance may hide the excess in a busy caller, and not in the callee that has all of it.
            if excess as f64 >= chance {
                (certain, found.is_in_lock) = (depth + 1, most_of(|it| it.path.is_in_lock));
            }
            least = least.max((MOST_OF_IT * excess as f64) as u64);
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

    pub fn is_in_data_loader(&self) -> bool {
        let mut files = self.frames.iter().filter_map(|frame| frame.source);
        files.any(|(file, _)| file.ends_with("torch/utils/data/dataloader.py"))
    }
}

fn total<'a>(paths: impl Iterator<Item = &'a Timed<'a>>) -> u64 {
    paths.fold(0, |sum, it| it.time.saturating_add(sum))
}

/// The time of each function at a depth.
fn callees<'a>(paths: &[Timed<'a>], depth: usize) -> BTreeMap<&'a str, u64> {
    let mut callees = BTreeMap::<_, u64>::new();
    for (frame, time) in paths.iter().filter_map(|it| Some((it.path.frames.get(depth)?, it.time))) {
        let all = callees.entry(frame.name).or_default();
        *all = all.saturating_add(time);
    }
    callees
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
    let samples = rank.ledger.activities.stacks.iter().map(|(&(innermost, state), &time)| Timed {
        path: path(innermost),
        time,
        is_asleep: state == ThreadState::Asleep,
    });
    let is_wanted = |Timed { path, is_asleep, .. }: &Timed| match source {
        _ if path.is_in_call => false,
        // A library's helper thread runs, or sleeps, for as long as its rank lives.
        Source::OtherThreads => {
            !path.is_main_thread && !is_asleep && path.frames.iter().any(|it| !it.is_library)
        }
        _ => path.is_main_thread && (*is_asleep || source != Source::Sleep),
    };
    samples.filter(is_wanted).collect()
}
