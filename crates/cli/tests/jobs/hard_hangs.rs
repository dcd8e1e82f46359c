//! `status` names the true culprit of each hang in `hard_hangs.c`, and the fact that decides it.

use rankscope_rig::job::{RECORDING, binary, include, program, shell_words};
use rankscope_rig::mpi::{Mpi, OWN_NETWORK};
use rankscope_rig::report::columns;
use rankscope_testkit::tools;
use serde_json::{Value, json};

use crate::planted::{Planted, SOON, all_ranks, assert_says, line_of, ruling};

fn line(comment: &str) -> String {
    line_of("hard_hangs.c", comment)
}

fn start(mpi: &Mpi, hang: &str, options: &[&str]) -> Planted {
    let job = mpi.job();
    // The optimiser copies calls, so that one line has several addresses.
    let flags =
        [&include()[..], if hang == "extra_sum" { "-O2" } else { "-O0" }, "-Wno-unused-result"];
    let program = mpi.compile(&job, "hard_hangs.c", &flags);
    Planted::with_options(job, options, mpi.launch(4, &[program, hang.into()]))
}

fn says(status: &Value, words: &str) -> bool {
    status["text"].as_str().is_some_and(|text| text.contains(words))
}

/// It must say so while the job lives, and after it has been killed. Returns the latter.
#[track_caller]
fn assert_hang(mpi: &Mpi, hang: &str, expected: Value, words: &[&str]) -> Value {
    let mut planted = start(mpi, hang, &[]);
    let is_right =
        |status: &Value| ruling(status) == expected && words.iter().all(|it| says(status, it));
    planted.wait_until(is_right);
    planted.end();
    let killed = planted.after_its_end();
    assert!(is_right(&killed), "{killed:#}");
    killed
}

/// Waits until all ranks have been in `calls` for longer than the threshold.
#[track_caller]
fn settled(planted: &Planted, calls: [&str; 4]) -> Value {
    planted.wait_until(|status| {
        let has_lasted = |rank: &Value| {
            rank["for_ns"].as_u64() > Some(600_000_000) && rank["last_call"] == "MPI_Barrier"
        };
        all_ranks(status, has_lasted) && columns(&status["ranks"], "call") == calls
    })
}

const SERVING: [&str; 4] = ["null", "MPI_Bcast", "MPI_Bcast", "MPI_Bcast"];

on_mpis! { [openmpi, mpich]:
    fn an_extra_collective_through_a_wrapper(mpi) {
        let sides = ["diverged from ranks 0-1,3 at collective #43", "> rebalance > sum_all", "> norm > sum_all"];
        assert_hang(mpi, "extra_sum", json!(["mismatch", [2]]), &sides);
        let [extra, usual] = ["the extra call", "the usual call"].map(|it| format!("from solve ({}).", line(it)));
        assert_hang(mpi, "extra_norm", json!(["mismatch", [2]]), &[&extra, &usual]);
    }

    fn the_one_that_does_not_finalise_is_the_odd_one(mpi) {
        let call = format!("It alone entered MPI_Barrier #30 on communicator 1 at {}", line("the odd call"));
        assert_hang(mpi, "odd_one", json!(["mismatch", [1]]), &[&call]);
    }

    fn a_locks_holder_and_not_its_target(mpi) {
        let holds = ["Rank 2 holds the exclusive lock on rank 0's part", &line("the lock")];
        assert_hang(mpi, "held_lock", json!(["deadlock", [2]]), &holds);
        assert_hang(mpi, "absent_holder", json!(["absent", [2]]), &holds);
    }

    fn a_worker_leaves_with_its_task(mpi) {
        assert_hang(mpi, "pool", json!(["absent", [2]]), &["never answered its last message from rank 0"]);
    }

    fn a_wrong_tag_after_thousands(mpi) {
        let words = ["never sent to rank 1 with tag 8999", "but with tag 77777", &line("the wrong tag")];
        assert_hang(mpi, "many_tags", json!(["absent", [0]]), &words);
    }

    fn a_communicator_is_told_by_its_name_or_its_origin(mpi) {
        let words = "Rank 3 did send to rank 1 with tag 7, but on communicator \"ocean\".";
        assert_hang(mpi, "named", json!(["absent", [3]]), &[words]);
        let origin = format!("Communicator 1 was made by MPI_Comm_dup at {}.", line("the copy"));
        assert_hang(mpi, "unnamed", json!(["absent", [3]]), &["but on communicator 1.", &origin]);
    }

    fn sizes_are_given_where_they_decide(mpi) {
        let words = ["Rank 3 sends 0 bytes to rank 1 in MPI_Gatherv", "which expects 4 bytes"];
        assert_hang(mpi, "gatherv", json!(["mismatch", [1, 3]]), &words);
        let words = "send of 1,048,576 bytes is over MPI's eager limit";
        assert_hang(mpi, "large_sends", json!(["deadlock", [0, 1]]), &[words]);
    }

    fn a_livelock_is_not_running(mpi) {
        let words = ["livelock", "Ranks 0-3: a background thread makes only small collectives"];
        assert_hang(mpi, "negotiating_threads", json!(["unknown", []]), &words);
        let words = ["Rank 2: reading the same few words of rank 0's part", &line("the spin")];
        let status = assert_hang(mpi, "flag", json!(["unknown", []]), &words);
        assert!(status["stuck_ns"].as_u64() >= Some(300_000_000), "{status:#}");
    }

    fn threads_that_get_work_done_are_running(mpi) {
        for (hang, rank) in [("working_threads", 2), ("table", 0), ("task_counter", 0)] {
            let planted = start(mpi, hang, &[]);
            planted.wait_until(|status| {
                let long = status["ranks"][rank]["for_ns"].as_u64() > Some(3_000_000_000);
                long && planted.status(&["--stuck-after", "3s"])["verdict"] == "running"
            });
        }
    }

    fn stacks_outlive_the_job(mpi) {
        let mut planted = start(mpi, "reading", &[]);
        planted.wait_until(|status| says(status, "asleep in read") && status["ranks"][0]["kernel"].is_string());
        planted.end();
        let status = planted.after_its_end();
        assert_eq!(ruling(&status), json!(["absent", [3]]));
        let mesh = planted.job.path("mesh").canonicalize().unwrap();
        assert_says(&status, &format!("Rank 3 was in main > read_mesh ({}), asleep in read on {}.", line("the read"), mesh.display()));
        assert_says(&status, "before its end, in step 3.");

        let text = planted.job.execute(&[&[binary(), "status", RECORDING, "--stacks"], SOON].concat()).stdout;
        let second = format!("watch_input ({})", line("the second thread"));
        assert!(text.contains("ranks 0-2, main thread (saved") && text.contains(&second), "{text}");
        assert!(!text.contains("_start") && text.lines().count() < 36, "{text}");
    }
}

