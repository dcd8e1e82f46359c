//! Matches collectives across ranks, by their number on their communicator.

use super::account::Arrival;
use super::caps;
use super::lateness::Progress;
use super::step::Needs;
use rustc_hash::FxHashMap;

/// Meetings that some member never leaves, as when its events were lost, must not use up memory.
const MOST_OPEN: usize = if cfg!(test) { 16 } else { 1 << 20 };

pub struct Meetings<'a> {
    attendance: &'a FxHashMap<u64, u32>,
    open: FxHashMap<(u64, u64), Meeting>,
    pub dropped: u64,
}

struct Meeting {
    expected: u32,
    joined: u32,
    left: u32,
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
        Self { attendance, open: FxHashMap::default(), dropped: 0 }
    }

    /// At least `members` are expected.
    pub fn join(&mut self, comm: u64, number: u64, needs: Needs, members: u32, attendee: Attendee) {
        if self.open.len() > MOST_OPEN {
            self.make_room();
        }
        let meeting = self.open.entry((comm, number)).or_insert_with(|| Meeting {
            expected: self.attendance.get(&comm).copied().unwrap_or(1),
            joined: 0,
            left: 0,
            latest: attendee.clone(),
            root: None,
            attending: None,
        });
        (meeting.expected, meeting.joined) = (meeting.expected.max(members), meeting.joined + 1);
        if needs == Needs::NobodyAsRoot {
            meeting.root = Some(attendee.clone());
        }
        if attendee.arrival.time >= meeting.latest.arrival.time {
            meeting.latest = attendee;
        }
    }

    /// Old ones in which nobody waits go first. A member that comes yet cannot wait for the others.
    #[cold]
    fn make_room(&mut self) {
        let time = |meeting: &Meeting| meeting.latest.arrival.time;
        let (before, cutoff) = (self.open.len(), caps::median_time(self.open.values().map(time)));
        self.open.retain(|_, meeting| meeting.joined > meeting.left || time(meeting) > cutoff);
        if self.open.len() > MOST_OPEN / 4 * 3 {
            caps::drop_older_half(&mut self.open, time);
        }
        self.dropped += (before - self.open.len()) as u64;
    }

    /// A member that has posted its part is now back to carry it out.
    pub fn attend(&mut self, comm: u64, number: u64, arrival: &Arrival) {
        if let Some(meeting) = self.open.get_mut(&(comm, number)) {
            meeting.attending = Some(arrival.clone());
        }
    }

    /// Whether all that a member needs have come.
    pub fn is_ready(&self, comm: u64, number: u64, needs: Needs) -> bool {
        self.open.get(&(comm, number)).is_none_or(|meeting| match needs {
            Needs::Nobody | Needs::NobodyAsRoot => true,
            Needs::Root if meeting.root.is_some() => true,
            _ => meeting.joined >= meeting.expected,
        })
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
        meeting.left += 1;
        if meeting.left >= meeting.expected {
            self.open.remove(&(comm, number));
        }
        keeper
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_outlasts_the_collectives_that_a_member_never_entered() {
        let attendance = FxHashMap::from_iter([(1, 2), (2, 2)]);
        let mut meetings = Meetings::new(&attendance);
        let member = |party, time| Attendee {
            arrival: Arrival::bare(party, time),
            in_step: Progress::default(),
        };
        meetings.join(1, 0, Needs::Everyone, 0, member(0, 0));
        for number in 1..=100 {
            meetings.join(2, number, Needs::Everyone, 0, member(2, number));
            meetings.leave(2, number, Needs::Everyone, number, number);
        }
        assert!(!meetings.is_ready(1, 0, Needs::Everyone));
        meetings.join(1, 0, Needs::Everyone, 0, member(1, 200));
        assert!(meetings.is_ready(1, 0, Needs::Everyone));
        assert_eq!(meetings.dropped + meetings.open.len() as u64, 101);
        assert!(meetings.open.len() <= MOST_OPEN + 1);
    }
}
