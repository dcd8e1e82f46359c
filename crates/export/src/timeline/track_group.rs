//! The places on a rank where slices go. Each is one track, or several where its slices overlap.

use rankscope_format::event::NameId;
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

#[derive(Default)]
pub struct Names {
    pub threads: FxHashMap<u32, String>,
    pub kernels: FxHashMap<NameId, String>,
}

impl TrackGroup {
    pub fn of_calls(thread: u32) -> Self {
        Self::Thread(thread, OfThread::Calls)
    }

    pub fn name(self, Names { threads, kernels }: &Names) -> String {
        match self {
            Self::Thread(id, part) => {
                let name = threads.get(&id).filter(|name| !name.is_empty());
                let part = match part {
                    OfThread::Regions => " regions",
                    OfThread::Marks => " marks",
                    OfThread::Calls => "",
                    OfThread::Stacks => " stacks",
                };
                format!("{} (tid {id}){part}", name.map_or("thread", String::as_str))
            }
            Self::Steps => "steps".into(),
            Self::Ranges => "ranges".into(),
            Self::Gpu(device, OfGpu::Stream(stream)) => format!("GPU {device} stream {stream}"),
            Self::Gpu(device, OfGpu::Probes { kernel, block, group, .. }) => {
                let kernel = kernels.get(&kernel).map_or("", String::as_str);
                format!("GPU {device} {kernel} block {block} group {group}")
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
