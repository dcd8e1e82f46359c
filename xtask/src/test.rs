//! All of CI, and the quick tier for developers.

use std::thread;

use anyhow::{Context, Result};
use rankscope_testkit::skip;
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::{arm, project, setup};

/// Of this package's suites, the quick tier runs only what is named here.
const COMMAND_PACKAGE: &str = "rankscope";
/// The tests of the HTML page start a browser.
const FAST_SUITES: [&str; 6] = ["--test", "import", "--test", "report", "--", "--skip=html::"];
const SMOKE_TESTS: [&str; 2] =
    ["mpi_calls::blocking_messages::openmpi", "hangs::a_chain_ends_at_the_absent_rank::openmpi"];

/// With any other packages or flags, cargo would choose other features, and build everything again.
pub fn cargo_test(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo test --workspace --locked --no-fail-fast")
}

pub fn run(sh: &Shell) -> Result<()> {
    setup::rust_tools(sh)?;
    // Installing mostly waits for the network, and the compiler needs none of what it brings.
    let its_shell = sh.clone();
    let installing = thread::spawn(move || setup::for_tests(&its_shell));
    let built = build_and_lint(sh);
    installing.join().expect("installing does not panic")?;
    built?;
    if cfg!(target_arch = "x86_64") {
        arm::compile(sh)?;
    }

    let ruff = setup::test_environment().join("bin/ruff");
    cmd!(sh, "{ruff} check --no-cache").run()?;
    cmd!(sh, "{ruff} format --no-cache --check").run()?;
    let mypy = setup::test_environment().join("bin/mypy");
    cmd!(sh, "{mypy}").run()?;
    check_page(sh)?;

    // Everything is installed now, so a test that misses a tool must fail rather than skip.
    // Without a choice of targets, cargo also runs the examples in the rustdoc.
    run_and_list_skips(sh, [cargo_test(sh).env(skip::STRICT, "1")])
}

fn check_page(sh: &Shell) -> Result<()> {
    let [biome, tsc] =
        ["biome", "tsc"].map(|it| project::output("page-tools/node_modules/.bin").join(it));
    let _inside = sh.push_dir("crates/cli/src/report/html/page");
    cmd!(sh, "{biome} ci --error-on-warnings").run()?;
    Ok(cmd!(sh, "{tsc}").run()?)
}

fn build_and_lint(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cargo_test(sh).arg("--no-run").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets --locked -- --deny warnings").run()?;
    cmd!(sh, "cargo doc --workspace --lib --no-deps --document-private-items --locked")
        .env("RUSTDOCFLAGS", "--deny warnings --allow rustdoc::private_intra_doc_links")
        .run()?;
    Ok(())
}

/// It installs nothing, so a test that misses a tool is skipped.
pub fn quick(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    let libraries = cargo_test(sh).args(["--lib", "--bins"]).args(library_suites(sh)?);
    let smoke = cargo_test(sh).args(["--test", "jobs", "--", "--exact"]).args(SMOKE_TESTS);
    run_and_list_skips(sh, [libraries, cargo_test(sh).args(FAST_SUITES), smoke])
}

/// The flags that choose each suite in a `tests` folder, except for the command's.
fn library_suites(sh: &Shell) -> Result<Vec<String>> {
    let metadata: Value =
        cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?.parse()?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let libraries = packages.iter().filter(|package| package["name"] != COMMAND_PACKAGE);
    let targets = libraries.filter_map(|package| package["targets"].as_array()).flatten();
    let suites = targets.filter(|target| target["kind"][0] == "test");
    Ok(suites.filter_map(|suite| Some(format!("--test={}", suite["name"].as_str()?))).collect())
}

fn run_and_list_skips<'a>(sh: &Shell, tests: impl IntoIterator<Item = Cmd<'a>>) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let skips = folder.path().join("skips");
    sh.write_file(&skips, "")?;
    let outcome = tests.into_iter().try_for_each(|test| test.env(skip::LIST, &skips).run());
    print!("{}", skip::summary(&sh.read_file(skips)?));
    Ok(outcome?)
}
