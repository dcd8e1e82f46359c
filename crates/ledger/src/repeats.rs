//! Many equal calls, booked at once.

use crate::transfer::Transfer;
use crate::{CallPoint, Ledger};
use rankscope_format::event::{Enter, LaneId};
use rankscope_format::functions::{Function, Mode, Role, WindowSync};
use rankscope_format::time::LocalTime;

/// Calls that succeeded, and differ in nothing but their times.
#[derive(Clone, Copy)]
pub struct Repeats {
    calls: u64,
    time: u64,
    shortest: u64,
    longest: u64,
    end: LocalTime,
}

impl Default for Repeats {
    fn default() -> Self {
        Self { calls: 0, time: 0, shortest: u64::MAX, longest: 0, end: LocalTime::ZERO }
    }
}

impl Repeats {
    #[inline(always)]
    pub fn add(&mut self, start: LocalTime, end: LocalTime) {
        let time = end.since(start);
        self.calls += 1;
        self.time = self.time.wrapping_add(time);
        (self.shortest, self.longest, self.end) =
            (self.shortest.min(time), self.longest.max(time), end);
    }
}

impl Ledger {
    /// The function, if such calls leave nothing behind but totals and a collective's number.
    #[inline]
    pub(crate) fn repeatable(&mut self, lane: LaneId, enter: &Enter) -> Option<&'static Function> {
        use Role::*;
        use WindowSync::{Flush, FlushLocal, Local};
        let function = self.totals.of_site(enter.site, enter.function).1.function;
        let role = function.role;
        let is_repeatable = self.lane.is_idle(lane)
            && function.mode == Mode::Blocking
            && matches!(
                role,
                Send | Recv
                    | Collective(_)
                    | Put
                    | Get
                    | GetAccumulate
                    | Window(Flush | FlushLocal | Local)
                    | Other
            );
        is_repeatable.then_some(function)
    }

    /// Collectives are numbered one by one, as they come, since their order does matter.
    pub(crate) fn add_repeats(&mut self, enter: &Enter, repeats: &Repeats) {
        let (row, totals) = self.totals.of_site(enter.site, enter.function);
        totals.add_calls(repeats.calls, self.lane.regions.innermost());
        self.lane.regions.add_calling(if totals.is_paused { 0 } else { repeats.time });
        totals.time = totals.time.wrapping_add(repeats.time);
        totals.shortest = totals.shortest.min(repeats.shortest);
        totals.longest = totals.longest.max(repeats.longest);
        let function = totals.function;
        let transfer = Transfer::new(function, enter, &[], row, 0, 0);
        self.lane.progress.minor.add(function, enter, row, repeats.calls, repeats.time);
        if let Role::Window(sync) = function.role
            && let Some(window) = self.definitions.comms.get_mut(&enter.comm)
        {
            window.locks.apply(sync, enter);
        }
        self.lane.progress.advance_if_later(repeats.end, row, enter.comm);
        self.book(&transfer, Some(CallPoint::default()), repeats.calls, &mut ());
        self.calls = self.calls.wrapping_add(repeats.calls);
        self.postings = self.postings.wrapping_add(repeats.calls);
        self.advance_to(repeats.end);
    }
}
