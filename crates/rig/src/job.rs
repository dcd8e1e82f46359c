//! A scratch folder in which one test builds, records and reports.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs};

use tempfile::TempDir;

use crate::ledger::Ledger;
use crate::report::Report;

pub const RECORDING: &str = "recording";

/// Turns a hang into a failure. No test comes near it. Signals that the tests inherit ignored or
/// blocked, as under nohup, are reset first.
const DEADLINE: &[&str] =
    &["env", "--default-signal", "timeout", "--verbose", "--kill-after=10", "240"];

/// The path of `rankscope`. Cargo names it to the tests of its package. A test that is started by
/// hand finds it above its own folder, `deps`.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        env::var("CARGO_BIN_EXE_rankscope").unwrap_or_else(|_| {
            let deps = env::current_exe().unwrap().parent().unwrap().to_owned();
            deps.with_file_name("rankscope").to_str().unwrap().into()
        })
    });
    &PATH
}

/// A path in `target/tmp`, which outlasts the tests.
fn cached(name: &str) -> PathBuf {
    Path::new(binary()).parent().unwrap().with_file_name("tmp").join(name)
}

pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("cli/tests/programs").join(name)
}

/// The compiler's flag for the public headers.
pub fn include() -> String {
    format!("-I{}", in_project("include").display())
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Builds the examples in Rust, apart from the build that the tests belong to. Returns their folder.
pub fn rust_examples() -> PathBuf {
    let folder = cached("examples");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(
        "build --quiet --locked -p slowest -p rankscope-sdk --lib --examples --target-dir"
            .split(' '),
    );
    assert!(cargo.arg(&folder).status().unwrap().success());
    folder.join("debug")
}

pub struct Job {
    folder: TempDir,
    environment: BTreeMap<&'static str, OsString>,
    wrapper: &'static [&'static str],
}

impl Job {
    pub fn new() -> Job {
        let folder = TempDir::new().unwrap();
        let environment = BTreeMap::from([
            // Two Open MPI launchers race to make and remove a session folder that they share.
            ("TMPDIR", folder.path().into()),
            ("PYTHONPATH", program("").into()),
            // Compiling pandas afresh takes each test seconds.
            ("PYTHONDONTWRITEBYTECODE", "".into()),
            ("PYTHONPYCACHEPREFIX", cached("pycache").into()),
        ]);
        Job { folder, environment, wrapper: &[] }
    }

    pub fn set(&mut self, name: &'static str, value: impl AsRef<OsStr>) -> &mut Job {
        self.environment.insert(name, value.as_ref().into());
        self
    }

    /// Puts these words before every command.
    pub fn run_inside(&mut self, wrapper: &'static [&'static str]) {
        self.wrapper = wrapper;
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Compiles without optimisation, which would merge calls from different lines.
    pub fn compile(&self, compiler: impl Into<OsString>, source: &str, flags: &[&str]) -> PathBuf {
        let output = self.path(Path::new(source).file_stem().unwrap());
        let mut command = vec![compiler.into(), program(source).into()];
        command.extend(["-g", "-O0", "-pthread"].iter().chain(flags).map(OsString::from));
        command.extend(["-o".into(), output.clone().into()]);
        self.execute(&command).expect_success();
        output
    }

    fn command(&self, command: &[impl AsRef<OsStr>]) -> Command {
        let mut whole = Command::new(DEADLINE[0]);
        whole
            .args(&DEADLINE[1..])
            .args(self.wrapper)
            .args(command)
            .envs(&self.environment)
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        whole
    }

    pub fn start(&self, command: &[impl AsRef<OsStr>]) -> Child {
        self.command(command).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    pub fn execute(&self, command: &[impl AsRef<OsStr>]) -> Outcome {
        let output = self.command(command).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    pub fn record(&self, options: &[&str], command: &[impl AsRef<OsStr>]) -> Outcome {
        let run = [&[binary(), "run", "-o", RECORDING], options, &["--"]].concat();
        let words = run.iter().map(OsStr::new).chain(command.iter().map(AsRef::as_ref));
        self.execute(&words.collect::<Vec<_>>())
    }

    pub fn report_text(&self, options: &[&str]) -> String {
        let command = [&[binary(), "report", RECORDING], options].concat();
        self.execute(&command).expect_success().stdout
    }

    pub fn report(&self) -> Report {
        Report::parse(&self.report_text(&["--json"]))
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.report_text(&["--json"])).unwrap()
    }

    /// What the program says that it did.
    pub fn ledger(&self) -> Ledger {
        self.ledger_named("ledger")
    }

    /// Joins all the files whose names begin with `name`.
    pub fn ledger_named(&self, name: &str) -> Ledger {
        let files = files_in(self.folder.path()).filter(|path| name_of(path).starts_with(name));
        Ledger::parse(&files.map(|path| fs::read_to_string(path).unwrap()).collect::<String>())
    }

    /// The report must have just what the ledger has, and nothing to complain of.
    #[track_caller]
    pub fn assert_exact(&self) {
        self.report().assert_exact(&self.ledger());
    }

    /// The segments of each process's log, oldest first, by `<host>-<pid>-<nonce>`.
    pub fn logs(&self) -> BTreeMap<String, Vec<PathBuf>> {
        let mut segments: Vec<_> = files_in(&self.path(RECORDING))
            .filter_map(|path| {
                let (process, number) = name_of(&path).strip_suffix(".log")?.rsplit_once('.')?;
                Some((process.to_owned(), number.parse::<u64>().unwrap(), path.clone()))
            })
            .collect();
        segments.sort();
        let mut logs = BTreeMap::<_, Vec<_>>::new();
        for (process, _, path) in segments {
            logs.entry(process).or_default().push(path);
        }
        logs
    }

    /// A clean end leaves one log for each process that made a traced call, and no ring.
    #[track_caller]
    pub fn assert_files_of(&self, processes: usize) {
        let files: Vec<_> = files_in(&self.path(RECORDING)).collect();
        assert_eq!(self.logs().len(), processes, "{files:#?}");
        assert!(!files.iter().any(|path| name_of(path).ends_with(".ring")), "{files:#?}");
    }
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let give_up = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < give_up, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Quotes a command for `sh -c`.
pub fn shell_words(command: &[OsString]) -> String {
    let quote = |word: &OsString| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''"));
    command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    #[track_caller]
    pub fn expect_success(self) -> Outcome {
        assert!(self.succeeded(), "exit code {:?}\n{}\n{}", self.code, self.stdout, self.stderr);
        self
    }
}
