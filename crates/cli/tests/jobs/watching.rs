//! Alerts and `top`, on a real job that the test makes slow or stuck.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::process::{Child, Command};

use nix::pty::{Winsize, openpty};
use nix::sys::termios::tcgetattr;
use rankscope_rig::job::{Job, RECORDING, binary, eventually, shell_words};
use rankscope_rig::mpi::Mpi;
use serde_json::{Value, json};

pub struct Steered {
    pub job: Job,
    run: Child,
}

impl Steered {
    /// `files` steer the job from its start.
    pub fn start(files: &[&str], options: &[&str]) -> Option<Self> {
        let mpi = Mpi::openmpi()?;
        let job = mpi.job();
        files.iter().for_each(|file| fs::write(job.path(file), "").unwrap());
        let run = [&[binary(), "run", "-q", "-o", RECORDING], options, &["--"]].concat();
        let launch = mpi.launch(2, &[mpi.compile(&job, "steered.c", &[])]);
        let words = Vec::from_iter(run.into_iter().map(OsString::from).chain(launch));
        let run = job.start(&["sh", "-c", &format!("exec {} 2>said", shell_words(&words))]);
        Some(Self { job, run })
    }

    fn set(&self, file: &str, is_there: bool) {
        let path = self.job.path(file);
        if is_there { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.job.path(file)).unwrap_or_default()
    }

    /// Those that have been written whole.
    fn alerts(&self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.read("alerts"))
            .into_iter()
            .map_while(Result::ok)
            .collect()
    }

    pub fn verdict(&self) -> Value {
        let status =
            self.job.execute(&[binary(), "status", RECORDING, "--json", "--stuck-after=2s"]);
        status.stdout.parse::<Value>().unwrap_or_default()["verdict"].take()
    }

    pub fn finish(&mut self) -> Option<i32> {
        self.set("go", true);
        let _ = fs::remove_file(self.job.path("hang"));
        self.run.wait().unwrap().code()
    }
}

impl Drop for Steered {
    fn drop(&mut self) {
        self.finish();
    }
}

#[test]
fn each_hang_calls_the_command_once_and_its_failure_does_not_touch_the_job() {
    let command = "cat >>alerts; test -d \"$RANKSCOPE_RECORDING\" && echo no pager; exit 7";
    let options = ["--stuck-after=2s", "--on-stuck", command];
    let Some(mut job) = Steered::start(&["hang"], &options) else { return };
    let blamed =
        |job: &Steered| job.alerts().iter().filter(|it| it["culprits"] == json!([1])).count();
    for episode in 1..=2 {
        job.set("hang", true);
        eventually("there is an alert", || (blamed(&job) == episode).then_some(()));
        let so_far = job.alerts().len();
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert_eq!(job.alerts().len(), so_far);
        job.set("hang", false);
        eventually("the job runs again", || (job.verdict() == "running").then_some(()));
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
    assert_eq!(job.finish(), Some(0));
    let said = job.read("said");
    assert!(said.contains("--on-stuck failed, with exit status: 7\nno pager"), "{said}");
}

#[test]
fn a_slow_rank_is_named_to_a_command_that_hangs_and_the_job_ends_without_it() {
    let command = "cat >>alerts; while test -e slow; do sleep 0.1; done";
    let Some(mut job) = Steered::start(&["slow"], &["--on-slow", command]) else { return };
    let alert = eventually("there is an alert", || job.alerts().pop());
    assert_eq!(alert["findings"][0]["ranks"], json!([1]), "{alert:#}");
    assert!(alert["window"]["from_ns"].as_u64().unwrap() > 0);
    assert_eq!(job.finish(), Some(0));
    assert!(job.read("said").contains("SLOW in the last 4"), "{}", job.read("said"));
    job.set("slow", false);
}

#[test]
fn top_follows_a_job_into_its_hang_and_leaves_the_terminal_as_it_was() {
    let Some(job) = Steered::start(&["slow"], &[]) else { return };
    eventually("the job runs", || (job.verdict() == "running").then_some(()));
    let size = Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = openpty(&size, None).unwrap();
    let (settings, end) =
        (tcgetattr(&terminal.slave).unwrap(), || terminal.slave.try_clone().unwrap());
    let mut top = Command::new("timeout");
    top.args(["--foreground", "120", binary(), "top", "--stuck-after=2s"])
        .arg(job.job.path(RECORDING));
    let mut top = top.stdin(end()).stdout(end()).spawn().unwrap();
    let mut screen = BufReader::new(File::from(terminal.master));
    let mut wait_for = |words: &str| {
        let mut seen = Vec::new();
        for byte in screen.by_ref().bytes() {
            seen.push(byte.unwrap());
            assert!(!seen.ends_with(b"\x1b[?1049l"), "{}", String::from_utf8_lossy(&seen));
            if seen.ends_with(words.as_bytes()) {
                break;
            }
        }
    };
    wait_for("Rank 1 (");
    job.set("hang", true);
    wait_for("STUCK for");
    screen.get_mut().write_all(b"q").unwrap();
    assert!(top.wait().unwrap().success());
    assert_eq!(tcgetattr(&terminal.slave).unwrap().local_flags, settings.local_flags);
}
