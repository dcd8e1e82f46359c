//! Where the time of each rank's principal thread went. That is the main thread, unless another makes
//! the calls.

use crate::replay::{Change, Changes};
use rankscope_format::activity::{StretchKind, ThreadState, ThreadTime};
use rankscope_format::definition::Frame;
use rankscope_format::event::FrameId;
use rankscope_format::functions::Role;
use rankscope_ledger::StretchKey;
use rankscope_model::first_pass::SpanKind;
use rankscope_model::stream::{GroupIndex, SiteIndex, is_collective_file_access};
use rankscope_model::work::{Piece, Row};
use rankscope_model::{Model, Rank, RunningClock};
use rankscope_trace::{CallPath, Service};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// In the order of the model's ranks.
pub struct Usage(pub Vec<RankUsage>);

/// Between start-up and shutdown. It is empty for a recording without stretches.
#[derive(Default)]
pub struct RankUsage {
    pub work: ThreadTime,
    /// The same by the site that it led to, and by that and the path.
    pub by_site: BTreeMap<SiteIndex, ThreadTime>,
    pub by_path: Vec<(SiteIndex, FrameId, ThreadTime)>,
    pub in_calls: ThreadTime,
    /// By path: the I/O before a call, and the time in any of MPI's calls on files.
    pub in_files: Vec<(FrameId, u64)>,
    /// By the main thread's samples. The first is by the site that it seems to have led to.
    pub formatting: BTreeMap<SiteIndex, u64>,
    pub waiting_for_gpu: u64,
}

impl Usage {
    pub fn of(model: &Model) -> Self {
        // Made here, since the threads below would all wait for it.
        model.global_defs();
        let has_files = model.ranks.iter().any(|it| !it.ledger.activities.threads.files.is_empty());
        Self(
            model
                .ranks
                .par_iter()
                .enumerate()
                .map(|(index, rank)| RankUsage::of(model, index, rank, has_files))
                .collect(),
        )
    }

    /// For a replay in which the ranks with these indices work without the part that is `lost`.
    pub fn without(
        &self,
        model: &Model,
        ranks: impl IntoIterator<Item = usize>,
        lost: impl Fn(usize, &ThreadTime) -> u64,
    ) -> Changes {
        let of_rank = |rank: usize| {
            let by_site =
                self.0[rank].by_site.iter().map(|(&site, time)| (site, lost(rank, time) as f64));
            shortened(model, model.global_defs().local_ids(rank).groups.start, by_site.collect())
        };
        ranks.into_iter().flat_map(of_rank).collect()
    }

    /// The same for all ranks, without their I/O and the formatting that goes with it.
    pub fn without_io(&self, model: &Model) -> Changes {
        let of_rank = |(rank, usage): (usize, &RankUsage)| {
            let formatting = |site| usage.formatting.get(site).copied().unwrap_or(0) as f64;
            let by_site =
                usage.by_site.iter().map(|(site, it)| (*site, it.io as f64 + formatting(site)));
            shortened(model, model.global_defs().local_ids(rank).groups.start, by_site.collect())
        };
        self.0.iter().enumerate().flat_map(of_rank).collect()
    }
}

/// For a replay in which no rank waits for its data loader.
pub fn without_data_loaders(model: &Model) -> Changes {
    let of_rank = |(index, rank): (usize, &Rank)| {
        let (ids, mut lost) = (model.global_defs().local_ids(index), FxHashMap::default());
        for (&(site, function), &time) in &rank.notes.data_loader {
            *lost.entry(ids.site(site, function)).or_default() += time as f64;
        }
        shortened(model, ids.groups.start, lost)
    };
    model.ranks.iter().enumerate().flat_map(of_rank).collect()
}

/// Takes so much time out of the pieces that lead to each site. What a site's pieces cannot give, as
/// where the call is no boundary of pieces, is taken from all of them.
fn shortened(model: &Model, group: GroupIndex, lost: FxHashMap<SiteIndex, f64>) -> Changes {
    let work = model.work();
    let end = |row: &Row| match work.piece(row) {
        Piece::Host { to: site, .. } | Piece::BetweenPolls(site) => Some(*site),
        Piece::Gpu { .. } | Piece::Kernel(_) => None,
    };
    let rows = || work.groups[group as usize].iter().filter_map(|row| Some((row, end(row)?)));
    let mut totals = FxHashMap::<SiteIndex, f64>::default();
    rows().for_each(|(row, site)| *totals.entry(site).or_default() += row.times.total_ns());
    let left = |site: SiteIndex| (totals[&site] - lost.get(&site).unwrap_or(&0.0)).max(0.0);
    let all_left: f64 = totals.keys().copied().map(left).sum();
    let wanted = totals.values().sum::<f64>() - lost.values().sum::<f64>();
    let further = (wanted / all_left.max(1.0)).clamp(0.0, 1.0);
    let change = |site| vec![Change::Scale(further * left(site) / totals[&site].max(1.0))];
    rows().map(|(row, site)| ((group, row.piece), change(site))).collect()
}

