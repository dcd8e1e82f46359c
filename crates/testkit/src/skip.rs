//! The one way for a test to end without having checked anything.
//!
//! Rust's harness counts such a test as passed. So each skip is printed where the harness cannot
//! hide it, and is added to a list, which `cargo xtask test` shows and counts at its end.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::{env, thread};

/// Names the file of the list.
pub const LIST: &str = "RANKSCOPE_TEST_SKIPS";
/// If it is set, a test that lacks a tool or a permission fails.
pub const STRICT: &str = "RANKSCOPE_TEST_STRICT";

/// The calling test needs `what`, which any machine can be given.
#[track_caller]
pub fn needs(what: &str) {
    assert!(env::var_os(STRICT).is_none(), "this test needs {what}");
    record(what);
}

/// It needs a GPU, or what comes only with one.
pub fn needs_hardware(what: &str) {
    record(what);
}

/// It needs a real trace, which cannot be in the repository.
pub fn needs_sample(name: &str) {
    record(&format!("the sample {name}"));
}

fn record(what: &str) {
    let line = format!("{}: it needs {what}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(format!("skipped {line}").as_bytes()).unwrap();
    if let Some(list) = env::var_os(LIST) {
        let mut list = File::options().create(true).append(true).open(list).unwrap();
        list.write_all(line.as_bytes()).unwrap();
    }
}

/// The list without repeats, and the number of tests in it.
pub fn summary(list: &str) -> String {
    let lines = BTreeSet::from_iter(list.lines());
    let tests = BTreeSet::from_iter(lines.iter().filter_map(|line| line.split(": ").next()));
    let listed = String::from_iter(lines.iter().map(|line| format!("  {line}\n")));
    format!("{} of the tests that passed were skipped, whole or in part\n{listed}", tests.len())
}

#[test]
fn a_test_counts_once_however_much_it_lacks() {
    let list = "b::c: it needs a GPU\na: it needs x\na: it needs y\na: it needs x\n";
    let summary = summary(list);
    assert!(summary.starts_with("2 of the tests"), "{summary}");
    assert_eq!(summary.lines().count(), 4);
}
