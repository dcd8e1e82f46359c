//! Whether NVIDIA's driver will let this user read hardware counters.

use std::fs;

use super::check::{Check, Outcome};

const SUBJECT: &str = "permissions";

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;

pub fn checks() -> Vec<Check> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let capabilities = capabilities(&read("/proc/self/status"), &read("/proc/self/uid_map"));
    Vec::from_iter(judge(&read("/proc/driver/nvidia/params"), capabilities))
}

/// None where the driver does not show its setting.
fn judge(parameters: &str, capabilities: u64) -> Option<Check> {
    let allowed = |whom| Check::ok(SUBJECT, format!("GPU counters are open to {whom}"));
    Some(if field(parameters, "RmProfilingAdminOnly")? == "0" {
        allowed("all users")
    } else if capabilities & CAP_SYS_ADMIN != 0 {
        allowed("you, with CAP_SYS_ADMIN")
    } else if capabilities & CAP_PERFMON != 0 {
        allowed("you, with CAP_PERFMON, from driver 565 on")
    } else {
        let text = "the driver keeps GPU counters for administrators, so --counters will read none";
        let next_step = "have the nvidia module loaded with \
            NVreg_RestrictProfilingToAdminUsers=0, or give the job CAP_SYS_ADMIN";
        Check::new(SUBJECT, Outcome::Limited, text, next_step)
    })
}

/// The capabilities that the driver honours: root in a user namespace has none.
fn capabilities(status: &str, uid_map: &str) -> u64 {
    let is_nested = uid_map.split_whitespace().nth(2).is_some_and(|ids| ids != "4294967295");
    let effective = field(status, "CapEff").and_then(|bits| u64::from_str_radix(bits, 16).ok());
    effective.filter(|_| !is_nested).unwrap_or(0)
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_need_the_setting_or_a_real_capability() {
        let status = |parameters, effective: &str, uid_map| {
            let capabilities = capabilities(&format!("CapEff:\t{effective}\n"), uid_map);
            judge(parameters, capabilities).map(|check| check.status)
        };
        let (open, closed) = ("RmProfilingAdminOnly: 0\n", "A: 0\nRmProfilingAdminOnly: 1\n");
        let (host, container) = ("0 0 4294967295\n", "0 1000 1\n");
        assert_eq!(status("", "0", host), None);
        assert_eq!(status(open, "0", host), Some(Outcome::Ok));
        assert_eq!(status(closed, "00000000a80425fb", host), Some(Outcome::Limited));
        assert_eq!(status(closed, "000001ffffffffff", host), Some(Outcome::Ok));
        assert_eq!(status(closed, "000001ffffffffff", container), Some(Outcome::Limited));
    }
}
