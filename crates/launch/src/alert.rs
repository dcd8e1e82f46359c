//! Calls the user's command for `--on-stuck` and `--on-slow`.

use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use crate::{Frontend, sys};

const TIME_LIMIT_SECONDS: &str = "60";
const TIMED_OUT: i32 = 124;
const LONGEST_QUOTE: u64 = 2000;

/// Returns when the command has ended, or has run out of time.
pub fn send(option: &str, command: &str, json: &str, dir: &Path, frontend: &impl Frontend) {
    let problem = match call(command, json, dir) {
        Ok((status, _)) if status.success() => return,
        Ok((status, output)) if status.code() == Some(TIMED_OUT) => {
            format!("was ended after {TIME_LIMIT_SECONDS} s\n{output}")
        }
        Ok((status, output)) => format!("failed, with {status}\n{output}"),
        Err(error) => format!("could not be started with timeout and sh: {error}"),
    };
    // The command itself may hold a secret, such as a webhook's address.
    frontend.complain(format_args!("the command of {option} {}", problem.trim_end()));
}

/// The command may outlive the job. So its time limit is not kept by us, and it holds none of the job's pipes.
fn call(command: &str, json: &str, dir: &Path) -> io::Result<(ExitStatus, String)> {
    let (mut input, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(json.as_bytes())?;
    input.rewind()?;
    let mut shell = Command::new("timeout");
    shell.args(["-k", "5", TIME_LIMIT_SECONDS, "sh", "-c", command]).process_group(0);
    shell.env("RANKSCOPE_RECORDING", dir);
    shell.stdin(input).stdout(output.try_clone()?).stderr(output.try_clone()?);
    sys::unblock_signals_in(&mut shell);
    let status = shell.status()?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.take(LONGEST_QUOTE).read_to_end(&mut printed)?;
    Ok((status, String::from_utf8_lossy(&printed).into()))
}
