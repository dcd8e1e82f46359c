//! The recorder's sink: it encodes events, and keeps the ledger that the checkpoints are made of.
//!
//! Ranks are often pinned to one core, so time spent here is the job's. The calls that come
//! fastest are blocking ones in a loop, and they repeat themselves exactly. Such a repeat costs one
//! comparison and its two times, and reaches the ledger in bulk when the loop ends.

use crate::{Ledger, Limits, Repeats};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Definition;
use rankscope_format::event::{Enter, Exit, LaneId, Sink, Status, Tally, Token};
use rankscope_format::functions::Function;
use rankscope_format::log::{Encoder, Repeat};
use rankscope_format::process::Heartbeat;
use rankscope_format::time::LocalTime;

const SLOTS: usize = 64;

pub struct Packer {
    encoder: Encoder,
    ledger: Ledger,
    /// By site. They are filled only since the last event of any other sort.
    slots: [Option<Slot>; SLOTS],
    filled: Vec<usize>,
    lane: LaneId,
}

#[derive(Clone, Copy)]
struct Slot {
    words: [u64; 5],
    enter: Enter,
    is_collective: bool,
    repeat: Repeat,
    repeats: Repeats,
}

impl Slot {
    #[inline(always)]
    fn holds(&self, enter: &Enter, exit: &Exit) -> bool {
        let differences = self.words.iter().zip(words(enter)).fold(0, |any, (a, b)| any | a ^ b);
        differences == 0 && is_plain(enter, exit)
    }
}

impl Default for Packer {
    fn default() -> Self {
        Self {
            encoder: Encoder::default(),
            ledger: Ledger::default(),
            slots: [None; SLOTS],
            filled: Vec::new(),
            lane: LaneId(0),
        }
    }
}

impl Packer {
    /// Up to date between batches.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Appends the events so far as one block.
    pub fn finish(&mut self, beat: &Heartbeat, out: &mut Vec<u8>) {
        self.flush_repeats();
        self.ledger.compact(Limits::RECORDER);
        self.encoder.finish(beat, out);
    }

    #[inline(always)]
    fn flush_repeats(&mut self) {
        if !self.filled.is_empty() {
            self.flush_filled();
        }
    }

    #[inline(never)]
    fn flush_filled(&mut self) {
        for slot in self.filled.drain(..).filter_map(|place| self.slots[place].take()) {
            self.ledger.add_repeats(&slot.enter, &slot.repeats);
        }
    }

    #[inline(never)]
    fn new_call(&mut self, lane: LaneId, enter: &Enter, exit: &Exit) {
        self.encoder.whole_call(lane, enter, exit);
        let function = is_plain(enter, exit).then(|| self.ledger.repeatable(lane, enter)).flatten();
        let Some(is_collective) = function.map(Function::is_collective) else {
            self.flush_repeats();
            return self.ledger.sink(&mut ()).whole_call(lane, enter, exit);
        };
        if is_collective {
            self.ledger.definitions.begin_collective(enter);
        }
        let (place, mut repeats) = (enter.site.0 as usize % SLOTS, Repeats::default());
        repeats.add(enter.time, exit.time);
        let repeat = self.encoder.last_call();
        let slot = Slot { words: words(enter), enter: *enter, is_collective, repeat, repeats };
        self.lane = lane;
        match self.slots[place].replace(slot) {
            Some(old) => self.ledger.add_repeats(&old.enter, &old.repeats),
            None => self.filled.push(place),
        }
    }
}

#[inline(always)]
fn is_plain(enter: &Enter, exit: &Exit) -> bool {
    (enter.depth, exit.depth, exit.result, exit.made) == (0, 0, 0, Token::NONE)
}

#[inline(always)]
fn words(enter: &Enter) -> [u64; 5] {
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let (place, envelope) =
        (pair(enter.site.0, enter.function.0), pair(enter.peer.0 as u32, enter.tag as u32));
    [place, envelope, enter.comm.0.into(), enter.sent, enter.received]
}

macro_rules! to_both {
    ($($event:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $event(&mut self, lane: LaneId, $($argument: $type),*) {
            self.flush_repeats();
            self.encoder.$event(lane, $($argument),*);
            self.ledger.sink(&mut ()).$event(lane, $($argument),*);
        }
    )*};
}

impl Sink for Packer {
    to_both! {
        enter(enter: &Enter, arguments: &[u64]);
        arguments(arguments: &[u64]);
        status(status: &Status);
        exit(exit: &Exit);
        tally(tally: &Tally);
        define(definition: &Definition);
        activity(time: LocalTime, activity: &Activity);
    }

    #[inline(always)]
    fn whole_call(&mut self, lane: LaneId, enter: &Enter, exit: &Exit) {
        match &mut self.slots[enter.site.0 as usize % SLOTS] {
            Some(slot) if slot.holds(enter, exit) && lane == self.lane => {
                slot.repeats.add(enter.time, exit.time);
                self.encoder.repeat(slot.repeat, enter.time, exit.time);
                if slot.is_collective {
                    self.ledger.definitions.begin_collective(&slot.enter);
                }
            }
            _ => self.new_call(lane, &{ *enter }, &{ *exit }),
        }
    }

    #[inline(always)]
    fn same_calls(
        &mut self,
        lane: LaneId,
        enter: &Enter,
        exit: &Exit,
        times: impl Iterator<Item = [LocalTime; 2]>,
    ) {
        match &mut self.slots[enter.site.0 as usize % SLOTS] {
            Some(slot) if slot.holds(enter, exit) && lane == self.lane && !slot.is_collective => {
                let mut repeats = slot.repeats;
                let times = times.inspect(|&[start, end]| repeats.add(start, end));
                self.encoder.repeat_many(slot.repeat, times);
                slot.repeats = repeats;
            }
            _ => times.for_each(|[start, end]| {
                let enter = Enter { time: start, ..*enter };
                self.whole_call(lane, &enter, &Exit { time: end, ..*exit })
            }),
        }
    }
}
