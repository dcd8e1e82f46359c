//! Matches collectives across ranks, by their number on their communicator.

use super::account::Arrival;
use super::lateness::Progress;
use super::step::Needs;
use rustc_hash::FxHashMap;

/// Meetings that some member never leaves, as when its events were lost, must not use up memory.
const MOST_OPEN: usize = 1 << 20;

pub struct Meetings<'a> {
    attendance: &'a FxHashMap<u64, u32>,
    open: FxHashMap<(u64, u64), Meeting>,
}

struct Meeting {
    yet_to_leave: u32,
    latest: Attendee,
    root: Option<Attendee>,
    attending: Option<Arrival>,
}

#[derive(Clone)]
pub struct Attendee {
    pub arrival: Arrival,
    /// Its progress when the communicator's members last left a collective together.
    pub in_step: Progress,
}

impl<'a> Meetings<'a> {
    pub fn new(attendance: &'a FxHashMap<u64, u32>) -> Self {
        Self { attendance, open: FxHashMap::default() }
    }

    pub fn join(&mut self, comm: u64, number: u64, needs: Needs, attendee: Attendee) {
        if self.open.len() > MOST_OPEN {
            self.open.clear();
        }
        let meeting = self.open.entry((comm, number)).or_insert_with(|| {
            let yet_to_leave = self.attendance.get(&comm).copied().unwrap_or(1);
            Meeting { yet_to_leave, latest: attendee.clone(), root: None, attending: None }
        });
        if needs == Needs::NobodyAsRoot {
            meeting.root = Some(attendee.clone());
        }
        if attendee.arrival.time >= meeting.latest.arrival.time {
            meeting.latest = attendee;
        }
    }

    /// A member that has posted its part is now back to carry it out.
    pub fn attend(&mut self, comm: u64, number: u64, arrival: &Arrival) {
        if let Some(meeting) = self.open.get_mut(&(comm, number)) {
            meeting.attending = Some(arrival.clone());
        }
    }

    /// The member that kept this one, if any came between `since` and `until`.
    pub fn leave(
        &mut self,
        comm: u64,
        number: u64,
        needs: Needs,
        since: u64,
        until: u64,
    ) -> Option<Attendee> {
        let meeting = self.open.get_mut(&(comm, number))?;
        let late_root =
            meeting.root.as_ref().filter(|root| needs == Needs::Root && root.arrival.time > since);
        // One that it needs has come by now, whatever the clocks say.
        let is_needed = matches!(needs, Needs::Everyone | Needs::AllOthers);
        let latest =
            Some(&meeting.latest).filter(|latest| is_needed || latest.arrival.time <= until);
        let keeper = late_root.or(latest).filter(|keeper| keeper.arrival.time > since).cloned();
        let posted = keeper.as_ref().map_or(since, |keeper| keeper.arrival.time);
        let attending =
            meeting.attending.as_ref().filter(|back| back.has_ended_wait(posted, until));
        let attending =
            attending.map(|back| Attendee { arrival: back.clone(), in_step: Progress::default() });
        let keeper = attending.or(keeper);
        meeting.yet_to_leave -= 1;
        if meeting.yet_to_leave == 0 {
            self.open.remove(&(comm, number));
        }
        keeper
    }
}
