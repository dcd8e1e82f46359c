//! NCCL's profiler interface, versions 4 to 7. Each only appends to the structures before it, but
//! version 5 widened the event's type and reordered `init`.

use std::ffi::{c_char, c_int, c_void};
use std::ops::RangeInclusive;

pub const VERSIONS: RangeInclusive<u32> = 4..=7;

/// NCCL never follows a handle or a context, so ours are plain numbers.
pub type Word = usize;

/// An event's type, and its bit in the mask.
pub mod kind {
    pub const GROUP: u64 = 1 << 0;
    pub const COLL: u64 = 1 << 1;
    pub const P2P: u64 = 1 << 2;
    pub const PROXY_OP: u64 = 1 << 3;
    pub const PROXY_STEP: u64 = 1 << 4;
    pub const PROXY_CTRL: u64 = 1 << 5;
    pub const KERNEL_CH: u64 = 1 << 6;
    pub const NET_PLUGIN: u64 = 1 << 7;
    pub const GROUP_API: u64 = 1 << 8;
    pub const COLL_API: u64 = 1 << 9;
    pub const P2P_API: u64 = 1 << 10;
    pub const KERNEL_LAUNCH: u64 = 1 << 11;
    /// The three of the copy engines.
    pub const CE: u64 = 7 << 12;
    /// Kernel phases, and whatever comes after them.
    pub const LATER: u64 = !0 << 15;
}

pub mod state {
    use std::ffi::c_int;

    pub const SEND_PEER_WAIT: c_int = 20;
    pub const SEND_WAIT: c_int = 9;
    pub const RECV_FLUSH_WAIT: c_int = 11;
    pub const RECV_GPU_WAIT: c_int = 12;
    pub const KERNEL_CH_STOP: c_int = 22;
}

#[repr(C)]
pub struct Table {
    pub name: &'static c_char,
    pub init: Init,
    pub start_event: Option<unsafe extern "C" fn(Word, *mut Word, *mut Descriptor) -> c_int>,
    pub stop_event: Option<unsafe extern "C" fn(Word) -> c_int>,
    /// Every state that has an argument has one of eight bytes or less.
    pub record_event_state: Option<unsafe extern "C" fn(Word, c_int, *mut u64) -> c_int>,
    pub finalize: Option<unsafe extern "C" fn(Word) -> c_int>,
}

pub type Logger = *const c_void;
type Name = *const c_char;
type InitV4 =
    unsafe extern "C" fn(*mut Word, *mut c_int, Name, u64, c_int, c_int, c_int, Logger) -> c_int;
type InitV5 =
    unsafe extern "C" fn(*mut Word, u64, *mut c_int, Name, c_int, c_int, c_int, Logger) -> c_int;

#[repr(C)]
pub union Init {
    pub v4: Option<InitV4>,
    pub later: Option<InitV5>,
}

/// The arguments of `init` that describe a communicator.
#[derive(Clone, Copy)]
pub struct Communicator {
    pub hash: u64,
    pub name: Name,
    pub nodes: c_int,
    pub size: c_int,
    pub rank: c_int,
    pub logger: Logger,
}

#[repr(C)]
pub struct Descriptor {
    kind: u64,
    pub parent: Word,
    rank: c_int,
    pub of: Details,
}

impl Descriptor {
    pub fn kind(&self, version: u32) -> u64 {
        if version == 4 { self.kind & 0xff } else { self.kind }
    }
}

#[repr(C)]
pub union Details {
    pub coll_api: CollApi,
    pub p2p_api: P2pApi,
    pub coll: Coll,
    pub p2p: P2p,
    pub proxy_op: ProxyOp,
    pub proxy_step: c_int,
    pub kernel_ch: KernelCh,
}

/// One of NCCL's string constants.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// # Safety
    /// It must be from the descriptor of an event that NCCL is starting.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: NCCL's strings outlive their descriptor.
        unsafe { crate::ffi::terminated(self.0) }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CollApi {
    pub function: Text,
    pub count: usize,
    pub datatype: Text,
    pub root: c_int,
    pub stream: usize,
    pub captured: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct P2pApi {
    pub function: Text,
    pub count: usize,
    pub datatype: Text,
    pub stream: usize,
    pub captured: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Coll {
    sequence: u64,
    pub function: Text,
    send_buffer: usize,
    recv_buffer: usize,
    pub count: usize,
    pub root: c_int,
    pub datatype: Text,
    pub channels: u8,
    warps: u8,
    pub algorithm: Text,
    pub protocol: Text,
    /// From version 5 on. Before, the descriptor ends here.
    pub group: [Word; 0],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct P2p {
    pub function: Text,
    buffer: usize,
    pub datatype: Text,
    pub count: usize,
    pub peer: c_int,
    /// Left at 0 when a later NCCL speaks version 4.
    pub channels: u8,
    /// From version 5 on.
    pub group: [Word; 0],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ProxyOp {
    pub pid: libc::pid_t,
    pub channel: u8,
    pub peer: c_int,
    steps: c_int,
    chunk_size: c_int,
    pub is_send: c_int,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelCh {
    pub channel: u8,
    pub timer: u64,
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<Descriptor>() == 104 && offset_of!(Descriptor, of) == 24);
    assert!(offset_of!(Coll, channels) == 56 && offset_of!(Coll, group) == 80);
    assert!(offset_of!(P2p, channels) == 36 && offset_of!(P2p, group) == 40);
    assert!(offset_of!(CollApi, captured) == 40 && offset_of!(P2pApi, captured) == 32);
};
