//! Whatever goes wrong, the job finishes as it would have, and the recording says what it lacks.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rankscope_rig::job::{Job, Outcome, RECORDING, binary, shell_words};
use rankscope_rig::ledger::assert_none;
use rankscope_rig::mpi::Mpi;
use rankscope_rig::report::Report;

use crate::nccl::{NCCL, build_stand_in};

const SMALL_SEGMENTS: &[&str] = &["--segment-size", "20k"];
/// Without the capability by which root ignores permissions.
const AS_A_USER: &[&str] = &["unshare", "--map-user=1000", "--map-group=1000"];

fn launch(mpi: &Mpi, job: &Job, fault: &str) -> String {
    shell_words(&mpi.launch(2, &[mpi.compile(job, "faults.c", &[]), fault.into()]))
}

fn record_in(mpi: &Mpi, job: Job, fault: &str) -> Job {
    job.record(SMALL_SEGMENTS, &["sh", "-c", &launch(mpi, &job, fault)]).expect_success();
    job
}

fn record(mpi: &Mpi, fault: &str) -> Job {
    record_in(mpi, mpi.job(), fault)
}

/// Every call is counted, and the warnings are just these.
#[track_caller]
fn assert_counted(job: &Job, warnings: &[&str]) -> Report {
    let report = job.report();
    assert_none(&job.ledger().call_differences(&report.ledger()));
    assert!(report.ranks.iter().all(|rank| rank.end == "finished"), "{:?}", report.ranks);
    warnings.iter().for_each(|words| report.assert_warns_of(words));
    let is_expected = |warning: &String| warnings.iter().any(|words| warning.contains(words));
    assert!(report.warnings.iter().all(is_expected), "{:#?}", report.warnings);
    report
}

/// Records onto a disk of its own, and copies the recording out.
fn on_small_disk(job: &Job, before: &str, launch: &str) -> Outcome {
    let script = format!(
        "mkdir disk && mount -t tmpfs -o size=16m none disk && {before} &&
         HOME=$PWD/disk {rankscope} run -o disk/{RECORDING} -- {launch}
         status=$?; cp -r disk/{RECORDING} .; exit $status",
        rankscope = binary()
    );
    job.execute(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script])
}

fn stall(mpi: &Mpi, ends: &str) -> Job {
    let mut job = mpi.job();
    let library = job.compile("cc", "stall.c", &["-shared", "-fPIC"]);
    job.set("LD_PRELOAD", library).set("STALL_ENDS", ends);
    record_in(mpi, job, "stalls")
}

