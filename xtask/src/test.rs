//! All of CI.

use std::thread;

use anyhow::Result;
use rankscope_testkit::skip;
use xshell::{Shell, cmd};

use crate::setup;

pub fn run(sh: &Shell) -> Result<()> {
    // Installing mostly waits for the network, and building needs none of what it brings.
    let its_shell = sh.clone();
    let installing = thread::spawn(move || setup::for_tests(&its_shell));
    let built = cmd!(sh, "cargo test --workspace --locked --no-run").run();
    installing.join().expect("installing does not panic")?;
    built?;

    let ruff = setup::test_environment().join("bin/ruff");
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "{ruff} check --no-cache").run()?;
    cmd!(sh, "{ruff} format --no-cache --check").run()?;
    let mypy = setup::test_environment().join("bin/mypy");
    cmd!(sh, "{mypy}").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets --locked -- --deny warnings").run()?;

    // Everything is installed now, so a test that misses a tool must fail rather than skip.
    let folder = sh.create_temp_dir()?;
    let skips = folder.path().join("skips");
    sh.write_file(&skips, "")?;
    let outcome = cmd!(sh, "cargo test --workspace --locked --no-fail-fast")
        .env(skip::STRICT, "1")
        .env(skip::LIST, &skips)
        .run();
    print!("{}", skip::summary(&sh.read_file(skips)?));
    Ok(outcome?)
}
