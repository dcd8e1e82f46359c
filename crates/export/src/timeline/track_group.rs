//! The places on a rank where slices go. Each is one track, or several where its slices overlap.

use rankscope_format::event::NameId;
use rankscope_ledger::Definitions;
use rustc_hash::FxHashMap;

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TrackGroup {
    Steps,
    Thread(u32, OfThread),
    /// Regions that need not nest, or end on the thread that began them.
    Ranges,
    Gpu(u32, OfGpu),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OfThread {
    Regions,
    Marks,
    Calls,
    Collections,
    Stacks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OfGpu {
    Stream(u64),
    /// With the program's handle for the stream, which is not the tracer's number.
    Probes {
        kernel: NameId,
        stream: u64,
        block: u32,
        group: u32,
    },
    /// With the communicator's number, unless its definition was lost.
    Comm(Option<u64>, OfComm),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OfComm {
    Operations,
    Channel(u32),
    Proxy { channel: u32, is_send: bool },
}

pub type ThreadNames = FxHashMap<u32, String>;

impl TrackGroup {
    pub fn of_calls(thread: u32) -> Self {
        Self::Thread(thread, OfThread::Calls)
    }

    pub fn name(self, threads: &ThreadNames, definitions: &Definitions) -> String {
        match self {
            Self::Thread(id, part) => {
                let name = threads.get(&id).filter(|name| !name.is_empty());
                let part = match part {
                    OfThread::Regions => " regions",
                    OfThread::Marks => " marks",
                    OfThread::Calls => "",
                    OfThread::Collections => " garbage collections",
                    OfThread::Stacks => " stacks",
                };
                format!("{} (tid {id}){part}", name.map_or("thread", String::as_str))
            }
            Self::Steps => "steps".into(),
            Self::Ranges => "ranges".into(),
            Self::Gpu(device, OfGpu::Stream(stream)) => format!("GPU {device} stream {stream}"),
            Self::Gpu(device, OfGpu::Probes { kernel, block, group, .. }) => {
                format!("GPU {device} {} block {block} group {group}", definitions.name(kernel))
            }
            Self::Gpu(device, OfGpu::Comm(number, part)) => {
                let number = number.map_or("unknown".into(), |number| number.to_string());
                let part = match part {
                    OfComm::Operations => String::new(),
                    OfComm::Channel(channel) => format!(" channel {channel}"),
                    OfComm::Proxy { channel, is_send } => {
                        format!(" channel {channel} {}", if is_send { "sends" } else { "receives" })
                    }
                };
                format!("GPU {device} communicator {number}{part}")
            }
        }
    }
}
