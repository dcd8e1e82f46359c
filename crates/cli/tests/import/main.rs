//! Other tools' files. All but those of `samples` are small ones, made here.

mod faster_kernels;
mod flight;
mod npkit;
mod nsys;
mod otf2;
mod pytorch;
mod rocprof;
mod samples;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rankscope_fuzz::hostile;
use rankscope_rig::job::binary;
use rankscope_testkit::tools;
use serde_json::Value;
use tempfile::TempDir;

pub struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// The exit code, stdout and stderr.
    fn execute(&self, program: &str, words: &[&str]) -> (i32, String, String) {
        let output = Command::new(program).args(words).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        (output.status.code().unwrap(), stdout, stderr)
    }

    fn tool(&self, program: &str, words: &[&str]) {
        let (code, _, stderr) = self.execute(program, words);
        assert_eq!(code, 0, "{stderr}");
    }

    fn database(&self, name: &str, sql: &str) {
        let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
        self.tool("python3", &["-c", script, name, sql]);
    }

    fn rankscope(&self, words: &[&str]) -> (i32, String, String) {
        self.execute(binary(), words)
    }

    fn json(&self, command: &str, path: &str) -> Value {
        let (code, stdout, stderr) = self.rankscope(&[command, "--json", path]);
        assert!(code == 0 || code == 3, "{stderr}");
        serde_json::from_str(&stdout).unwrap()
    }

    fn survives_damage(&self, format: &str, path: &str) -> &Self {
        hostile::survives_damage(binary(), format, &self.path(path));
        self
    }

    /// The message of an import that must fail, and leave nothing behind.
    fn refusal(&self, path: &str) -> String {
        let (code, _, stderr) = self.rankscope(&["import", path, "-o", "refused"]);
        assert!(code == 1 && !self.path("refused").exists(), "{code}: {stderr}");
        stderr
    }
}

/// Those fields of each row, as a list of lists.
fn columns(rows: &Value, fields: &[&str]) -> Value {
    let row = |row: &Value| Value::from_iter(fields.iter().map(|&field| row[field].clone()));
    rows.as_array().unwrap().iter().map(row).collect()
}

fn warns(answer: &Value, words: &str) -> bool {
    answer["warnings"].to_string().contains(words)
}

#[test]
#[ignore = "`cargo xtask fuzz` makes them, and then runs this"]
fn the_fuzzers_inputs() {
    let corpora = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/fuzz/corpus");
    for corpus in fs::read_dir(corpora).unwrap() {
        hostile::survives_corpus(binary(), &corpus.unwrap().path());
    }
}
