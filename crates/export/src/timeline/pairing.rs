//! Which receive took which send.
//!
//! Messages with one route and tag do not overtake each other, so the nth send meets the nth
//! receive. One end that is missing from the count would shift every later pair. Wherever that may
//! have happened, the later ends stay unpaired.

use super::sorter::{Record, Sorted, Sorter};
use rankscope_format::event::ANY_TAG;
use rankscope_format::ledger::{Direction, Message};
use rankscope_trace::Route;
use rustc_hash::FxHashMap;
use std::cmp::Ordering;
use std::io;

/// The caller's name for a send or a receive.
pub type Name = [u64; 3];

const MOST_COUNTS_HELD: usize = 1 << 16;
/// In a record, the place of a count. That of a single end is its order, plus one.
const COUNTED: u64 = 0;

/// Takes the ends in any order. Include those that never completed, since they hold their place.
/// Those that a rank posted after some point may be left out.
#[derive(Default)]
pub struct Pairing {
    routes: Vec<Route>,
    route_numbers: FxHashMap<Route, u32>,
    /// By direction. A record is a channel, a place, and a name or a count.
    ends: [Sorter; 2],
    counts: FxHashMap<(Direction, u64), u64>,
    /// The place of the first receive with each pattern whose real source or tag was never seen.
    wildcards: FxHashMap<(Route, i32), u64>,
}

/// One direction's ends, and how many of the current channel's have gone by.
struct Cursor {
    ends: Sorted,
    channel: u64,
    passed: u64,
}

impl Pairing {
    /// For an end whose partner is not wanted, nor that of any end before it.
    pub fn count(&mut self, route: Route, message: &Message) {
        let channel = self.channel(route, message.tag);
        *self.counts.entry((message.direction, channel)).or_default() += 1;
        if self.counts.len() > MOST_COUNTS_HELD {
            self.file_counts();
        }
    }

    pub fn add(&mut self, route: Route, message: &Message, [a, b, c]: Name) {
        let place = message.order.saturating_add(1);
        if route.from.is_none() || message.tag == ANY_TAG {
            let first = self.wildcards.entry((route, message.tag)).or_insert(place);
            *first = place.min(*first);
        } else {
            let channel = self.channel(route, message.tag);
            self.ends[message.direction as usize].add([channel, place, a, b, c]);
        }
    }

    /// Each send with its receive.
    pub fn each_pair(mut self, mut take: impl FnMut(Name, Name)) -> io::Result<()> {
        self.file_counts();
        let [sends, receives] = std::mem::take(&mut self.ends)
            .map(|ends| ends.finish().map(|ends| Cursor { ends, channel: 0, passed: 0 }));
        let (mut sends, mut receives) = (sends?, receives?);
        while let (Some((sent, send)), Some((received, receive))) =
            (sends.next()?, receives.next()?)
        {
            let order = (send[0], sent).cmp(&(receive[0], received));
            if order == Ordering::Equal && self.is_sure(receive[0], receive[1]) {
                take([send[2], send[3], send[4]], [receive[2], receive[3], receive[4]]);
            }
            order.is_le().then(|| sends.pass(1)).transpose()?;
            order.is_ge().then(|| receives.pass(1)).transpose()?;
        }
        Ok(())
    }

    /// An earlier wildcard may have taken one of this channel's messages, or another's.
    fn is_sure(&self, channel: u64, place: u64) -> bool {
        let (route, tag) = (self.routes[(channel >> 32) as usize], channel as i32);
        let anyone = Route { from: None, ..route };
        let patterns = [(anyone, tag), (route, ANY_TAG), (anyone, ANY_TAG)];
        patterns
            .iter()
            .filter_map(|pattern| self.wildcards.get(pattern))
            .all(|&first| place < first)
    }

    fn channel(&mut self, route: Route, tag: i32) -> u64 {
        let number = *self.route_numbers.entry(route).or_insert_with(|| {
            self.routes.push(route);
            self.routes.len() as u32 - 1
        });
        u64::from(number) << 32 | u64::from(tag as u32)
    }

    fn file_counts(&mut self) {
        for ((direction, channel), count) in self.counts.drain() {
            self.ends[direction as usize].add([channel, COUNTED, count, 0, 0]);
        }
    }
}

impl Cursor {
    /// The next single end, with the number of those before it in its channel.
    #[inline]
    fn next(&mut self) -> io::Result<Option<(u64, Record)>> {
        while let Some(&record @ [channel, place, count, ..]) = self.ends.peek() {
            if channel != self.channel {
                (self.channel, self.passed) = (channel, 0);
            }
            if place != COUNTED {
                return Ok(Some((self.passed, record)));
            }
            self.pass(count)?;
        }
        Ok(None)
    }

    fn pass(&mut self, ends: u64) -> io::Result<()> {
        self.passed += ends;
        self.ends.skip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rankscope_format::event::{ANY_PEER, CommId};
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
        ) {
            let truth = simulate(&steps);
            let is_over = |at| truth.iter().any(|&(send, receive)| receive == at && send.max(receive) < window.start);
            let mut pairing = Pairing::default();
            for at in completion_order.into_iter().filter(|&at| at < steps.len().min(window.end)) {
                let (route, message) = as_recorded(&steps, &truth, at);
                match message.direction {
                    Direction::Sent if at < window.start => pairing.count(route, &message),
                    Direction::Received if is_over(at) && steps[at].is_seen_to_end => pairing.count(route, &message),
                    _ => pairing.add(route, &message, [at as u64, 0, 0]),
                }
            }
            let mut pairs = Vec::new();
            pairing.each_pair(|send, receive| pairs.push((send[0] as usize, receive[0] as usize))).unwrap();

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
}
