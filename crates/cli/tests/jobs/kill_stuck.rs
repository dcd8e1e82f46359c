//! `--kill-stuck` spares the healthy jobs that look stuck, and ends the hangs that look busy.

use std::ffi::OsString;
use std::process::Child;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{SIGCONT, SIGSTOP, Signal, kill};
use nix::unistd::Pid;
use rankscope_rig::job::{Job, RECORDING, binary, eventually, shell_words};
use rankscope_rig::mpi::Mpi;
use serde_json::Value;

const THRESHOLD: Duration = Duration::from_secs(2);
/// The threshold, and the looks that it takes to end a job.
const LONG_ENOUGH: Duration = Duration::from_secs(4);
const KILLED: Option<i32> = Some(124);

struct Watched {
    job: Job,
    run: Child,
}

impl Watched {
    /// Returns once the ranks have made a communicator. On a busy machine, the start itself can take
    /// long enough to be a hang, and is then tried again.
    fn start(mpi: &Mpi, source: &str, ranks: u32, argument: &str) -> Self {
        eventually("the job has started", || {
            let job = mpi.job();
            let launch = mpi.launch(ranks, &[mpi.compile(&job, source, &[]), argument.into()]);
            let script = format!(
                "echo $$ >run; exec '{rankscope}' run -o {RECORDING} --stuck-after {}s --kill-stuck -- {} 2>said",
                THRESHOLD.as_secs(),
                shell_words(&launch),
                rankscope = binary()
            );
            let mut watched =
                Self { run: job.start(&["sh", "-c", &script].map(OsString::from)), job };
            let has_started = |rank: &Value| {
                rank["last_call"].as_str().is_some_and(|call| !call.starts_with("MPI_Init"))
            };
            let has_started = eventually("the job has started or ended", || {
                let has_ended = watched.run.try_wait().unwrap().is_some();
                let all = watched.status()["ranks"].as_array().cloned().unwrap_or_default();
                let has_started = !all.is_empty() && all.iter().all(has_started);
                (has_started || has_ended).then_some(has_started)
            });
            has_started.then_some(watched)
        })
    }

    fn status(&self) -> Value {
        let threshold = format!("--stuck-after={}s", THRESHOLD.as_secs());
        let outcome = self.job.execute(&[binary(), "status", RECORDING, "--json", &threshold]);
        outcome.stdout.parse().unwrap_or_default()
    }

    fn said(&self) -> String {
        fs::read_to_string(self.job.path("said")).unwrap()
    }

    /// `run` and all that descends from it.
    fn family(&self) -> Vec<i32> {
        let run = fs::read_to_string(self.job.path("run")).unwrap();
        let (mut family, mut next) = (vec![run.trim().parse().unwrap()], 0);
        while let Some(pid) = family.get(next) {
            for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
                family.extend(children.split_whitespace().map(|pid| pid.parse::<i32>().unwrap()));
            }
            next += 1;
        }
        family
    }

    fn ranks(&self) -> Vec<i32> {
        let pid = |rank: &Value| rank["pid"].as_i64().unwrap() as i32;
        self.status()["ranks"].as_array().unwrap().iter().map(pid).collect()
    }

    #[track_caller]
    fn assert_survives(mut self) {
        fs::write(self.job.path("go"), "").unwrap();
        assert_eq!(self.run.wait().unwrap().code(), Some(0), "{}", self.said());
        assert!(!self.said().contains("STUCK"), "{}", self.said());
    }

    #[track_caller]
    fn assert_killed(mut self, words: &str) {
        assert_eq!(self.run.wait().unwrap().code(), KILLED, "{}", self.said());
        assert!(self.said().contains(words), "{}", self.said());
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if self.run.try_wait().unwrap().is_none() {
            signal(&[self.run.id() as i32], Signal::SIGTERM);
            self.run.wait().unwrap();
        }
    }
}

fn signal(processes: &[i32], signal: Signal) {
    processes.iter().for_each(|&pid| _ = kill(Pid::from_raw(pid), signal));
}

