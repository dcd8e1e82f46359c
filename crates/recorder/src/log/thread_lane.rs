//! One thread's lane of the ring. A call is recorded, folded into a tally, or counted as lost.

use super::Log;
use crate::arguments::Arguments;
use crate::call::Call;
use crate::clock::Clock;
use crate::process::lock;
use rankscope_format::activity::Activity;
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{Enter, Exit, Status, Token, known_size};
use rankscope_format::functions::{Api, Mode, Role};
use rankscope_format::ring::{
    ACTIVITY_WORDS, ENTER_WORDS, MAX_ARGUMENTS, Producer, STATUS_WORDS, TallySlot, definition_words,
};
use rankscope_format::time::Ticks;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// In a stretch of polling, each distinct poll is recorded once, which shows what the thread is
/// waiting for. Repeats are folded, and so is everything beyond this many distinct ones.
const DISTINCT_POLLS: usize = 16;

pub struct ThreadLane {
    log: &'static Log,
    clock: Clock,
    producer: Producer<'static>,
    /// Hashes of the polls that have found nothing since the thread last did anything else.
    empty_polls: Vec<u64>,
    /// It has waited for room in vain, and will not wait again until there is some.
    is_dropping: bool,
    /// The time of the latest entry or activity, or 0 within a call that was skipped.
    latest: Ticks,
}

/// What became of a call's entry.
#[derive(Clone, Copy, Default)]
pub enum EntryState {
    #[default]
    Skipped,
    Recorded,
    Folded(TallySlot),
    Lost,
}

impl ThreadLane {
    /// The first thread that `may_be_busy` gets the large lane.
    pub fn open(log: &'static Log, may_be_busy: bool) -> Option<Self> {
        let producer = log.take_lane(may_be_busy)?;
        let mut lane = Self {
            log,
            clock: log.clock,
            producer,
            empty_polls: Vec::new(),
            is_dropping: false,
            latest: Ticks::ZERO,
        };
        let name = rustix::thread::name().unwrap_or_default().to_string_lossy().into();
        let bytes = Definition::Thread(Thread { id: crate::thread::id(), name }).to_bytes();
        if lane.room(definition_words(&bytes)) {
            lane.producer.define(lane.clock.ticks(), &bytes);
            lane.producer.commit();
        }
        Some(lane)
    }

    #[inline(always)]
    pub fn enter(&mut self, arguments: Arguments, enter: Enter<Ticks>, call: &mut Call) {
        // A send has no arguments to record, and nothing is read from its entry when it ends.
        let is_send = (arguments.form.api, arguments.form.role) == (Api::Mpi, Role::Send);
        if !is_send {
            call.enter = enter;
        }
        call.entry = if !arguments.hook().selected {
            self.latest = Ticks::ZERO;
            EntryState::Skipped
        } else if arguments.form.mode != Mode::Poll {
            self.empty_polls.clear();
            self.record(enter, !is_send, call)
        } else {
            self.enter_poll(enter, call)
        };
    }

    #[inline(always)]
    fn record(&mut self, enter: Enter<Ticks>, has_arguments: bool, call: &mut Call) -> EntryState {
        let (first, more) = split(if has_arguments { &call.arguments } else { &[] });
        let has_room = self.room(ENTER_WORDS + first.len());
        let enter = Enter { time: self.clock.ticks(), ..enter };
        self.latest = enter.time;
        if !has_room {
            call.enter = enter;
            self.lose_call(&call.enter);
            return EntryState::Lost;
        }
        self.producer.enter(&enter, first);
        self.producer.commit();
        if !more.is_empty() {
            call.enter.time = enter.time;
            self.record_more(&call.enter, more);
        }
        EntryState::Recorded
    }

    #[cold]
    fn record_more(&mut self, enter: &Enter<Ticks>, arguments: &[u64]) {
        for piece in arguments.chunks(MAX_ARGUMENTS) {
            if !self.room(ENTER_WORDS + piece.len()) {
                return self.lose_event(enter);
            }
            self.producer.arguments(enter.time, piece);
            self.producer.commit();
        }
    }

    #[inline(always)]
    fn enter_poll(&mut self, enter: Enter<Ticks>, call: &mut Call) -> EntryState {
        let Enter { site, function, comm, peer, tag, .. } = enter;
        let poll = FxBuildHasher.hash_one((site, comm, peer, tag, &call.arguments));
        if self.empty_polls.len() < DISTINCT_POLLS && !self.empty_polls.contains(&poll) {
            self.empty_polls.push(poll);
            return self.record(enter, true, call);
        }
        call.enter.time = self.clock.ticks();
        let tally = self.producer.tally(site, function, call.enter.time);
        self.producer.count_call(tally);
        EntryState::Folded(tally)
    }

    /// A poll has found something, so it becomes a call like any other. If a callback's calls have
    /// closed its tally meanwhile, it is counted there, and only its statuses are recorded.
    #[inline(never)]
    fn unfold(&mut self, call: &mut Call, tally: TallySlot) {
        let (first, more) = split(&call.arguments);
        if self.producer.is_open(tally) && self.room(ENTER_WORDS + first.len()) {
            self.producer.enter_from_tally(tally, &call.enter, first);
            self.producer.commit();
            self.record_more(&call.enter, more);
            call.entry = EntryState::Recorded;
        }
    }

    #[inline(always)]
    pub fn activity(&mut self, activity: impl Into<Activity>) {
        self.latest = Ticks::ZERO;
        self.activity_of_call(activity);
    }

