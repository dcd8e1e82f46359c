//! What happens beside a process's calls: work on its GPUs, regions, and sampled values.
//!
//! These records name no vendor. Each is written with the time at which the recorder learnt of it.

mod thread_time;
mod values;
mod words;

pub use thread_time::ThreadTime;
pub use values::{CopyKind, Dimensions, Metric, Number, StretchKind, ThreadState, Throttle, Unit};
pub(crate) use words::{MAX_MOVING, MAX_WORDS, Words};

use crate::event::{CommId, FrameId, NameId, SiteId};
use crate::functions::FunctionId;
use crate::rank::CommRank;
use crate::time::LocalTime;
use serde::{Deserialize, Serialize};
use words::activities;

/// Nanoseconds of a GPU's own timer, which has its own origin and drifts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuTime(pub u64);

/// In version 1, times that were measured with the GPU's events are on timers of their own, whose
/// numbers are in the top bits. Only times on one timer can be compared, until they are fitted to the host's clock.
impl GpuTime {
    const TIMER_SHIFT: u32 = 55;
    const LAST_OF_OWN_TIMER: u64 = 255;

    /// 0 for the GPU's own.
    pub fn timer(self) -> u32 {
        (self.0 >> Self::TIMER_SHIFT).saturating_sub(Self::LAST_OF_OWN_TIMER) as u32
    }
}

