//! `rankscope doctor`, among real libraries, stand-ins and broken ones.

use std::fs;

use rankscope_rig::job::{Job, binary};
use rankscope_testkit::tools;
use serde::Deserialize;

use crate::metrics::{build_library, job_with_gpus};

#[derive(Debug, Deserialize)]
pub struct Answer {
    checks: Vec<Check>,
}

#[derive(Debug, Deserialize)]
struct Check {
    subject: String,
    status: String,
    text: String,
    next_step: Option<String>,
}

pub fn doctor(job: &Job, options: &[&str]) -> Answer {
    let command = [&[binary(), "doctor", "--json"], options].concat();
    let answer: Answer =
        serde_json::from_str(&job.execute(&command).expect_success().stdout).unwrap();
    for check in &answer.checks {
        assert_eq!(check.next_step.is_none(), check.status == "ok", "{check:?}");
    }
    answer
}

impl Answer {
    #[track_caller]
    pub fn assert_has(&self, subject: &str, status: &str, words: &str) {
        let fits =
            |it: &Check| it.subject == subject && it.status == status && it.text.contains(words);
        assert!(self.checks.iter().any(fits), "no {status} {subject} with {words:?}: {self:#?}");
    }
}

#[test]
fn it_knows_real_libraries_and_leaves_nothing_behind() {
    let (Some(python), Some(_)) = (tools::python(), tools::require("mpiexec.openmpi")) else {
        return;
    };
    let mut job = Job::new();
    job.set("PATH", format!("{}:/usr/bin:/bin", python.parent().unwrap().display()));
    let answer = doctor(&job, &["--timeout=200s"]);
    for abi in ["Open MPI's ABI", "MPICH's ABI", "the standard ABI"] {
        answer.assert_has("mpi", "ok", abi);
    }
    assert!(answer.checks.iter().all(|it| it.subject != "mpi" || it.status == "ok"), "{answer:#?}");
    answer.assert_has("launcher", "ok", "mpiexec");
    answer.assert_has("nccl", "ok", "calls and GPU times");
    answer.assert_has("recorder", "ok", "loads");
    assert_eq!(job.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn it_lists_gpus_and_names_a_lost_one() {
    let Some(job) = job_with_gpus() else { return };
    let answer = doctor(&job, &["--timeout=200s"]);
    answer.assert_has("gpu", "ok", "driver 570.1, for CUDA 12.8");
    answer.assert_has("gpu", "ok", "0: Stand-in (GPU-02020202-");
    answer.assert_has("gpu", "problem", "1: nvmlDeviceGetHandleByIndex_v2 failed");
}

fn job_with_nccl(trouble: &str) -> Job {
    let mut job = Job::new();
    let flags = [&format!("-DTROUBLE={trouble}"), "-DVERSION=22602"];
    build_library(&job, "broken.c", "libnccl.so.2", &flags);
    let folder = job.path("");
    job.set("LD_LIBRARY_PATH", folder);
    job
}

#[test]
fn an_old_nccl_gives_no_algorithms() {
    let answer = doctor(&job_with_nccl("printf(\"chatter\")"), &["--timeout=200s"]);
    answer.assert_has("nccl", "ok", "NCCL 2.26.2: calls and GPU times, but no algorithms");
}

#[test]
fn a_broken_library_is_a_finding() {
    let job = job_with_nccl("raise(SIGKILL)");
    fs::write(job.path("libmpi.so.40"), "not a library").unwrap();
    let answer = doctor(&job, &["--timeout=200s"]);
    answer.assert_has("nccl", "problem", "libnccl.so.2: it crashed");
    answer.assert_has("mpi", "problem", "file too short");

    let answer = doctor(&job_with_nccl("pause()"), &["--timeout=1s"]);
    answer.assert_has("nccl", "problem", "libnccl.so.2: no answer within 1s");
}

#[test]
fn it_says_where_it_could_not_search() {
    let answer = doctor(&Job::new(), &["--timeout=0s"]);
    answer.assert_has("search", "limited", "`ldconfig -p`: no answer within 0s");
}

#[test]
fn it_says_when_the_recorder_must_go_elsewhere() {
    let mut job = Job::new();
    let cache = job.path("cache");
    job.set("XDG_CACHE_HOME", cache).set("RANKSCOPE_RING_DIR", "/nonexistent");
    fs::create_dir(job.path("two words")).unwrap();
    let answer = doctor(&job, &["--timeout=200s", "two words"]);
    answer.assert_has("recorder", "limited", "cache/rankscope");
    answer.assert_has("rings", "problem", "cannot write to /nonexistent");
}
