//! Whatever the pattern, all of the waiting leads `status` to the rank that stayed away.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cases::Case;

const ROUNDS: u64 = 12;

fn ruling(case: &Case) -> (Value, String) {
    let folder = TempDir::new().unwrap();
    case.job.record(folder.path()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rankscope"));
    let output = command.arg("status").arg(folder.path()).arg("--json").output().unwrap();
    let status: Value = serde_json::from_slice(&output.stdout).unwrap();
    let story = format!("seed {}, {}: {status}", case.job.seed, case.name);
    (json!([status["verdict"], status["culprits"]]), story)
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
        let (ruling, story) = ruling(&case);
        assert_eq!(ruling, json!(["absent", [rank]]), "{story}");
    }
}

#[test]
fn a_job_without_one_has_finished() {
    for seed in 0..10 {
        let mut case = Case::any(seed);
        case.job.rounds = ROUNDS;
        let (ruling, story) = ruling(&case);
        assert_eq!(ruling, json!(["finished", []]), "{story}");
    }
}