// A kind's number and its fields' order are stored. New fields go at the end of `steady`.
activities! {
    /// An NCCL call has handed over its work. It lies inside that call, if the call is recorded.
    1 Issued {
        moving {
            /// From 1, within the process.
            ticket: u64,
        }
        steady {
            stream: u64,
            /// It went into a graph, and is enqueued once for each replay.
            captured: bool,
            /// PyTorch's for the operation, or else a collective kernel's own.
            name: NameId,
            /// PyTorch's count of its group's collectives, this one included. 0 if it is unknown.
            seq_num: u64,
        }
    }

    /// A collective, send or receive is on its way to the GPU.
    2 Enqueued {
        moving {
            operation: u64,
            /// 0 if its call is unknown.
            ticket: u64,
        }
        steady {
            function: FunctionId,
            comm: CommId,
            /// The other end or the root, as a rank in `comm`.
            peer: CommRank,
            /// The larger of this rank's input and output, as nccl-tests sizes an operation.
            bytes: u64,
            algorithm: NameId,
            protocol: NameId,
            channels: u32,
            /// False if no more will be learnt of it.
            is_timed: bool,
            /// It became known only by starting, as a replay does.
            has_started: bool,
        }
    }

    3 Started {
        moving { operation: u64, start: GpuTime, }
        steady {}
    }

    /// With a `start` of 0, its end will not be seen.
    4 Finished {
        moving { operation: u64, start: GpuTime, duration: u64, }
        steady {}
    }

    /// One channel's share of an operation.
    5 ChannelSpan {
        moving { operation: u64, start: GpuTime, duration: u64, }
        steady { channel: u32, comm: CommId, }
    }

    /// One piece of an operation's data, on its way through the host to or from the network.
    6 ProxyStep {
        moving {
            /// 0 where the operation gets its number only when it starts.
            operation: u64,
            start: LocalTime,
            /// A send waits for the GPU, its peer and the network, in that order. A receive waits
            /// for the network, a flush and the GPU.
            first_wait: u64,
            second_wait: u64,
            third_wait: u64,
        }
        steady { channel: u32, comm: CommId, peer: CommRank, is_send: bool, step: u32, bytes: u64, }
    }

    7 Kernel {
        moving {
            start: LocalTime,
            duration: u64,
            /// That of the [`RuntimeCall`] that launched it.
            correlation: u64,
        }
        steady {
            /// As the linker knows it. One of RCCL's may be followed by its work: ` [AllReduce]`.
            name: NameId,
            device: u32,
            stream: u64,
            /// The graph that it is a node of, or 0.
            graph: u64,
            grid: Dimensions,
            block: Dimensions,
            registers: u32,
            /// Static and dynamic, in bytes for each block.
            shared_memory: u32,
            /// Of the collectives that it carries out, where that is known. Otherwise 0.
            bytes: u64,
        }
    }

    /// A copy or a memset.
    8 MemoryCopy {
        moving { start: LocalTime, duration: u64, correlation: u64, }
        steady { kind: CopyKind, device: u32, stream: u64, graph: u64, bytes: u64, }
    }

    /// A call of the GPU's runtime or driver, such as a launch.
    9 RuntimeCall {
        moving { start: LocalTime, duration: u64, correlation: u64, }
        steady {
            name: NameId,
            /// The kernel's id for the thread, as in [`crate::definition::Thread`].
            thread: u32,
            result: i32,
        }
    }

    /// Records that the GPU's tracer had to discard, or could not complete.
    10 Discarded {
        moving {}
        steady { records: u64, }
    }

    /// A hardware counter's value over one kernel, which has just ended.
    11 Counted {
        moving {
            /// Its place among the kernels that the filter let through, from 0.
            dispatch: u64,
            correlation: u64,
        }
        steady { counter: NameId, kernel: NameId, device: u32, value: Number, }
    }

    12 Sample {
        moving {}
        steady {
            metric: Metric,
            /// Means nothing for a metric that is not a GPU's.
            device: u32,
            value: u64,
        }
    }

    13 RegionBegun {
        moving {
            /// 0 if it nests on its thread. Any other may overlap others, and end on any thread.
            range: u64,
        }
        steady { name: NameId, }
    }

    14 RegionEnded {
        moving { range: u64, }
        steady {}
    }

    15 Mark {
        moving {}
        steady { name: NameId, }
    }

    /// A moment on a GPU that lay between two on the host.
    16 ClockReading {
        moving { gpu: GpuTime, not_before: LocalTime, not_after: LocalTime, }
        steady {
            comm: CommId,
            /// Stands in where there is no communicator.
            device: u32,
        }
    }

    /// A span or an instant inside a kernel. Those inside it came before.
    17 Probed {
        moving { start: GpuTime, duration: u64, size: u64, value: u64, }
        steady {
            name: NameId,
            /// The name that its author gave the kernel's probes.
            kernel: NameId,
            device: u32,
            /// The program's handle for it.
            stream: u64,
            block: u32,
            group: u32,
            /// 0 for the group's whole run of the kernel.
            depth: u32,
            is_instant: bool,
        }
    }

    /// Spans and instants for which a kernel's buffer had no room.
    18 ProbesDropped {
        moving {}
        steady { records: u64, }
    }

    /// What follows is left out of the totals and the timeline.
    19 Paused {
        moving {}
        steady {
            /// Nothing will resume it.
            is_final: bool,
        }
    }

    20 Resumed {
        moving {}
        steady {}
    }

    /// One of the program's steps ends here, if one has begun, and the next begins.
    21 Step {
        moving {}
        steady {}
    }

    /// A value of one of the program's own counters.
    22 Gauge {
        moving {}
        steady { name: NameId, value: Number, }
    }

    /// Time that a thread is estimated to have spent with one call stack.
    23 StackSample {
        moving { start: LocalTime, duration: u64, }
        steady { thread: u32, innermost: FrameId, state: ThreadState, }
    }

    /// A thread's time in one call, or between two, which has just ended.
    24 Stretch {
        moving {}
        steady {
            /// The callers of the call in which it was recorded.
            path: FrameId,
            site: SiteId,
            function: FunctionId,
            kind: StretchKind,
            /// It was short, and `time` is that of all the short ones since the last such record.
            is_sample: bool,
            time: ThreadTime,
        }
    }

    /// A call of MPI's on a file, or the POSIX calls on one since the thread's last [`Stretch`].
    25 FileAccess {
        moving { duration: u64, read: u64, written: u64, }
        steady { file: NameId, }
    }

    /// A run of Python's garbage collector.
    26 Collection {
        moving { start: LocalTime, duration: u64, }
        steady { generation: u32, }
    }

    /// The runs of one of OpenMP's parallel regions since the thread's last [`Stretch`].
    27 ParallelRegion {
        moving {
            runs: u64,
            duration: u64,
            /// Outside barriers: the average thread's time, and that of each run's busiest.
            mean_busy: u64,
            most_busy: u64,
            /// The part of `duration` in runs that made tasks. Their threads count as busy throughout.
            with_tasks: u64,
        }
        steady { site: SiteId, threads: u32, }
    }

    /// How many [`ProxyStep`]s have been handed to the network for a peer, or have arrived from it.
    28 ProxyCount {
        moving { steps: u64, }
        steady { comm: CommId, peer: CommRank, is_send: bool, }
    }
}
