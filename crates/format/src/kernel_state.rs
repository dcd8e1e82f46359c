//! What a thread is doing in the kernel, from its folder in `/proc`.

use crate::processor::OLD_SYSTEM_CALLS;
use crate::stat::Stat;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::{fmt, fs};

/// Those in which a thread may stay, each with whether its first argument is a descriptor.
#[rustfmt::skip]
const SYSTEM_CALLS: [(libc::c_long, &str, bool); 34] = {
    use libc::*;
    [
        (SYS_read, "read", true), (SYS_write, "write", true), (SYS_readv, "readv", true),
        (SYS_writev, "writev", true), (SYS_pread64, "pread", true), (SYS_pwrite64, "pwrite", true),
        (SYS_preadv, "preadv", true), (SYS_pwritev, "pwritev", true), (SYS_fsync, "fsync", true),
        (SYS_fdatasync, "fdatasync", true), (SYS_close, "close", true), (SYS_flock, "flock", true),
        (SYS_fcntl, "fcntl", true), (SYS_ioctl, "ioctl", true), (SYS_getdents64, "getdents", true),
        (SYS_connect, "connect", true), (SYS_accept, "accept", true), (SYS_accept4, "accept", true),
        (SYS_recvfrom, "recv", true), (SYS_recvmsg, "recvmsg", true), (SYS_sendto, "send", true),
        (SYS_sendmsg, "sendmsg", true), (SYS_openat, "open", false), (SYS_newfstatat, "stat", false),
        (SYS_statx, "stat", false), (SYS_futex, "futex", false), (SYS_nanosleep, "nanosleep", false),
        (SYS_clock_nanosleep, "nanosleep", false), (SYS_ppoll, "poll", false),
        (SYS_pselect6, "select", false), (SYS_epoll_pwait, "epoll_wait", false),
        (SYS_wait4, "wait", false), (SYS_waitid, "wait", false), (SYS_rt_sigtimedwait, "sigwait", false),
    ]
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KernelState {
    /// The letter that `ps` shows: `R` for running, `S` for asleep, `D` for uninterruptibly so.
    pub state: char,
    /// These three are empty where they do not apply or are not known.
    pub system_call: String,
    /// What the descriptor that it waits on leads to.
    pub file: String,
    /// The kernel's function in which it sleeps.
    pub wait_channel: String,
}

impl KernelState {
    /// Whatever cannot be read is left empty.
    pub fn of(thread: &Path) -> Self {
        let read = |file| fs::read_to_string(thread.join(file)).unwrap_or_default();
        let stat = Stat::parse(&fs::read(thread.join("stat")).unwrap_or_default());
        let mut state = Self { state: stat.field(Stat::STATE).unwrap_or('?'), ..Self::default() };
        let call = read("syscall");
        let mut words = call.split_whitespace();
        if let Some(number) =
            words.next().and_then(|word| word.parse().ok()).filter(|&it: &i64| it >= 0)
        {
            let known =
                SYSTEM_CALLS.iter().chain(OLD_SYSTEM_CALLS).find(|(known, ..)| *known == number);
            state.system_call =
                known.map_or_else(|| format!("system call {number}"), |it| it.1.into());
            let first =
                words.next().and_then(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
            let descriptor = first.filter(|_| known.is_some_and(|it| it.2));
            let file =
                descriptor.and_then(|it| fs::read_link(thread.join(format!("fd/{it}"))).ok());
            state.file = file.unwrap_or_default().to_string_lossy().into_owned();
        }
        // The kernel says 0 for a thread that runs, and where it keeps its symbols to itself.
        state.wait_channel = Some(read("wchan")).filter(|name| name != "0").unwrap_or_default();
        state
    }

    pub fn is_running(&self) -> bool {
        self.state == 'R'
    }

    /// Whether it sleeps for a set time, and waits for nothing else.
    pub fn is_on_a_timer(&self) -> bool {
        self.system_call == "nanosleep"
    }
}

/// `asleep in read on /data/mesh.h5`.
impl fmt::Display for KernelState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.state {
            'R' => return f.write_str("running"),
            'S' => "asleep",
            'D' => "blocked uninterruptibly",
            'T' | 't' => "stopped",
            _ => return f.write_str("in an unknown state"),
        })?;
        // Of an ordinary sleep, the system call says all that there is to say.
        let is_telling = self.state == 'D' || self.system_call.is_empty();
        let wait_channel = if is_telling { &*self.wait_channel } else { "" };
        let parts = [
            (" in ", &*self.system_call),
            (" on ", &self.file),
            (", at the kernel's ", wait_channel),
        ];
        parts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(link, text)| write!(f, "{link}{text}"))
    }
}
