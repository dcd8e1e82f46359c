mod program;

use super::*;
use crate::tests::summary;
use program::{COMM, LOCK, PIECES, Program};
use proptest::prelude::*;
use rankscope_format::activity::Activity;
use rankscope_format::definition::Definition;
use rankscope_format::event::{Enter, Exit, LaneId, Sink, Status, Tally};
use rankscope_format::log::{Encoder, Found, Malformed, Scanner};
use rankscope_format::process::Heartbeat;
use rankscope_format::ring::Loop;
use rankscope_format::testing::{Event, Events, any_events, play, seeded};
use rankscope_format::time::LocalTime;
use std::fmt::Debug;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn packing_loops_and_regions_in_bulk_changes_nothing(
        loops in prop::collection::vec((prop::collection::vec(0..PIECES, 1..5), 1..70usize), 1..4),
        (seed, cut, until) in (any::<u64>(), 0..40usize, 0..3_000_000u64),
    ) {
        let mut program = Program::new(seed);
        program.repeat(&[LOCK], 30);
        loops.iter().for_each(|(pieces, count)| program.repeat(pieces, *count));
        let (log, bulk) = program.pack(cut, until);
        let mut single = Ledger::default();
        play(&program.events, &mut single.sink(&mut ()));

        prop_assert_eq!(&decode(&log), &program.events);
        prop_assert_eq!(state(bulk.ledger()), state(&single));
    }

    /// What a forged checksum would let through.
    #[test]
    fn a_damaged_loop_is_never_fatal(seed: u64, at: prop::sample::Index, byte: u8) {
        let mut program = Program::new(seed);
        program.repeat(&[0, 4], 20);
        let (mut log, _) = program.pack(0, u64::MAX);
        let length = 16 + u32::from_le_bytes(log[12..16].try_into().unwrap()) as usize;
        let (result, is_unchanged) = read_with_damage(&mut log[..length], at, byte);
        prop_assert!(result.is_ok() || !is_unchanged);
    }

    /// What a forged checksum would let through.
    #[test]
    fn damaged_content_is_never_fatal(events in any_events(30), at: prop::sample::Index, byte: u8) {
        let (mut log, mut encoder) = (Vec::new(), Encoder::default());
        play(&events, &mut encoder);
        encoder.finish(&Heartbeat::default(), &mut log);
        let (result, is_unchanged) = read_with_damage(&mut log, at, byte);
        prop_assert!(result.is_ok() || !is_unchanged);
    }
}

#[test]
fn a_loop_is_found_wherever_it_begins_and_is_folded_in_bulk() {
    // The first has the same sites twice in a row, as the swaps of a halo do.
    for pieces in [&[1, 1, 2][..], &[0, 4], &[3], &[5, 6, 7, 8]] {
        let mut program = Program::new(1);
        program.is_steady = true;
        program.repeat(pieces, 400);
        let calls = program.events.iter().filter(|it| matches!(it.1, Event::Exit(_))).count();
        for cut in 0..12 {
            let mut in_bulk = CallsInBulk(0);
            program.drain(cut, u64::MAX, &mut in_bulk, |_| {});
            assert!(in_bulk.0 > calls * 9 / 10, "{pieces:?}, {cut}: {} of {calls}", in_bulk.0);
        }
    }
}

struct CallsInBulk(usize);

impl Sink for CallsInBulk {
    fn whole_loop(&mut self, _: LaneId, calls: &Loop) {
        self.0 += Ledger::default().add_in_bulk(calls).map_or(0, |()| calls.times.len());
    }

    fn enter(&mut self, _: LaneId, _: &Enter, _: &[u64]) {}
    fn arguments(&mut self, _: LaneId, _: &[u64]) {}
    fn status(&mut self, _: LaneId, _: &Status) {}
    fn exit(&mut self, _: LaneId, _: &Exit) {}
    fn tally(&mut self, _: LaneId, _: &Tally) {}
    fn define(&mut self, _: LaneId, _: &Definition) {}
    fn activity(&mut self, _: LaneId, _: LocalTime, _: &Activity) {}
}

fn read_with_damage(
    log: &mut [u8],
    at: prop::sample::Index,
    byte: u8,
) -> (Result<(), Malformed>, bool) {
    let is_unchanged = std::mem::replace(at.get_mut(&mut log[16..]), byte) == byte;
    let checksum = crc32fast::hash(&log[8..]);
    log[4..8].copy_from_slice(&checksum.to_le_bytes());
    let Found::Block(block) = Scanner::new(log).advance() else { panic!() };
    let mut ledger = Ledger::default();
    let result =
        block.batch().and_then(|(_, mut events)| events.read_all(&mut ledger.sink(&mut ())));
    (result, is_unchanged)
}

fn decode(log: &[u8]) -> Events {
    let (mut scanner, mut events) = (Scanner::new(log), Events::new());
    while let Found::Block(block) = scanner.advance() {
        block.batch().unwrap().1.read_all(&mut events).unwrap();
    }
    events
}

/// All that a checkpoint would tell a reader.
fn state(ledger: &Ledger) -> impl PartialEq + Debug + use<> {
    let threads = Vec::from_iter(ledger.threads().map(|it| {
        let left = it.left.map(|site| site.site);
        format!("{:?}", (it.progressed, left, it.comm, it.minor.map(|minor| minor.0), it.calls))
    }));
    let senders = ledger.channel_sites().map(|(channel, site)| (*channel, site.map(|it| it.site)));
    let mut open = Vec::from_iter(ledger.open_requests().map(|it| format!("{it:?}")));
    open.sort();
    let comm = &ledger.definitions.comms[&COMM];
    let collectives = (comm.last_begun.clone(), ledger.definitions.collective_sums(comm, u64::MAX));
    let counts = (ledger.postings, ledger.lane.regions.calling, ledger.definitions.notes.clone());
    (
        summary(ledger),
        format!("{:?}", comm.locks),
        threads,
        Vec::from_iter(senders),
        open,
        collectives,
        counts,
        ledger.activities.regions.tree().to_vec(),
    )
}
