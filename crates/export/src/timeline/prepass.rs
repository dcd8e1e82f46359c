//! A reading of one rank before it is painted, which tells the painter what is still to come.

use super::describe::link_of;
use super::extent::{Extent, Placer};
use super::launches::Launches;
use super::notes::Notebook;
use super::track_group::{ThreadNames, TrackGroup};
use super::watermark::Watermark;
use crate::Cut;
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, Tally};
use rankscope_format::functions::{Api, Function, Role};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{
    Call, CallEnd, Direction, MERGED_TAGS, Message, Observer, Operation, Region,
};
use rankscope_trace::Gap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Prepass {
    pub watermarks: FxHashMap<TrackGroup, Watermark>,
    pub threads: ThreadNames,
    pub launches: Launches,
    /// How each call's messages turned out.
    pub messages: Notebook,
    pub shortfalls: BTreeSet<Shortfall>,
}

/// Why some of a rank's messages are not shown in full.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    Filtered,
    AfterGap,
    MergedTags,
    UnknownComm,
}

struct Reader<'a> {
    found: Prepass,
    placer: Placer<'a>,
    cut: &'a Cut,
    /// The APIs whose messages `--only` or `--skip` has made unsure.
    filtered: Vec<Api>,
    /// The checkpoint after a gap brings back the requests that were given up at the gap.
    given_up: FxHashSet<(u64, Direction)>,
    first_gap: LocalTime,
    /// The call that was entered last frees a request, so that nobody sees how that ends.
    is_freeing: bool,
}

impl Prepass {
    pub fn of(placer: Placer, cut: &Cut) -> Self {
        let rank = placer.names.rank;
        let is_filtered = |&api: &Api| rank.is_filtered(api, Function::is_needed_for_matching);
        let is_damaged = rank.gaps.contains(&Gap::RingDamaged);
        let mut reader = Reader {
            found: Self::default(),
            placer,
            cut,
            filtered: Api::ALL.into_iter().filter(is_filtered).collect(),
            given_up: FxHashSet::default(),
            first_gap: if is_damaged { LocalTime::ZERO } else { LocalTime::MAX },
            is_freeing: false,
        };
        let mut log = rank.log.reader();
        log.read_checkpoint(&mut ());
        if log.ledger().channels().any(|(it, _)| it.tag == MERGED_TAGS && it.comm != CommId::NONE) {
            reader.found.shortfalls.insert(Shortfall::MergedTags);
        }
        log.finish(&mut reader);
        reader.found.watermarks.values_mut().for_each(Watermark::rewind);
        reader.found
    }
}

impl Shortfall {
    /// It follows "messages of these ranks".
    pub fn text(self) -> &'static str {
        match self {
            Self::Filtered => {
                "have no arrows, because --only or --skip left out calls that send or receive"
            }
            Self::AfterGap => {
                "have no arrows after the first gap, because their partners are unsure from there on"
            }
            Self::MergedTags => {
                "may have no arrows, because the part that was trimmed had too many tags to count"
            }
            Self::UnknownComm => {
                "have no peers on some communicators, because the job freed too many to keep track of"
            }
        }
    }
}

impl Reader<'_> {
    fn note(&mut self, extent: Extent) {
        if extent.is_in(self.cut) {
            self.found.watermarks.entry(extent.group).or_default().note(extent.begin.0);
            extent.link.into_iter().for_each(|link| self.found.launches.expect(link));
        }
    }

    fn name(&mut self, thread: &Thread) {
        self.found.threads.entry(thread.id).or_insert_with(|| thread.name.clone());
    }
}

impl Observer for Reader<'_> {
    fn entered(&mut self, _: &Thread, call: &Call) {
        self.is_freeing = call.function.role == Role::FreeRequest;
    }

    fn message(&mut self, message: &Message) {
        let (rank, identity) = (self.placer.names.rank, (message.order, message.direction));
        if self.given_up.contains(&identity) {
            return;
        }
        self.given_up.extend(message.completed.is_none().then_some(identity));
        let completed = message.completed.filter(|_| !self.is_freeing);
        let end = rank.job_time(completed.map_or(LocalTime::MAX, |done| done.time));
        if message.is_paused || !self.cut.shows(rank.job_time(message.posted.time), end) {
            return;
        }
        self.found.messages.posted(rank.id, &Message { completed, ..*message });
        self.found.shortfalls.extend(match rank.definitions().comm(message.comm) {
            None => Some(Shortfall::UnknownComm),
            Some(comm) if self.filtered.contains(&comm.kind.api()) => Some(Shortfall::Filtered),
            Some(_) => None,
        });
        if message.posted.time >= self.first_gap {
            self.found.shortfalls.insert(Shortfall::AfterGap);
        }
    }

    fn gap(&mut self, since: LocalTime) {
        self.first_gap = self.first_gap.min(since);
    }

    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {
        self.name(thread);
        if !call.is_paused {
            let span =
                self.placer.span(TrackGroup::of_calls(thread.id), call.enter.time, ending.time());
            self.note(Extent { link: link_of(call), ..span });
        }
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        self.name(thread);
        self.note(self.placer.span(TrackGroup::of_calls(thread.id), tally.first, tally.last));
        if tally.lost != 0 {
            self.gap(tally.first);
        }
    }

    fn activity(&mut self, thread: &Thread, time: LocalTime, activity: &Activity) {
        self.name(thread);
        if let Activity::StackSample(sample) = activity
            && self.placer.shows(sample)
        {
            let root = || self.placer.names.stack(sample.innermost).thread.into();
            self.found.threads.entry(sample.thread).or_insert_with(root);
            self.note(self.placer.sample(sample));
        }
        if let Some(extent) = self.placer.activity(thread, time, activity) {
            self.note(extent);
        }
    }

    fn operation(&mut self, operation: &Operation) {
        if !operation.is_paused {
            self.note(self.placer.operation(operation));
        }
    }

    fn step(&mut self, _: u64, start: LocalTime, end: LocalTime) {
        self.note(self.placer.span(TrackGroup::Steps, start, end));
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        self.note(self.placer.region(region, end));
    }
}