#[track_caller]
fn assert_spared(mpi: &Mpi, how: &str, verdict: &str) {
    let watched = Watched::start(mpi, "busy.c", 2, how);
    thread::sleep(LONG_ENOUGH);
    eventually(verdict, || {
        assert!(!watched.said().contains("STUCK"), "{}", watched.said());
        (watched.status()["verdict"] == verdict).then_some(())
    });
    watched.assert_survives();
}

/// The job is stuck indeed, but only the time in which it runs may count towards the threshold.
fn check_suspension(mpi: &Mpi, whom: fn(&Watched) -> Vec<i32>) {
    let watched = Watched::start(mpi, "hangs.c", 2, "most_absent");
    let began = eventually("rank 1 waits", || {
        let (asked, status) = (Instant::now(), watched.status());
        let rank = Some(&status["ranks"][1]).filter(|rank| rank["call"] == "MPI_Allreduce")?;
        Some(asked - Duration::from_nanos(rank["for_ns"].as_u64()?))
    });
    let suspended = whom(&watched);
    signal(&suspended, SIGSTOP);
    thread::sleep(LONG_ENOUGH);
    signal(&suspended, SIGCONT);
    eventually("the hang is announced", || watched.said().contains("STUCK").then_some(()));
    assert!(began.elapsed() >= LONG_ENOUGH + THRESHOLD, "{}", watched.said());
    watched.assert_killed("STUCK");
}

on_mpis! { [openmpi]:
    fn the_main_thread_listens_while_a_worker_communicates(mpi) {
        assert_spared(mpi, "threads", "running");
    }

    fn a_worker_may_yet_send_what_a_main_thread_waits_for(mpi) {
        assert_spared(mpi, "named_threads", "unknown");
    }

    fn ranks_probe_now_and_then(mpi) {
        assert_spared(mpi, "probes", "unknown");
    }

    fn a_worker_computes_before_its_first_call(mpi) {
        assert_spared(mpi, "silent_threads", "unknown");
    }

    fn a_worker_sleeps_before_its_first_call(mpi) {
        assert_spared(mpi, "sleeping_threads", "unknown");
    }

    fn a_thread_that_keeps_waking_does_not_save_a_deadlock(mpi) {
        Watched::start(mpi, "busy.c", 2, "ticking_threads").assert_killed("deadlock. Ranks 0-1");
    }

    fn a_rank_that_is_waited_for_probes_now_and_then(mpi) {
        assert_spared(mpi, "slow_probes", "unknown");
    }

    fn a_tight_loop_of_probes_may_end_by_itself(mpi) {
        let mut watched = Watched::start(mpi, "busy.c", 2, "tight_probes");
        eventually("the standstill is announced", || watched.said().contains("Evidence").then_some(()));
        thread::sleep(THRESHOLD);
        fs::write(watched.job.path("go"), "").unwrap();
        assert_eq!(watched.run.wait().unwrap().code(), Some(0), "{}", watched.said());
    }

    fn helper_threads_do_not_save_a_deadlock(mpi) {
        Watched::start(mpi, "hangs.c", 2, "receives").assert_killed("deadlock. Ranks 0-1");
    }

    fn ranks_compute_between_their_tests(mpi) {
        assert_spared(mpi, "tests", "unknown");
    }

    fn the_job_is_suspended_with_run(mpi) {
        check_suspension(mpi, Watched::family);
    }

    fn the_job_is_suspended_without_run(mpi) {
        check_suspension(mpi, Watched::ranks);
    }

    fn one_stopped_rank_is_a_hang(mpi) {
        let watched = Watched::start(mpi, "busy.c", 2, "steps");
        signal(&watched.ranks()[1..], SIGSTOP);
        watched.assert_killed("or frozen: rank 1");
    }

    fn ranks_that_spin_on_a_test_are_stuck(mpi) {
        Watched::start(mpi, "hangs.c", 2, "spinning").assert_killed("deadlock. Ranks 0-1");
    }
}
