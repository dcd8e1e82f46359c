//! `--upload` to a real S3 server, from two hosts that have no recording's folder in common.

use rankscope_testkit::tools;
use serde_json::{Value, json};

use crate::hosts::{ISOLATED, OPEN_MPI, column, prepare};
use crate::sandbox::Sandbox;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/mpi/steered.c");

/// In `script`, `job` starts two ranks of steered.c. Their messages go to the file `said`.
fn beside_a_store(script: &str) -> Option<Sandbox> {
    let (weed, sandbox) = (tools::s3_server()?, prepare(&OPEN_MPI)?);
    sandbox.write("s3.sh", include_str!("s3.sh"));
    let forwarded =
        "-x AWS_ENDPOINT_URL -x AWS_REGION -x AWS_ACCESS_KEY_ID -x AWS_SECRET_ACCESS_KEY";
    let launcher = OPEN_MPI.launcher;
    let job =
        format!("{launcher} {forwarded} rankscope run -q -o disk/job --upload $URL -- ./steered");
    sandbox.write("script.sh", &format!("trap 'echo failed: $BASH_COMMAND >&2' ERR\n. ./s3.sh\njob() {{ exec {job} 2> said; }}\n{script}"));
    sandbox.run(&format!(
        "mkdir disk; mpicc.openmpi -g {PROGRAM} -o steered && WEED={} UNSHARED=$PWD/disk \
         {ISOLATED} --pid --fork --kill-child --mount-proc bash two_hosts.sh bash script.sh",
        weed.display()
    ));
    Some(sandbox)
}

fn json_in(sandbox: &Sandbox, file: &str) -> Value {
    sandbox.run(&format!("cat {file}")).parse().unwrap()
}

#[test]
fn a_hang_is_explained_after_its_culprits_host_is_gone() {
    let Some(sandbox) = beside_a_store(
        r#"start_store
           job & launcher=$!
           await_status running '"far".*MPI_Allreduce'
           touch hang
           await_status stuck '"verdict":"absent".*steered.c:14'
           kill -STOP $launcher
           destroy_far
           await_status gone '"silent"'
           kill -CONT $launcher
           await_status ended '"process":"ended"'"#,
    ) else {
        return;
    };
    assert_eq!(sandbox.list("disk/job").iter().find(|name| name.starts_with("far")), None);
    for (file, near, far) in
        [("stuck", "alive", "alive"), ("gone", "alive", "silent"), ("ended", "ended", "silent")]
    {
        let status = json_in(&sandbox, file);
        assert_eq!(status["culprits"], json!([1]), "{}", status["text"]);
        assert_eq!(column(&status, "ranks", "host"), json!(["near", "far"]));
        assert_eq!(column(&status, "ranks", "process"), json!([near, far]));
        assert_eq!(column(&status, "ranks", "waits_for"), json!([[1], []]));
        let text = status["text"].as_str().unwrap();
        assert!(text.contains("steered.c:16") && text.contains("steered.c:14"), "{text}");
        assert_eq!(
            status["warnings"].to_string().contains("far has uploaded nothing"),
            far == "silent"
        );
    }
}

#[test]
fn an_outage_and_a_killed_uploader_lose_nothing() {
    let Some(sandbox) = beside_a_store(
        r#"start_store
           touch slow
           job & job=$!
           await_status running '"near".*"far".*MPI_Allreduce'
           rankscope top $URL > top
           rankscope capture $URL --sample --for 1s > capture
           rankscope status $URL --watch > watched 2>&1 & watcher=$!
           until grep -q RUNNING watched; do sleep 0.1; done
           kill_store
           until [[ $(grep -c 'keeps trying' said) = 2 ]]; do sleep 0.2; done
           rankscope status $URL 2> refusal || echo $? >> refusal
           until grep -q 'cannot read' watched; do sleep 0.1; done
           start_store
           until [[ $(grep -c 'caught up' said) = 2 ]]; do sleep 0.2; done
           killed=$(grep -slx rankscope-send /proc/[0-9]*/comm | cut -d/ -f3)
           kill -KILL $killed
           touch go
           wait $job
           wait $watcher
           grep -q FINISHED watched
           rankscope report $URL --json > uploaded
           ./ssh far "tar -C $UNSHARED -c job" | tar -C disk -x
           rankscope report disk/job --json > local
           rankscope export $URL --format perfetto -o trace.pftrace
           rankscope query $URL 'select count(*) from calls' --json > counted
           rankscope query disk/job 'select count(*) from calls' --json | cmp - counted

           AWS_ACCESS_KEY_ID=made-up-wrong AWS_SESSION_TOKEN=made-up-token \
               rankscope run -q -o denied --upload $URL -- sh -c 'exit 7' 2> denial || echo $? >> denial
           rankscope run -q -o outer --upload s3://jobs/nested -- rankscope run -q -- ./steered
           rankscope status s3://jobs/nested | grep -q FINISHED
           rankscope status s3://jobs/other 2> empty || true
           grep -rl made-up- disk denied said refusal denial > leaks || true"#,
    ) else {
        return;
    };
    let (uploaded, local) = (json_in(&sandbox, "uploaded"), json_in(&sandbox, "local"));
    assert_eq!(column(&uploaded, "ranks", "end"), json!(["finished", "finished"]));
    assert_eq!(uploaded["findings"][0]["ranks"], json!([1]));
    assert_eq!(uploaded, local);
    let read = |file: &str| sandbox.run(&format!("cat {file}"));
    for (file, start, end) in [
        ("top", "steered, 2 ranks on 2 hosts", ""),
        ("capture", "--sample, ranks 0-1: captured", "ms"),
        ("refusal", "rankscope: cannot read s3://jobs/test: Connection refused", "\n1"),
        ("denial", "rankscope: ", "and what they allow\n7"),
        ("empty", "rankscope: cannot read s3://jobs/other: nothing has been uploaded", ""),
    ] {
        let text = read(file);
        assert!(text.starts_with(start) && text.ends_with(end), "{file}: {text}");
    }
    assert_eq!(read("leaks"), "");
}

#[test]
fn a_url_with_credentials_is_refused_and_not_repeated() {
    for command in ["run --upload URL -- true", "status URL"] {
        let command = command.replace("URL", "s3://id:made-up-secret@jobs/test");
        let outcome = Sandbox::new().attempt(&format!("rankscope {command}"));
        assert_eq!(outcome.status.code(), Some(2));
        assert!(outcome.stderr.contains("s3://BUCKET/JOB") && !outcome.stderr.contains("made-up"));
    }
}
