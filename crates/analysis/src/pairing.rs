//! Which receive took which send.
//!
//! Messages with one route and tag do not overtake each other, so the nth send meets the nth
//! receive. One end that is missing from the count would shift every later pair. Wherever that may
//! have happened, the later ends stay unpaired.

use rankscope_format::definition::Thread;
use rankscope_format::event::{ANY_TAG, Tally};
use rankscope_format::functions::{self, Api, Role, Selection};
use rankscope_format::ledger::{Call, Direction, Ending, Message, Observer};
use rankscope_format::process::Identity;
use rankscope_trace::{Gap, History, Route};
use rustc_hash::{FxHashMap, FxHashSet};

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

/// Finds the receives of some of the sends, in memory that follows those and not the rest. `T` is
/// the caller's name for a send or a receive.
///
/// First [`want`](Self::want) the sends. Then [`count`](Self::count) all sends and receives, and
/// then [`add`](Self::add) them, each time in any order. Include those that never completed, since
/// they hold their place. Those that a rank posted after some point may be left out of both.
pub struct Pairing<T> {
    channels: FxHashMap<(Route, i32), Channel<T>>,
    /// The order of the first receive with each pattern whose real source or tag was never seen.
    wildcards: FxHashMap<(Route, i32), u64>,
}

struct Channel<T> {
    /// The orders of the first and the last wanted send.
    first: u64,
    last: u64,
    /// Only bounds the memory. Places come from `added`, as a live log grows between readings.
    counted: Option<Counts>,
    added: Counts,
    sends: Vec<(u64, T)>,
    receives: Vec<(u64, T)>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    earlier_sends: usize,
    receives: usize,
}

impl Counts {
    fn add(&mut self, message: &Message, first_wanted: u64) {
        match message.direction {
            Direction::Sent => self.earlier_sends += usize::from(message.order < first_wanted),
            Direction::Received => self.receives += 1,
        }
    }
}

impl<T> Default for Pairing<T> {
    fn default() -> Self {
        Self { channels: FxHashMap::default(), wildcards: FxHashMap::default() }
    }
}

impl<T> Pairing<T> {
    pub fn want(&mut self, route: Route, send: &Message) {
        let channel = self.channels.entry((route, send.tag)).or_insert_with(|| {
            let (counted, added, sends, receives) = Default::default();
            Channel { first: send.order, last: send.order, counted, added, sends, receives }
        });
        channel.first = channel.first.min(send.order);
        channel.last = channel.last.max(send.order);
    }

    pub fn wants_any(&self) -> bool {
        !self.channels.is_empty()
    }

    /// Without this step the pairs are the same, but every receive of a wanted channel is kept.
    pub fn count(&mut self, route: Route, message: &Message) {
        if let Some(channel) = self.channels.get_mut(&(route, message.tag)) {
            channel.counted.get_or_insert_default().add(message, channel.first);
        }
    }

    pub fn add(&mut self, route: Route, message: &Message, name: T) {
        let key = (route, message.tag);
        if route.from.is_none() || message.tag == ANY_TAG {
            let first = self.wildcards.entry(key).or_insert(message.order);
            *first = message.order.min(*first);
        } else if let Some(channel) = self.channels.get_mut(&key) {
            channel.add(message, name);
        }
    }

    /// Each wanted send with its receive, and the sends between two wanted ones of a channel too.
    pub fn pairs(self) -> impl Iterator<Item = (T, T)> {
        let Self { channels, wildcards } = self;
        channels.into_iter().flat_map(move |((route, tag), channel)| {
            // Such a receive may have taken one of this channel's messages, or another's.
            let anyone = Route { from: None, ..route };
            let patterns = [(anyone, tag), (route, ANY_TAG), (anyone, ANY_TAG)];
            let unsure = patterns.iter().filter_map(|pattern| wildcards.get(pattern)).min();
            channel.pairs_before(unsure.copied().unwrap_or(u64::MAX))
        })
    }
}

impl<T> Channel<T> {
    fn add(&mut self, message: &Message, name: T) {
        self.added.add(message, self.first);
        if message.direction == Direction::Received {
            self.receives.push((message.order, name));
            if self.receives.len() / 2 > self.receives_needed() {
                self.forget_early_receives();
            }
        } else if (self.first..=self.last).contains(&message.order) {
            self.sends.push((message.order, name));
        }
    }

    /// The earlier sends took the receives that were posted first, whenever those completed.
    fn receives_needed(&self) -> usize {
        self.counted.map_or(usize::MAX, |all| all.receives.saturating_sub(all.earlier_sends))
    }

    fn forget_early_receives(&mut self) {
        self.receives.sort_unstable_by_key(|&(order, _)| order);
        self.receives.drain(..self.receives.len().saturating_sub(self.receives_needed()));
    }

