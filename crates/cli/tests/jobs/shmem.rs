//! Open MPI's OpenSHMEM, with `programs/shmem/ring.c`.

use std::ffi::OsString;

use rankscope_rig::job::Job;
use rankscope_rig::mpi::Mpi;
use rankscope_rig::report::columns;
use rankscope_testkit::tools;
use serde_json::{Value, json};

use crate::planted::{Planted, all_ranks, assert_says, ruling};

fn prepare(planted: &str) -> Option<(Job, Vec<OsString>)> {
    let (mpi, compiler) = (Mpi::system()?, tools::require("oshcc")?);
    let mut job = mpi.job();
    // With its own hooks on memory, Debian's build crashes at its end, also when it is not recorded.
    job.set("OMPI_MCA_memory", "^patcher");
    let program = job.compile(compiler, "shmem/ring.c", &[]);
    let mut launch = mpi.launch(4, &[program, planted.into()]);
    launch[0] = tools::require("oshrun")?.into();
    Some((job, launch))
}

fn report(planted: &str) -> Option<Value> {
    let (job, launch) = prepare(planted)?;
    job.record(&[], &launch).expect_success();
    Some(job.json())
}

#[test]
fn calls_have_their_sizes_teams_and_lines() {
    let Some(report) = report("all calls") else { return };
    let calls = columns(&report["calls"], "rank name count bytes_sent bytes_received");
    assert_eq!(
        Vec::from_iter(calls.iter().filter_map(|row| row.strip_prefix("3 "))),
        [
            "shmem_barrier_all 10 0 0",
            "shmem_broadcast64 10 160 0",
            "shmem_calloc 1 0 0",
            "shmem_clear_lock 10 0 0",
            "shmem_double_sum_to_all 10 240 240",
            "shmem_fcollect32 10 240 960",
            "shmem_finalize 1 0 0",
            "shmem_getmem 10 0 240",
            "shmem_init 1 0 0",
            "shmem_long_atomic_fetch_add 10 80 80",
            "shmem_long_put 10 400 0",
            "shmem_set_lock 10 0 0",
        ]
    );
    let mut teams = columns(&report["communicators"], "ranks");
    teams.sort();
    assert_eq!(teams, ["[0,1,2,3]", "[0,2]", "[1,3]"]);
    assert!(columns(&report["sites"], "where").iter().all(|it| it.contains("ring.c:")));
    assert_eq!(report["warnings"], json!([]));
}

#[test]
fn a_late_pe_is_named_at_a_barrier_and_at_a_flag() {
    for planted in ["late at a barrier", "late at a flag"] {
        let Some(report) = report(planted) else { return };
        let waits = report["waits"].as_array().unwrap();
        let caused = |rank: usize| waits[rank]["caused_ns"].as_u64().unwrap();
        let others = caused(0) + caused(1) + caused(3);
        assert!(caused(2) > 1_000_000_000 && caused(2) > 2 * others, "{planted}: {waits:#?}");
    }
}

#[test]
fn a_hang_is_explained() {
    for (planted, expected, words) in [
        (
            "absent at a barrier",
            json!(["absent", [2]]),
            "never entered shmem_barrier_all #4 on SHMEM_TEAM_WORLD",
        ),
        ("absent at a flag", json!(["absent", [2]]), "never wrote to the variable that rank"),
        ("absent at a poll", json!(["absent", [2]]), "never wrote to the variable that rank"),
        (
            "flags in a circle",
            json!(["deadlock", [0, 1, 2, 3]]),
            "shmem_long_wait_until on SHMEM_TEAM_WORLD at ring.c:",
        ),
    ] {
        let Some((job, launch)) = prepare(planted) else { return };
        let has_settled = |rank: &Value| {
            rank["for_ns"].as_u64() > Some(300_000_000)
                && rank["last_call"].is_string()
                && rank["last_call"] != "shmem_init"
        };
        let is_told = |status: &Value| ruling(status) == expected && all_ranks(status, has_settled);
        assert_says(&Planted::launch(job, launch).wait_until(is_told), words);
    }
}
