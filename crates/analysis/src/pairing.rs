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
use rustc_hash::FxHashMap;

/// Collects a rank's sends and receives during a replay.
#[derive(Default)]
pub struct Postings {
    pub messages: Vec<Message>,
    latest: u64,
    first_loss: Option<u64>,
}

impl Postings {
    /// Every send and receive that the rank posted before this time is among `messages`. None if
    /// all of them are.
    pub fn whole_until(&self, history: &History) -> Option<u64> {
        let start_is_unsure = |gap: &Gap| matches!(gap, Gap::Trimmed { .. } | Gap::RingDamaged);
        if history.gaps.iter().any(start_is_unsure) { Some(0) } else { self.first_loss }
    }

    fn note_loss(&mut self, time: u64) {
        self.first_loss = Some(self.first_loss.map_or(time, |earlier| earlier.min(time)));
    }
}

impl Observer for Postings {
    fn message(&mut self, message: &Message) {
        self.messages.push(*message);
    }

    fn call(&mut self, _: &Thread, call: &Call, ending: Ending) {
        self.latest = self.latest.max(ending.time());
        // A freed request goes on: nobody sees when it ends, or how much it takes.
        if call.function.role == Role::FreeRequest {
            let is_freed =
                |last: &&mut Message| last.completed.is_some_and(|by| by.call == call.number);
            self.messages
                .iter_mut()
                .rev()
                .take_while(is_freed)
                .for_each(|last| last.completed = None);
        }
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

/// Sends and receives from any number of ranks, in any order. `T` is the caller's name for one.
pub struct Pairing<T> {
    channels: FxHashMap<(Route, i32), Channel<T>>,
    /// The order of the first receive with each pattern whose real source or tag was never seen.
    wildcards: FxHashMap<(Route, i32), u64>,
}

struct Channel<T> {
    sends: Vec<(u64, T)>,
    receives: Vec<(u64, T)>,
}

impl<T> Default for Pairing<T> {
    fn default() -> Self {
        Self { channels: FxHashMap::default(), wildcards: FxHashMap::default() }
    }
}

impl<T> Pairing<T> {
    /// Add those that never completed too, since they hold their place in the order.
    pub fn add(&mut self, route: Route, message: &Message, name: T) {
        let key = (route, message.tag);
        if route.from.is_none() || message.tag == ANY_TAG {
            let first = self.wildcards.entry(key).or_insert(message.order);
            *first = message.order.min(*first);
            return;
        }
        let empty = || Channel { sends: Vec::new(), receives: Vec::new() };
        let channel = self.channels.entry(key).or_insert_with(empty);
        match message.direction {
            Direction::Sent => channel.sends.push((message.order, name)),
            Direction::Received => channel.receives.push((message.order, name)),
        }
    }

    /// Each send with its receive.
    pub fn pairs(self) -> impl Iterator<Item = (T, T)> {
        let Self { channels, wildcards } = self;
        channels.into_iter().flat_map(move |((route, tag), Channel { mut sends, mut receives })| {
            // Such a receive may have taken one of this channel's messages, or another's.
            let anyone = Route { from: None, ..route };
            let patterns = [(anyone, tag), (route, ANY_TAG), (anyone, ANY_TAG)];
            if let Some(unsure) = patterns.iter().filter_map(|pattern| wildcards.get(pattern)).min()
            {
                receives.retain(|(order, _)| order < unsure);
            }
            sends.sort_unstable_by_key(|&(order, _)| order);
            receives.sort_unstable_by_key(|&(order, _)| order);
            sends.into_iter().zip(receives).map(|((_, send), (_, receive))| (send, receive))
        })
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
        ) {
            let truth = simulate(&steps);
            let mut pairing = Pairing::default();
            for at in completion_order.into_iter().filter(|&at| at < steps.len()) {
                let (route, message) = as_recorded(&steps, &truth, at);
                pairing.add(route, &message, at);
            }
            let pairs: Vec<_> = pairing.pairs().collect();

            prop_assert!(pairs.iter().all(|pair| truth.contains(pair)), "{pairs:?} {truth:?}");
            for &(send, receive) in &truth {
                let hides_it = |&(_, other): &(usize, usize)| {
                    let rival = steps[other];
                    let is_unknown = !rival.is_seen_to_end && (rival.any_source || rival.any_tag);
                    other <= receive && is_unknown && rival.accepts(&steps[send])
                };
                prop_assert_eq!(pairs.contains(&(send, receive)), !truth.iter().any(hides_it));
            }
        }
    }

    #[test]
    fn postings_are_whole_until_the_first_loss() {
        let history = |gaps| History { ledger: Ledger::default(), wall_ns: 0, gaps };
        let mut postings = Postings::default();
        postings.message(&Message { posted: Moment { call: 0, time: 5 }, ..receive() });
        postings.tally(&Thread::default(), &Tally { first: 10, calls: 9, ..Tally::default() });
        assert_eq!(postings.whole_until(&history(vec![Gap::RingMissing])), None);
        assert_eq!(postings.whole_until(&history(vec![Gap::Trimmed { calls: 1 }])), Some(0));

        for first in [20, 30] {
            postings.tally(&Thread::default(), &Tally { first, lost: 1, ..Tally::default() });
        }
        assert_eq!(postings.whole_until(&history(vec![Gap::Dropped { events: 2 }])), Some(20));
    }
}
