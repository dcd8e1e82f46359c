//! The recorder's sink: it encodes events, and keeps the ledger that the checkpoints are made of.
//!
//! Ranks are often pinned to one core, so time spent here is the job's.

use crate::{Ledger, Limits};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Definition;
use rankscope_format::event::{Enter, Exit, LaneId, NameId, Sink, Status, Tally};
use rankscope_format::log::Encoder;
use rankscope_format::process::Heartbeat;
use rankscope_format::ring::Loop;
use rankscope_format::time::LocalTime;

#[derive(Default)]
pub struct Packer {
    encoder: Encoder,
    ledger: Ledger,
}

impl Packer {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Appends the events so far as one block.
    pub fn finish(&mut self, beat: &Heartbeat, out: &mut Vec<u8>) {
        self.ledger.compact(Limits::RECORDER);
        self.encoder.finish(beat, out);
    }
}

macro_rules! to_both {
    ($($event:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $event(&mut self, lane: LaneId, $($argument: $type),*) {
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
        whole_call(enter: &Enter, exit: &Exit);
    }

    #[inline(always)]
    fn whole_region(&mut self, lane: LaneId, name: NameId, times: [LocalTime; 2]) {
        self.encoder.whole_region(lane, name, times);
        self.ledger.add_whole_region(lane, name, times);
    }

    fn whole_loop(&mut self, lane: LaneId, calls: &Loop) {
        self.encoder.whole_loop(lane, calls);
        self.ledger.add_loop(lane, calls);
    }
}
