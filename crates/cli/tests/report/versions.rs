//! Recordings of each version of the format, which every later release must read whole.
//!
//! They are of the tests' own programs. Beside each folder in an archive lies what the release that
//! made it found there. Never make one again: add an archive for a new version.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::hostile;
use crate::rig::job::{Job, RANKSCOPE, in_project};

fn recordings(job: &Job) -> Vec<PathBuf> {
    let archives = in_project("crates/cli/tests/recordings");
    for version in 1..=rankscope_format::VERSION {
        let archive = archives.join(format!("v{version}.tar.gz"));
        job.execute(&["tar", "-xf", archive.to_str().unwrap()]).expect_success();
    }
    let unpacked = job.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders = Vec::from_iter(unpacked.filter(|path| path.is_dir()));
    assert!(!folders.is_empty());
    folders
}

/// A later release may add fields.
fn assert_holds(found: &Value, kept: &Value, place: &str) {
    match (found, kept) {
        (_, Value::Object(fields)) => fields.iter().for_each(|(name, kept)| {
            assert_holds(&found[name], kept, &format!("{place}.{name}"));
        }),
        (Value::Array(found), Value::Array(kept)) if found.len() == kept.len() => {
            found.iter().zip(kept).for_each(|(found, kept)| assert_holds(found, kept, place));
        }
        _ => assert_eq!(found, kept, "{place}"),
    }
}

#[test]
fn each_is_read_as_its_own_release_read_it() {
    let job = Job::new();
    for folder in recordings(&job) {
        let kept = fs::read_to_string(folder.with_extension("json")).unwrap();
        let (kept, folder): (Value, _) = (kept.parse().unwrap(), folder.to_str().unwrap());
        let ask = |command, more: &[&str]| {
            let outcome = job.execute(&[&[RANKSCOPE, command, "--json", folder], more].concat());
            outcome.stdout.parse::<Value>().unwrap_or_else(|_| panic!("{}", outcome.stderr))
        };
        let (sql, report) = (kept["sql"].as_str().unwrap(), ask("report", &[]));
        let (status, rows) = (ask("status", &[]), ask("query", &[sql]));
        let found = json!({"report": report, "status": status, "sql": sql, "rows": rows});
        assert_holds(&found, &kept, folder);
    }
}

#[test]
fn each_survives_damage() {
    let job = Job::new();
    recordings(&job).iter().for_each(|folder| hostile::survives_damage("recording", folder));
}
