//! Random programs, against a simulated MPI.

use super::*;
use crate::stream::Location;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankscope_format::event::ANY_TAG;

/// A send, or a receive that may have wildcards and may never be seen to end.
#[derive(Clone, Copy, Debug)]
struct Call {
    direction: Direction,
    from: i32,
    tag: i32,
    any_source: bool,
    any_tag: bool,
    /// How long after its message a receive is seen to end, if it is. Below 0 a clock is off.
    delay: Option<i64>,
}

impl Call {
    fn envelope(&self) -> Envelope {
        let is_receive = self.direction == Direction::Received;
        let from = if is_receive && self.any_source { CommRank::ANY } else { CommRank(self.from) };
        let tag = if is_receive && self.any_tag { ANY_TAG } else { self.tag };
        Envelope { from, to: CommRank(2), tag }
    }
}

fn call() -> impl Strategy<Value = Call> {
    let flags = [0.5, 0.2, 0.2].map(prop::bool::weighted);
    (0..2, 0..2, flags, prop::option::weighted(0.95, -6..12i64)).prop_map(
        |(from, tag, [sends, any_source, any_tag], delay)| {
            let direction = if sends { Direction::Sent } else { Direction::Received };
            Call { direction, from, tag, any_source, any_tag, delay }
        },
    )
}

/// Matches as an MPI does, with one queue of unexpected messages and one of posted receives.
fn simulate(calls: &[Call]) -> Vec<(usize, usize)> {
    let (mut waiting, mut pairs) = (Vec::new(), Vec::new());
    for (new, call) in calls.iter().enumerate() {
        let pair = |old| if call.direction == Direction::Sent { (new, old) } else { (old, new) };
        let meets = |&old: &usize| {
            let (send, receive) = pair(old);
            calls[old].direction != call.direction
                && calls[receive].envelope().accepts(calls[send].envelope())
        };
        match waiting.iter().position(meets) {
            Some(at) => pairs.push(pair(waiting.remove(at))),
            None => waiting.push(new),
        }
    }
    pairs
}

/// A call's number is its time and its id.
fn pairs_found(calls: &[Call], truth: &[(usize, usize)]) -> Vec<(usize, usize)> {
    let step = |id: usize, envelope, action| {
        let id = id as u64;
        MessageStep { id, comm: 1, envelope, call: id, is_shown: true, action }
    };
    let postings = calls.iter().enumerate();
    let mut steps =
        Vec::from_iter(postings.map(|(id, call)| {
            (id, step(id, call.envelope(), MessageAction::Post(call.direction)))
        }));
    for &(send, receive) in truth {
        if let Some(delay) = calls[receive].delay {
            let time = send.saturating_add_signed(delay as isize).max(receive);
            steps.push((time, step(receive, calls[send].envelope(), MessageAction::Receive)));
        }
    }
    steps.sort_by_key(|&(time, _)| time);

    let mut found = Vec::new();
    let mut note =
        |it: MatchedMessage| found.push((it.send.call as usize, it.receive.call as usize));
    let mut pairs = MessagePairs::new(&mut note);
    for (time, step) in steps {
        let (time, kind) = (RunningTime(time as u64), EventKind::Message(step));
        pairs.take(&Event {
            time,
            overhead: 0,
            group: 0,
            location: Location::Thread(0),
            site: 0,
            kind,
        });
    }
    pairs.finish();
    found
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn pairs_are_those_that_an_mpi_makes(calls in prop::collection::vec(call(), 0..60)) {
        let truth = simulate(&calls);
        let found = pairs_found(&calls, &truth);
        prop_assert!(found.iter().all(|pair| truth.contains(pair)), "{found:?} {truth:?}");
        // Every pair is found, as long as all receives before it were seen to end.
        let has_ended = |at: usize| calls[at].delay.is_some() && truth.iter().any(|pair| pair.1 == at);
        for pair @ &(_, receive) in &truth {
            let is_due = (0..=receive).all(|at| calls[at].direction == Direction::Sent || has_ended(at));
            prop_assert!(!is_due || found.contains(pair), "{pair:?} is not in {found:?}");
        }
    }
}
