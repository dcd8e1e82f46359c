//! SIGKILL at random moments. `RANKSCOPE_TEST_KILLS` says how many.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::signal::{SIGKILL, killpg};
use nix::unistd::Pid;
use rankscope_rig::job::{Job, RECORDING, binary, eventually};
use rankscope_rig::report::Report;
use rankscope_trace::{End, Recording};

use crate::nccl::{NCCL, build_stand_in};

const FUNCTIONS: [&str; 2] = ["ncclAllReduce", "ncclCommGetAsyncError"];
const THREADS: u64 = 2;

struct Doomed<'a> {
    job: &'a Job,
    run: Child,
}

impl<'a> Doomed<'a> {
    fn build() -> Job {
        let job = Job::new();
        build_stand_in(&job, NCCL);
        job.compile("cc", "nccl/doomed.c", &[NCCL, "-Wl,-rpath,$ORIGIN"]);
        job
    }

    /// Its writer is always busy: packing, beginning a segment or deleting one.
    fn start(job: &'a Job, keep_last: &str) -> Self {
        let _ = fs::remove_dir_all(job.path(RECORDING));
        fs::write(job.path("counts"), [0; 32]).unwrap();
        let mut run = Command::new(binary());
        run.args(["run", "-o", RECORDING, "--segment-size=50k", "--keep-last", keep_last]);
        let run = run.arg("./doomed").current_dir(job.path("")).process_group(0).spawn().unwrap();
        let doomed = Self { job, run };
        while doomed.counts() == [0; 2] {
            thread::sleep(Duration::from_micros(200));
        }
        doomed
    }

    fn counts(&self) -> [u64; 2] {
        let bytes = fs::read(self.job.path("counts")).unwrap();
        let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
        [word(0) + word(2), word(1) + word(3)]
    }

    fn kill(&mut self) {
        if self.run.try_wait().unwrap().is_none() {
            killpg(Pid::from_raw(self.run.id() as i32), SIGKILL).unwrap();
            self.run.wait().unwrap();
        }
        eventually("the job has died", || {
            let recording = Recording::open(&self.job.path(RECORDING)).unwrap();
            (recording.worlds[0].ranks[0].end != End::Running).then_some(())
        });
    }
}

impl Drop for Doomed<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}

fn recorded(report: &Report) -> [u64; 2] {
    let rows = HashMap::<_, _>::from_iter(report.calls.iter().map(|it| (&*it.name, it.count)));
    FUNCTIONS.map(|name| rows.get(name).copied().unwrap_or(0))
}

#[test]
fn every_call_is_there_once() {
    let kills = env::var("RANKSCOPE_TEST_KILLS").map_or(30, |kills| kills.parse().unwrap());
    let (job, mut random) = (Doomed::build(), fastrand::Rng::with_seed(9));
    for kill in 0..kills {
        let mut doomed = Doomed::start(&job, if random.bool() { "all" } else { "200k" });
        thread::sleep(Duration::from_micros(random.u64(..30_000)));
        doomed.kill();
        let report = job.report();
        let (counted, recorded) = (doomed.counts(), recorded(&report));
        // Each thread may have been inside a call.
        let extra = [0, 1].map(|function| recorded[function].wrapping_sub(counted[function]));
        let is_exact = extra[0].saturating_add(extra[1]) <= THREADS;
        assert!(is_exact, "kill {kill}: {recorded:?} against {counted:?}: {:#?}", report.warnings);
        let is_damaged = |warning: &String| warning.contains("damaged");
        assert!(!report.warnings.iter().any(is_damaged), "kill {kill}: {:#?}", report.warnings);
    }
}

#[test]
fn answers_are_sound_while_the_job_writes() {
    let job = Doomed::build();
    let doomed = Doomed::start(&job, "1MB");
    for _ in 0..5 {
        let (before, report, after) = (doomed.counts(), job.report(), doomed.counts());
        let operations = recorded(&report)[0];
        let is_overtaken =
            report.warnings.iter().any(|it| it.contains("while the log was being read"));
        let is_sound =
            (is_overtaken || before[0] <= operations) && operations <= after[0] + THREADS;
        assert!(is_sound, "{before:?} {operations} {after:?}: {:#?}", report.warnings);
        assert!(!report.warnings.iter().any(|it| it.contains("damaged")), "{:#?}", report.warnings);
        assert_eq!(report.ranks[0].end, "running");
        let status = job.execute(&[binary(), "status", "--json", RECORDING]).expect_success();
        assert!(status.stdout.contains(r#""verdict":"running""#), "{}", status.stdout);
    }
}
