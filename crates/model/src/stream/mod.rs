//! All ranks' events as one stream, in the order of time, with their messages and collectives matched.
//!
//! Each rank's log becomes [`Event`]s: `host` makes those of its threads, `gpu` those of its GPU
//! streams, and `work` those of what it did in between. `merge` puts all ranks' in order,
//! and a [`Matcher`] tells a [`Consumer`] whom each call
//! depended on. Whatever a call depended on was posted before that call ended, so nothing ever has to
//! look ahead. Missing ranks or events can hide a dependency, but cannot stall the stream.

mod comm_view;
mod comm_views;
mod definitions;
mod event;
mod files;
mod gpu;
mod host;
mod idle;
mod listeners;
mod merge;
mod message_steps;
mod queue;
mod rank_events;
mod unreported;
mod windows;
mod work;

pub use definitions::{CallSite, FINALIZE, GlobalDefs, LocalIdMap, LocationGroup};
pub use event::*;
pub use files::is_collective_file_access;
pub use gpu::OperationCounts;
pub(crate) use listeners::Listeners;
pub(crate) use message_steps::{MessageAction, MessageStep};

use crate::matching::{Dropped, Match, Matcher, MessagePairs, OnMessage};
use crate::work::Speedups;
use crate::{Model, Rank, RunningTime};
use merge::Merge;
use rankscope_ledger::Observer;

/// An analysis of the stream. It leaves a *mark* of its own with each posting, such as how far the
/// rank had got, and is shown that mark again by each call that depended on the posting.
pub trait Consumer: Sized {
    type Mark: Clone;
    /// What it keeps of all the members that have joined a collective.
    type Summary: Default;

    /// Every event, before it is matched. It is for the consumer to [`Matcher::end`] an exchange that
    /// is [`EventKind::Untimed`].
    fn event(&mut self, event: &Event, matcher: &mut Matcher<Self>);
    fn posted(&mut self, event: &Event, exchange: Exchange) -> Self::Mark;
    /// Follows `posted` for a collective.
    fn joined(
        &mut self,
        all: &mut Self::Summary,
        event: &Event,
        exchange: Exchange,
        mark: &Self::Mark,
    );
    /// What one of the exchanges that a call has ended depended on.
    fn matched(&mut self, call: &Completion, found: Match<Self>);
    /// Follows the call's matches.
    fn returned(&mut self, call: &Completion);
}

/// A call that has ended exchanges, or an operation that has ended on a GPU.
pub struct Completion<'a> {
    /// Its [`EventKind::Return`].
    pub event: &'a Event,
    pub blocked: Blocked,
    /// At least one.
    pub exchanges: &'a [Exchange],
}

#[derive(Default)]
pub struct StreamOptions<'a> {
    /// With it, the stream has events of [`EventKind::Work`]. It says what is faster on each rank.
    pub work: Option<&'a (dyn Fn(&Rank) -> Speedups + Sync)>,
    /// Is shown each message whose two calls are known for certain.
    pub on_message: Option<OnMessage<'a>>,
}

/// See [`Model::stream`].
pub struct Stream<'a, O> {
    model: &'a Model,
    merge: Merge<'a, O>,
    pairs: Option<MessagePairs<'a>>,
}

/// What is known once a stream has ended.
pub struct Outcome<'a, O> {
    /// In order.
    pub ranks: Vec<RankOutcome<'a, O>>,
    pub dropped: Dropped,
    /// Messages that arrived before they were sent, by the clocks as they were fitted.
    pub clock_violations: u64,
}

pub struct RankOutcome<'a, O> {
    pub rank: &'a Rank,
    pub counts: OperationCounts,
    pub observer: O,
}

impl Model {
    /// Opens all logs for a second reading. Whatever else needs that reading gives each rank an
    /// `observer`, which is shown the rank's own events on the way.
    pub fn stream<'a, O: Observer + Send>(
        &'a self,
        observer: impl Fn(&'a Rank) -> O + Sync,
        StreamOptions { work, on_message }: StreamOptions<'a>,
    ) -> Stream<'a, O> {
        let merge = Merge::open(self, observer, work, on_message.is_some());
        Stream { model: self, merge, pairs: on_message.map(MessagePairs::new) }
    }
}

impl<'a, O: Observer + Send> Stream<'a, O> {
    /// From when every rank's log has its events. It is 0 unless some have been trimmed.
    pub fn start(&self) -> RunningTime {
        self.merge.start
    }

    /// About how much work a group's rank had done when its log begins.
    pub fn work_before(&self, group: &LocationGroup) -> u64 {
        self.merge.work_before(group.rank_index)
    }

    /// Matches on this thread. Whatever needs no matches should `follow`, on a thread of its own.
    pub fn run<C: Consumer>(
        self,
        consumer: &mut C,
        mut follow: impl FnMut(&[Event]) + Send,
    ) -> Outcome<'a, O> {
        let Self { model, mut merge, mut pairs } = self;
        let mut matcher = Matcher::new(model, merge.start);
        let earlier = std::mem::take(&mut merge.earlier);
        matcher.count_earlier(&earlier.exchanges);
        pairs.iter_mut().for_each(|pairs| pairs.count_earlier(&earlier.calls));
        drop(earlier);

        let follow = |events: &[Event]| {
            if let Some(pairs) = &mut pairs {
                events.iter().for_each(|event| pairs.take(event));
            }
            follow(events);
        };
        let ranks = merge.for_each(|event| matcher.take(event, consumer), follow);
        pairs.into_iter().for_each(MessagePairs::finish);
        Outcome { ranks, dropped: matcher.dropped(), clock_violations: matcher.clock_violations() }
    }
}
