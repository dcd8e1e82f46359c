//! `status` names what was planted in `hangs.c`, while the job lives and after it is killed.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rankscope_rig::job::{RECORDING, binary, include, program};
use rankscope_rig::mpi::Mpi;
use rankscope_rig::report::columns;
use rankscope_testkit::tools;
use serde_json::{Value, json};

use crate::planted::{Planted, SOON, all_ranks, assert_says, ruling};

/// A rank that is slow to start is absent too, but has not been through the healthy steps.
fn has_settled(rank: &Value) -> bool {
    !["MPI_Init_thread", "MPI_Comm_dup"].iter().any(|early| rank["last_call"] == *early)
        && rank["last_call"].is_string()
        && rank["for_ns"].as_u64() > Some(300_000_000)
}

/// Returns the killed job, and its status while it lived.
#[track_caller]
fn assert_hang(mpi: &Mpi, hang: &str, verdict: &str, culprits: &[u32]) -> (Planted, Value) {
    let (mut planted, expected) = (Planted::start(mpi, hang), json!([verdict, culprits]));
    let is_settled = |status: &Value| hang == "busy_pair" || all_ranks(status, has_settled);
    let live = planted.wait_until(|status| ruling(status) == expected && is_settled(status));
    planted.end();
    let killed = planted.after_its_end();
    assert_eq!(ruling(&killed), expected, "{killed:#}");
    (planted, live)
}

#[track_caller]
fn assert_ending(mpi: &Mpi, ending: &str, expected: Value, words: &str) {
    let mut planted = Planted::start(mpi, ending);
    planted.run.wait().unwrap();
    planted.after_its_end();
    let status = planted.status(&[]);
    assert_eq!(ruling(&status), expected, "{status:#}");
    assert_says(&status, words);
}

fn waits(status: &Value) -> Value {
    let ranks = status["ranks"].as_array().unwrap();
    ranks.iter().map(|rank| json!([rank["call"], rank["waits_for"]])).collect()
}

