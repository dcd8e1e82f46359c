//! Whatever the pattern, all of the waiting leads to the rank that stayed away.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::cases::Case;

const ROUNDS: u64 = 12;

/// With the case's name.
fn diagnose(case: &Case) -> (Value, String) {
    let folder = TempDir::new().unwrap();
    case.job.record(folder.path()).unwrap();
    (crate::verdict_of(folder.path()), format!("seed {}, {}", case.job.seed, case.name))
}

#[test]
fn the_absent_rank_is_named() {
    for seed in 0..120 {
        let mut case = Case::any(seed);
        case = if seed % 2 == 0 { case.on_hosts_with_bad_clocks() } else { case };
        case.job.rounds = ROUNDS;
        case = if seed % 5 < 2 { case.trimmed() } else { case };
        let rank = case.random.u32(..case.job.program.size());
        case.job.absent = Some((rank, case.random.u64(..ROUNDS)));
        let (verdict, name) = diagnose(&case);
        assert_eq!(verdict, json!(["absent", [rank]]), "{name}");
    }
}

#[test]
fn a_job_without_one_has_finished() {
    for seed in 0..10 {
        let mut case = Case::any(seed);
        case.job.rounds = ROUNDS;
        let (verdict, name) = diagnose(&case);
        assert_eq!(verdict, json!(["finished", []]), "{name}");
    }
}