on_mpis! { [openmpi]:
    fn the_folder_is_deleted(mpi) {
        assert_counted(&record(mpi, "deleted"), &["was deleted while it ran", "were trimmed"]);
    }

    fn the_next_segment_does_not_hide_a_deletion(mpi) {
        assert_counted(&record(mpi, "logs_deleted"), &["was deleted while it ran", "were trimmed"]);
    }

    fn the_folder_turns_read_only(mpi) {
        let mut job = mpi.job();
        job.run_inside(AS_A_USER);
        let job = record_in(mpi, job, "read_only");
        job.assert_exact();
        fs::set_permissions(job.path(RECORDING), PermissionsExt::from_mode(0o700)).unwrap();
    }

    fn the_disk_fills_for_a_while(mpi) {
        let job = mpi.job();
        on_small_disk(&job, "true", &launch(mpi, &job, "disk_fills_for_a_while")).expect_success();
        assert_counted(&job, &["could not be written"]);
    }

    fn the_disk_fills_for_good(mpi) {
        let job = mpi.job();
        on_small_disk(&job, "true", &launch(mpi, &job, "disk_fills")).expect_success();
        let report = job.report();
        report.assert_warns_of("could not be written");
        report.assert_warns_of("could not grow");
        // Just the call of the thread that came too late for a lane in the file.
        assert_eq!(job.ledger().call_differences(&report.ledger()).len(), 2 * 2);
    }

    fn writes_stall_for_a_while(mpi) {
        let seconds = std::env::var("RANKSCOPE_TEST_STALL").unwrap_or("1".into());
        let job = stall(mpi, &format!("sleep {seconds}; rm stalled"));
        assert_counted(&job, &["could not be written"]);
    }

    fn writes_stall_past_the_end(mpi) {
        assert_counted(&stall(mpi, "true"), &["could not be written"]);
    }

    fn files_are_limited_in_size(mpi) {
        let job = mpi.job();
        job.record(&[], &["sh", "-c", &launch(mpi, &job, "file_size")]).expect_success();
        let report = job.report();
        assert_none(&job.ledger().call_differences(&report.ledger()));
        assert!(job.logs().values().all(|segments| segments.len() > 5));
    }

    fn descriptors_run_out(mpi) {
        record(mpi, "no_descriptors").assert_exact();
    }

    fn memory_runs_out(mpi) {
        let job = record(mpi, "no_memory");
        assert_none(&job.ledger().call_differences(&job.report().ledger()));
    }

    fn a_tight_address_space_is_left_to_the_job(mpi) {
        let job = mpi.job();
        let script = format!("ulimit -v 4000000; {}", launch(mpi, &job, "address_space"));
        let bytes = |outcome: Outcome| outcome.expect_success().stdout.trim().parse::<u64>().unwrap();
        let bare = bytes(job.execute(&["sh", "-c", &format!("export LEDGER=/dev/null; {script}")]));
        let recorded = bytes(job.record(&[], &["sh", "-c", &script]));
        assert!(recorded < bare + (16 << 20), "{recorded} against {bare}");
        assert_counted(&job, &["nothing is sampled"]);
    }

    fn the_job_changes_folder(mpi) {
        record(mpi, "changes_folder").assert_exact();
    }

    fn ten_thousand_threads(mpi) {
        record(mpi, "short_threads").assert_exact();
    }

    fn a_thousand_busy_threads_on_one_core_lose_nothing(mpi) {
        let job = mpi.job();
        let first_core = "$(taskset -pc $$ | grep -o ': [0-9]*' | cut -c3-)";
        let script = format!("taskset -c {first_core} {}", launch(mpi, &job, "busy_crowd"));
        job.record(&[], &["sh", "-c", &script]).expect_success();
        job.assert_exact();
    }

    fn threads_side_by_side_cost_no_more_time_than_there_was(mpi) {
        let job = record(mpi, "busy_threads");
        assert_none(&job.ledger().call_differences(&job.report().ledger()));
        let (report, ns) = (job.json(), |value: &serde_json::Value| value.as_u64().unwrap());
        let walls = [0, 1].map(|rank| ns(&report["ranks"][rank]["wall_ns"]));
        for (waits, wall) in report["waits"].as_array().unwrap().iter().zip(walls) {
            assert!(ns(&waits["waiting_ns"]) + ns(&waits["transfer_ns"]) <= wall, "{waits}");
        }
        for finding in report["findings"].as_array().unwrap() {
            assert!(ns(&finding["cost_ns"]) <= walls.iter().sum(), "{finding}");
        }
    }

    fn forks_with_threads_running(mpi) {
        assert_counted(&record(mpi, "forks"), &["forked children"]);
    }

    fn two_jobs_at_once_in_one_folder(mpi) {
        let job = mpi.job();
        let run = |name| {
            let launch = launch(mpi, &job, "work");
            format!("mkdir {name}; TMPDIR=$PWD/{name} LEDGER={name}.ledger {rankscope} run -o {RECORDING} -- {launch}", rankscope = binary())
        };
        job.execute(&["sh", "-c", &format!("({}) & {} && wait $!", run("a"), run("b"))]).expect_success();
        for world in ["0", "1"] {
            let report = Report::parse(&job.report_text(&["--json", "--world", world]));
            report.assert_exact(&job.ledger_named("a.ledger"));
        }
    }

    fn a_recording_is_private_and_holds_no_secret(mpi) {
        const SECRET: &str = "hunter2-8f3a";
        let mut job = mpi.job();
        job.set("API_TOKEN", SECRET).set("NCCL_TOKEN", SECRET).set("SLURM_JWT", SECRET);
        let script = format!(
            "umask 0; mkdir {RECORDING}; {rankscope} run -o {RECORDING} -- {} {SECRET} &&
             {rankscope} query {RECORDING} --csv 'SELECT 1'",
            launch(mpi, &job, "work"), rankscope = binary());
        job.execute(&["sh", "-c", &script]).expect_success();
        for file in fs::read_dir(job.path(RECORDING)).unwrap().map(|file| file.unwrap().path()) {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o77, 0, "{file:?}");
            assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(SECRET), "{file:?}");
        }
    }
}

on_mpis! { [openmpi, mpich]:
    fn an_error_handler_calls_mpi_and_jumps(mpi) {
        let job = record(mpi, "jumps");
        assert_none(&job.ledger().call_differences(&job.report().ledger()));
    }

    fn an_exit_handler_calls_mpi(mpi) {
        record(mpi, "exit_handler").assert_exact();
    }
}

fn on_stand_in(job: &Job, source: &str) -> String {
    build_stand_in(job, NCCL);
    job.compile("cc", source, &[NCCL, "-Wl,-rpath,$ORIGIN"]).to_str().unwrap().into()
}

#[test]
fn process_ids_repeat_across_containers() {
    let job = Job::new();
    let rank = on_stand_in(&job, "nccl/rank.c");
    let contained =
        format!("WORLD_SIZE=2 unshare --map-root-user --pid --fork --mount-proc {rank}");
    let script = format!("RANK=0 {contained} & RANK=1 {contained} && wait $!");
    job.record(&[], &["sh", "-c", &script]).expect_success();
    let report = job.report();
    assert_eq!(Vec::from_iter(report.ranks.iter().map(|it| (it.rank, it.pid))), [(0, 1), (1, 1)]);
    assert_none(&report.blemishes());
}

#[test]
fn without_room_for_the_recorder_the_job_still_runs() {
    let job = Job::new();
    let script = format!(
        "ulimit -f 20; HOME=$PWD {rankscope} run -o {RECORDING} -- sh -c 'exit 7'",
        rankscope = binary()
    );
    let outcome = job.execute(&["sh", "-c", &script]);
    assert!(outcome.code == Some(7) && outcome.stderr.contains("without the recorder"));
    job.report().assert_warns_of("ran without the recorder");

    let fill = "export TMPDIR=$PWD/disk; { cat /dev/zero > disk/ballast; true; }";
    assert_eq!(on_small_disk(&Job::new(), fill, "sh -c 'exit 7'").code, Some(7));
}

#[test]
fn a_warning_to_a_closed_pipe_is_no_signal() {
    let job = Job::new();
    let rank = on_stand_in(&job, "nccl/rank.c");
    let script =
        format!("(sleep 0.2; RANKSCOPE_OUTPUT=/proc {rank} 7; echo $? > status) 2>&1 | true");
    job.record(&[], &["env", "--default-signal", "sh", "-c", &script]).expect_success();
    assert_eq!(fs::read_to_string(job.path("status")).unwrap(), "7\n");
}