    fn pairs_before(mut self, unsure_receive: u64) -> impl Iterator<Item = (T, T)> {
        self.forget_early_receives();
        self.sends.sort_unstable_by_key(|&(order, _)| order);
        let send_place = self.added.earlier_sends;
        let receive_place = self.added.receives - self.receives.len();
        let sends = self.sends.into_iter().skip(receive_place.saturating_sub(send_place));
        let receives = self.receives.into_iter().skip(send_place.saturating_sub(receive_place));
        let sure = receives.take_while(move |&(order, _)| order < unsure_receive);
        sends.zip(sure).map(|((_, send), (_, receive))| (send, receive))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rankscope_format::event::{ANY_PEER, CommId};
    use rankscope_format::ledger::{Ledger, Moment};
    use rankscope_trace::Endpoint;

    /// A send, or a receive that may have wildcards and may never be seen to end.
    #[derive(Clone, Copy, Debug)]
    struct Step {
        direction: Direction,
        comm: u64,
        from: u32,
        to: u32,
        tag: i32,
        any_source: bool,
        any_tag: bool,
        is_seen_to_end: bool,
    }

    impl Step {
        fn accepts(&self, send: &Step) -> bool {
            (self.comm, self.to) == (send.comm, send.to)
                && (self.any_source || self.from == send.from)
                && (self.any_tag || self.tag == send.tag)
        }
    }

    fn step() -> impl Strategy<Value = Step> {
        let envelope = (0..2u64, 0..2u32, 0..2u32, 0..2i32);
        let flags = [0.5, 0.3, 0.3, 0.9].map(prop::bool::weighted);
        (envelope, flags).prop_map(
            |((comm, from, to, tag), [sends, any_source, any_tag, is_seen_to_end])| {
                let direction = if sends { Direction::Sent } else { Direction::Received };
                Step { direction, comm, from, to, tag, any_source, any_tag, is_seen_to_end }
            },
        )
    }

    /// Matches as an MPI does, with one queue of unexpected messages and one of posted receives.
    fn simulate(steps: &[Step]) -> Vec<(usize, usize)> {
        let (mut waiting, mut pairs) = (Vec::new(), Vec::new());
        for (new, step) in steps.iter().enumerate() {
            let pair =
                |old| if step.direction == Direction::Sent { (new, old) } else { (old, new) };
            let meets = |&old: &usize| {
                let (send, receive) = pair(old);
                steps[old].direction != step.direction && steps[receive].accepts(&steps[send])
            };
            match waiting.iter().position(meets) {
                Some(at) => pairs.push(pair(waiting.remove(at))),
                None => waiting.push(new),
            }
        }
        pairs
    }

    /// What a ledger would say of a step: a receive's real source and tag only if it saw the end.
    fn as_recorded(steps: &[Step], truth: &[(usize, usize)], at: usize) -> (Route, Message) {
        let step = steps[at];
        let taken = truth.iter().find(|&&(_, receive)| receive == at && step.is_seen_to_end);
        let Step { from, tag, .. } = taken.map_or(step, |&(send, _)| steps[send]);
        let is_open = step.direction == Direction::Received && taken.is_none();
        let endpoint = |rank| Endpoint { rank: Some(rank), seat: 0 };
        let from = (!(is_open && step.any_source)).then(|| endpoint(from));
        let tag = if is_open && step.any_tag { ANY_TAG } else { tag };
        let message = Message { direction: step.direction, tag, order: at as u64, ..receive() };
        (Route { to: endpoint(step.to), comm: Some(step.comm), from }, message)
    }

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

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn pairs_are_those_that_an_mpi_makes(
            steps in prop::collection::vec(step(), 0..80),
            completion_order in Just(Vec::from_iter(0..80usize)).prop_shuffle(),
            window in prop_oneof![Just(0..80usize), (0..60usize, 0..40usize).prop_map(|(from, length)| from..from + length)],
            counts in prop::bool::weighted(0.8),
        ) {
            let truth = simulate(&steps);
            let posted = completion_order.into_iter().filter(|&at| at < steps.len().min(window.end));
            let ends = Vec::from_iter(posted.map(|at| (at, as_recorded(&steps, &truth, at))));
            let mut pairing = Pairing::default();
            for (at, (route, message)) in &ends {
                if message.direction == Direction::Sent && window.contains(at) {
                    pairing.want(*route, message);
                }
            }
            if counts {
                ends.iter().for_each(|(_, (route, message))| pairing.count(*route, message));
            }
            ends.iter().for_each(|(at, (route, message))| pairing.add(*route, message, *at));
            let pairs: Vec<_> = pairing.pairs().collect();

            prop_assert!(pairs.iter().all(|pair| truth.contains(pair)), "{pairs:?} {truth:?}");
            for &(send, receive) in &truth {
                let hides_it = |&(_, other): &(usize, usize)| {
                    let rival = steps[other];
                    let is_unknown = !rival.is_seen_to_end && (rival.any_source || rival.any_tag);
                    other <= receive && is_unknown && rival.accepts(&steps[send])
                };
                let is_due = window.contains(&send) && receive < window.end && !truth.iter().any(hides_it);
                prop_assert_eq!(pairs.contains(&(send, receive)), is_due);
            }
        }
    }

    #[test]
    fn only_the_receives_that_wanted_sends_may_need_are_kept() {
        let endpoint = Endpoint { rank: Some(0), seat: 0 };
        let route = Route { to: endpoint, comm: Some(0), from: Some(endpoint) };
        let end = |direction, order| Message { direction, order, ..receive() };
        let ends = || {
            (0..1000)
                .flat_map(|order| [end(Direction::Sent, order), end(Direction::Received, order)])
        };
        let mut pairing = Pairing::default();
        pairing.want(route, &end(Direction::Sent, 990));
        ends().for_each(|message| pairing.count(route, &message));
        ends().for_each(|message| pairing.add(route, &message, message.order));
        assert!(pairing.channels[&(route, 0)].receives.capacity() < 50);
        assert_eq!(Vec::from_iter(pairing.pairs()), [(990, 990)]);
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
