//! `run` says by itself why a job is stuck or has ended badly.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::thread;

use rankscope_rig::job::{Job, Outcome, RECORDING, binary, eventually, shell_words};
use rankscope_rig::mpi::Mpi;
use rankscope_trace::{End, Recording};
use serde_json::{Value, json};

use crate::nccl::{NCCL, build_stand_in};

const KILL_STUCK: [&str; 3] = ["--stuck-after", "1s", "--kill-stuck"];
const VERDICT: &str = "never entered MPI_Barrier";

fn truant(mpi: &Mpi) -> Job {
    let job = mpi.job();
    mpi.compile(&job, "truant.c", &[]);
    job
}

fn assert_all_ended(job: &Job) {
    eventually("no rank is left", || {
        let recording = Recording::open(&job.path(RECORDING)).unwrap();
        recording.worlds[0].ranks.iter().all(|rank| rank.end == End::Unfinished).then_some(())
    });
}

/// A slow start on a busy machine can be a hang too, so this asks for no particular one.
fn assert_ended_for_one_hang(job: &Job, outcome: &Outcome) {
    assert_eq!(outcome.stderr.matches("STUCK").count(), 1, "{}", outcome.stderr);
    assert_all_ended(job);
}

fn in_shell(script: &str) -> [OsString; 3] {
    ["sh", "-c", script].map(OsString::from)
}

on_mpis! { [openmpi, mpich]:
    fn each_hang_is_announced_and_the_job_goes_on(mpi) {
        let job = truant(mpi);
        let run = [binary(), "run", "-o", RECORDING, "--stuck-after", "500ms"].map(OsString::from);
        let command = shell_words(&[&run[..], &mpi.launch(2, &["./truant", "2"])].concat());
        let verdicts = || fs::read_to_string(job.path("said")).map_or(0, |said| said.matches(VERDICT).count());
        thread::scope(|scope| {
            scope.spawn(|| job.execute(&in_shell(&format!("{command} 2>said"))).expect_success());
            for hang in 1..=2 {
                eventually("the hang is announced", || (verdicts() >= hang).then_some(()));
                fs::write(job.path(format!("go-{hang}")), "").unwrap();
            }
        });
        assert_eq!(verdicts(), 2);
    }

    fn a_stuck_job_is_ended(mpi) {
        let job = truant(mpi);
        let outcome = job.record(&KILL_STUCK, &mpi.launch(2, &["./truant", "1"]));
        assert_eq!(outcome.code, Some(124), "{}", outcome.stderr);
        assert_ended_for_one_hang(&job, &outcome);
    }

    fn inside_the_launcher_one_speaks_and_all_are_ended(mpi) {
        let job = truant(mpi);
        // The launcher sees no failure until every `run` has returned.
        let script = format!(
            "'{rankscope}' run -o {RECORDING} {} ./truant 1; echo $? >> codes
             until [ $(wc -l < codes) = 2 ]; do sleep 0.1; done",
            KILL_STUCK.join(" "), rankscope = binary());
        let outcome = job.execute(&mpi.launch(2, &in_shell(&script)));
        assert_eq!(fs::read_to_string(job.path("codes")).unwrap(), "124\n124\n");
        assert_ended_for_one_hang(&job, &outcome);
    }

    fn after_a_death_the_summary_names_the_rank(mpi) {
        let job = mpi.job();
        let program = mpi.compile(&job, "casualty.c", &[]);
        let said = job.record(&[], &mpi.launch(2, &[program, "exit".into()])).stderr;
        let summary = said.split_once("\nrankscope: ").map_or("", |(_, summary)| summary);
        assert!(summary.starts_with("DIED") && summary.contains("ank 1 "), "{said}");
        assert!(job.path(Path::new(RECORDING).join("symbols.json")).exists());
    }
}

on_mpis! { [mpich]:
    fn what_ignores_the_request_is_killed(mpi) {
        let job = truant(mpi);
        let launch = shell_words(&mpi.launch(2, &["./truant", "1"]));
        let outcome = job.record(&KILL_STUCK, &in_shell(&format!("{launch} & wait")));
        assert_eq!(outcome.code, Some(124), "{}", outcome.stderr);
        assert_ended_for_one_hang(&job, &outcome);
    }
}

#[test]
fn a_watchdogs_abort_is_told_though_the_launcher_succeeds() {
    let job = Job::new();
    build_stand_in(&job, NCCL);
    job.compile("cc", "nccl/watchdog.c", &[NCCL, "-Wl,-rpath,$ORIGIN"]);
    let script = "export WORLD_SIZE=2; RANK=1 ./watchdog & RANK=0 ./watchdog; kill $!; wait";
    let said = job.record(&[], &in_shell(script)).expect_success().stderr;
    assert!(said.contains("never entered ncclAllReduce #2"), "{said}");

    let status: Value =
        job.execute(&[binary(), "status", RECORDING, "--json"]).stdout.parse().unwrap();
    assert_eq!(json!([status["verdict"], status["culprits"]]), json!(["absent", [1]]));
    assert_ne!(status["ranks"][0]["state"], "finished");
    if crate::exits::keeps_statuses() {
        assert!(said.contains("Rank 0 was ended by SIGABRT."), "{said}");
        assert_eq!(status["ranks"][0]["signal"], "SIGABRT");
    }
}
