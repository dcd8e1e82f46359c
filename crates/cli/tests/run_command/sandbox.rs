//! An empty folder and a bare environment to run shell commands in.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::unistd::Pid;
use tempfile::TempDir;

/// The variables by which Open MPI tells a process that it is rank `rank` of two.
pub fn as_rank(rank: u32) -> String {
    format!("PMIX_NAMESPACE=job@7 OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE=2")
}

pub struct Sandbox {
    root: TempDir,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        for dir in ["work", "home", "tmp"] {
            fs::create_dir(root.path().join(dir)).unwrap();
        }
        Self { root }
    }

    /// A path from the commands' current folder. Their HOME is `../home`, and TMPDIR `../tmp`.
    pub fn path(&self, relative: &str) -> PathBuf {
        let root = self.root.path().canonicalize().unwrap();
        match relative.strip_prefix("../") {
            Some(sibling) => root.join(sibling),
            None => root.join("work").join(relative),
        }
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn list(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, script: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_rankscope")).parent().unwrap();
        let mut command = Command::new("env");
        // Under nohup or in a script's background, the tests inherit signals that are ignored.
        command
            .args(["--default-signal", "bash", "--norc", "-c", script])
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", format!("{}:{}:/usr/sbin", binaries.display(), env::var("PATH").unwrap()))
            .env("HOME", self.path("../home"))
            .env("TMPDIR", self.path("../tmp"));
        command
    }

    pub fn attempt(&self, script: &str) -> Outcome {
        let output = self.command(script).output().unwrap();
        Outcome {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// Runs a script that must succeed, and returns its output less the final newline.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let outcome = self.attempt(script);
        assert!(outcome.status.success(), "{script}\n{outcome:#?}");
        outcome.stdout.trim_end().into()
    }

    /// Starts one command in a process group of its own. Its stdin stays open and silent.
    pub fn start(&self, command: &str) -> Running {
        let mut command = self.command(&format!("exec {command}"));
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Running { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Whether `probe` succeeds. If not, says that the calling test is skipped for want of `what`.
    pub fn has(&self, what: &str, probe: &str) -> bool {
        let found = self.attempt(probe).status.success();
        if !found {
            rankscope_testkit::skip::needs(what);
        }
        found
    }
}

pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn status(&mut self) -> ExitStatus {
        eventually("the command ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The state that `ps` shows, or `None` once the process has ended.
pub fn state_of(process: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|&state| state != 'Z')
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < give_up, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