    /// The same within a call, whose time it takes so as not to read the clock again.
    #[inline(always)]
    pub fn activity_of_call(&mut self, activity: impl Into<Activity>) {
        if self.room(ACTIVITY_WORDS) {
            if self.latest == Ticks::ZERO {
                self.latest = self.clock.ticks();
            }
            self.producer.activity(self.latest, activity.into());
            self.producer.commit();
        } else {
            self.declare_loss();
        }
    }

    /// The same at a time that is no earlier than the lane's last record.
    pub fn activity_at(&mut self, time: Ticks, activity: impl Into<Activity>) {
        self.latest = time;
        self.activity_of_call(activity);
    }

    /// For an activity that is not recorded.
    pub fn declare_loss(&mut self) {
        self.lose_event(&Enter::default());
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// That of the entry or the activity that has just been recorded.
    #[inline(always)]
    pub fn latest(&self) -> Ticks {
        self.latest
    }

    /// Whether the last call was a poll that found nothing.
    #[inline(always)]
    pub fn is_polling(&self) -> bool {
        !self.empty_polls.is_empty()
    }

    /// Keeps the polls so far apart from any that follow.
    pub fn end_polling(&mut self) {
        self.empty_polls.clear();
        if self.room(0) {
            self.producer.close_tallies();
            self.producer.commit();
        }
    }

    /// Records a call that no hook saw, around the activity that is all we know of it.
    pub fn unseen_call(&mut self, enter: Enter<Ticks>, activity: impl Into<Activity>) {
        let has_room = self.room(ENTER_WORDS + ACTIVITY_WORDS);
        let enter = Enter { time: self.clock.ticks(), ..enter };
        if !has_room {
            return self.lose_call(&enter);
        }
        self.producer.enter(&enter, &[]);
        self.producer.activity(enter.time, activity.into());
        self.producer.exit(&Exit { time: enter.time, depth: enter.depth, ..Exit::default() });
        self.producer.commit();
    }

    /// Reads the clock: call it as soon as the real function has returned.
    #[inline(always)]
    pub fn begin_exit(&mut self, depth: u8, result: i32) -> PendingExit<'_> {
        let event = Exit { time: self.clock.ticks(), depth, result, made: Token::NONE };
        PendingExit { lane: self, event }
    }

    #[inline(always)]
    fn room(&mut self, words: usize) -> bool {
        self.producer.has_room(words) || self.wait_for_room(words)
    }

    #[cold]
    fn wait_for_room(&mut self, words: usize) -> bool {
        self.log.wake_writer_if_due(&self.producer);
        let has_room = self.producer.find_room(words)
            || (!self.is_dropping && self.log.wait_for_room(&mut self.producer, words));
        self.is_dropping = !has_room;
        has_room
    }

    #[cold]
    fn lose_call(&mut self, enter: &Enter<Ticks>) {
        let known = |size| known_size(size).unwrap_or(0);
        let tally = self.producer.tally(enter.site, enter.function, enter.time);
        self.producer.count_call(tally);
        self.producer.count_loss(tally, known(enter.sent), known(enter.received));
    }

    #[cold]
    fn lose_event(&mut self, enter: &Enter<Ticks>) {
        let tally = self.producer.tally(enter.site, enter.function, self.clock.ticks());
        self.producer.count_loss(tally, 0, 0);
    }
}

impl Drop for ThreadLane {
    fn drop(&mut self) {
        lock(&self.log.idle_lanes).push(self.producer.clone());
    }
}

#[inline(always)]
fn split(arguments: &[u64]) -> (&[u64], &[u64]) {
    arguments.split_at(arguments.len().min(MAX_ARGUMENTS))
}

/// The end of a call: either [`PendingExit::found_nothing`], or [`PendingExit::begin`], any
/// statuses, and [`PendingExit::finish`].
pub struct PendingExit<'a> {
    pub lane: &'a mut ThreadLane,
    pub event: Exit<Ticks>,
}

impl PendingExit<'_> {
    #[inline(always)]
    pub fn found_nothing(&mut self, call: &Call) {
        match call.entry {
            EntryState::Folded(tally) if self.lane.producer.is_open(tally) => {
                self.lane.producer.count_time(tally, call.enter.time, self.event.time);
            }
            _ => self.finish(call),
        }
    }

    #[inline(always)]
    pub fn begin(&mut self, call: &mut Call) {
        self.lane.empty_polls.clear();
        if let EntryState::Folded(tally) = call.entry {
            self.lane.unfold(call, tally);
        }
    }

    /// A request's end is recorded even if its call is not, since its handle will be reused.
    #[inline(always)]
    pub fn status(&mut self, call: &Call, status: Status<Ticks>) {
        if status.request == Token::NONE && !matches!(call.entry, EntryState::Recorded) {
            return;
        }
        if self.lane.room(STATUS_WORDS) {
            self.lane.producer.status(&Status { time: self.event.time, ..status });
            self.lane.producer.commit();
        } else if !matches!(call.entry, EntryState::Lost) {
            self.lane.lose_event(&call.enter);
        }
    }

    #[inline(always)]
    pub fn finish(&mut self, call: &Call) {
        let producer = &mut self.lane.producer;
        match call.entry {
            EntryState::Recorded => {
                producer.exit(&self.event);
                producer.commit();
            }
            EntryState::Skipped => {}
            EntryState::Folded(_) | EntryState::Lost => {
                let tally = producer.tally(call.enter.site, call.enter.function, call.enter.time);
                producer.count_time(tally, call.enter.time, self.event.time);
            }
        }
    }
}
