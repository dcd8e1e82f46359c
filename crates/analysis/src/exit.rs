//! How a process ended, as the JSON of every command gives it.

use rankscope_trace::ExitCause;
use serde::Serialize;

/// Linux's signals from 1, without their `SIG`.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

/// Both are None while the process lives, and if nothing saw its end.
#[derive(Debug, Serialize)]
pub struct Exit {
    pub exit_status: Option<i32>,
    pub signal: Option<String>,
}

impl Exit {
    pub fn of(cause: Option<ExitCause>) -> Self {
        let (exit_status, signal) = match cause {
            Some(ExitCause::Exit(code)) => (Some(code), None),
            Some(ExitCause::Signal(number)) => (None, Some(signal_name(number))),
            None => (None, None),
        };
        Self { exit_status, signal }
    }
}

pub fn signal_name(number: i32) -> String {
    match (1..).zip(SIGNALS).find(|&(known, _)| known == number) {
        Some((_, name)) => format!("SIG{name}"),
        None => format!("signal {number}"),
    }
}
