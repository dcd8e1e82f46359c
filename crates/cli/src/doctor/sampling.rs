//! Whether `--sample` and `status --stacks` will work.

use std::fs;

use nix::unistd::geteuid;
use rankscope_stacks::sys::{Counter, Event, Sampler, how_to_allow};

use super::check::{Check, Outcome};

const SUBJECT: &str = "stacks";
const OWN_THREAD: u32 = 0;

pub fn checks() -> Vec<Check> {
    let sampling = match Sampler::open(OWN_THREAD, 1_000_000_000) {
        Ok(_) if Counter::open(OWN_THREAD, Event::Cycles).is_ok() => {
            Check::ok(SUBJECT, "--sample works, with the CPU's counters")
        }
        Ok(_) => Check::ok(SUBJECT, "--sample works; the CPU has no counters to read here"),
        Err(error) => {
            let text =
                format!("perf events fail ({error}), so --sample sees only sleeping threads");
            Check::new(SUBJECT, Outcome::Limited, text, &how_to_allow(&error))
        }
    };
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_barred = !matches!(scope.trim(), "" | "0") && !geteuid().is_root();
    let text = "you may not look into other processes, as status --stacks does";
    let looking = is_barred
        .then(|| Check::new(SUBJECT, Outcome::Limited, text, crate::status::HOW_TO_ALLOW_STACKS));
    [sampling].into_iter().chain(looking).collect()
}