on_mpis! { [openmpi, mpich]:
    fn a_chain_ends_at_the_absent_rank(mpi) {
        let (_, live) = assert_hang(mpi, "chain", "absent", &[3]);
        let in_sum = json!(["MPI_Allreduce", [2, 3]]);
        assert_eq!(waits(&live), json!([in_sum, in_sum, ["MPI_Recv", [3]], [null, []]]));
        assert!(live["ranks"][2]["where"].as_str().unwrap().starts_with("receive (hangs.c:"));
        assert_says(&live, "never entered MPI_Allreduce #7 on MPI_COMM_WORLD.\nLast seen leaving MPI_Allreduce at hangs.c:");
        assert_says(&live, " ago, after 3 calls there. 3 ranks wait for it.\n");
        assert_says(&live, "\nEvidence: 4 of 4 ranks, nothing lost.");
    }

    fn most_ranks_are_absent(mpi) {
        assert_hang(mpi, "most_absent", "absent", &[0, 2, 3]);
    }

    fn requests_that_are_done_hold_nobody_up(mpi) {
        let (_, live) = assert_hang(mpi, "halo", "absent", &[3]);
        let next = |rank: u32| json!(["MPI_Waitall", [rank]]);
        assert_eq!(waits(&live), json!([next(1), next(2), next(3), [null, []]]));
    }

    fn a_rank_goes_straight_to_finalize(mpi) {
        assert_hang(mpi, "finalized", "absent", &[2]);
    }

    fn windows_files_and_intercommunicators(mpi) {
        assert_hang(mpi, "fence", "absent", &[1]);
        assert_hang(mpi, "file", "absent", &[1]);
        assert_hang(mpi, "two_groups", "absent", &[3]);
    }

    fn watching_goes_on_until_the_job_has_ended(mpi) {
        let mut planted = Planted::start(mpi, "absent");
        let is_stuck = |status: &Value| ruling(status) == json!(["absent", [2]]);
        planted.wait_until(|status| is_stuck(status) && all_ranks(status, has_settled));
        let mut watch = Command::new(binary());
        watch.args(["status", "--json", "--watch"]).args(SOON).arg(planted.job.path(RECORDING));
        let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
        let mut looks = lines.map(|line| line.unwrap().parse::<Value>().unwrap());
        let [first, second] = [(); 2].map(|()| looks.next().unwrap());
        assert!(is_stuck(&first) && is_stuck(&second), "{first:#}\n{second:#}");
        assert!(first["stuck_ns"].as_u64() < second["stuck_ns"].as_u64());
        planted.end();
        let last = looks.last().unwrap();
        assert!(all_ranks(&last, |rank| rank["process"] == "ended"), "{last:#}");
        assert_eq!(watch.wait().unwrap().code(), Some(3));
    }

    fn a_cycle_needs_no_threshold_once_the_job_is_killed(mpi) {
        let (planted, _) = assert_hang(mpi, "receives", "deadlock", &[0, 1]);
        assert_eq!(ruling(&planted.status(&[])), json!(["deadlock", [0, 1]]));
        assert_eq!(ruling(&planted.status(&["--stuck-after", "1h"])), json!(["killed", []]));
    }

    fn large_sends_in_a_ring(mpi) {
        assert_hang(mpi, "sends", "deadlock", &[0, 1, 2, 3]);
    }

    fn two_communicators_in_opposite_order(mpi) {
        assert_hang(mpi, "opposite_order", "deadlock", &[2, 3]);
    }

    fn polling_is_waiting(mpi) {
        assert_hang(mpi, "polling", "deadlock", &[0, 1]);
    }

    fn any_one_sender_would_do(mpi) {
        assert_hang(mpi, "wildcard_knot", "deadlock", &[0, 1, 2, 3]);
        assert_hang(mpi, "wildcard_way_out", "absent", &[3]);
        assert_hang(mpi, "long_list", "deadlock", &[0, 1, 2]);
    }

    fn the_busy_do_not_mask_a_hang(mpi) {
        assert_says(&assert_hang(mpi, "busy_thread", "unknown", &[]).1, "may be stuck");
        assert_hang(mpi, "busy_pair", "deadlock", &[0, 1]);
    }

    fn a_listening_thread_is_not_stuck(mpi) {
        assert_hang(mpi, "listening_thread", "absent", &[2]);
    }

    fn mismatches(mpi) {
        assert_says(&assert_hang(mpi, "other_function", "mismatch", &[0]).1, "Rank 0 entered MPI_Bcast");
        assert_says(&assert_hang(mpi, "other_root", "mismatch", &[0]).1, "with root 3");
    }

    fn all_enter_and_none_leaves(mpi) {
        assert_hang(mpi, "stalled", "stalled", &[]);
    }

    fn a_stopped_rank_is_named(mpi) {
        let planted = Planted::start(mpi, "stopped");
        let status = planted.wait_until(|status| {
            ruling(status) == json!(["absent", [2]]) && status["ranks"][2]["process"] == "stopped"
        });
        assert_says(&status, "Stopped by a signal or a debugger, or frozen: rank 2");
        kill(Pid::from_raw(status["ranks"][2]["pid"].as_i64().unwrap() as i32), Signal::SIGKILL).unwrap();
    }

    fn a_rank_without_a_recording_leaves_the_cause_unknown(mpi) {
        let (planted, live) = assert_hang(mpi, "absent", "absent", &[2]);
        let of_the_culprit = format!("-{}-", live["ranks"][2]["pid"]);
        for file in planted.job.path(RECORDING).read_dir().unwrap().map(Result::unwrap) {
            if file.file_name().to_str().unwrap().contains(&of_the_culprit) {
                std::fs::remove_file(file.path()).unwrap();
            }
        }
        let status = planted.status(SOON);
        assert_eq!(ruling(&status), json!(["unknown", []]));
        assert_says(&status, "leads to rank 2, whose recording is missing");
        assert_says(&status, "Evidence: 3 of 4 ranks");
    }

    fn waiting_for_ranks_that_move_is_running(mpi) {
        Planted::start(mpi, "patient").wait_until(|status| {
            let is_receiving = |rank: &Value| rank["call"] == "MPI_Recv" && has_settled(rank);
            status["verdict"] == "running" && is_receiving(&status["ranks"][0])
        });
    }

    fn a_healthy_job_is_killed(mpi) {
        let mut planted = Planted::start(mpi, "healthy");
        planted.wait_until(|status| all_ranks(status, |rank| rank["last_call"] == "MPI_Allreduce"));
        assert_eq!(ruling(&planted.status(&[])), json!(["running", []]));
        planted.end();
        planted.after_its_end();
        assert_eq!(ruling(&planted.status(&["--stuck-after", "1m"])), json!(["killed", []]));
    }

    fn a_rank_that_gives_up_is_a_victim(mpi) {
        thread::scope(|scope| {
            for how in ["give_up", "alarm", "alarm_handler"] {
                scope.spawn(move || assert_ending(mpi, how, json!(["absent", [2]]), "never entered"));
            }
        });
    }

    fn late_and_empty_statuses_are_noted(mpi) {
        if crate::exits::keeps_statuses() {
            assert_ending(mpi, "exec_at_the_end", json!(["died", [2]]), "Rank 2 exited with status 6");
            assert_ending(mpi, "slow_parent", json!(["finished", []]), "every recorded rank ended normally");
        }
    }

    fn endings(mpi) {
        assert_ending(mpi, "well", json!(["finished", []]), "FINISHED");
        assert_ending(mpi, "crash", json!(["died", [2]]), "Rank 2 ");
        assert_ending(mpi, "abort", json!(["died", [2]]), "Rank 2 aborted the job in MPI_Abort");
        assert_ending(mpi, "exit", json!(["died", [2]]), "Rank 2 exited with status 0");
        assert_ending(mpi, "shot", json!(["died", [2]]), "Rank 2 ");
    }
}

