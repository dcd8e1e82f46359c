//! The ends of messages that a log has, and whether it has them all.

use rankscope_format::definition::Thread;
use rankscope_format::event::Tally;
use rankscope_format::functions::{self, Api, Role, Selection};
use rankscope_format::ledger::{Call, Direction, Ending, Message, Observer};
use rankscope_format::process::Identity;
use rankscope_trace::{Gap, History};
use rustc_hash::FxHashSet;

/// Hands each of a rank's sends and receives to `heard` during a replay, once, with whether its
/// request was freed. A freed request goes on: nobody sees when it ends, or how much it takes.
pub struct Postings<F> {
    heard: F,
    /// Those whose call has not ended yet, and so may prove to be one that frees them.
    held: Vec<Message>,
    /// The checkpoint after a gap brings back the requests that were given up at the gap.
    given_up: FxHashSet<(u64, Direction)>,
    latest: u64,
    first_loss: Option<u64>,
}

impl<F: FnMut(&Message, bool)> Postings<F> {
    pub fn new(heard: F) -> Self {
        let (held, given_up, latest, first_loss) = Default::default();
        Self { heard, held, given_up, latest, first_loss }
    }

    /// Returns the time before which every send and receive that the rank posted was heard. None
    /// if all of them were.
    pub fn finish(mut self, history: &History) -> Option<u64> {
        self.release(None);
        let start_is_unsure = |gap: &Gap| matches!(gap, Gap::Trimmed { .. } | Gap::RingDamaged);
        if history.gaps.iter().any(start_is_unsure) { Some(0) } else { self.first_loss }
    }

    fn release(&mut self, freeing_call: Option<u64>) {
        for message in self.held.drain(..) {
            let is_freed = message.completed.is_some_and(|by| Some(by.call) == freeing_call);
            (self.heard)(&message, is_freed);
        }
    }

    fn note_loss(&mut self, time: u64) {
        self.first_loss = Some(self.first_loss.map_or(time, |earlier| earlier.min(time)));
    }
}

impl<F: FnMut(&Message, bool)> Observer for Postings<F> {
    fn message(&mut self, message: &Message) {
        let identity = (message.order, message.direction);
        if self.given_up.contains(&identity) {
            return;
        }
        if message.completed.is_none() {
            self.given_up.insert(identity);
        }
        self.held.push(*message);
    }

    fn call(&mut self, _: &Thread, call: &Call, ending: Ending) {
        self.latest = self.latest.max(ending.time());
        self.release((call.function.role == Role::FreeRequest).then_some(call.number));
    }

    fn tally(&mut self, _: &Thread, tally: &Tally) {
        if tally.lost != 0 {
            self.note_loss(tally.first);
        }
    }

    fn gap(&mut self) {
        self.note_loss(self.latest);
    }
}

/// Whether `--only` or `--skip` hid calls of `api` that may have sent or received.
pub fn filter_hides_messages(identity: &Identity, api: Api) -> bool {
    let selection = Selection::new(&identity.only, &identity.skip);
    let of_api = functions::all().iter().filter(|function| function.api == api);
    of_api
        .filter(|function| function.is_needed_for_matching())
        .any(|function| !selection.includes(function))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rankscope_format::event::{ANY_PEER, CommId};
    use rankscope_format::ledger::{Ledger, Moment};

    fn receive() -> Message {
        let (tag, bytes, order, posted, completed) = Default::default();
        Message {
            direction: Direction::Received,
            comm: CommId(1),
            peer: ANY_PEER,
            tag,
            bytes,
            order,
            posted,
            completed,
            is_paused: false,
            ends_paused: false,
        }
    }

    fn history(gaps: Vec<Gap>) -> History {
        History::new(Ledger::default(), 0, gaps)
    }

    #[test]
    fn postings_are_whole_until_the_first_loss() {
        let whole_until = |losses: &[u64], gap| {
            let mut postings = Postings::new(|_: &Message, _| {});
            postings.tally(&Thread::default(), &Tally { first: 10, calls: 9, ..Tally::default() });
            for &first in losses {
                postings.tally(&Thread::default(), &Tally { first, lost: 1, ..Tally::default() });
            }
            postings.finish(&history(vec![gap]))
        };
        assert_eq!(whole_until(&[], Gap::RingMissing), None);
        assert_eq!(whole_until(&[], Gap::Trimmed { calls: 1 }), Some(0));
        assert_eq!(whole_until(&[20, 30], Gap::Dropped { events: 2 }), Some(20));
    }

    #[test]
    fn a_request_that_a_checkpoint_brings_back_is_heard_once() {
        let mut heard = 0;
        let mut postings = Postings::new(|_: &Message, _| heard += 1);
        postings.gap();
        postings.message(&receive());
        postings.message(&Message { completed: Some(Moment::default()), ..receive() });
        postings.finish(&history(Vec::new()));
        assert_eq!(heard, 1);
    }
}
