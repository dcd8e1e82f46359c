//! The values that activities hold. Enums are stored by position: add new variants at the end.

use serde::{Deserialize, Serialize};

/// x, y and z.
pub type Dimensions = [u32; 3];

/// A counter's value, in the type that its source gave it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    Integer(u64),
    Real(f64),
}

impl Default for Number {
    fn default() -> Self {
        Self::Integer(0)
    }
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }
}

/// Declares an enum whose first variant stands for any code that it lacks.
macro_rules! coded {
    ($name:ident, $describe:ident -> $description:ty: $($(#[$doc:meta])* $variant:ident => $value:expr,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub enum $name {
            #[default]
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub(super) fn from_code(code: u64) -> Self {
                Self::ALL.get(code as usize).copied().unwrap_or_default()
            }

            pub fn $describe(self) -> $description {
                match self {
                    $(Self::$variant => $value,)*
                }
            }
        }
    };
}

coded! { CopyKind, name -> &'static str:
    Other => "copy",
    HostToDevice => "copy host to device",
    DeviceToHost => "copy device to host",
    WithinDevice => "copy within device",
    BetweenDevices => "copy between devices",
    HostToHost => "copy host to host",
    Memset => "memset",
}

coded! { ThreadState, name -> &'static str:
    Running => "running",
    /// Or in I/O.
    Asleep => "asleep",
    /// These two are known from the kernel's counts, and have no stack.
    Queued => "waiting for a core",
    Unsampled => "running, not sampled",
}

coded! { StretchKind, name -> &'static str:
    Work => "before the call",
    Call => "in the call",
    /// From a poll to the next call that is recorded.
    Polling => "in polls and between them",
}

impl ThreadState {
    pub fn has_stack(self) -> bool {
        matches!(self, Self::Running | Self::Asleep)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Count,
    Percent,
    Milliwatts,
    Celsius,
    Megahertz,
    /// Bits of [`Throttle`].
    Reasons,
}

coded! { Metric, name_and_unit -> (&'static str, Unit):
    Unknown => ("unknown", Unit::Count),
    UserTime => ("cpu_user", Unit::Nanoseconds),
    SystemTime => ("cpu_system", Unit::Nanoseconds),
    MinorFaults => ("minor_faults", Unit::Count),
    MajorFaults => ("major_faults", Unit::Count),
    VoluntarySwitches => ("voluntary_switches", Unit::Count),
    InvoluntarySwitches => ("involuntary_switches", Unit::Count),
    /// These four are the host's: the kernel does not count them by process.
    NetworkSent => ("network_sent", Unit::Bytes),
    NetworkReceived => ("network_received", Unit::Bytes),
    RdmaSent => ("rdma_sent", Unit::Bytes),
    RdmaReceived => ("rdma_received", Unit::Bytes),
    ResidentMemory => ("resident_memory", Unit::Bytes),
    GpuUtilisation => ("gpu_utilisation", Unit::Percent),
    GpuMemory => ("gpu_memory", Unit::Bytes),
    GpuPower => ("gpu_power", Unit::Milliwatts),
    GpuTemperature => ("gpu_temperature", Unit::Celsius),
    GpuCoreClock => ("gpu_core_clock", Unit::Megahertz),
    GpuMemoryClock => ("gpu_memory_clock", Unit::Megahertz),
    GpuThrottle => ("gpu_throttle", Unit::Reasons),
    Cycles => ("cpu_cycles", Unit::Count),
    Instructions => ("cpu_instructions", Unit::Count),
    CacheMisses => ("cpu_cache_misses", Unit::Count),
    BranchMisses => ("cpu_branch_misses", Unit::Count),
    Migrations => ("cpu_migrations", Unit::Count),
    /// For how long the process's control group had used up its quota.
    CpuThrottled => ("cpu_throttled", Unit::Nanoseconds),
}

impl Metric {
    /// Whether a sample is a running total, of which only differences mean anything.
    pub fn is_cumulative(self) -> bool {
        (Self::UserTime..=Self::RdmaReceived).contains(&self)
            || (Self::Cycles..=Self::CpuThrottled).contains(&self)
    }

    pub fn is_of_gpu(self) -> bool {
        (Self::GpuUtilisation..=Self::GpuThrottle).contains(&self)
    }
}

/// Why a GPU runs below its clocks. Being idle is no such reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Throttle {
    Power = 1,
    Heat = 2,
    /// A signal from the board, such as a power brake.
    Hardware = 4,
    /// Somebody has set its clocks, or tied them to other GPUs'.
    Setting = 8,
}

impl Throttle {
    /// The names of the reasons in a sample.
    pub fn names(sample: u64) -> impl Iterator<Item = &'static str> {
        let all = [
            (Self::Power, "power"),
            (Self::Heat, "heat"),
            (Self::Hardware, "hardware"),
            (Self::Setting, "setting"),
        ];
        all.into_iter().filter(move |&(bit, _)| sample & bit as u64 != 0).map(|(_, name)| name)
    }
}
