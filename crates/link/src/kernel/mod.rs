//! The kernel's source, and the host's copies of its structs. A `u64` stands for each pointer.

use std::marker::PhantomData;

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

pub const FUNCTIONS: [&str; 5] = [NAME, "ping_pong", "fill", "check", "read_timer"];

/// A function in the source, by its place in [`FUNCTIONS`]. Its one parameter is a `P`.
pub struct Function<P>(pub usize, PhantomData<P>);

pub const SEND_RECV: Function<Batch> = Function(0, PhantomData);
pub const PING_PONG: Function<PingPong> = Function(1, PhantomData);
pub const FILL: Function<Payload> = Function(2, PhantomData);
pub const CHECK: Function<Payload> = Function(3, PhantomData);
pub const READ_TIMER: Function<TimerRequest> = Function(4, PhantomData);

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
pub struct PingPong {
    pub watchdog: Watchdog,
    pub out: Task,
    pub back: Task,
    pub nanoseconds: u64,
    pub round_trips: u32,
    pub is_first: u32,
}

#[repr(C)]
pub struct Payload {
    pub bytes: u64,
    pub count: u64,
    pub seed: u64,
    pub wrong: u64,
    pub is_inverted: u64,
}

#[repr(C)]
pub struct TimerRequest {
    pub time: u64,
    pub nanoseconds_a_tick: u64,
}

// The source asserts the same.
const _: () =
    assert!(size_of::<Task>() == 88 && size_of::<Batch>() == 776 && size_of::<PingPong>() == 216);
