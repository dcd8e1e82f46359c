use super::*;
use crate::testing::{Events, any_events, play, seeded};
use proptest::prelude::*;

fn write(batches: &[Events]) -> Vec<u8> {
    let (mut log, mut encoder) = (Vec::new(), Encoder::default());
    for (number, events) in (0..).zip(batches) {
        play(events, &mut encoder);
        encoder.finish(&Heartbeat { number, ..Heartbeat::default() }, &mut log);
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
