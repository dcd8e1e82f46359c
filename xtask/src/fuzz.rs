//! Fuzzes the reader and each importer with cargo-fuzz, from the files that the tests make.

use anyhow::{Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

use crate::{project, setup, test};

const FORMATS: [&str; 6] = ["recording", "pytorch", "flight", "nsys", "rocprof", "npkit"];
/// An input that goes beyond the first three is a finding.
const LIMITS: [&str; 4] =
    ["-timeout=20", "-rss_limit_mb=2000", "-malloc_limit_mb=1000", "-max_len=30000"];

#[derive(Args)]
pub struct Options {
    #[arg(value_parser = FORMATS, default_values = FORMATS)]
    formats: Vec<String>,
    /// For each format
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    if !setup::succeeds(cmd!(sh, "cargo fuzz --version")) {
        cmd!(sh, "cargo install --locked cargo-fuzz").run()?;
    }
    let folder = project::output("fuzz");
    let corpora = folder.join("corpus");
    let tests = || test::cargo_test(sh).args(["--test", "import", "--test", "report"]);
    if !corpora.exists() {
        tests().env("RANKSCOPE_TEST_SEEDS", &corpora).run()?;
    }

    let mut failed = Vec::new();
    for format in &options.formats {
        let (found, seconds) = (sh.create_dir(folder.join("found"))?, options.seconds.to_string());
        // The sanitizers need a nightly compiler, and the readers are safe code.
        let fuzzed = cmd!(sh, "cargo fuzz run --release --sanitizer none --target-dir {folder}")
            .args(["folder".into(), corpora.join(format)])
            .args(["--", &format!("-max_total_time={seconds}")])
            .arg(format!("-artifact_prefix={}/{format}-", found.display()))
            .args(LIMITS)
            .run();
        failed.extend(fuzzed.is_err().then_some(format));
    }
    ensure!(failed.is_empty(), "{failed:?} failed. Their inputs are in {}/found", folder.display());
    Ok(tests().args(["--", "--ignored", "the_fuzzers_inputs"]).run()?)
}
