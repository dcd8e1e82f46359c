//! The kernel's source, and the host's copies of its structs. A `u64` stands for each pointer.

pub const SOURCE: &str = include_str!("send_recv.cu");
pub const HEADERS: [(&str, &str); 4] = [
    ("rankscope_probes.h", include_str!("../../../../include/rankscope_probes.h")),
    ("vendor.h", include_str!("vendor.h")),
    ("copy.h", include_str!("copy.h")),
    ("payload.h", include_str!("payload.h")),
];

pub const NAME: &str = "send_recv";
pub const PROBES: [&str; 5] = ["send", "recv", "wait_peer", "copy", "local_copy"];
pub const THREADS: u32 = 512;
pub const SLOTS: u64 = 8;
pub const MOST_GROUPS: usize = 8;
/// Its first two words are the peer's steps and its own.
pub const GATE_BYTES: u64 = 128;

/// The one parameter of a function in the source.
pub trait Parameter {
    /// Its place in [`FUNCTIONS`].
    const FUNCTION: usize;
}

pub const FUNCTIONS: [&str; 5] = [NAME, "rally", "fill", "check", "read_timer"];

impl Parameter for Batch {
    const FUNCTION: usize = 0;
}

impl Parameter for Rally {
    const FUNCTION: usize = 1;
}

impl Parameter for Fill {
    const FUNCTION: usize = 2;
}

impl Parameter for Check {
    const FUNCTION: usize = 3;
}

impl Parameter for TimerRequest {
    const FUNCTION: usize = 4;
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Task {
    pub from: u64,
    pub to: u64,
    pub bytes: u64,
    pub share: u64,
    pub rings: u64,
    pub own_gates: u64,
    pub peers_gates: u64,
    pub chunk: u32,
    pub channels: u32,
    pub protocol: u32,
    pub is_send: u32,
    pub peer: u32,
    pub first_thread: u32,
    pub threads: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Watchdog {
    pub fault: u64,
    pub timeout_ns: u64,
    pub nanoseconds_a_tick: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ProbeBuffer {
    pub records: u64,
    pub counts: u64,
    pub blocks: u32,
    pub groups: u32,
    pub capacity: u32,
    pub nanoseconds_a_tick: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Batch {
    pub watchdog: Watchdog,
    pub probes: ProbeBuffer,
    pub tickets: u64,
    pub count: u32,
    pub tasks: [Task; MOST_GROUPS],
}

#[repr(C)]
pub struct Rally {
    pub watchdog: Watchdog,
    pub out: Task,
    pub back: Task,
    pub nanoseconds: u64,
    pub round_trips: u32,
    pub serves: u32,
}

#[repr(C)]
pub struct Payload {
    pub bytes: u64,
    pub count: u64,
    pub seed: u64,
    pub wrong: u64,
    pub is_inverted: u64,
}

#[repr(transparent)]
pub struct Fill(pub Payload);

#[repr(transparent)]
pub struct Check(pub Payload);

#[repr(C)]
pub struct TimerRequest {
    pub time: u64,
    pub nanoseconds_a_tick: u64,
}

// The source asserts the same.
const _: () =
    assert!(size_of::<Task>() == 88 && size_of::<Batch>() == 776 && size_of::<Rally>() == 216);
