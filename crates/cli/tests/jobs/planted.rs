//! A job that is meant to hang, and what `status` says of it.

use std::ffi::OsString;
use std::process::Child;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rankscope_rig::job::{Job, RECORDING, binary, program};
use rankscope_rig::mpi::Mpi;
use serde_json::{Value, json};

pub const SOON: &[&str] = &["--stuck-after", "300ms"];
/// Turns a wrong answer into a failure. No test comes near it.
const DEADLINE: Duration = Duration::from_secs(90);

pub struct Planted {
    pub job: Job,
    pub run: Child,
}

impl Planted {
    pub fn start(mpi: &Mpi, hang: &str) -> Self {
        let job = mpi.job();
        let program = mpi.compile(&job, "hangs.c", &[]);
        Self::launch(job, mpi.launch(4, &[program, hang.into()]))
    }

    pub fn launch(job: Job, launcher: Vec<OsString>) -> Self {
        Self::with_options(job, &[], launcher)
    }

    pub fn with_options(job: Job, options: &[&str], launcher: Vec<OsString>) -> Self {
        let run = [&[binary(), "run", "-o", RECORDING], options, &["--"]].concat();
        let command = Vec::from_iter(run.into_iter().map(OsString::from).chain(launcher));
        Self { run: job.start(&command), job }
    }

    /// Null until there is a recording.
    pub fn status(&self, options: &[&str]) -> Value {
        let outcome =
            self.job.execute(&[&[binary(), "status", RECORDING, "--json"], options].concat());
        let status: Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
        match status["verdict"].as_str() {
            Some("running" | "finished") => assert_eq!(outcome.code, Some(0)),
            Some("unknown") | None => {}
            Some(_) => assert_eq!(outcome.code, Some(3)),
        }
        status
    }

    #[track_caller]
    pub fn wait_until(&self, is_ready: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let status = self.status(SOON);
            if is_ready(&status) {
                return status;
            }
            assert!(Instant::now() < deadline, "{status:#}");
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Ends the job from outside, and waits until its ranks are gone.
    pub fn end(&mut self) {
        if self.run.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(self.run.id() as i32), Signal::SIGTERM).unwrap();
        }
        self.run.wait().unwrap();
    }

    pub fn after_its_end(&self) -> Value {
        self.wait_until(|status| all_ranks(status, |rank| rank["process"] == "ended"))
    }
}

impl Drop for Planted {
    fn drop(&mut self) {
        self.end();
    }
}

pub fn all_ranks(status: &Value, holds: impl Fn(&Value) -> bool) -> bool {
    status["ranks"].as_array().is_some_and(|ranks| ranks.len() == 4 && ranks.iter().all(holds))
}

pub fn ruling(status: &Value) -> Value {
    json!([status["verdict"], status["culprits"]])
}

#[track_caller]
pub fn assert_says(status: &Value, words: &str) {
    assert!(status["text"].as_str().unwrap().contains(words), "{status:#}");
}

/// `file.c:12`, for the line of a program that ends with this comment.
pub fn line_of(file: &str, comment: &str) -> String {
    line_in("mpi", file, comment)
}

pub fn line_in(folder: &str, file: &str, comment: &str) -> String {
    let source = std::fs::read_to_string(program(&format!("{folder}/{file}"))).unwrap();
    let place = source.lines().position(|line| line.ends_with(comment)).expect(comment);
    format!("{file}:{}", place + 1)
}
