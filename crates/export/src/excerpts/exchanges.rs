//! The exchanges of a few ranks around one moment, as they ran and as a replay has them.

use super::Request;
use super::lanes::{Lane, LaneKind, Slice, SliceKind, with_work};
use super::replayed::ReplayedCalls;
use rankscope_analysis::replay::ReplayedCall;
use rankscope_analysis::waits::BookedWait;
use rankscope_format::rank::WorldRank;
use rankscope_model::stream::{SiteIndex, Waiter};
use rankscope_model::{JobTime, Model, RunningTime};
use std::collections::VecDeque;
use std::ops::Range;

/// Of each rank, on each side of the moment.
pub const MOST_KEPT: usize = 24;

pub struct Exchanges<'a> {
    model: &'a Model,
    request: &'a Request,
    moment: RunningTime,
    /// For each of the request's ranks.
    ranks: Vec<Around>,
}

#[derive(Default)]
struct Around {
    /// In the order of their ends.
    kept: VecDeque<Exchange>,
    after_moment: usize,
    /// Between these two, none has been dropped.
    whole_from: Option<RunningTime>,
    whole_until: Option<RunningTime>,
}

struct Exchange {
    site: SiteIndex,
    waiter: Waiter,
    during: Range<RunningTime>,
    waiting_ns: u64,
    waited_for: Option<WorldRank>,
    replayed: Option<ReplayedCall>,
}

impl Exchange {
    fn is_on_gpu(&self) -> bool {
        matches!(self.waiter, Waiter::Operation(_))
    }
}

impl<'a> Exchanges<'a> {
    pub fn new(model: &'a Model, request: &'a Request) -> Self {
        let ranks = request.ranks.iter().map(|_| Around::default()).collect();
        Self { model, request, moment: model.suspensions.running_time(request.moment), ranks }
    }

    pub fn offer(&mut self, booked: &BookedWait) {
        let rank = |group| self.model.global_defs().groups[group as usize].rank;
        let place = self.request.ranks.iter().position(|&it| it == rank(booked.group));
        let Some(own) = place.map(|place| &mut self.ranks[place]) else { return };
        if own.after_moment == MOST_KEPT {
            own.whole_until.get_or_insert(booked.since);
            return;
        }
        own.kept.push_back(Exchange {
            site: booked.site,
            waiter: booked.waiter,
            during: booked.since..booked.end,
            waiting_ns: booked.waiting_ns,
            waited_for: booked.waited_for.map(rank),
            replayed: None,
        });
        if booked.end > self.moment {
            own.after_moment += 1;
        } else if own.kept.len() > MOST_KEPT {
            own.whole_from = own.kept.pop_front().map(|dropped| dropped.during.end);
        }
    }

    pub fn add_replay(&mut self, calls: &ReplayedCalls) {
        for (place, around) in self.ranks.iter_mut().enumerate() {
            around
                .kept
                .iter_mut()
                .for_each(|it| it.replayed = calls.find(place, it.waiter, it.during.end));
        }
    }

    /// As wide as it can be with every rank's exchanges whole, but without start-up and a long end.
    fn running_window(&self) -> Range<RunningTime> {
        let kept = || self.ranks.iter().flat_map(|it| &it.kept).map(|it| &it.during);
        let ends = self.model.ranks.iter().map(|rank| rank.job_time(rank.last_seen()));
        let job_end = self.model.suspensions.running_time(ends.max().unwrap_or_default());
        let first = kept().map(|it| it.start).min().unwrap_or_default();
        let from = self.ranks.iter().filter_map(|it| it.whole_from).fold(first, Ord::max);
        let last = kept().map(|it| it.end).max().unwrap_or(job_end);
        // This leaves room for the calls that never returned.
        let to = job_end.min(last + last.since(from).max(1_000_000) / 3);
        from..self.ranks.iter().filter_map(|it| it.whole_until).fold(to, Ord::min).max(from + 1)
    }

    pub fn window(&self) -> Range<JobTime> {
        let Range { start, end } = self.running_window();
        self.model.suspensions.job_time(start)..self.model.suspensions.job_time(end)
    }

    fn shown(&self, rank: &'a Around) -> impl Iterator<Item = &'a Exchange> + Clone + use<'a> {
        let window = self.running_window();
        rank.kept
            .iter()
            .filter(move |it| window.start < it.during.end && it.during.end <= window.end)
    }

    pub fn focus(&self) -> JobTime {
        let subject = self.request.ranks.first().copied();
        let weight = |it: &&Exchange| {
            let for_subject = if it.waited_for == subject { it.waiting_ns } else { 0 };
            (for_subject, it.during.end.since(it.during.start))
        };
        let longest = self.ranks.iter().flat_map(|rank| self.shown(rank)).max_by_key(weight);
        self.model.suspensions.job_time(longest.map_or(self.moment, |it| it.during.end))
    }

    pub fn replay(&self) -> Option<[Vec<Lane>; 2]> {
        let all = self.ranks.iter().flat_map(|rank| self.shown(rank));
        let both = all.filter_map(|it| Some((it.during.end, it.replayed?.end)));
        // The two runs are lined up where the first of these exchanges ends.
        let (real, replayed) = both.min_by_key(|&(real, _)| real)?;
        let (from, origin) = (self.running_window().start, self.window().start);
        let start = replayed - real.since(from) as f64;
        let as_run = |it: &Exchange| {
            [it.during.start, it.during.start + it.waiting_ns, it.during.end]
                .map(|time| time.since(from))
        };
        let as_replayed = |it: &Exchange| {
            let call = it.replayed?;
            Some([call.since, call.released, call.end].map(|time| (time - start) as u64))
        };
        Some([
            self.lanes(origin, |it| it.replayed.map(|_| as_run(it))),
            self.lanes(origin, as_replayed),
        ])
    }

    /// `times` gives an exchange's beginning, release and end, from `origin` on.
    fn lanes(&self, origin: JobTime, times: impl Fn(&Exchange) -> Option<[u64; 3]>) -> Vec<Lane> {
        let lane = |(&rank, around): (&WorldRank, &Around)| {
            let is_on_gpu = self.shown(around).any(|it| it.is_on_gpu());
            let slices =
                self.shown(around).filter(|it| it.is_on_gpu() == is_on_gpu).filter_map(|it| {
                    let ([begin, released, end], site) =
                        (times(it)?, &self.model.global_defs().sites[it.site as usize]);
                    Some(Slice {
                        site: site.place.clone(),
                        waiting_ns: released.saturating_sub(begin),
                        ..Slice::new(SliceKind::Exchange, site.name, origin + begin..origin + end)
                    })
                });
            let mut slices = Vec::from_iter(slices);
            slices.sort_by_key(|slice| slice.during.start);
            let end = slices.last().map_or(origin, |last| last.during.end);
            let kind = if is_on_gpu { LaneKind::Operations } else { LaneKind::Calls(0) };
            Lane { rank, kind, slices: with_work(slices, origin..end), is_thinned: false }
        };
        self.request.ranks.iter().zip(&self.ranks).map(lane).collect()
    }
}