/// The ranks and the frames of each group of main threads.
fn main_stacks(planted: &Planted, language: &str) -> Vec<String> {
    let status = planted.status(&["--stacks"]);
    let mut groups = columns(&status["stacks"], &format!("main_thread ranks {language}"));
    groups.retain(|group| group.starts_with("true"));
    groups.extend(columns(&status["unread_stacks"], "ranks reason"));
    groups
}

on_mpis! { [mpi_4]:
    fn a_persistent_collective_is_not_started_again(mpi) {
        if mpi.has("MPI_Allreduce_init") {
            assert_hang(mpi, "persistent", "absent", &[2]);
        }
    }

    fn persistent_collectives_are_started_in_different_orders(mpi) {
        if mpi.has("MPI_Allreduce_init") {
            let (_, status) = assert_hang(mpi, "start_order", "absent", &[2]);
            assert_says(&status, "start #2 of MPI_Allreduce_init #");
        }
    }
}

fn may_look_into_processes() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let may = matches!(scope.trim(), "" | "0") || nix::unistd::geteuid().is_root();
    if !may {
        rankscope_testkit::skip::needs("a kernel.yama.ptrace_scope of 0, or to be root");
    }
    may
}

#[test]
fn a_hang_in_a_pause_is_explained_with_native_stacks() {
    let Some(mpi) = Mpi::mpich().filter(|_| may_look_into_processes()) else { return };
    let job = mpi.job();
    let program = mpi.compile(&job, "paused.c", &[&include()]);
    let mut planted = Planted::launch(job, mpi.launch(2, &[program, "hang".into()]));
    let is_there = |status: &Value| {
        status["ranks"][0]["where"].as_str().is_some_and(|it| it.contains("paused.c:38"))
    };
    assert_eq!(
        planted.wait_until(|status| is_there(status) && status["verdict"] == "absent")["culprits"],
        json!([1])
    );

    let stacks = main_stacks(&planted, "native");
    assert!(stacks[0].starts_with("true [0] [MPI_Barrier,main (paused.c:38),"), "{stacks:#?}");
    assert!(
        stacks[1].contains("pause") && stacks[1].contains(",main (paused.c:37),"),
        "{stacks:#?}"
    );
    assert!(
        stacks.len() == 2 && stacks.iter().all(|stack| stack.contains(",_start")),
        "{stacks:#?}"
    );
    planted.end();
    planted.wait_until(|status| columns(&status["ranks"], "process") == ["ended"; 2]);
    assert!(
        main_stacks(&planted, "native")[0]
            .starts_with("[0,1] no stacks, since the process has ended")
    );
}

#[test]
fn python_stacks_are_grouped_where_equal() {
    let Some((mpi, python)) =
        Mpi::openmpi().zip(tools::python()).filter(|_| may_look_into_processes())
    else {
        return;
    };
    let planted = Planted::launch(mpi.job(), mpi.launch(3, &[python, program("mpi/stuck.py")]));
    planted.wait_until(|status| {
        status["verdict"] == "absent"
            && [1, 2].map(|rank| &status["ranks"][rank]["call"]) == ["MPI_Barrier"; 2]
    });
    let expected = [
        "true [0] [load_batch (stuck.py:9),<module> (stuck.py:16)]",
        "true [1,2] [synchronise (stuck.py:13),<module> (stuck.py:16)]",
    ];
    assert_eq!(main_stacks(&planted, "python"), expected);
}