impl RankUsage {
    fn of(model: &Model, index: usize, rank: &Rank, has_files: bool) -> Self {
        let mut stretches = rank.ledger.activities.threads.stretches.clone();
        take_out_suspensions(model, rank, &mut stretches);
        stretches.retain(|key, _| is_part_of_the_run(key));
        let root = |key: &StretchKey| rank.definitions().stack(key.path).last().map(|(id, _)| id);
        let mut roots = BTreeMap::<_, u64>::new();
        for (key, time) in &stretches {
            let all = roots.entry(root(key)).or_default();
            *all = all.saturating_add(time.duration);
        }
        let weight = |(root, time): &(Option<FrameId>, u64)| {
            time.saturating_mul(1 + u64::from(is_main(rank, *root)))
        };
        let principal = roots.into_iter().max_by_key(weight).and_then(|(root, _)| root);

        let mut usage = Self::default();
        for (key, mut time) in stretches.into_iter().filter(|(key, _)| root(key) == principal) {
            let function = key.function.function();
            let is_own_access = matches!(function.role, Role::Read | Role::Write)
                && !is_collective_file_access(function);
            let is_on_file = key.kind == StretchKind::Call && function.is_on_file();
            let in_files = if is_on_file { time.duration } else { time.io };
            usage.in_files.extend((in_files > 0).then_some((key.path, in_files)));
            if is_on_file && is_own_access {
                time = ThreadTime {
                    duration: time.duration,
                    io: time.duration,
                    ..ThreadTime::default()
                };
            } else if key.kind != StretchKind::Work && !function.enqueues_operation() {
                usage.in_calls += time;
                continue;
            }
            let ids = model.global_defs().local_ids(index);
            let site = ids.site(key.site, key.function);
            usage.work += time;
            if ids.idle_sites.contains(&site) {
                continue;
            }
            *usage.by_site.entry(site).or_default() += time;
            usage.by_path.push((site, key.path, time));
        }
        usage.by_path.sort_by_key(|&(site, path, _)| (site, path));
        let samples = main_threads_samples(model, rank);
        if principal.is_some() && !is_main(rank, principal) {
            usage.take_the_main_threads_samples(rank, &samples);
        }
        let of = |service| samples.iter().filter(move |it| it.path.service == Some(service));
        usage.waiting_for_gpu = of(Service::GpuWait).fold(0, |sum, it| it.time.saturating_add(sum));
        // A job that uses no file formats text for some other reason.
        if has_files {
            let running = of(Service::Formatting).filter(|it| it.state == ThreadState::Running);
            usage.place_formatting(model, rank, &Vec::from_iter(running));
        }
        usage
    }

    /// It goes to the work before the calls whose paths are most like the samples'.
    fn place_formatting(&mut self, model: &Model, rank: &Rank, samples: &[&Sampled]) {
        let Some(longest) = samples.iter().max_by_key(|it| (it.time, &it.path.frames)) else {
            return;
        };
        let mut left = samples.iter().fold(0, |sum, it| it.time.saturating_add(sum));
        let mut stretches = Vec::from_iter(&self.by_path);
        stretches.sort_by_cached_key(|(_, path, time)| {
            let frames = model.symbols.path(rank.definitions(), *path).frames;
            let common =
                frames.iter().zip(&longest.path.frames).take_while(|(a, b)| a.name == b.name);
            Reverse((common.count(), time.user()))
        });
        for (site, _, time) in stretches {
            let taken = left.min(time.user());
            left -= taken;
            *self.formatting.entry(*site).or_default() += taken;
        }
    }

    pub fn formatting_ns(&self) -> u64 {
        self.formatting.values().sum()
    }

    /// PyTorch's backward thread makes the calls, and only sleeps while the main thread works.
    fn take_the_main_threads_samples(&mut self, rank: &Rank, samples: &[Sampled]) {
        let mut main = ThreadTime::default();
        for Sampled { path, state, time } in samples {
            let mut part = ThreadTime { duration: *time, ..ThreadTime::default() };
            match state {
                _ if path.service == Some(Service::File) => part.io = *time,
                ThreadState::Asleep => part.asleep = *time,
                ThreadState::Queued => part.no_core = *time,
                _ => {}
            }
            main += part;
        }
        main.gc = rank.ledger.activities.threads.collections.time.min(main.user());
        let is_idle = self.work.asleep > self.work.duration / 2;
        if is_idle && main.duration > self.work.duration / 2 {
            (self.work, self.by_site) = (main, BTreeMap::from([(0, main)]));
        }
    }

    pub fn all(&self) -> ThreadTime {
        [self.work, self.in_calls].into_iter().sum()
    }
}

struct Sampled<'a> {
    path: CallPath<'a>,
    state: ThreadState,
    time: u64,
}

/// Outside traced calls.
fn main_threads_samples<'a>(model: &'a Model, rank: &'a Rank) -> Vec<Sampled<'a>> {
    let all = rank.ledger.activities.stacks.iter().map(|(&(innermost, state), &time)| Sampled {
        path: model.symbols.path(rank.definitions(), innermost),
        state,
        time,
    });
    all.filter(|it| it.path.is_main_thread && !it.path.is_in_call).collect()
}

fn is_main(rank: &Rank, root: Option<FrameId>) -> bool {
    let root = root.and_then(|root| rank.definitions().frames.get(&root));
    matches!(root, Some(Frame::Thread { is_main: true, .. }))
}

fn is_part_of_the_run(key: &StretchKey) -> bool {
    let function = key.function.function();
    let is_shutdown = function.role == Role::Finalize && key.kind == StretchKind::Call;
    !function.ends_start_up() && !is_shutdown
}

/// A stopped thread sleeps.
fn take_out_suspensions(
    model: &Model,
    rank: &Rank,
    stretches: &mut FxHashMap<StretchKey, ThreadTime>,
) {
    let clock = RunningClock { rank, suspensions: &model.suspensions };
    for span in &rank.notes.long_spans {
        if let SpanKind::Stretch(key) = &span.kind
            && let Some(time) = stretches.get_mut(key)
        {
            let suspended =
                clock.suspended(span.start, span.end).min(time.asleep).min(time.duration);
            (time.duration, time.asleep) = (time.duration - suspended, time.asleep - suspended);
        }
    }
}
