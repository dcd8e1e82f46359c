//! What libotf2 has read, on its way from the process that runs it.

use serde::{Deserialize, Serialize};

/// The definitions come first. Then each location has a `Begin`, its events, and an `End`.
#[derive(Serialize, Deserialize)]
pub enum Record {
    Define(Definition),
    Begin { location: u64 },
    Event { ticks: u64, event: Event },
    End { is_whole: bool },
}

/// Names are the ids of strings.
#[derive(Serialize, Deserialize)]
pub enum Definition {
    Creator(String),
    Clock { ticks_a_second: u64, first_tick: u64, unix_ns: u64 },
    String(u32, String),
    Node { id: u32, name: u32 },
    Process(u32, LocationGroup),
    Location(u64, Location),
    Region(u32, Region),
    Group(u32, Group),
    Comm(u32, Comm),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LocationGroup {
    pub node: u32,
    /// The process, if this is one of its GPUs.
    pub creator: Option<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Location {
    pub name: u32,
    pub is_on_gpu: bool,
    pub group: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Region {
    pub name: u32,
    pub paradigm: u8,
    pub file: u32,
    pub line: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub kind: u8,
    pub paradigm: u8,
    /// Events name its members by their world ranks.
    pub has_world_ranks: bool,
    pub members: Vec<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Comm {
    pub name: u32,
    pub group: u32,
    /// Of an intercommunicator.
    pub other_group: Option<u32>,
}

/// The numbers that stand alone are regions and requests.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Event {
    Enter(u32),
    Leave(u32),
    Send(Message, Option<u64>),
    Receive(Message, Option<u64>),
    PostReceive(u64),
    PostCollective(u64),
    Collective(Collective, Option<u64>),
    SendComplete(u64),
    Cancelled(u64),
    Measuring(bool),
    /// The tool wrote its buffer to the disk, until then.
    Flush {
        until: u64,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Message {
    pub peer: u32,
    pub comm: u32,
    pub tag: u32,
    pub bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Collective {
    pub comm: u32,
    pub root: u32,
    pub sent: u64,
    pub received: u64,
}
