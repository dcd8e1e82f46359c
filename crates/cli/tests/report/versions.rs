//! Recordings of each released version of the format, which every later release must read whole.
//!
//! They are of the tests' own programs. Beside each folder in an archive lies what the release that
//! made it found there. Never make one again: add an archive when a version is released.

use std::fs;
use std::path::{Path, PathBuf};

use rankscope_fuzz::hostile;
use rankscope_rig::job::{Job, binary, in_project};
use serde_json::{Value, json};

/// Each archive is unpacked on its own, since two may have folders of one name.
fn recordings(job: &Job) -> Vec<PathBuf> {
    let archives = entries(&in_project("crates/cli/tests/recordings"));
    assert!(archives.iter().any(|it| it.ends_with("v1.tar.gz")), "version 1 has no archive");
    let unpack = |archive: PathBuf| {
        let unpacked = job.path(archive.file_name().unwrap());
        fs::create_dir(&unpacked).unwrap();
        let [from, to] = [&archive, &unpacked].map(|path| path.to_str().unwrap());
        job.execute(&["tar", "-xf", from, "-C", to]).expect_success();
        let folders = Vec::from_iter(entries(&unpacked).into_iter().filter(|path| path.is_dir()));
        assert!(!folders.is_empty(), "{from} has no recording");
        folders
    };
    archives.into_iter().flat_map(unpack).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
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
            let outcome = job.execute(&[&[binary(), command, "--json", folder], more].concat());
            outcome.stdout.parse::<Value>().unwrap_or_else(|_| panic!("{}", outcome.stderr))
        };
        let (sql, report) = (kept["sql"].as_str().unwrap(), ask("report", &[]));
        // Inferred steps are not something that a recording holds.
        let of_marked_steps = sql.replace("FROM steps", "FROM steps WHERE NOT inferred");
        let (status, rows) = (ask("status", &[]), ask("query", &[&of_marked_steps]));
        let found = json!({"report": report, "status": status, "sql": sql, "rows": rows});
        assert_holds(&found, &kept, folder);
    }
}

#[test]
fn each_survives_damage() {
    let job = Job::new();
    recordings(&job)
        .iter()
        .for_each(|folder| hostile::survives_damage(binary(), "recording", folder));
}