on_mpis! { [openmpi]:
    fn declared_waits_are_no_hang(mpi) {
        assert_eq!(ruling(&settled(&start(mpi, "server", &[]), SERVING)), json!(["absent", [0]]));
        for glob in ["MPI_Bcast", "next_req*", &line("the idle wait")] {
            let status = settled(&start(mpi, "server", &["--idle-at", glob]), SERVING);
            assert_eq!(ruling(&status), json!(["running", []]), "{status:#}");
            assert_eq!(columns(&status["ranks"], "idle"), ["false", "true", "true", "true"]);
        }
        let status = settled(&start(mpi, "idle_region", &[]), SERVING);
        assert_says(&status, "RUNNING: idle for");
    }

    fn an_idle_wait_for_a_rank_that_has_finalised_is_a_hang(mpi) {
        let planted = start(mpi, "server_gone", &["--idle-at", "next_request"]);
        let status = settled(&planted, ["MPI_Finalize", "MPI_Bcast", "MPI_Bcast", "MPI_Bcast"]);
        assert_eq!(ruling(&status), json!(["absent", [0]]));
    }

    fn pythons_threads_are_saved_with_their_lines(mpi) {
        let Some(python) = tools::python() else { return };
        let mut planted = Planted::launch(mpi.job(), mpi.launch(4, &[python, program("mpi/stuck_threads.py")]));
        let line = |comment| line_of("stuck_threads.py", comment);
        planted.wait_until(|status| says(status, &line("the join")));
        planted.end();
        planted.after_its_end();
        let stacks = columns(&planted.status(&["--stacks"])["stacks"], "ranks main_thread python");
        let loader = format!("[0] false [load_batch ({}),run (threading.py:", line("the wait"));
        assert!(stacks.iter().any(|it| it.starts_with(&loader)), "{stacks:#?}");
    }
}

on_mpis! { [system]:
    fn a_spawned_worker_stays_away(mpi) {
        for (way, words) in [("merged", "never entered MPI_Barrier #0"), ("receive", "never sent to rank 0 of world 0 with tag 5")] {
            let mut job = mpi.job();
            job.run_inside(OWN_NETWORK);
            job.set("OMPI_MCA_btl_tcp_if_include", "lo");
            let launch = shell_words(&mpi.launch(1, &[mpi.compile(&job, "stuck_child.c", &[]), way.into()]));
            let launch = format!("exec {}", launch.replace("self,vader", "self,vader,tcp"));
            let planted = Planted::launch(job, ["sh", "-c", &launch].map(Into::into).into());
            let of_workers = planted.wait_until(|status| says(status, words));
            assert_eq!(ruling(&of_workers), json!(["absent", [1]]));
            let of_parent = planted.status(&[SOON, &["--world", "0"]].concat());
            assert_eq!(ruling(&of_parent), json!(["absent", []]));
            assert_eq!(of_parent["culprits_elsewhere"], json!([{"world": 1, "rank": 1}]));
            assert_says(&of_parent, "rank 1 of world 1");
        }
    }
}

#[test]
fn a_launcher_of_another_mpi_is_pointed_out() {
    let Some((library, launcher)) = Mpi::mpich().zip(Mpi::openmpi()) else { return };
    let job = launcher.job();
    let program = library.compile(&job, "mistakes.c", &[]);
    job.record(&[], &launcher.launch(3, &[program, "alone".into()])).expect_success();
    let warnings = job.report().warnings;
    let words = "the launcher started 3 processes, and each became an MPI_COMM_WORLD of its own";
    assert!(warnings.iter().any(|it| it.starts_with(words)), "{warnings:?}");
}
