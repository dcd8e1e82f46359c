//! What is particular to x86-64.

use libc::{SYS_epoll_wait, SYS_pause, SYS_poll, SYS_select, c_long};
use std::arch::x86_64::__cpuid;

/// Those in which a thread may stay, and which newer processors lack. None takes a descriptor first.
pub const OLD_SYSTEM_CALLS: &[(c_long, &str, bool)] = &[
    (SYS_pause, "pause", false),
    (SYS_poll, "poll", false),
    (SYS_select, "select", false),
    (SYS_epoll_wait, "epoll_wait", false),
];

/// Why this machine's cycle counter will not do for ticks, if it will not.
pub fn distrust_of_counter() -> Option<&'static str> {
    // The kernel withdraws the counter from this list when it finds the cores out of step.
    let sources = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    let sources = std::fs::read_to_string(sources).unwrap_or_default();
    if !sources.split_whitespace().any(|name| name == "tsc") {
        return Some("the kernel does not offer the cycle counter as a clock");
    }
    let is_invariant =
        __cpuid(0x8000_0000).eax >= 0x8000_0007 && __cpuid(0x8000_0007).edx & 1 << 8 != 0;
    (!is_invariant).then_some("the processor does not promise its cycle counter a steady rate")
}
