use super::*;
use crate::definition::{Comm, CommKind};
use crate::event::{CommId, Enter, Exit, LaneId, Sink, SiteId};
use crate::functions;
use crate::testing::{Event, Events, any_events, play, seeded, summary};
use proptest::prelude::*;

fn write(batches: &[Events]) -> Vec<u8> {
    let (mut log, mut encoder) = (Vec::new(), Encoder::default());
    for (number, events) in (0..).zip(batches) {
        play(events, &mut encoder);
        encoder.finish(&Beat { number, ..Beat::default() }, &mut log);
    }
    log
}

/// The batches that are intact, each with its number.
fn read(log: &[u8]) -> Vec<(usize, Events)> {
    let (mut scanner, mut batches) = (Scanner::new(log), Vec::new());
    while scanner.remaining() > 0 {
        match scanner.advance() {
            Found::Block(block) => {
                let ((beat, mut decoder), mut events) = (block.batch().unwrap(), Events::new());
                decoder.read_all(&mut events).unwrap();
                batches.push((beat.number as usize, events));
            }
            Found::Incomplete(_) => scanner.skip_damage(),
            Found::Damage | Found::Newer(_) => {}
        }
    }
    batches
}

fn batches() -> impl Strategy<Value = Vec<Events>> {
    prop::collection::vec(any_events(30), 1..5)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_events_come_back(batches in batches()) {
        prop_assert_eq!(read(&write(&batches)), Vec::from_iter(batches.into_iter().enumerate()));
    }

    #[test]
    fn a_log_cut_at_any_byte_reads_as_a_prefix(batches in batches(), cut: prop::sample::Index) {
        let log = write(&batches);
        let cut = cut.index(log.len());
        let whole = (1..=batches.len()).take_while(|&count| write(&batches[..count]).len() <= cut).count();
        prop_assert_eq!(read(&log[..cut]), Vec::from_iter(batches.into_iter().enumerate().take(whole)));
    }

    #[test]
    fn a_damaged_byte_costs_one_batch(batches in batches(), at: prop::sample::Index, flip in 1..=255u8) {
        let mut log = write(&batches);
        *at.get_mut(&mut log) ^= flip;
        let survivors = read(&log);
        prop_assert_eq!(survivors.len(), batches.len() - 1);
        for (number, events) in survivors {
            prop_assert_eq!(&events, &batches[number]);
        }
    }

    /// What a forged checksum would let through.
    #[test]
    fn damaged_content_is_never_fatal(events in any_events(30), at: prop::sample::Index, byte: u8) {
        let mut payload = write(std::slice::from_ref(&events))[16..].to_vec();
        let is_unchanged = std::mem::replace(at.get_mut(&mut payload), byte) == byte;
        let mut ledger = Ledger::default();
        let block = Block { kind: Kind::Batch, payload: &payload };
        let result = block.batch().and_then(|(_, mut events)| events.read_all(&mut ledger.replay(&mut ())));
        prop_assert!(result.is_ok() || !is_unchanged);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn packing_repeats_in_bulk_changes_nothing(
        calls in prop::collection::vec((0..12usize, 0..2u32, 0..40_000u64, prop::bool::weighted(0.03)), 0..300),
    ) {
        let functions = ["MPI_Send", "MPI_Recv", "MPI_Allreduce", "MPI_Isend"].map(|name| functions::named(name).unwrap().id);
        let (mut packer, mut encoder, mut ledger) = (Packer::default(), Encoder::default(), Ledger::default());
        let (alias, members, remote, device) = Default::default();
        let comm = Comm { kind: CommKind::Mpi, key: 1, alias, rank: 0, size: 2, members, remote, device };
        let defined = [(LaneId(0), Event::Define(Definition::Comm(CommId(1), comm)))];
        play(&defined, &mut packer);
        play(&defined, &mut encoder);
        play(&defined, &mut ledger.replay(&mut ()));
        let mut time = 0;
        for (site, peer, gap, is_odd) in calls {
            let (lane, function) = (LaneId(u32::from(is_odd && peer == 0)), functions[site % 4]);
            let (site, comm) = (SiteId(32 * site as u32), CommId(1));
            let enter = Enter { time: time + gap, site, function, comm, peer: peer as i32, sent: 8, ..Enter::default() };
            time += gap + gap / 100;
            let exit = Exit { time, result: is_odd.into(), ..Exit::default() };
            packer.whole_call(lane, &enter, &exit);
            let halves = [(lane, Event::Enter(enter, Vec::new())), (lane, Event::Exit(exit))];
            play(&halves, &mut encoder);
            play(&halves, &mut ledger.replay(&mut ()));
        }
        let (mut packed, mut encoded) = (Vec::new(), Vec::new());
        packer.finish(&Beat::default(), &mut packed);
        encoder.finish(&Beat::default(), &mut encoded);
        prop_assert_eq!(packed, encoded);
        prop_assert_eq!(summary(packer.ledger()), summary(&ledger));
        let ends = |ledger: &Ledger| {
            let mut progress = Vec::from_iter(ledger.threads().map(|open| open.progressed));
            progress.sort();
            (progress, ledger.definitions.comms[&CommId(1)].last_begun.clone())
        };
        prop_assert_eq!(ends(packer.ledger()), ends(&ledger));
    }
}

#[test]
fn a_later_version_is_told_from_damage() {
    let mut log = write(&[Events::new()]);
    log[8] += 1;
    assert!(matches!(Scanner::new(&log).advance(), Found::Damage));
    let checksum = crc32fast::hash(&log[8..]);
    log[4..8].copy_from_slice(&checksum.to_le_bytes());
    assert!(
        matches!(Scanner::new(&log).advance(), Found::Newer(version) if version == crate::VERSION + 1)
    );
}
