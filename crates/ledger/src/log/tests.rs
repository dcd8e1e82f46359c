use super::*;
use crate::tests::{comm_of, summary};
use proptest::prelude::*;
use rankscope_format::clock::{Anchor, TickScale};
use rankscope_format::definition::Definition;
use rankscope_format::event::{CommId, Enter, Exit, LaneId, Sink, SiteId};
use rankscope_format::functions;
use rankscope_format::log::{Encoder, Found, Scanner};
use rankscope_format::process::Heartbeat;
use rankscope_format::rank::CommRank;
use rankscope_format::ring::{Cursor, Lane, Producer, drain};
use rankscope_format::testing::{Event, Events, any_events, play, seeded};
use rankscope_format::time::{LocalTime, Ticks};
use std::sync::atomic::AtomicU64;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn packing_repeats_in_bulk_changes_nothing(
        calls in prop::collection::vec((0..12usize, 0..2u32, 0..40_000u64, prop::bool::weighted(0.03)), 0..300),
    ) {
        let functions = ["MPI_Send", "MPI_Recv", "MPI_Allreduce", "MPI_Isend"].map(|name| functions::named(name).unwrap().id);
        let (mut packer, mut encoder, mut ledger) = (Packer::default(), Encoder::default(), Ledger::default());
        let comm = comm_of(&[0, 1]);
        let defined = [(LaneId(0), Event::Define(Definition::Comm(CommId(1), comm)))];
        play(&defined, &mut packer);
        play(&defined, &mut encoder);
        play(&defined, &mut ledger.sink(&mut ()));
        let mut time = LocalTime::ZERO;
        for (site, peer, gap, is_odd) in calls {
            let (lane, function) = (LaneId(u32::from(is_odd && peer == 0)), functions[site % 4]);
            let (site, comm) = (SiteId(32 * site as u32), CommId(1));
            let enter = Enter { time: time + gap, site, function, comm, peer: CommRank(peer as i32), sent: 8, ..Enter::default() };
            time = time + gap + gap / 100;
            let exit = Exit { time, result: is_odd.into(), ..Exit::default() };
            packer.whole_call(lane, &enter, &exit);
            let halves = [(lane, Event::Enter(enter, Vec::new())), (lane, Event::Exit(exit))];
            play(&halves, &mut encoder);
            play(&halves, &mut ledger.sink(&mut ()));
        }
        let (mut packed, mut encoded) = (Vec::new(), Vec::new());
        packer.finish(&Heartbeat::default(), &mut packed);
        encoder.finish(&Heartbeat::default(), &mut encoded);
        prop_assert_eq!(packed, encoded);
        prop_assert_eq!(summary(packer.ledger()), summary(&ledger));
        let ends = |ledger: &Ledger| {
            let mut progress = Vec::from_iter(ledger.threads().map(|open| open.progressed));
            progress.sort();
            (progress, ledger.definitions.comms[&CommId(1)].last_begun.clone())
        };
        prop_assert_eq!(ends(packer.ledger()), ends(&ledger));
    }

    #[test]
    fn runs_of_equal_calls_pack_as_single_ones_do(
        runs in prop::collection::vec((0..4usize, 0..2u64, 1..20u64, 0..20_000u64), 0..8),
        until in 0..1_000_000u64,
    ) {
        let functions = ["MPI_Send", "MPI_Recv", "MPI_Barrier", "MPI_Isend"];
        let words = Vec::from_iter((0..Lane::HEADER_WORDS + 2048).map(|_| AtomicU64::new(0)));
        let (mut time, mut written) = (0, Events::new());
        let lane = Lane::create(&words).unwrap();
        let mut producer = Producer::new(lane);
        for (site, sent, count, pause) in runs {
            let function = functions::named(functions[site]).unwrap().id;
            for call in 0..count {
                let (site, start) = (SiteId(site as u32), time + pause);
                time = start + call * call;
                producer.enter(&Enter { time: Ticks(start), site, function, sent, ..Enter::default() }, &[]);
                producer.exit(&Exit { time: Ticks(time), ..Exit::default() });
                let enter = Enter { time: LocalTime(start), site, function, sent, ..Enter::default() };
                let exit = Exit { time: LocalTime(time), ..Exit::default() };
                written.extend([Event::Enter(enter, vec![]), Event::Exit(exit)].map(|it| (LaneId(0), it)));
            }
        }
        producer.commit();
        let (mut bulk, mut single, mut cursors) = (Packer::default(), Packer::default(), [Cursor::new(lane, 0)]);
        let scale = TickScale::between(Anchor::default(), Anchor::at(LocalTime(1)));
        for until in [until, u64::MAX] {
            drain(&mut cursors, Ticks(until), &scale, u64::MAX, &mut bulk);
        }
        play(&written, &mut single);
        let packed = |packer: &mut Packer| {
            let mut bytes = Vec::new();
            packer.finish(&Default::default(), &mut bytes);
            (bytes, summary(packer.ledger()))
        };
        prop_assert_eq!(packed(&mut bulk), packed(&mut single));
    }

    /// What a forged checksum would let through.
    #[test]
    fn damaged_content_is_never_fatal(events in any_events(30), at: prop::sample::Index, byte: u8) {
        let (mut log, mut encoder) = (Vec::new(), Encoder::default());
        play(&events, &mut encoder);
        encoder.finish(&Heartbeat::default(), &mut log);
        let is_unchanged = std::mem::replace(at.get_mut(&mut log[16..]), byte) == byte;
        let checksum = crc32fast::hash(&log[8..]);
        log[4..8].copy_from_slice(&checksum.to_le_bytes());
        let Found::Block(block) = Scanner::new(&log).advance() else { panic!() };
        let mut ledger = Ledger::default();
        let result = block.batch().and_then(|(_, mut events)| events.read_all(&mut ledger.sink(&mut ())));
        prop_assert!(result.is_ok() || !is_unchanged);
    }
}
